// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who held a spinlock, which has no owner field.
//
// Only those who queue for it fire a tracepoint. While anyone is queued behind such a task, nobody
// else can get in, so its turn is known exactly. One who took the lock with no fight leaves no
// trace but that a CPU sample may find the lock's address in its registers.
#pragma once
#include "capture.h"
#include "turns.h"

#define SPINS_A_SAMPLE 16
// Shorter spins begin no history.
#define LONG_SPIN (5 * MICROSECOND)
#define HAS_SUCCESSOR 1ULL // in a turn's time
#define QUEUE_TAIL_SHIFT 16
#define SEARCHED_STACK_WORDS 24
#define SIGHTING_WEIGHT (10 * MILLISECOND)
#define SIGHTINGS_LAST (10 * SECOND)

// Samples look for holders only while someone needs one.
static u64 last_unexplained_spin;

// It differs from any address under which a sleeping lock has its history.
static __always_inline u64 spin_key(u64 lock) {
    return lock | 1;
}

static __always_inline u32 id_of_spinlock(u64 lock) {
    return hash(lock) >> LOCK_ID_SHIFT | 1;
}

// This runs with the lock held, which keeps others out of its history.
static __always_inline void add_acquisition(struct lock_history *history, u64 lock, u64 holder,
                                            u64 now) {
    struct turn *last = &history->turns[history->latest % TURNS];
    if (history->length && last->holder == holder && (last->time & HAS_SUCCESSOR)) {
        now = last->time;
    } else {
        history->latest++;
        history->length = min(history->length + 1, TURNS);
    }
    u64 has_successor = (u32)read_word(lock) >> QUEUE_TAIL_SHIFT ? HAS_SUCCESSOR : 0;
    history->turns[history->latest % TURNS] =
        (struct turn){holder, (now & ~HAS_SUCCESSOR) | has_successor};
}

// Zero unless it is certain.
__noinline u64 spinlock_holder_at(u32 number, u64 instant) {
    struct lock_history *history = history_at(number);
    if (!history)
        return 0;
    u32 after = history->latest + 1;
    for (u32 step = TURNS / 2; step; step /= 2) {
        s64 margin = instant - history->turns[(after - step) % TURNS].time;
        barrier_var(margin);
        after -= step & (margin >> 63);
    }
    struct turn *turn = &history->turns[(after - 1) % TURNS];
    bool is_remembered = history->latest + 1 - after < history->length && turn->time <= instant;
    return is_remembered && (turn->time & HAS_SUCCESSOR) ? turn->holder : 0;
}

static __always_inline void begin_spin(struct task_struct *task, u64 lock, enum lock_type type) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || in_foreign_softirq(cpu) || cpu->in_ipi)
        return;
    // So that its end need not look for the task's state.
    if (spins_are_sampled() && hash(++cpu->spins) % SPINS_A_SAMPLE) {
        cpu->skipped_spin = lock;
        return;
    }
    u64 now = bpf_ktime_get_ns();
    // A nested wait is part of the outer one, unless the outer one's end was missed.
    if (cpu->spin_lock && cpu->spin_lock != lock && cpu->spin_pid == FIELD(task, pid) &&
        now - cpu->spin_since < 10 * MILLISECOND)
        return;
    cpu->spin_since = now;
    cpu->spin_pid = FIELD(task, pid);
    cpu->spin_type = type;
    cpu->spin_lock = lock;
}

// The whole wait goes to the holder at a random instant of it. That is fair on average, and keeps
// short what is done with the lock held.
static __always_inline void end_spin(void *ctx, struct task_struct *task, struct cpu_state *cpu) {
    u64 now = bpf_ktime_get_ns(), since = cpu->spin_since, lock = cpu->spin_lock;
    u64 waited = elapsed(since, now), victim = party_of(task), holder = 0;
    u32 detail = cpu->spin_type;
    cpu->spin_lock = 0;
    if (cpu->spin_pid != FIELD(task, pid))
        return;
    if (spins_are_sampled())
        return count(victim, meta(KIND_SIGN, 0, SIGN_SPIN), waited * SPINS_A_SAMPLE);
    u32 number =
        waited >= LONG_SPIN ? claim_history(spin_key(lock), now, 0) : find_history(spin_key(lock));
    struct lock_history *history = history_at(number);
    // The readers of an rwlock hold it together, so its turns say nothing.
    if (history && detail == LOCK_SPINLOCK) {
        holder = spinlock_holder_at(number, since + (waited * (hash(now) >> 22) >> 10));
        add_acquisition(history, lock, victim, now);
    }
    if (history && !holder && waited >= LONG_SPIN) {
        if (elapsed(last_unexplained_spin, now) > SECOND / 4)
            last_unexplained_spin = now;
        if (elapsed(history->sighted_at, now) < SIGHTINGS_LAST)
            detail |= id_of_spinlock(lock) << LOCK_ID_SHIFT;
    }
    struct task_state *state = waited >= LONG_SPIN ? state_of(task) : 0;
    if (state)
        state->booked += waited;
    book_with_stack(ctx, victim, holder, meta(KIND_LOCK, 0, detail), waited, waited);
}

// For a kernel thread or an interrupt, whose wait is nobody's loss but whose turn counts.
static __always_inline void note_acquisition(void *ctx, struct task_struct *task,
                                             struct cpu_state *cpu, u64 lock) {
    struct lock_history *history = history_of(spin_key(lock));
    if (!history)
        return;
    bool is_task =
        !cpu->in_softirq && !cpu->in_ipi && FIELD(task, pid) && is_on_own_stack(ctx, task);
    u64 holder = is_task ? actor_of(task, state_of(task))
                         : acting(ACTIVITY_KERNEL_THREAD, current_cause(ctx, cpu));
    add_acquisition(history, lock, holder, bpf_ktime_get_ns());
}

// The first of some words that is the address of a spinlock which is fought over and held.
__noinline u64 busy_spinlock_among(u64 words, u32 length) {
    for (u32 index = 0; index < length && index < 32; index++) {
        u64 lock = read_word(words + index * sizeof(u64));
        if ((s64)lock < 0 && !(lock & 3) && find_history(spin_key(lock)) != NO_HISTORY &&
            (u32)read_word(lock))
            return lock;
    }
    return 0;
}

// A waiter has the address too, which user space tells by the stack.
static __always_inline void look_for_spinlock(struct overflow_context *ctx, struct cpu_state *cpu,
                                              u64 party) {
    u64 now = bpf_ktime_get_ns();
    if (!party || cpu->spin_lock || elapsed(last_unexplained_spin, now) > 2 * SECOND)
        return;
    // The kernel's own context begins with a pointer to the registers.
    u64 lock = busy_spinlock_among(read_word(address_of(ctx)), GENERAL_REGISTERS)
                   ?: busy_spinlock_among(STACK_POINTER(ctx->regs), SEARCHED_STACK_WORDS);
    struct lock_history *history = lock ? history_of(spin_key(lock)) : 0;
    if (!history)
        return;
    history->sighted_at = now;
    struct key key = {party, 0, meta(KIND_IN_HAND, 0, id_of_spinlock(lock))};
    u64 due = book(party, 0, key.meta, 0, SIGHTING_WEIGHT);
    if (due)
        capture(ctx, &key, due, CAPTURE_CPU_SAMPLE);
}
