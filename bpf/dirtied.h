// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who dirties each filesystem and each file. The kernel remembers that only under cgroup v2.
#pragma once
#include "ledger.h"

#define DIRTIED_FILES 32768

// A collision forgets a file's dirtier; it never swaps two.
struct dirtier {
    u64 party;
    u64 check;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, DIRTIED_FILES);
    __type(key, u32);
    __type(value, struct dirtier);
} kprof_dirtiers SEC(".maps");

static __always_inline struct dirtier *dirtier_slot(u64 mapping) {
    u32 index = hash(mapping) % DIRTIED_FILES;
    return bpf_map_lookup_elem(&kprof_dirtiers, &index);
}

static __always_inline void remember_dirtier(u64 mapping, u64 party) {
    struct dirtier *slot = dirtier_slot(mapping);
    if (slot && (slot->party != party || slot->check != (mapping ^ party)))
        *slot = (struct dirtier){party, mapping ^ party};
}

// The last to dirty a page of that file, or zero.
static __always_inline u64 dirtier_of(u64 mapping) {
    struct dirtier *slot = dirtier_slot(mapping);
    u64 party = slot ? READ_ONCE(slot->party) : 0;
    return slot && slot->check == (mapping ^ party) ? party : 0;
}

static __always_inline int count_dirtied(void *ctx, u32 device, u64 pages) {
    struct task_struct *task = bpf_get_current_task_btf();
    if (is_kernel_thread(task))
        return 0;
    struct task_state *state = state_of(task);
    if (state)
        state->last_filesystem = device;
    struct key key = {party_of(task), 0, meta(KIND_DIRTIED, 0, device)};
    u64 due = pages ? book(key.victim, 0, key.meta, pages, pages * MICROSECOND) : 0;
    if (due)
        capture_with_path(ctx, &key, due, BPF_CORE_READ(file_of_call(task), f_path.dentry));
    return 0;
}
