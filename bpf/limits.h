// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The fullest of the limits that a task lives under, for the tables that are not the whole host's.
#pragma once
#include "kernel/tables.h"
#include "state.h"

#define NESTED_USERS 3

static __always_inline void keep_fuller(struct fill *fullest, u64 scope, u64 used, u64 limit) {
    if (limit && limit < 1ULL << 31 && used * fullest->limit >= fullest->used * limit)
        *fullest = (struct fill){scope, used, limit};
}

static __always_inline bool is_nearly_full(const struct fill *fill) {
    return fill->limit && fill->used >= fill->limit - fill->limit / 8;
}

static __always_inline u64 scope_of_user(struct ucounts *counts) {
    return (u64)BPF_CORE_READ(counts, ns, ns.inum) << 32 | BPF_CORE_READ(counts, uid.val);
}

TAKES_POINTERS int fill_of_pids(u64 task, struct fill *fullest) {
    struct pids_cgroup *group = pids_cgroup_of((void *)task);
    for (int level = 0; level < MAX_CGROUP_DEPTH && group && fullest; level++) {
        u64 limit = BPF_CORE_READ(group, limit.counter);
        if (limit <= MOST_PIDS)
            keep_fuller(fullest, party_of_cgroup(BPF_CORE_READ(group, css.cgroup)),
                        BPF_CORE_READ(group, counter.counter), limit);
        group = (void *)BPF_CORE_READ(group, css.parent);
    }
    return 0;
}

// What a user takes inside a user namespace also counts against who made that namespace.
TAKES_POINTERS int fill_of_user(u64 user, u32 type, struct fill *fullest) {
    struct ucounts *counts = (void *)user;
    for (int level = 0; level < NESTED_USERS && counts && fullest; level++) {
        struct user_namespace *space = BPF_CORE_READ(counts, ns);
        keep_fuller(fullest, scope_of_user(counts), count_of_user(counts, type),
                    limit_of_user(space, type));
        counts = BPF_CORE_READ(space, ucounts);
    }
    return 0;
}

static __always_inline void fill_of_inotify(struct ucounts *user, enum table table,
                                            struct fill *fullest) {
    if (!bpf_core_enum_value_exists(enum ucount_type, UCOUNT_INOTIFY_WATCHES))
        return;
    u32 type = table == TABLE_INOTIFY_WATCHES
                   ? bpf_core_enum_value(enum ucount_type, UCOUNT_INOTIFY_WATCHES)
                   : bpf_core_enum_value(enum ucount_type, UCOUNT_INOTIFY_INSTANCES);
    fill_of_user((u64)user, type, fullest);
}

// The count is the user's and the limit the task's own. Root has none.
static __always_inline void fill_of_processes(struct task_struct *task, struct fill *fill) {
    struct ucounts *user = user_of(task);
    u64 limit = BPF_CORE_READ(task, signal, rlim[RLIMIT_NPROC].rlim_cur);
    u64 scope = user ? scope_of_user(user) : BPF_CORE_READ(task, real_cred, uid.val);
    *fill = (struct fill){scope, processes_of_user(task), limit};
    if (!(u32)fill->scope || limit > MOST_PIDS)
        fill->limit = 0;
}
