// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits on contended locks, and who held them. Whoever wakes a sleeping waiter has just released
// the lock; a waiter that only spins goes by the lock's owner field.
// Hooks: contention_begin, contention_end, sched_waking.
#include "lock_owner.h"
#include "objects.h"
#include "spinlock.h"

#define LCB_F_SPIN 1
#define LCB_F_READ 2
#define LCB_F_WRITE 4
#define LCB_F_RT 8
#define LCB_F_PERCPU 16
#define LCB_F_MUTEX 32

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

static __always_inline void begin_lock_wait(struct task_state *state, u64 lock) {
    state->lock_waited = 0;
    state->holder = 0;
    open_span(state, &state->lock_wait, bpf_ktime_get_ns());
    state->lock = lock;
}

static __always_inline void note_owner(struct task_state *state) {
    u32 owner_flags;
    u64 owner = owner_of(state->lock, state->lock_type, &owner_flags);
    if (owner && owner != bpf_get_current_task()) {
        state->holder = party_at(owner);
        state->holder_flags = owner_flags;
    }
}

PROGRAM("raw_tp/contention_begin", lock_begin, u64 *, ctx) {
    u64 lock = ctx[0];
    u32 flags = ctx[1];
    struct task_struct *task = current_task();
    if (is_kernel_thread(task))
        return 0;
    if ((flags & (LCB_F_SPIN | LCB_F_MUTEX)) == LCB_F_SPIN) {
        begin_spin(task, lock, flags & (LCB_F_READ | LCB_F_WRITE) ? LOCK_RWLOCK : LOCK_SPINLOCK);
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
        state->wants_to_read = flags & LCB_F_READ;
        begin_lock_wait(state, lock);
    }
    note_owner(state);
    return 0;
}

PROGRAM("raw_tp/contention_end", lock_end, u64 *, ctx) {
    u64 lock = ctx[0];
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (cpu && cpu->skipped_spin == lock) {
        cpu->skipped_spin = 0;
        return 0;
    }
    if (cpu && cpu->spin_lock == lock) {
        end_spin(ctx, task, cpu);
        return 0;
    }
    struct task_state *state = state_of(task);
    if (!state || state->lock != lock) {
        if (cpu && !spins_are_sampled())
            note_acquisition(ctx, task, cpu, lock);
        return 0;
    }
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
    if (!FIELD(task, pid) || (cpu && (cpu->in_softirq || cpu->in_ipi)))
        return true;
    return lock_type == LOCK_PERCPU_RWSEM ? !in_own_context(ctx, task)
                                          : !is_on_own_stack(ctx, task);
}

static __always_inline void on_lock_release(void *ctx, struct task_struct *waiter,
                                            struct task_state *state) {
    struct task_struct *task = current_task();
    struct task_state *own = state_of(task);
    u64 lock = state->lock;
    // Not every waker is a holder: interrupts post semaphores, signals end waits, and a waiter on
    // an rwsem may wake those ahead of it.
    if (state->lock_type == LOCK_SEMAPHORE || may_be_woken_by_signal(waiter) ||
        (own && own->lock == lock))
        return;
    if ((state->lock_type == LOCK_RWSEM || state->lock_type == LOCK_OWN_MMAP) &&
        is_newcomer(lock, state->wants_to_read))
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
    u64 waited = take_span(state, &state->lock_wait, now, now);
    struct lock_history *history = history_at(claim_history(lock, now, waited));
    if (history)
        add_turn(history, holder, now);
    state->holder = holder;
    state->holder_flags = history ? 0 : FLAG_INFERRED;
    state->lock_waited += waited;
    if (!waited)
        return;
    u64 what =
        meta(KIND_LOCK, state->holder_flags | FLAG_AT_RELEASE | FLAG_NO_EVENT, state->lock_type);
    u64 held = book_earlier_turns(victim, lock, what, now - waited, now);
    book_with_stack(ctx, victim, holder, what, held, held);

    u64 delayed = own ? min(own->delayed_for, elapsed(now - held, own->delayed_until)) : 0;
    if (own && delayed)
        book(victim, holder, meta(KIND_HOLDER_DELAY, own->delay_flags, state->lock_type), delayed,
             0);
}
