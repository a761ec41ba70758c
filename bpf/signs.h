// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What CPU samples show of trouble, so that the costly hooks can rest until there is some.
#pragma once
#include "stalls.h"

#define NAMED_WAITERS 8

static __always_inline void count_sign(u64 party, enum sign sign) {
    count(party, meta(KIND_SIGN, 0, sign), 0);
}

// The head of a CPU's runnable tasks, and how far into a task its link is. Under sched_ext they are
// on another list.
static __always_inline u64 runnable_tasks(struct rq *rq, u64 *offset) {
    u64 head = (u64)rq + bpf_core_field_offset(rq->cfs_tasks);
    *offset = bpf_core_field_offset(struct task_struct, se.group_node);
    if (!bpf_core_field_exists(rq->scx.runnable_list) || read_word(head) != head)
        return head;
    *offset = bpf_core_field_offset(struct task_struct, scx.runnable_node);
    return (u64)rq + bpf_core_field_offset(rq->scx.runnable_list);
}

// The workload of a task that waits for this CPU, and not for a quota. The list may change under
// us, so the address need not be a task's at all.
__noinline u64 waiter_at(u64 address, u64 rq) {
    struct task_struct *task = (void *)address;
    struct cfs_rq *queue = BPF_CORE_READ(task, se.cfs_rq);
    if ((u64)BPF_CORE_READ(queue, rq) != rq || !BPF_CORE_READ(task, sched_info.last_queued) ||
        (BPF_CORE_READ(task, flags) & PF_KTHREAD) ||
        (has_cpu_quotas() && BPF_CORE_READ(queue, throttle_count)))
        return 0;
    return cgroup_at(address);
}

// On average, a sample finds a wait halfway through.
__noinline u64 sampled_mark(u64 address, u64 clock, u64 may_stall) {
    struct task_struct *task = (void *)address;
    u64 waited = 2 * elapsed(BPF_CORE_READ(task, sched_info.last_queued), clock);
    u32 class = niceness(BPF_CORE_READ(task, policy), BPF_CORE_READ(task, static_prio));
    return meta(0, classed(class), may_stall ? stall_detail(address, waited) : 0);
}

// Each task that waits for this CPU has lost one sample's time to whoever runs. Returns whether
// there is any.
__noinline int sample_run_queue(u64 runner, u64 period) {
    struct rq *rq = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), se.cfs_rq, rq);
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 clock = clock_now(cpu, BPF_CORE_READ(rq, clock), period);
    u32 runnable = BPF_CORE_READ(rq, nr_running);
    if (runnable < 2)
        return 0;
    bool is_deep = runnable > NAMED_WAITERS;
    if (is_deep)
        count_sign(ROOT_CGROUP_ID, SIGN_DEEP_QUEUE);
    if (!waits_are_sampled())
        return 1;
    u64 offset, head = runnable_tasks(rq, &offset), link = read_word(head);
    u64 lost = is_deep ? period * runnable / NAMED_WAITERS : period;
    u64 previous = 0;
    for (int step = 0; step < NAMED_WAITERS && link && link != head; step++) {
        u64 victim = waiter_at(link - offset, (u64)rq);
        if (victim) {
            // Threads of one workload that wait side by side are one stall.
            u64 mark = sampled_mark(link - offset, clock, victim ^ previous);
            previous = victim;
            // One sample of a crowd is too little to name anyone.
            book(victim, is_deep && runner != victim ? 0 : runner,
                 meta(KIND_RUN_QUEUE, FLAG_INFERRED | FLAG_NO_EVENT, 0) | mark, lost, 0);
        }
        link = read_word(link);
    }
    return 1;
}

static __always_inline bool can_sample_run_queues(void) {
    return bpf_core_field_exists(((struct task_struct *)0)->sched_info.last_queued) &&
           bpf_core_field_exists(((struct sched_entity *)0)->cfs_rq) &&
           bpf_core_field_exists(((struct rq *)0)->cfs_tasks);
}

// Returns whether a task waits for this CPU.
static __always_inline bool look_for_signs(struct overflow_context *ctx, struct cpu_state *cpu,
                                           struct task_struct *task, u64 own) {
    // Hooks that were detached in mid-interrupt have left this behind.
    if (!enabled(FEATURE_IPI))
        cpu->in_ipi = false;
    if (!enabled(FEATURE_SOFTIRQ)) {
        cpu->in_softirq = false;
        __builtin_memset(cpu->softirq_raisers, 0, sizeof(cpu->softirq_raisers));
    }
    if (!FIELD(task, pid))
        return false;
    bool is_kernel = is_kernel_thread(task);
    bool has_waiters = can_sample_run_queues() &&
                       sample_run_queue(is_kernel ? actor_of(task, 0) : own, ctx->sample_period);
    if (is_kernel || IN_USER_MODE(ctx->regs))
        return has_waiters;
    int call = system_call_of(task);
    // An interrupt from user mode may borrow the task's stack, and then looks like a page fault.
    // Sending over loopback or a veth runs the receiver's softirq, which is the sender's own doing.
    bool is_aside = STACK_POINTER(ctx->regs) - (u64)FIELD(task, stack) >= fixed.kernel_stack_bytes;
    if (call < 0 || (is_aside && !IS_AMONG(call, CALLS_THAT_SEND)))
        count_sign(own, SIGN_INTERRUPT);
    if (call == NR_FADVISE)
        count_sign(own, SIGN_FADVISE);
    return has_waiters;
}
