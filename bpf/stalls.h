// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What a wait for a CPU means to its thread: how long it is beside the thread's bursts of work, and
// whether the thread asked to wait. Both go into the key of the wait.
#pragma once
#include "ledger.h"

#define SCHED_IDLE 5
#define DEFAULT_PRIO 120
#define SHORTEST_STALL MILLISECOND

static __always_inline u32 niceness(u32 policy, int static_prio) {
    if (policy == SCHED_IDLE)
        return NICENESS_IDLE;
    return static_prio > DEFAULT_PRIO ? (static_prio - DEFAULT_PRIO + 1) / 2U % NICENESS_IDLE : 0;
}

// With three significant bits, so that a histogram takes few keys.
static __always_inline u32 rounded_micros(u64 time) {
    u64 length = min(max(time / MICROSECOND, 4), (1 << BURSTS_SHIFT) - 1);
    u32 spare_bits = (log2_ceiling(length) - 3) % 32;
    return length >> spare_bits << spare_bits | 1 << spare_bits >> 1;
}

// Its microseconds, and above them how many of the thread's mean bursts that is, as a power of two.
// Zero for a wait that is no stall.
__noinline u32 stall_detail(u64 address, u64 waited) {
    struct task_struct *task = (void *)address;
    u64 burst = BPF_CORE_READ(task, se.sum_exec_runtime) / (BPF_CORE_READ(task, nvcsw) + 1);
    if (waited < SHORTEST_STALL || waited < 2 * burst)
        return 0;
    u32 bursts = waited >= 8 * burst ? 3 : waited >= 4 * burst ? 2 : 1;
    return rounded_micros(waited) | bursts << BURSTS_SHIFT;
}

// Threads of one workload that wait side by side are one stall of the wall clock.
static __always_inline bool repeats_last_stall(struct cpu_state *cpu, u64 victim, u64 begin,
                                               u64 end) {
    u64 middle = begin + (end - begin) / 2;
    if (cpu->stall.party == victim && cpu->stall.start <= middle && middle <= cpu->stall.end)
        return true;
    cpu->stall = (struct stint){victim, begin, end};
    return false;
}

// A run queue's clock moves only at ticks and wake-ups. This carries it on to the present, by the
// least that it has lately been behind the monotonic clock. The two may drift apart by 0.1%.
static __always_inline u64 clock_now(struct cpu_state *cpu, u64 clock, u64 period) {
    s64 lag = bpf_ktime_get_ns() - clock, least = cpu->clock_lag + period / 1024;
    cpu->clock_lag = least = lag < least || lag - least > 20 * MILLISECOND ? lag : least;
    return clock + (lag - least);
}

// From the kernel's own accounts, which cost no hook.
static __always_inline void count_bursts(struct task_struct *task, struct task_state *state) {
    u64 ran = task->se.sum_exec_runtime, sleeps = task->nvcsw;
    if (ran == state->counted_run)
        return;
    u64 party = party_of(task);
    count(party, meta(KIND_RAN, 0, 0), elapsed(state->counted_run, ran));
    count(party, meta(KIND_BURSTS, 0, 0), elapsed(state->counted_sleeps, sleeps));
    state->counted_run = ran;
    state->counted_sleeps = sleeps;
}
