// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports cgroups as they come and go, so that one that lives for a moment keeps its name.
// Hooks: cgroup_mkdir, cgroup_rename, cgroup_rmdir.
#include "capture.h"
#include "lineage.h"
#include "owners.h"

// The kernel holds one lock across all these tracepoints, so one buffer serves.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct cgroup_change);
} kprof_change SEC(".maps");

static __always_inline int report_cgroup(struct cgroup *cgroup, const char *path) {
    struct cgroup_change *change = bpf_map_lookup_elem(&kprof_change, &(u32){0});
    if (!change)
        return 0;
    change->party = party_of_cgroup(cgroup);
    u64 length = path ? bpf_probe_read_kernel_str(change->path, sizeof(change->path), path) : 0;
    if (length > sizeof(change->path) ||
        bpf_ringbuf_output(&kprof_cgroups, change, sizeof(change->party) + length,
                           BPF_RB_NO_WAKEUP))
        count_drop(DROP_CGROUP_NAME);
    return 0;
}

PROGRAM("raw_tp/cgroup_mkdir", cgroup_made, u64 *, ctx) {
    u64 maker = party_of(current_task());
    remember_owner(ctx[0], maker);
    book_with_stack(ctx, maker, 0, meta(KIND_CGROUP_MADE, 0, 0), 0, EVENT_WEIGHT);
    return report_cgroup((void *)ctx[0], (void *)ctx[1]);
}

PROGRAM("raw_tp/cgroup_rename", cgroup_renamed, u64 *, ctx) {
    return report_cgroup((void *)ctx[0], (void *)ctx[1]);
}

PROGRAM("raw_tp/cgroup_rmdir", cgroup_removed, u64 *, ctx) {
    // The kernel takes it down later, in steps that follow from RCU callbacks.
    remember_owner(ctx[0], party_of(current_task()));
    return report_cgroup((void *)ctx[0], 0);
}
