// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Lets a kworker stand in for the workload that queued its work.
// Hooks: workqueue_queue_work, workqueue_execute_start, workqueue_execute_end.
#include "handoff.h"
#include "runs.h"

SEC("raw_tp/workqueue_queue_work")
int work_queued(u64 *ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_state *state = state_of(task);
    // A timer that fires in a workload's softirq is no evidence against that workload.
    u64 party = cpu->in_softirq ? 0 : current_cause(ctx, cpu);
    bool drain = state && state->fadvise_since && is_drain_queue((void *)ctx[1]);
    hand_off(ctx[2],
             party ? acting(drain ? ACTIVITY_LRU_DRAIN : ACTIVITY_KERNEL_THREAD, party) : 0);
    // Filesystems finish most writes in a kworker, which then wakes the writer.
    struct handoff *handoff = handoff_of(ctx[2]);
    struct ended_request *ended = just_ended(cpu);
    barrier_var(ended); // or older verifiers lose track of whether it is null
    if (handoff && ended)
        handoff->ended = *ended;
    else if (handoff && handoff->ended.disk)
        handoff->ended.disk = 0;
    return 0;
}

// Whoever waits for a piece of work puts a barrier behind it, which lies on the waiter's stack.
static __always_inline bool is_barrier(u64 work) {
    if (!bpf_core_type_exists(struct wq_barrier))
        return false;
    return work - (u64)BPF_CORE_READ((struct wq_barrier *)work, task, stack) < KERNEL_STACK_BYTES;
}

SEC("raw_tp/workqueue_execute_start")
int work_started(u64 *ctx) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_state *state = state_of(task);
    struct cpu_state *cpu = this_cpu();
    // Some work runs in softirqs, on top of any task.
    if (!state || !cpu || !is_kernel_thread(task) || !in_own_context(ctx, task))
        return 0;
    // A barrier is the tail of the work before it.
    if (is_barrier(ctx[0]))
        return 0;
    struct handoff *handoff = handoff_of(ctx[0]);
    cpu->ended.disk = 0;
    if (handoff && handoff->ended.disk && handoff->work == ctx[0]) {
        cpu->ended = handoff->ended;
        cpu->ended.until = bpf_ktime_get_ns() + 10 * MILLISECOND;
    }
    state->acting_for = sender_of(ctx[0]);
    relabel_run(cpu, task, state->acting_for ?: acting(ACTIVITY_KERNEL_THREAD, 0));
    return 0;
}

SEC("raw_tp/workqueue_execute_end")
int work_ended(u64 *ctx) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_state *state = state_of(task);
    if (state && state->acting_for && in_own_context(ctx, task))
        state->acting_for = 0;
    return 0;
}
