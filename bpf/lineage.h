// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The paths of cgroups that are older than kprof, and lie outside its cgroup namespace.
#pragma once
#include "capture.h"

#define INTRODUCED_SLOTS 4096

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 512 * 1024);
} kprof_cgroups SEC(".maps");

// Two that share a slot are only told of more often.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, INTRODUCED_SLOTS);
    __type(key, u32);
    __type(value, u64);
} kprof_introduced SEC(".maps");

__noinline int introduce_cgroup(u64 task, u64 party) {
    u64 *known = bpf_map_lookup_elem(&kprof_introduced, &(u32){party % (INTRODUCED_SLOTS - 3)});
    struct cgroup *cgroup = BPF_CORE_READ((struct task_struct *)task, cgroups, dfl_cgrp);
    if (!known || *known == party || party == ROOT_CGROUP_ID || party != party_of_cgroup(cgroup))
        return 0;
    struct cgroup_lineage *lineage = bpf_ringbuf_reserve(&kprof_cgroups, sizeof(*lineage), 0);
    if (!lineage)
        return 0;
    *known = lineage->party = party;
    for (int up = 0; up < LINEAGE_DEPTH; up++) {
        // A read that fails leaves an empty name.
        bpf_probe_read_kernel_str(lineage->names[up], LINEAGE_NAME_BYTES,
                                  BPF_CORE_READ(cgroup, kn, name));
        // A cgroup begins with its own controller state.
        cgroup = (void *)BPF_CORE_READ((struct cgroup_subsys_state *)cgroup, parent);
    }
    bpf_ringbuf_submit(lineage, BPF_RB_NO_WAKEUP);
    return 0;
}
