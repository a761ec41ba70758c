// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits for a CPU, split into quota and neighbours, and uninterruptible waits that are no lock's.
// The length of a wait comes from the scheduler's own accounts, so the common path reads no clock.
// Hooks: sched_switch, sched_wakeup, sched_wakeup_new, sched_migrate_task.
#include "capture.h"
#include "blocked.h"
#include "kernel/file_locks.h"
#include "quota.h"
#include "runs.h"
#include "stalls.h"
#include "stints.h"

#define LONG_WAIT (100 * MICROSECOND)
// Longer than any fair time slice.
#define STARVED_WORKER (10 * MILLISECOND)
// About this many of a task's first departures in an epoch get a stack, then ever fewer.
#define STACKS_PER_TASK 4

static __always_inline u64 delay_so_far(struct task_struct *task, u64 clock) {
    u64 queued = task->sched_info.last_queued;
    return task->sched_info.run_delay + (queued ? elapsed(queued, clock) : 0);
}

static __always_inline void begin_runnable(struct task_struct *task, struct task_state *state,
                                           u64 clock) {
    state->delay_seen = delay_so_far(task, clock);
    begin_quota_watch(task, state, clock);
}

__noinline u32 own_stall_detail(u64 address, u64 victim, u64 waited, u64 clock) {
    u32 stall = stall_detail(address, waited);
    struct cpu_state *cpu = stall ? this_cpu() : 0;
    return cpu && !repeats_last_stall(cpu, victim, clock - waited, clock) ? stall : 0;
}

// Books what a runnable task has waited since it was last settled.
static __noinline void settle_runnable(struct task_struct *task, struct task_state *state,
                                       u64 clock) {
    // The verifier searches all of the kernel's types for each pointer followed from a task, on
    // each path that it tries. Following them before any branch shortens the start.
    u64 victim = party_of(task);
    struct cfs_rq *queue = task->se.cfs_rq;
    u64 delay = delay_so_far(task, clock);
    u64 waited = elapsed(exchange(&state->delay_seen, delay), delay);
    if (!waited)
        return;
    if (waited >= LONG_WAIT) {
        u64 now = bpf_ktime_get_ns();
        waited = min(waited, elapsed(control.started_at, now));
        state->delayed_until = now;
        state->delayed_for = waited;
    }
    state->booked += waited;
    u64 held = book_throttle(task, queue, state, victim, waited, clock), queued = waited - held;
    if (waited >= LONG_WAIT)
        state->delay_flags = held > queued ? FLAG_THROTTLED : 0;
    if (held)
        weigh_departure(state, victim, WAIT_THROTTLE, held);
    if (!queued)
        return;
    weigh_departure(state, victim, WAIT_RUN_QUEUE, queued);
    count(victim, meta(KIND_LATENCY, of_length(queued), 0), 0);

    struct run_queue_now now = {clock, stolen_time(queue->rq), queue->rq->cpu,
                                meta(0, classed(niceness(task->policy, task->static_prio)), 0)};
    if (queued >= SHORTEST_STALL)
        now.mark |= meta(0, 0, own_stall_detail(address_of(task), victim, queued, clock));
    u64 after_throttle = queued;
    struct cpu_state *cpu = held ? cpu_state(now.cpu) : 0;
    struct throttle *last = cpu ? throttle_slot(cpu, queue) : 0;
    if (last && last->queue == (u64)queue) {
        u64 released = last->start + elapsed(last->total_before, state->throttled_seen);
        after_throttle = min(elapsed(released, clock), queued);
        split_wait(victim, &now, last->start - (queued - after_throttle), last->start);
    }
    split_wait(victim, &now, clock - after_throttle, clock);
}

// Nobody's time is lost while a kworker waits, unless someone waits for its work.
static __noinline void settle_worker(struct task_struct *task, struct task_state *state,
                                     u64 clock) {
    struct rq *rq = run_queue_of(task);
    u64 delay = delay_so_far(task, clock);
    u64 waited = elapsed(exchange(&state->delay_seen, delay), delay);
    if (waited < STARVED_WORKER)
        return;
    waited = min(waited, elapsed(control.started_at, bpf_ktime_get_ns()));
    struct run_queue_now now = {clock, stolen_time(rq), rq->cpu};
    split_wait(acting(ACTIVITY_KERNEL_THREAD, ROOT_CGROUP_ID), &now, clock - waited, clock);
}

// Picks departures at random with a known chance, so that scaled weights are unbiased.
static __always_inline void sample_departure(void *ctx, struct cpu_state *cpu,
                                             struct task_state *state, u64 clock, bool blocked) {
    if (state->epoch != control.epoch) {
        state->epoch = control.epoch;
        state->departures[0] = state->departures[1] = 0;
        state->recent_loss /= 2;
    }
    u32 departures = blocked ? ++state->departures[1] : ++state->departures[0];
    if ((u64)hash(clock) * departures >> 32 >= STACKS_PER_TASK)
        return;
    // Waits whose length is not known yet must leave room for those whose length is. One that is
    // uninterruptible may be a hang, so it needs no record of losses.
    u32 source = blocked ? KIND_BLOCKED : KIND_DEPARTURE;
    u32 spent = budget_spent(cpu, source), budget = control.stack_budget;
    if (blocked ? spent >= budget + budget / 2
                : spent >= budget || state->recent_loss < max(price_of_stack(spent), LONG_WAIT))
        return;
    spend_budget(cpu, source);
    state->departure = new_departure(cpu);
    state->departure_scale = max(departures, STACKS_PER_TASK);
    capture(ctx, &(struct key){0, state->departure, meta(KIND_DEPARTURE, 0, 0)}, 0, 0);
}

PROGRAM("tp_btf/sched_switch", sched_switched, u64 *, ctx) {
    bool preempted = ctx[0];
    struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct rq *rq = run_queue_of(next);
    u64 clock = rq->clock;
    bool timing = enabled(FEATURE_SCHED);
    if (timing && cpu->started_at != control.started_at) {
        cpu->started_at = control.started_at;
        add_run(cpu, actor_of(prev, 0), 0, 0);
    }
    cpu->spin_lock = cpu->ended.disk = 0;

    struct task_state *state = is_kernel_thread(prev) ? 0 : state_of(prev);
    if (state) {
        bool blocked = !preempted && is_uninterruptible(prev);
        if (timing && (preempted || !run_state(prev)))
            begin_runnable(prev, state, clock);
        if (timing)
            note_throttle(cpu, prev, clock);
        state->left_at = clock;
        if (enabled(FEATURE_ANSWERS) && !preempted && run_state(prev))
            state->slept_at = bpf_ktime_get_ns();
        if (state->only_napped && !preempted && (run_state(prev) & TASK_INTERRUPTIBLE))
            state->only_napped = is_napping(prev);
        if (probes_lock_functions() && blocked)
            on_lock_sleep(state);
        if (blocked && enabled(FEATURE_SLEEPS) && !state->lock && !state->reclaim.since)
            begin_blocked(prev, state, bpf_ktime_get_ns());
        if (timing || blocked || state->recent_loss)
            sample_departure(ctx, cpu, state, clock, blocked);
    } else if (is_kernel_thread(prev)) {
        note_worker_leaving(prev);
    }

    if (!timing && is_kernel_thread(next))
        return 0;
    state = next->pid ? state_of(next) : 0;
    if (!is_kernel_thread(next)) {
        if (state && timing)
            settle_runnable(next, state, clock);
        if (state)
            state->departure = state->blocked.since = state->left_at = state->slept_at = 0;
        else if (timing)
            count_drop(DROP_TASK_STATE);
    } else if (state && (next->flags & PF_WQ_WORKER)) {
        settle_worker(next, state, clock);
    }
    if (!timing)
        return 0;
    // A kernel thread gets a run of its own, which relabel_run may rename.
    u64 party = actor_of(next, state);
    if (party != latest_run(cpu)->party || party >> ACTIVITY_SHIFT == ACTIVITY_KERNEL_THREAD)
        add_run(cpu, party, clock, stolen_time(rq));
    return 0;
}

PROGRAM("tp_btf/sched_wakeup", sched_woken, u64 *, ctx) {
    struct task_struct *task = (void *)ctx[0];
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    if (!state)
        return 0;
    if (probes_lock_functions() && state->lock)
        on_lock_woken(task, state);
    if (state->blocked.since)
        settle_blocked(task, state, bpf_ktime_get_ns(), 0);
    u64 clock = run_queue_of(task)->clock;
    if (state->awaited_for)
        settle_async(task, state, clock);
    if (enabled(FEATURE_SCHED))
        begin_runnable(task, state, clock);
    return 0;
}

PROGRAM("tp_btf/sched_wakeup_new", sched_born, u64 *, ctx) {
    struct task_struct *task = (void *)ctx[0];
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    if (state)
        begin_runnable(task, state, run_queue_of(task)->clock);
    return 0;
}

// What a task has waited so far belongs to those on the CPU that it leaves.
PROGRAM("tp_btf/sched_migrate_task", sched_migrated, u64 *, ctx) {
    struct task_struct *task = (void *)ctx[0];
    struct task_state *state = run_state(task) || is_kernel_thread(task) ? 0 : state_of(task);
    if (!state)
        return 0;
    settle_runnable(task, state, run_queue_of(task)->clock);
    move_quota_watch(task, state);
    return 0;
}
