// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits on contended locks, and who held them. Whoever wakes a sleeping waiter has just released
// the lock; a waiter that only spins goes by the lock's owner field.
// Hooks: contention_begin, contention_end, sched_waking.
#include "objects.h"
#include "turns.h"

#define LCB_F_SPIN 1
#define LCB_F_READ 2
#define LCB_F_WRITE 4
#define LCB_F_RT 8
#define LCB_F_PERCPU 16
#define LCB_F_MUTEX 32
#define OWNER_FLAGS 7ULL
#define RWSEM_READER_OWNED 1
#define RWSEM_READER_SHIFT 8

// Shorter spins write nothing that another CPU reads.
#define LONG_SPIN (5 * MICROSECOND)
#define RECENT_SPIN (200 * MICROSECOND)

// The task that a lock names as its owner. For readers that is only the last to arrive, which is
// good evidence if it is the only one.
static __always_inline u64 owner_of(u64 lock, u32 type, u32 *flags) {
    *flags = 0;
    if (type == LOCK_MUTEX)
        return BPF_CORE_READ((struct mutex *)lock, owner.counter) & ~OWNER_FLAGS;
    if (type != LOCK_RWSEM && type != LOCK_OWN_MMAP)
        return 0;
    struct rw_semaphore *semaphore = (void *)lock;
    u64 owner = BPF_CORE_READ(semaphore, owner.counter);
    if (owner & RWSEM_READER_OWNED) {
        if (BPF_CORE_READ(semaphore, count.counter) >> RWSEM_READER_SHIFT != 1)
            return 0;
        *flags = FLAG_INFERRED;
    }
    return owner & ~OWNER_FLAGS;
}

static __always_inline u32 sleeping_lock_type(struct task_struct *task, u64 lock, u32 flags) {
    if (flags & LCB_F_MUTEX)
        return LOCK_MUTEX;
    if (flags & LCB_F_RT)
        return LOCK_RT_MUTEX;
    if (flags & LCB_F_PERCPU)
        return LOCK_PERCPU_RWSEM;
    if (!(flags & (LCB_F_READ | LCB_F_WRITE)))
        return LOCK_SEMAPHORE;
    u64 mmap_lock = (u64)BPF_CORE_READ(task, mm) + bpf_core_field_offset(task->mm->mmap_lock);
    return lock == mmap_lock ? LOCK_OWN_MMAP : LOCK_RWSEM;
}

static __always_inline void begin_spin(struct task_struct *task, u64 lock, u32 flags) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || in_foreign_softirq(cpu) || cpu->in_ipi)
        return;
    u64 now = bpf_ktime_get_ns();
    // A nested wait is part of the outer one, unless the outer one's end was missed.
    if (cpu->spin_lock && cpu->spin_lock != lock && cpu->spin_pid == task->pid &&
        now - cpu->spin_since < 10 * MILLISECOND)
        return;
    cpu->spin_since = now;
    cpu->spin_pid = task->pid;
    cpu->spin_type = flags & (LCB_F_READ | LCB_F_WRITE) ? LOCK_RWLOCK : LOCK_SPINLOCK;
    cpu->spin_lock = lock;
}

// A spinlock has no owner field. One who got it during our wait held it for certain; one who fought
// for it a moment before probably still did.
static __always_inline void end_spin(void *ctx, struct task_struct *task, struct cpu_state *cpu) {
    u64 now = bpf_ktime_get_ns(), since = cpu->spin_since, lock = cpu->spin_lock;
    u64 waited = elapsed(since, now), victim = party_of(task), holder = 0;
    u32 flags = 0;
    cpu->spin_lock = 0;
    if (cpu->spin_pid != task->pid)
        return;
    struct lock_history *history = waited >= LONG_SPIN ? history_of(lock) : 0;
    if (history) {
        struct turn *last = &history->turns[history->latest % TURNS];
        // Whoever waits cannot be the holder, so its own last turn says nothing.
        if (history->length && last->time + RECENT_SPIN > since &&
            (last->time >= since || last->holder != victim)) {
            holder = last->holder;
            flags = last->time < since ? FLAG_INFERRED : 0;
        }
        add_turn(history, victim, now);
        struct task_state *state = state_of(task);
        if (state)
            state->booked += waited;
    }
    book_with_stack(ctx, victim, holder, meta(KIND_LOCK, flags, cpu->spin_type), waited, waited);
}

SEC("raw_tp/contention_begin")
int lock_begin(u64 *ctx) {
    u64 lock = ctx[0];
    u32 flags = ctx[1];
    struct task_struct *task = bpf_get_current_task_btf();
    if (is_kernel_thread(task))
        return 0;
    if ((flags & (LCB_F_SPIN | LCB_F_MUTEX)) == LCB_F_SPIN) {
        begin_spin(task, lock, flags);
        return 0;
    }
    struct task_state *state = state_of(task);
    if (!state) {
        count_drop(DROP_TASK_STATE);
        return 0;
    }
    // A mutex begins again each time it turns from spinning to sleeping and back.
    if (state->lock == lock && flags != (LCB_F_MUTEX | LCB_F_SPIN))
        return 0;
    if (state->lock != lock) {
        state->lock_type = sleeping_lock_type(task, lock, flags);
        state->lock_waited = 0;
        state->holder = 0;
        open_span(state, &state->lock_wait, bpf_ktime_get_ns());
        state->lock = lock;
    }
    u32 owner_flags;
    u64 owner = owner_of(lock, state->lock_type, &owner_flags);
    if (owner && owner != bpf_get_current_task()) {
        state->holder = party_at(owner);
        state->holder_flags = owner_flags;
    }
    return 0;
}

SEC("raw_tp/contention_end")
int lock_end(u64 *ctx) {
    u64 lock = ctx[0];
    struct task_struct *task = bpf_get_current_task_btf();
    struct cpu_state *cpu = this_cpu();
    if (cpu && cpu->spin_lock == lock) {
        end_spin(ctx, task, cpu);
        return 0;
    }
    struct task_state *state = state_of(task);
    if (!state || state->lock != lock)
        return 0;
    u64 rest = take_span(state, &state->lock_wait, bpf_ktime_get_ns(), 0);
    state->lock = 0;
    u64 what = meta(KIND_LOCK, state->holder ? state->holder_flags : 0, state->lock_type);
    struct key key = {party_of(task), state->holder, what};
    u64 due = book(key.victim, key.culprit, what, rest, state->lock_waited + rest);
    if (!due)
        return 0;
    u32 draft = begin_draft(&key, due, 0);
    if (state->lock_type == LOCK_RWSEM || state->lock_type == LOCK_OWN_MMAP)
        add_rwsem_object(draft, lock);
    send_draft(ctx, draft);
    return 0;
}

// An interrupt from user mode looks like a page fault, which may release any lock but a per-CPU
// rwsem.
static __always_inline bool is_interrupted(void *ctx, struct task_struct *task, u32 lock_type) {
    struct cpu_state *cpu = this_cpu();
    if (!task->pid || (cpu && (cpu->in_softirq || cpu->in_ipi)))
        return true;
    return lock_type == LOCK_PERCPU_RWSEM ? !in_own_context(ctx, task)
                                          : !is_on_own_stack(ctx, task);
}

static __always_inline void on_lock_release(void *ctx, struct task_struct *waiter,
                                            struct task_state *state) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_state *own = state_of(task);
    u64 lock = state->lock;
    // Not every waker is a holder: interrupts post semaphores, signals end waits, and a waiter on
    // an rwsem may wake those ahead of it.
    if (state->lock_type == LOCK_SEMAPHORE || may_be_woken_by_signal(waiter) ||
        (own && own->lock == lock))
        return;
    u64 now = bpf_ktime_get_ns(), victim = party_of(waiter);
    if (is_interrupted(ctx, task, state->lock_type)) {
        // So far it has waited for no holder, but for a grace period or a timer.
        u64 waited = take_span(state, &state->lock_wait, now, now);
        state->lock_waited += waited;
        book(victim, 0, meta(KIND_LOCK, FLAG_NO_EVENT, state->lock_type), waited, 0);
        return;
    }
    u64 holder = actor_of(task, own);
    struct lock_history *history = history_of(lock);
    if (history)
        add_turn(history, holder, now);
    u64 waited = take_span(state, &state->lock_wait, now, now);
    state->holder = holder;
    state->holder_flags = 0;
    state->lock_waited += waited;
    if (!waited)
        return;
    u64 what = meta(KIND_LOCK, FLAG_AT_RELEASE | FLAG_NO_EVENT, state->lock_type);
    u64 held = book_earlier_turns(victim, lock, what, now - waited, now);
    book_with_stack(ctx, victim, holder, what, held, held);

    u64 delayed = own ? min(own->delayed_for, elapsed(now - held, own->delayed_until)) : 0;
    if (own && delayed)
        book(victim, holder, meta(KIND_HOLDER_DELAY, own->delay_flags, state->lock_type), delayed,
             0);
}
