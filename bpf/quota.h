// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// How much of a wait for a CPU was a quota's doing, and whose quota it was.
#pragma once
#include "ledger.h"

// The nearest group above a task with a quota that has ever been reached.
static __noinline u64 nearest_quota_owner(struct task_struct *task) {
    struct task_group *group = BPF_CORE_READ(task, se.cfs_rq, tg);
    for (int level = 0; level < MAX_CGROUP_DEPTH && group; level++) {
        if (BPF_CORE_READ(group, cfs_bandwidth.quota) != UNLIMITED_QUOTA &&
            BPF_CORE_READ(group, cfs_bandwidth.throttled_time))
            return (u64)group;
        group = BPF_CORE_READ(group, parent);
    }
    return 0;
}

// The group whose quota holds a task right now.
static __noinline u64 throttling_group(struct task_struct *task) {
    struct cfs_rq *queue = BPF_CORE_READ(task, se.cfs_rq);
    struct sched_entity *parent = BPF_CORE_READ(task, se.parent);
    for (int level = 0; level < MAX_CGROUP_DEPTH && queue; level++) {
        if (BPF_CORE_READ_BITFIELD_PROBED(queue, throttled))
            return (u64)BPF_CORE_READ(queue, tg);
        queue = BPF_CORE_READ(parent, cfs_rq);
        parent = BPF_CORE_READ(parent, parent);
    }
    return 0;
}

static __always_inline u64 group_throttled_time(u64 group) {
    return BPF_CORE_READ((struct task_group *)group, cfs_bandwidth.throttled_time);
}

static __always_inline void begin_quota_watch(struct task_struct *task, struct task_state *state,
                                              u64 clock) {
    if (!has_cpu_quotas())
        return;
    struct cfs_rq *queue = task->se.cfs_rq;
    state->throttled_seen = throttled_time(queue, clock);
    state->throttled_queue = (u64)queue;
    state->has_moved = false;
    if (queue->throttle_count)
        state->quota_owner = throttling_group(task);
}

// The task's next queue is not known yet, so the group's total over all CPUs has to serve.
static __always_inline void move_quota_watch(struct task_struct *task, struct task_state *state) {
    if (!has_cpu_quotas())
        return;
    state->has_moved = true;
    state->owner_throttled_seen =
        group_throttled_time(state->quota_owner ?: nearest_quota_owner(task));
}

static __always_inline struct throttle *throttle_slot(struct cpu_state *cpu, struct cfs_rq *queue) {
    return &cpu->throttles[hash(address_of(queue)) % THROTTLES];
}

// A throttle begins as one of the group's tasks leaves the CPU. Its start tells later which runs
// were in the way of the group's other tasks, and which only filled the gap.
static __always_inline void note_throttle(struct cpu_state *cpu, struct task_struct *task,
                                          u64 clock) {
    struct cfs_rq *queue = task->se.cfs_rq;
    if (has_cpu_quotas() && queue->throttle_count)
        *throttle_slot(cpu, queue) = (struct throttle){
            (u64)queue, clock, throttled_time(queue, clock), throttling_group(task)};
}

// Books the part of a wait that a quota caused, and returns it.
static __always_inline u64 book_throttle(struct task_struct *task, struct cfs_rq *queue,
                                         struct task_state *state, u64 victim, u64 waited,
                                         u64 clock) {
    if (!has_cpu_quotas())
        return 0;
    u64 total = throttled_time(queue, clock);
    // Or the compiler would use the stored number for the pointer, which the verifier refuses.
    u64 address = (u64)queue;
    barrier_var(address);
    bool same_queue = state->throttled_queue == address;
    // One that has changed cgroups has no figure to count from.
    if (!total || (same_queue ? total == state->throttled_seen : !state->has_moved))
        return 0;

    // A task that was already queued did not see the throttle begin, but the one that ran did.
    struct cpu_state *cpu = same_queue ? cpu_state(queue->rq->cpu) : 0;
    struct throttle *last = cpu ? throttle_slot(cpu, queue) : 0;
    if (last && last->queue == address && last->owner)
        state->quota_owner = last->owner;
    struct task_group *owner = (void *)state->quota_owner;
    if (!owner || BPF_CORE_READ(owner, cfs_bandwidth.quota) == UNLIMITED_QUOTA)
        owner = (void *)nearest_quota_owner(task);
    u64 held = same_queue ? elapsed(state->throttled_seen, total)
                          : elapsed(state->owner_throttled_seen, group_throttled_time((u64)owner));
    held = min(held, waited);
    // Together, or a task that moves back would count from another queue's figure.
    state->throttled_seen = total;
    state->throttled_queue = address;
    if (!held)
        return 0;
    u64 culprit = party_of_cgroup(BPF_CORE_READ(owner, css.cgroup));
    // Under v1 the task's own group may go by another path than its workload.
    if (culprit >> HIERARCHY_SHIFT && owner == BPF_CORE_READ(queue, tg))
        culprit = victim;
    book(victim, culprit, meta(KIND_THROTTLE, 0, 0), held, 0);
    u64 quota = BPF_CORE_READ(owner, cfs_bandwidth.quota) / MICROSECOND;
    u64 period = (u64)BPF_CORE_READ(owner, cfs_bandwidth.period) / MICROSECOND;
    book(culprit, quota, meta(KIND_QUOTA, 0, period), 0, 0);
    return held;
}
