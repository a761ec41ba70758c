// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Lets a kworker stand in for the workload that queued its work.
// Hooks: workqueue_queue_work, workqueue_execute_start, workqueue_execute_end.
#include "handoff.h"
#include "owners.h"
#include "runs.h"
#include "stints.h"

PROGRAM("raw_tp/workqueue_queue_work", work_queued, u64 *, ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    // A timer that fires in a workload's softirq is no evidence against that workload.
    u64 party = cpu->in_softirq ? 0 : current_cause(ctx, cpu);
    u64 queue = party ? name_of_queue((void *)ctx[1]) : 0;
    enum activity activity = queue == GRACE_QUEUE ? ACTIVITY_GRACE_PERIOD : ACTIVITY_KERNEL_THREAD;
    if (queue == DRAIN_QUEUE && state && state->fadvise_since)
        activity = ACTIVITY_LRU_DRAIN;
    hand_off(ctx[2], party ? acting(activity, party) : 0);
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

// Whoever waits for a piece of work puts a barrier behind it, which lies on the waiter's stack with
// the list that the waiter is on. The work may be of any type, so no pointer in it is followed.
static __always_inline bool is_barrier(u64 work) {
    if (!bpf_core_type_exists(struct wq_barrier))
        return false;
    u64 list = work + bpf_core_field_offset(struct wq_barrier, done.wait.task_list);
    u64 first = read_word(list);
    return first > work - fixed.kernel_stack_bytes && first < work &&
           first == read_word(list + sizeof(u64));
}

// Who removed the cgroup that a piece of work lies in, if it does. A wrong guess finds no owner.
__noinline u64 remover_of(u64 work) {
    struct cgroup_subsys_state *state = 0;
    u64 cgroup = work + bpf_core_field_offset(state->cgroup);
    u64 party = known_owner(read_word(cgroup - bpf_core_field_offset(state->destroy_work)));
    party = party ?: known_owner(read_word(cgroup - bpf_core_field_offset(state->destroy_rwork)));
    if (!party && bpf_core_field_exists(((struct cgroup *)0)->bpf.release_work))
        party = known_owner(work - bpf_core_field_offset(struct cgroup, bpf.release_work));
    return party ? acting(ACTIVITY_KERNEL_THREAD, party) : 0;
}

PROGRAM("raw_tp/workqueue_execute_start", work_started, u64 *, ctx) {
    struct task_struct *task = current_task();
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
    state->acting_for = sender_of(ctx[0]) ?: remover_of(ctx[0]);
    if (state->stints[0].party != state->acting_for)
        add_stint(state, state->acting_for, bpf_ktime_get_ns(), 0);
    else
        state->stints[0].earlier_end = state->stints[0].end;
    relabel_run(cpu, state->acting_for ?: acting(ACTIVITY_KERNEL_THREAD, 0));
    return 0;
}

PROGRAM("raw_tp/workqueue_execute_end", work_ended, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    if (state && state->acting_for && in_own_context(ctx, task)) {
        state->acting_for = 0;
        state->stints[0].end = bpf_ktime_get_ns();
    }
    return 0;
}
