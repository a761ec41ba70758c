// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A task's memory cgroup: how much it holds, and which limit above it is reached.
#pragma once
#include "ledger.h"

static __always_inline struct mem_cgroup *memory_cgroup_of(struct task_struct *task) {
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
        return 0;
    return (void *)controller_of(task, bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id));
}

// The nearest group that is near its limit, or for a kill, at its hard limit.
__noinline u64 memory_limit_owner(u64 task, u64 party, bool is_kill) {
    struct mem_cgroup *group = memory_cgroup_of((void *)task);
    for (int level = 0; level < MAX_CGROUP_DEPTH && group; level++) {
        u64 limit = BPF_CORE_READ(group, memory.max);
        limit = is_kill ? limit : min(limit, BPF_CORE_READ(group, memory.high));
        u64 slack = is_kill ? 256 : 1024 + limit / 16;
        u64 owner = party_of_cgroup(BPF_CORE_READ(group, css.cgroup));
        u64 used = BPF_CORE_READ(group, memory.usage.counter);
        if (used + slack < limit && owner >> HIERARCHY_SHIFT) {
            limit = BPF_CORE_READ(group, memsw.max);
            used = BPF_CORE_READ(group, memsw.usage.counter);
            slack = is_kill ? 256 : 1024 + limit / 16;
        }
        if (used + slack >= limit) {
            // Under v1 the task's own group may go by another path than its workload.
            owner = owner >> HIERARCHY_SHIFT && !level ? party : owner;
            book(owner, limit, meta(KIND_MEMORY_LIMIT, 0, 0), 0, 0);
            return owner;
        }
        group = (void *)BPF_CORE_READ(group, css.parent);
    }
    return 0;
}

// Catches a peak that is over before user space next looks.
__noinline int note_memory_held(u64 task, u64 party) {
    struct mem_cgroup *group = memory_cgroup_of((void *)task);
    u64 owner = party_of_cgroup(BPF_CORE_READ(group, css.cgroup));
    if (owner != party && !(owner >> HIERARCHY_SHIFT))
        return 0;
    u64 pages = BPF_CORE_READ(group, memory.usage.counter);
    u32 rounding = log2_ceiling(pages | 255) - 4;
    book(party, pages >> rounding << rounding, meta(KIND_MEMORY_HELD, 0, 0), 0, 0);
    return 0;
}
