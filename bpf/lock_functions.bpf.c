// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Sleeps on mutexes and rwsems, where the contention tracepoints are missing. A function probe says
// which lock a task wants, and the scheduler's hooks time the sleep. No return is probed: kernels
// run out of return probes in a long queue, and old ones free a trampoline under a sleeper.
// Hooks: the entries of the slow paths; sched_switch, sched_wakeup, sched_waking.
#include "lock_owner.h"

static __always_inline int want_lock(u64 *regs, u32 flags) {
    struct task_struct *task = current_task();
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    if (!state)
        return 0;
    state->lock_wanted = ARG1(regs);
    state->lock_type = sleeping_lock_type(task, ARG1(regs), flags);
    state->wants_to_read = flags & LCB_F_READ;
    return 0;
}

PROGRAM("kprobe/__mutex_lock_slowpath", mutex_wanted, u64 *, regs) {
    return want_lock(regs, LCB_F_MUTEX);
}

PROGRAM("kprobe/__mutex_lock_killable_slowpath", mutex_killable, u64 *, regs) {
    return want_lock(regs, LCB_F_MUTEX);
}

PROGRAM("kprobe/rwsem_down_read_slowpath", rwsem_reading, u64 *, regs) {
    return want_lock(regs, LCB_F_READ);
}

PROGRAM("kprobe/rwsem_down_write_slowpath", rwsem_writing, u64 *, regs) {
    return want_lock(regs, LCB_F_WRITE);
}

static __always_inline u64 waiter_behind(u64 link, bool is_mutex) {
    // The link is the first field of either kind of waiter.
    return is_mutex ? (u64)BPF_CORE_READ((struct mutex_waiter *)link, task) : task_in_queue(link);
}

// A task that goes to sleep has just joined the queue, or has been woken at its head in vain.
static __noinline bool is_at_an_end_of_queue(u64 lock, bool is_mutex) {
    u64 head = lock + (is_mutex ? bpf_core_field_offset(struct mutex, wait_list)
                                : bpf_core_field_offset(struct rw_semaphore, wait_list));
    u64 task = bpf_get_current_task(), first = read_word(head), last = read_word(head + 8);
    return first != head &&
           (waiter_behind(first, is_mutex) == task || waiter_behind(last, is_mutex) == task ||
            waiter_behind(read_word(last + 8), is_mutex) == task);
}

static __always_inline bool probes_lock_functions(void) {
    return lacks_lock_tracepoints() && has_plain_locks() && enabled(FEATURE_LOCK);
}

static __always_inline void on_lock_sleep(struct task_state *state) {
    u64 lock = state->lock_wanted;
    if (!lock || !is_at_an_end_of_queue(lock, state->lock_type == LOCK_MUTEX)) {
        state->lock_wanted = 0;
        return;
    }
    begin_lock_wait(state, lock);
    note_owner(state);
}

// The waker has booked all but a moment of it, if that was the holder.
static __always_inline void on_lock_woken(struct task_struct *task, struct task_state *state) {
    u64 victim = party_of(task), rest = take_span(state, &state->lock_wait, bpf_ktime_get_ns(), 0);
    state->lock = 0;
    u64 what = meta(KIND_LOCK, state->holder ? state->holder_flags : 0, state->lock_type);
    book(victim, state->holder, what, rest, 0);
    weigh_departure(state, victim, WAIT_LOCK, state->lock_waited + rest);
}
