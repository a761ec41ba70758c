// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Remembers who queued a piece of kernel work until another CPU runs it. An entry travels between
// the same two CPUs as the work itself. A collision forgets a sender; it never swaps two.
#pragma once
#include "state.h"

#define HANDOFFS 4096

struct handoff {
    u64 work;
    u64 party;
    u64 check;
    struct ended_request ended; // that the work finishes
} __attribute__((aligned(64)));

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for its page alignment
    __uint(max_entries, HANDOFFS);
    __type(key, u32);
    __type(value, struct handoff);
} kprof_handoffs SEC(".maps");

static __always_inline struct handoff *handoff_of(u64 work) {
    u32 index = hash(work) % HANDOFFS;
    return bpf_map_lookup_elem(&kprof_handoffs, &index);
}

static __always_inline void hand_off(u64 work, u64 party) {
    struct handoff *handoff = handoff_of(work);
    if (handoff && (handoff->work != work || handoff->party != party)) {
        handoff->work = work;
        handoff->party = party;
        handoff->check = work ^ party;
    }
}

// Zero where no request has ended here within the last moment.
static __always_inline struct ended_request *just_ended(struct cpu_state *cpu) {
    if (cpu->ended.disk && bpf_ktime_get_ns() > cpu->ended.until)
        cpu->ended.disk = 0;
    return cpu->ended.disk ? &cpu->ended : 0;
}

static __always_inline u64 sender_of(u64 work) {
    struct handoff *handoff = handoff_of(work);
    u64 party = handoff ? READ_ONCE(handoff->party) : 0;
    return handoff && handoff->check == (work ^ party) ? party : 0;
}
