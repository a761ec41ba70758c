// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who ran on each CPU lately, and the split of a wait among them.
#pragma once
#include "ledger.h"

#define EXACT_RUNS 8
#define SAMPLED_INSTANTS 4

static __always_inline struct run *latest_run(struct cpu_state *cpu) {
    return &cpu->runs[cpu->latest_run % RUNS];
}

static __always_inline void add_run(struct cpu_state *cpu, u64 party, u64 start, u64 stolen) {
    u32 next = cpu->latest_run + 1;
    cpu->runs[next % RUNS] = (struct run){start, stolen, party};
    WRITE_ONCE(cpu->latest_run, next);
}

// The current kernel thread has turned out to work for `party`.
static __always_inline void relabel_run(struct cpu_state *cpu, u64 party) {
    if (!enabled(FEATURE_SCHED))
        return;
    struct run *run = latest_run(cpu);
    if (run->party == acting(ACTIVITY_KERNEL_THREAD, 0)) {
        run->party = party;
    } else if (run->party != party) {
        u64 stolen, clock = own_clock(&stolen);
        add_run(cpu, party, clock, stolen);
    }
}

// The latest run that began before `instant`, or the oldest one.
__noinline u32 find_run(u32 cpu_id, u64 instant) {
    struct cpu_state *cpu = cpu_state(cpu_id);
    if (!cpu)
        return 0;
    u32 after = cpu->latest_run + 1;
    // A binary search with no branch, which the verifier need not follow a thousand ways.
    for (u32 step = RUNS / 2; step; step /= 2) {
        s64 margin = instant - 1 - cpu->runs[(after - step) % RUNS].start;
        barrier_var(margin);
        after -= step & (margin >> 63);
    }
    return after - 1;
}

struct run_queue_now {
    u64 clock;
    u64 stolen;
    u64 cpu;  // a whole word, as older verifiers refuse padding that was never written
    u64 mark; // what goes into the key of each part of the wait
};

// Books `length` of a wait to one run, less the share that the hypervisor took from it.
static __always_inline void book_run(u64 victim, struct cpu_state *cpu, u32 index, u64 length,
                                     struct run_queue_now *now, u32 flags) {
    u64 clock = now->clock, stolen = now->stolen, what = meta(KIND_RUN_QUEUE, 0, 0) | now->mark;
    struct run *run = &cpu->runs[index % RUNS];
    if (index != cpu->latest_run) {
        clock = cpu->runs[(index + 1) % RUNS].start;
        stolen = cpu->runs[(index + 1) % RUNS].stolen_before;
    }
    u64 steal = elapsed(run->stolen_before, stolen);
    if (steal && run->start) {
        steal = length * min((steal << 10) / (elapsed(run->start, clock) + 1), 1 << 10) >> 10;
        book(victim, acting(ACTIVITY_STEAL, 0), what, steal, 0);
        length -= steal;
    }
    book(victim, run->party, what | meta(0, flags, 0), length, 0);
}

// Splits a wait among those who ran meanwhile: exactly for the last few runs, and by who ran at
// evenly spread instants for the rest, which keeps the cost of one wait bounded.
TAKES_POINTERS int split_wait(u64 victim, struct run_queue_now *now, u64 begin, u64 end) {
    struct cpu_state *cpu = now ? cpu_state(now->cpu) : 0;
    if (!cpu)
        return 0;
    u32 index = latest_run(cpu)->start < end ? cpu->latest_run : find_run(now->cpu, end);
    for (int step = 0; step < EXACT_RUNS && begin < end; step++, index--) {
        u64 start = max(cpu->runs[index % RUNS].start, begin);
        if (start > end)
            break;
        book_run(victim, cpu, index, end - start, now, 0);
        end = start;
    }
    if (begin >= end)
        return 0;
    u64 part = (end - begin) / SAMPLED_INSTANTS, step_length = part;
    u32 flags = 0;
    // Where the CPU has forgotten how a long wait began, the part that it remembers stands for it.
    u64 oldest = cpu->runs[(cpu->latest_run + 1) % RUNS].start;
    if (oldest > begin && oldest < end) {
        begin = oldest;
        step_length = (end - begin) / SAMPLED_INSTANTS;
        flags = FLAG_INFERRED;
    }
    u64 instant = begin + 1 + (step_length * (hash(end) >> 22) >> 10);
    for (int step = 0; step < SAMPLED_INSTANTS; step++, instant += step_length) {
        index = find_run(now->cpu, instant);
        if (cpu->runs[index % RUNS].start < instant)
            book_run(victim, cpu, index, part, now, flags);
        else
            count(victim, meta(KIND_RUN_QUEUE, 0, 0) | now->mark, part);
    }
    return 0;
}
