// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What a sleeping lock's own fields say of who holds it.
#pragma once
#include "state.h"

#define OWNER_FLAGS 7ULL
#define MUTEX_HAS_WAITERS 1
#define RWSEM_READER_OWNED 1
#define RWSEM_READER_SHIFT 8
#define SEARCHED_WAITERS 32

// True too where the queue is too long to tell.
__noinline int may_be_queued(u64 lock, u64 task) {
    u64 end, link = first_in_queue((void *)lock, &end);
    for (int place = 0; place < SEARCHED_WAITERS; place++) {
        if (!link)
            return false;
        if (task_in_queue(link) == task)
            return true;
        link = read_word(link);
        if (link == end)
            return false;
    }
    return true;
}

// An rwsem names the last reader to arrive, which may have left long ago. It is believed only while
// there is one reader, and that task is stuck in the kernel on something else.
__noinline int is_stuck_reader(u64 lock, u64 reader) {
    struct task_struct *task = (void *)reader;
    if (!has_plain_locks())
        return false;
    u32 state = bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state)
                                                     : BPF_CORE_READ(task, state);
    return BPF_CORE_READ((struct rw_semaphore *)lock, count.counter) >> RWSEM_READER_SHIFT == 1 &&
           (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE &&
           !may_be_queued(lock, reader);
}

static __always_inline u64 owner_of(u64 lock, u32 type, u32 *flags) {
    *flags = 0;
    if (!has_plain_locks())
        return 0;
    if (type == LOCK_MUTEX)
        return BPF_CORE_READ((struct mutex *)lock, owner.counter) & ~OWNER_FLAGS;
    if (type != LOCK_RWSEM && type != LOCK_OWN_MMAP)
        return 0;
    u64 owner = BPF_CORE_READ((struct rw_semaphore *)lock, owner.counter);
    if (owner & RWSEM_READER_OWNED) {
        if (!is_stuck_reader(lock, owner & ~OWNER_FLAGS))
            return 0;
        *flags = FLAG_INFERRED;
    }
    return owner & ~OWNER_FLAGS;
}

// One who only arrives at an rwsem wakes those whom it finds could have it. Then it is last in the
// queue, or is about to be woken with them, or has slipped in as a reader ahead of other readers.
__noinline int is_newcomer(u64 lock, bool wakes_reader) {
    struct task_struct *task = (void *)bpf_get_current_task();
    if (!has_plain_locks())
        return false;
    u64 end, first = first_in_queue((void *)lock, &end);
    u64 last = first ? (u64)BPF_CORE_READ((struct list_head *)end, prev) : 0;
    u64 owner = BPF_CORE_READ((struct rw_semaphore *)lock, owner.counter);
    return (last && task_in_queue(last) == (u64)task) || BPF_CORE_READ(task, wake_q.next) ||
           (wakes_reader && (owner & ~OWNER_FLAGS) == (u64)task);
}

// False where the lock's own fields show that the task does not sleep on it.
__noinline int may_be_waiter(u64 lock, u32 type, u64 task) {
    if (!has_plain_locks())
        return true;
    if (type == LOCK_MUTEX)
        return BPF_CORE_READ((struct mutex *)lock, owner.counter) & MUTEX_HAS_WAITERS;
    if (type == LOCK_RWSEM || type == LOCK_OWN_MMAP)
        return may_be_queued(lock, task);
    return type != LOCK_PERCPU_RWSEM;
}
