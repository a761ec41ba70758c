// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What several probes share: each task's state is made where allocating is safe, one program serves
// sched_waking, and a sweep over all tasks books the waits that have not ended.
// Hooks: task_newtask, sched_waking, the task iterator.
#include "capture.h"
#include "answers.h"
#include "blocked.h"
#include "queues.h"
#include "serving.h"
#include "unread.h"

#define OLD_WAIT SECOND

PROGRAM("tp_btf/task_newtask", task_made, u64 *, ctx) {
    new_state((void *)ctx[0]);
    inherit_interpreter((void *)ctx[0]);
    return 0;
}

PROGRAM("tp_btf/sched_waking", task_waking, u64 *, ctx) {
    struct task_struct *task = (void *)ctx[0];
    struct task_state *state = state_of(task);
    if (!state)
        return 0;
    if (is_kernel_thread(task)) {
        if (state->left_at)
            on_grace_wake(state);
        return 0;
    }
    if (state->lock && enabled(FEATURE_LOCK)) {
        on_lock_release(ctx, task, state);
        return 0;
    }
    if (state->file_wait.since) {
        on_file_lock_wake(ctx, task, state);
        return 0;
    }
    if (state->slept_at && enabled(FEATURE_ANSWERS) && on_answer(ctx, task, state))
        return 0;
    if (enabled(FEATURE_DISK))
        on_disk_wake(task, state);
    if (state->blocked.since && enabled(FEATURE_JOURNAL))
        on_journal_wake(ctx, state);
    if (state->blocked.since && state->wait_kind == WAIT_OTHER)
        on_worker_wake(ctx, task, state);
    return 0;
}

struct wanted_stack {
    struct key key;
    u64 weight;
    u64 lock;
    u64 lock_type;
};

// Holders of locks that someone still waits for, by task address, until the sweep reaches them.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, u64);
    __type(value, struct wanted_stack);
} kprof_holders SEC(".maps");

// A long wait gets the kernel's part of a stack now, in case none was taken or that one was
// dropped.
static __always_inline void ensure_departure(struct seq_file *output, struct task_struct *task,
                                             struct task_state *state) {
    struct cpu_state *cpu = this_cpu();
    state->departure_scale = STACKS_PER_TASK;
    if (!cpu || (state->departure && state->departure == state->swept_departure))
        return;
    state->swept_departure = state->departure = state->departure ?: new_departure(cpu);
    send_sleeper(output, task, &(struct key){0, state->departure, meta(KIND_DEPARTURE, 0, 0)}, 0,
                 0);
}

static __always_inline void settle_open_lock_wait(struct seq_file *output, struct task_struct *task,
                                                  struct task_state *state, u64 now) {
    if (!state->lock)
        return;
    ensure_departure(output, task, state);
    u32 flags;
    u64 owner = owner_of(state->lock, state->lock_type, &flags);
    owner = owner == address_of(task) ? 0 : owner;
    u64 victim = party_of(task), waited = take_span(state, &state->lock_wait, now, now);
    u64 ended = meta(KIND_LOCK, FLAG_STILL_OPEN | FLAG_NO_EVENT, state->lock_type);
    struct wanted_stack holder = {
        .key = {victim, owner ? party_at(owner) : 0,
                meta(KIND_LOCK, flags | FLAG_STILL_OPEN, state->lock_type)},
        .weight = book_ended_turns(victim, state->lock, ended, now - waited, now),
        .lock = state->lock,
        .lock_type = state->lock_type,
    };
    book(victim, holder.key.culprit, holder.key.meta | meta(0, FLAG_NO_EVENT, 0), holder.weight, 0);
    weigh_departure(state, victim, WAIT_LOCK, waited);
    holder.key.meta |= meta(0, FLAG_AT_RELEASE, 0);
    if (owner)
        bpf_map_update_elem(&kprof_holders, &owner, &holder, 0);
}

static __always_inline void settle_open_reclaim(struct seq_file *output, struct task_struct *task,
                                                struct task_state *state, u64 now) {
    settle_reclaim(task, state, &(struct key){}, now, now);
}

static __always_inline void settle_open_blocked(struct seq_file *output, struct task_struct *task,
                                                struct task_state *state, u64 now) {
    if (!is_uninterruptible(task) && !is_frozen(task))
        return;
    if (is_frozen(task))
        state->wait_kind = WAIT_BY_DESIGN;
    ensure_departure(output, task, state);
    settle_blocked(task, state, now, now);
}

// Each forgets its wait unless one of these features follows it.
static __always_inline void forget_lock_wait(struct task_state *state, u32 features) {
    if (!(features & FEATURE_LOCK))
        state->lock = state->lock_wait.since = 0;
}

static __always_inline void forget_file_wait(struct task_state *state, u32 features) {
    if (!(features & FEATURE_FILE_LOCK))
        state->file_wait.since = 0;
}

static __always_inline void forget_reclaim(struct task_state *state, u32 features) {
    if (!(features & FEATURE_RECLAIM))
        state->reclaim_depth = state->reclaim.since = 0;
}

static __always_inline void forget_blocked(struct task_state *state, u32 features) {
    if (!(features & (FEATURE_SLEEPS | FEATURE_SAMPLED_WAITS)))
        state->blocked.since = state->awaited_for = 0;
}

// So a probe that comes back finds nothing stale, and no other has to start anew.
static __noinline void forget_unfollowed(struct task_struct *task, struct task_state *state,
                                         u32 features) {
#define FORGET(name) forget_##name(state, features);
    EACH_SPAN(FORGET)
    if (!(features & FEATURE_ANSWERS))
        state->slept_at = 0;
    if (!(features & FEATURE_FADVISE))
        state->fadvise_since = 0;
    if (!(features & FEATURE_WORKERS) && (task->flags & PF_WQ_WORKER))
        state->acting_for = 0;
}

static __always_inline bool is_due(const struct span *span, u64 now) {
    u64 since = READ_ONCE(span->since);
    return since && ((control.sweep & SWEEP_ALL_WAITS) || elapsed(since, now) >= OLD_WAIT / 2);
}

static __always_inline u64 freshest_clock(struct task_struct *task) {
    // An idle CPU's clock stands still.
    return max(run_queue_of(task)->clock, own_clock(0));
}

// A sleep in libaio or io_uring has no span, since it is known for a wait only by its request.
static __noinline void settle_open_async(struct task_struct *task, struct task_state *state,
                                         u64 now) {
    u64 victim = party_of(task), clock = freshest_clock(task), left_at = READ_ONCE(state->left_at);
    struct open_request *request = left_at ? awaited_request(task, state) : 0;
    if (!request)
        return;
    u64 waited = min(elapsed(left_at, clock), elapsed(request->since, now));
    if (!is_due(&(struct span){now - waited}, now) || !replace(&state->left_at, left_at, clock))
        return;
    state->booked += waited;
    u32 flags = classed(WAIT_IO) | of_length(waited) | FLAG_STILL_OPEN | FLAG_NO_EVENT;
    count(victim, meta(KIND_BLOCKED, flags, request->disk), waited);
    weigh_departure(state, victim, WAIT_IO, waited);
}

static __always_inline bool can_time_run_queues(void) {
    return bpf_core_field_exists(((struct task_struct *)0)->sched_info.run_delay) &&
           bpf_core_field_exists(((struct sched_entity *)0)->cfs_rq);
}

static __always_inline void start_afresh(struct task_struct *task, struct task_state *state,
                                         u64 now) {
    forget_unfollowed(task, state, 0);
    state->left_at = 0;
    begin_earlier_work(task, state);
    if (enabled(FEATURE_FILE_LOCK) && run_state(task) && !is_kernel_thread(task))
        find_file_wait(task, state, now);
    if (is_kernel_thread(task) || !can_time_run_queues() ||
        !enabled(FEATURE_SCHED | FEATURE_SAMPLED_WAITS))
        return;
    begin_runnable(task, state, freshest_clock(task));
    // It may have hung long before the recording.
    if (is_uninterruptible(task))
        begin_blocked(task, state, now);
    else if (run_state(task))
        state->left_at = freshest_clock(task);
}

// Forgets a wait that the task has left unseen since the last survey.
static __always_inline void catch_up(struct task_struct *task, struct task_state *state,
                                     bool was_followed) {
    u64 run = task->se.sum_exec_runtime;
    if (exchange(&state->surveyed_run, run) != run && !was_followed)
        state->blocked.since = state->departure = state->awaited_for = state->left_at = 0;
}

static __always_inline bool is_newly_blocked(struct task_struct *task, struct task_state *state) {
    return is_uninterruptible(task) && !state->blocked.since && !state->lock &&
           !state->reclaim.since;
}

// Books what the kernel's own accounts show while the scheduler's hooks rest: a quota's part of the
// delay, and the start of a wait that is still open. Samples book the rest of the delay.
static __noinline void survey(struct task_struct *task, struct task_state *state, u64 now) {
    struct cfs_rq *queue = task->se.cfs_rq;
    struct rq *rq = queue->rq;
    u64 victim = party_of(task), clock = freshest_clock(task);
    u64 slept = elapsed(task->se.exec_start, rq->clock_task) + elapsed(rq->clock, clock);
    u64 delay = delay_so_far(task, clock);
    u64 waited = elapsed(exchange(&state->delay_seen, delay), delay);
    catch_up(task, state, enabled(FEATURE_SLEEPS));
    if (waited >= MILLISECOND) {
        book_throttle(task, queue, state, victim, waited, clock);
        begin_quota_watch(task, state, clock);
        move_quota_watch(task, state);
    }
    if (enabled(FEATURE_SLEEPS))
        return;
    if (is_newly_blocked(task, state))
        begin_blocked(task, state, max(now - min(slept, SECOND), control.started_at));
    if (state->blocked.since && state->wait_kind != WAIT_BY_DESIGN)
        count_sign(victim, SIGN_BLOCKED);
}

// Unlike a fresh start, it keeps the waits that the other hooks have followed meanwhile.
static __noinline void resume(struct task_struct *task, struct task_state *state, u64 now) {
    u64 clock = freshest_clock(task);
    u32 woken = control.woken;
    if (is_kernel_thread(task)) {
        if (woken & FEATURE_SLEEPS)
            state->left_at = 0;
        if (woken & FEATURE_SCHED)
            state->delay_seen = delay_so_far(task, clock);
        return;
    }
    if (woken & FEATURE_SCHED)
        begin_runnable(task, state, clock);
    if (woken & FEATURE_EXCHANGES)
        begin_earlier_work(task, state);
    if ((woken & FEATURE_FILE_LOCK) && run_state(task) && !state->file_wait.since)
        find_file_wait(task, state, now);
    if (!(woken & FEATURE_SLEEPS))
        return;
    catch_up(task, state, false);
    if (is_newly_blocked(task, state))
        begin_blocked(task, state, now);
}

// For a task that has run since the last sweep.
static __noinline void look_for_daemons(struct task_struct *task, struct task_state *state) {
    u64 party = party_of(task);
    if (run_state(task) && waits_for_daemon(address_of(task), registers_of(task)))
        count_sign(party, SIGN_STUCK);
    // One that is asleep with nothing to read is woken by a request, and then sampled.
    if (!run_state(task) || state->unread)
        look_for_unread(task, state, party);
}

PROGRAM("iter/task", task_sweep, struct bpf_iter__task *, ctx) {
    struct seq_file *output = ctx->meta->seq;
    struct task_struct *task = ctx->task;
    if (!task && enabled(FEATURE_QUEUES) && (control.sweep & (SWEEP_SURVEY | SWEEP_START)))
        return survey_queues();
    struct task_state *state = task ? ensure_state(task) : 0;
    if (!task || !state)
        return 0;
    u64 now = bpf_ktime_get_ns(), address = address_of(task);
    if (control.sweep & SWEEP_SETTINGS)
        count_thread(task);
    if (can_time_run_queues() && !run_state(task) && !is_kernel_thread(task)) {
        u32 cpu = run_queue_of(task)->cpu;
        if (fixed.is_isolated[cpu % CPU_NUMBERS])
            count(party_of(task), meta(KIND_ISOLATED, 0, cpu), 0);
    }
    state->is_ours = task->tgid == bpf_get_current_pid_tgid() >> 32;
    if ((control.sweep & SWEEP_SURVEY) && !is_kernel_thread(task) && !state->is_ours) {
        bool has_run = task->se.sum_exec_runtime != state->counted_run;
        if (enabled(FEATURE_UNREAD) && has_run)
            look_for_daemons(task, state);
        if (enabled(FEATURE_EXCHANGES) && has_run) {
            u64 party = party_of(task);
            count_earlier_work(task, state, party);
            settle_open_work(thread_key(address, task->pid), party, task->se.sum_exec_runtime,
                             run_delay_of(task));
        }
        count_bursts(task, state);
    }
    if (enabled(FEATURE_QUEUES) && (control.sweep & (SWEEP_SURVEY | SWEEP_START)) &&
        is_kernel_thread(task) && !run_state(task) && is_receiver(address))
        report_backlog(1);
    if (control.sweep & SWEEP_START) {
        start_afresh(task, state, now);
        return 0;
    }

    forget_unfollowed(task, state, control.features);
    if (can_time_run_queues()) {
        if (control.sweep & SWEEP_WAKE) {
            resume(task, state, now);
            return 0;
        }
        if (waits_are_sampled() && (control.sweep & SWEEP_SURVEY)) {
            if (!is_kernel_thread(task))
                survey(task, state, now);
        } else if (waits_are_sampled() && !enabled(FEATURE_SLEEPS)) {
            return 0;
        }
    }

    struct wanted_stack *wanted = bpf_map_lookup_elem(&kprof_holders, &address);
    if (wanted) {
        // It may have been wanted since the last sweep, and have gone on to other things.
        u32 flags;
        if (owner_of(wanted->lock, wanted->lock_type, &flags) == address)
            send_sleeper(output, task, &wanted->key, wanted->weight, 0);
        bpf_map_delete_elem(&kprof_holders, &address);
    }
    if (is_kernel_thread(task)) {
        if ((task->flags & PF_WQ_WORKER) && can_time_run_queues() && enabled(FEATURE_SCHED) &&
            task->sched_info.last_queued)
            settle_worker(task, state, freshest_clock(task));
        return 0;
    }

    // Reclaim never sleeps so, and few locks do.
    if ((state->lock || state->reclaim_depth) && (run_state(task) & TASK_INTERRUPTIBLE))
        forget_missed(state, !may_be_waiter(state->lock, state->lock_type, address), true);
    if (!run_state(task)) {
        if (!can_time_run_queues() || !enabled(FEATURE_SCHED) || !task->sched_info.last_queued)
            return 0;
        u64 clock = freshest_clock(task);
        if ((control.sweep & SWEEP_ALL_WAITS) ||
            elapsed(task->sched_info.last_queued, clock) >= OLD_WAIT)
            settle_runnable(task, state, clock);
        return 0;
    }
#define SETTLE(name)                                                                               \
    if (is_due(&state->name, now))                                                                 \
        return settle_open_##name(output, task, state, now), 0;
    EACH_SPAN(SETTLE)
    if (can_time_run_queues() && enabled(FEATURE_DISK) && enabled(FEATURE_SLEEPS))
        settle_open_async(task, state, now);
    return 0;
}
