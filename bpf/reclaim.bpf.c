// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Time that a task spends freeing memory before it may allocate, and who allocates meanwhile.
// Hooks: the vmscan and compaction begin and end tracepoints; mm_page_alloc under pressure.
#include "capture.h"
#include "memory.h"

// Returns the weight of the stack that is due, if any. `next` is as for take_span.
static __always_inline u64 settle_reclaim(struct task_struct *task, struct task_state *state,
                                          struct key *key, u64 now, u64 next) {
    key->victim = party_of(task);
    bool in_cgroup = state->reclaim_type == RECLAIM_CGROUP;
    key->culprit = in_cgroup ? memory_limit_owner(address_of(task), key->victim, false) : 0;
    if (key->culprit != key->victim)
        raise_alarm(ALARM_SHARED_SHORTAGE);
    key->meta = meta(KIND_RECLAIM, next ? FLAG_STILL_OPEN | FLAG_NO_EVENT : 0, state->reclaim_type);
    u64 spent = take_span(state, &state->reclaim, now, next);
    return book(key->victim, key->culprit, key->meta, spent, next ? 0 : spent);
}

static __always_inline int begin_reclaim(enum reclaim_type type) {
    struct task_struct *task = current_task();
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    if (state && !state->reclaim_depth++) {
        raise_alarm(ALARM_RECLAIM);
        note_memory_held(bpf_get_current_task(), party_of(task));
        state->reclaim_type = type;
        open_span(state, &state->reclaim, bpf_ktime_get_ns());
    }
    return 0;
}

static __always_inline int end_reclaim(void *ctx) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    if (!state || !state->reclaim_depth || --state->reclaim_depth)
        return 0;
    struct key key;
    u64 due = settle_reclaim(task, state, &key, bpf_ktime_get_ns(), 0);
    if (due)
        capture(ctx, &key, due, 0);
    return 0;
}

PROGRAM("raw_tp/mm_vmscan_direct_reclaim_begin", direct_begin, u64 *, ctx) {
    return begin_reclaim(RECLAIM_DIRECT);
}

PROGRAM("raw_tp/mm_vmscan_direct_reclaim_end", direct_end, u64 *, ctx) {
    return end_reclaim(ctx);
}

PROGRAM("raw_tp/mm_vmscan_memcg_reclaim_begin", memcg_begin, u64 *, ctx) {
    return begin_reclaim(RECLAIM_CGROUP);
}

PROGRAM("raw_tp/mm_vmscan_memcg_reclaim_end", memcg_end, u64 *, ctx) {
    return end_reclaim(ctx);
}

PROGRAM("raw_tp/mm_compaction_begin", compact_begin, u64 *, ctx) {
    return begin_reclaim(RECLAIM_COMPACTION);
}

PROGRAM("raw_tp/mm_compaction_end", compact_end, u64 *, ctx) {
    return end_reclaim(ctx);
}

PROGRAM("raw_tp/mm_vmscan_kswapd_wake", kswapd_woken, u64 *, ctx) {
    raise_alarm(ALARM_RECLAIM);
    return 0;
}

PROGRAM("raw_tp/mm_page_alloc", page_allocated, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (!ctx[0] || !cpu || is_kernel_thread(task) || in_foreign_softirq(cpu))
        return 0;
    u64 pages = 1ULL << (ctx[1] & 31);
    struct key key = {party_of(task), 0, meta(KIND_ALLOCATED, 0, 0)};
    u64 due = book(key.victim, 0, key.meta, pages, pages * MICROSECOND);
    if (due)
        capture(ctx, &key, due, 0);
    if (due || pages > 1 || bpf_get_prandom_u32() % 256 == 0)
        note_memory_held(bpf_get_current_task(), key.victim);
    return 0;
}
