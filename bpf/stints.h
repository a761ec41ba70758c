// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who kept a kernel thread from a task that waits for it: a workload whose work came first, or one
// whose CPU was the last to let an expedited RCU grace period end.
#pragma once
#include "ledger.h"

static __always_inline void add_stint(struct task_state *state, u64 party, u64 start, u64 end) {
    state->stints[1] = state->stints[0];
    state->stints[0] = (struct stint){party, start, end, 0};
}

static __always_inline bool is_grace_thread(struct task_struct *task) {
    return is_kernel_thread(task) && *(u64 *)task->comm == GRACE_THREAD;
}

static __always_inline bool runs_grace_period(struct task_struct *task, struct task_state *state) {
    return state->acting_for >> ACTIVITY_SHIFT == ACTIVITY_GRACE_PERIOD || is_grace_thread(task);
}

static __always_inline void note_worker_leaving(struct task_struct *task) {
    bool may_run_one = (task->flags & PF_WQ_WORKER) || is_grace_thread(task);
    struct task_state *state = may_run_one ? state_of(task) : 0;
    if (state)
        state->left_at = runs_grace_period(task, state) ? bpf_ktime_get_ns() : 0;
}

// A CPU in user mode answers at once, so only a task in a system call has kept it waiting.
static __always_inline void on_grace_wake(struct task_state *worker) {
    struct task_struct *task = current_task();
    if (!is_kernel_thread(task) && system_call_of(task) >= 0)
        add_stint(worker, acting(ACTIVITY_GRACE_PERIOD, party_of(task)), worker->left_at,
                  bpf_ktime_get_ns());
}

static __always_inline void on_worker_wake(void *ctx, struct task_struct *waiter,
                                           struct task_state *state) {
    struct task_struct *task = current_task();
    struct task_state *own = is_kernel_thread(task) ? state_of(task) : 0;
    if (!own || !is_on_own_stack(ctx, task))
        return;
    u64 since = state->blocked.since, victim = party_of(waiter);
    for (int back = 0; back < 2; back++) {
        struct stint *stint = &own->stints[back];
        bool is_grace = stint->party >> ACTIVITY_SHIFT == ACTIVITY_GRACE_PERIOD;
        // The last piece of work is the one awaited, whoever queued it.
        u64 end = back || is_grace ? stint->end : stint->earlier_end;
        u64 overlap = elapsed(max(stint->start, since), end), by = cgroup_in(stint->party);
        bool came_first = !back || cgroup_in(own->stints[0].party) == victim;
        if (overlap && by && by != victim && (is_grace || came_first))
            book(victim, by, meta(KIND_HELD_UP, 0, is_grace), overlap, 0);
    }
}
