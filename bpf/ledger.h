// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Exact totals, and the choice of which events also get a stack.
//
// Each online CPU has two open-addressed tables in one array that user space maps. The epoch's
// parity picks the table being written; user space empties the other. So a booking takes no lock,
// calls no map helper and touches no cache line of another CPU.
#pragma once
#include "state.h"

#define PROBES_PER_KEY 8
// A source that has taken less than one part in this many of the stacks pays as if it were alone.
#define FAIR_SOURCES 4
// What an event with no length of its own weighs when it competes with waits for stacks.
#define EVENT_WEIGHT (20 * MICROSECOND)

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1); // user space sets the size of all tables
    __type(key, u32);
    __type(value, struct entry);
} kprof_ledger SEC(".maps");

static __always_inline u64 meta(enum kind kind, u32 flags, u32 detail) {
    return kind | (u64)flags << FLAGS_SHIFT | (u64)detail << DETAIL_SHIFT;
}

static __always_inline u32 log2_ceiling(u64 value) {
    u32 bits = 1;
    for (u32 shift = 32; shift; shift /= 2) {
        s64 high = -(value >> shift);
        barrier_var(high);
        u32 step = shift & (high >> 63);
        value >>= step;
        bits += step;
    }
    return bits;
}

// These two are given along with the flags.
static __always_inline u32 classed(u32 class) {
    return class << CLASS_SHIFT;
}

static __always_inline u32 of_length(u64 time) {
    return log2_ceiling(time | 1023) % 64 << LENGTH_SHIFT;
}

static __always_inline struct entry *find_entry(u32 base, u64 victim, u64 culprit, u64 what) {
    u32 start = hash((victim * 0xff51afd7ed558ccdULL ^ culprit) * 0xc4ceb9fe1a85ec53ULL ^
                     (what + (what >> 20)));
    for (u32 probe = 0; probe < PROBES_PER_KEY; probe++) {
        u32 index = base + ((start + probe) & (fixed.table_entries / 2 - 1));
        struct entry *entry = bpf_map_lookup_elem(&kprof_ledger, &index);
        if (!entry)
            return 0;
        u64 found = READ_ONCE(entry->key.meta);
        if (found == what && entry->key.victim == victim && entry->key.culprit == culprit)
            return entry;
        // An interrupt may book in the middle of this.
        if (!found && try_take(&entry->is_taken)) {
            WRITE_ONCE(entry->key.victim, victim);
            WRITE_ONCE(entry->key.culprit, culprit);
            WRITE_ONCE(entry->key.meta, what);
            return entry;
        }
    }
    return 0;
}

_Static_assert(KIND_COUNT + 8 <= SOURCES, "the counters need sources of their own");

static __always_inline u32 source_of(u64 what) {
    u32 counter = KIND_COUNT + (what >> DETAIL_SHIFT) % (SOURCES - KIND_COUNT);
    return (u8)what == KIND_COUNTER ? counter : (u8)what;
}

// How much of this CPU's budget counts against one source, so that none can starve another.
static __always_inline u32 budget_spent(struct cpu_state *cpu, u32 source) {
    u32 epoch = control.epoch;
    if (cpu->budget_epoch != epoch) {
        cpu->budget_epoch = epoch;
        cpu->stacks_taken = 0;
        __builtin_memset(cpu->stacks_of, 0, sizeof(cpu->stacks_of));
    }
    barrier_var(source);
    u32 own = cpu->stacks_of[source % SOURCES] * FAIR_SOURCES;
    return source >= KIND_COUNT ? own : min(own, cpu->stacks_taken);
}

// A counter can pay any price, so it must not drive up the price for others.
static __always_inline void spend_budget(struct cpu_state *cpu, u32 source) {
    barrier_var(source);
    cpu->stacks_of[source % SOURCES]++;
    cpu->stacks_taken += source < KIND_COUNT;
}

// The least weight that earns a stack. It rises from 1 µs to 16 ms as the budget is spent.
static __always_inline u64 price_of_stack(u32 spent) {
    u32 budget = control.stack_budget;
    return spent >= 2 * budget ? ~0ULL : MICROSECOND << min(spent * 14 / budget, 14);
}

// Adds an event to the ledger. Returns the weight that a stack taken now stands for, or zero if
// none is due. It is a global function so that the verifier checks it once.
__noinline u64 book(u64 victim, u64 culprit, u64 what, u64 amount, u64 weight) {
    const u64 no_event = meta(0, FLAG_NO_EVENT, 0), overflow = meta(0, FLAG_OVERFLOW, 0);
    u32 cpu_id = bpf_get_smp_processor_id();
    u32 table = ((control.epoch & 1) * fixed.tables + fixed.table_of_cpu[cpu_id % CPU_NUMBERS]) *
                (fixed.table_entries + KIND_COUNT);
    bool is_event = !(what & no_event);
    what &= ~no_event;

    // Pairs can outnumber workloads by far, so they have a half to themselves. When it is full, a
    // victim keeps its total and loses the culprit; when both are, only the host's total is left.
    struct entry *entry = 0;
    if (culprit && culprit != victim) {
        entry = find_entry(table + fixed.table_entries / 2, victim, culprit, what);
        what |= entry ? 0 : overflow;
        culprit = 0;
    }
    entry = entry ?: find_entry(table, victim, culprit, what);
    if (!entry) {
        u32 index = table + fixed.table_entries + (u8)what;
        entry = bpf_map_lookup_elem(&kprof_ledger, &index);
        if (!entry)
            return 0;
        what = (u8)what | overflow;
        entry->key.meta = what;
    }
    if (amount)
        add_to(&entry->amount, amount);
    if (is_event)
        add_to(&entry->events, 1);
    if (!weight || (what & overflow))
        return 0;

    u64 total = entry->weight += weight;
    u64 pending = total - entry->sampled;
    if (pending < total >> fixed.stack_growth_shift)
        return 0;
    struct cpu_state *cpu = cpu_state(cpu_id);
    if (!cpu)
        return 0;
    u32 source = source_of(what), spent = budget_spent(cpu, source);
    bool first_and_affordable = pending == total && spent < control.stack_budget;
    if (pending < price_of_stack(spent) && !first_and_affordable)
        return 0;
    spend_budget(cpu, source);
    entry->sampled = total;
    return pending;
}

static __always_inline void count(u64 party, u64 what, u64 amount) {
    book(party, 0, what, amount, 0);
}

static __always_inline void count_drop(enum drop_cause cause) {
    count(0, meta(KIND_DROPPED, 0, cause), 0);
}

// For a task that is seen outside a wait whose end was missed. What it waited is not known.
static __always_inline void forget_missed(struct task_state *state, bool lock, bool reclaim) {
    if (lock && state->lock)
        state->lock = state->lock_wait.since = 0;
    else if (reclaim && state->reclaim_depth)
        state->reclaim_depth = state->reclaim.since = 0;
    else
        return;
    count_drop(DROP_TASK_STATE);
}

// No hook runs in a task as its wait for a CPU ends, so its stack is taken when it leaves the CPU,
// under an id, and weighed when the length of the wait is known.
static __always_inline u64 new_departure(struct cpu_state *cpu) {
    return (u64)(bpf_get_smp_processor_id() + 1) << 32 | ++cpu->departure_ids;
}

static __always_inline void weigh_departure(struct task_state *state, u64 victim,
                                            enum wait_kind kind, u64 lost) {
    state->recent_loss += lost;
    if (state->departure && lost)
        book(victim, state->departure, meta(KIND_DEPARTURE, 0, kind), lost * state->departure_scale,
             0);
}
