// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits for flock, POSIX and OFD locks, asleep or by trying again. Whoever wakes a waiter has just
// let go, and so is the holder even if it only inherited the lock.
// Hooks: flock_lock_inode, posix_lock_inode, sched_waking.
#include "capture.h"
#include "kernel/file_locks.h"
#include "owners.h"
#include "turns.h"

#define SEARCHED_LOCKS 8
#define RETRIERS 1024
#define LONGEST_PAUSE (2 * SECOND)
// A holder that kept the lock for less of a pause than one part in this many caused only that part.
#define BRIEF_HOLD 10
#define STANDBY_AFTER (60 * SECOND)

// A workload's last refusal of one lock. The next try may come from another thread or process.
struct retry {
    u64 key;
    u64 at;
    u64 first_at;
    u64 task;
    u64 spent; // what that task had run and lost by then
    u64 holder;
    u64 held; // for how long in all that holder had kept the file locked by then
};

// How long one workload has kept a file locked since it was first fought over.
struct hold {
    u64 key;
    u64 since;
    u64 ended;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RETRIERS);
    __type(key, u32);
    __type(value, struct hold);
} kprof_holds SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RETRIERS);
    __type(key, u32);
    __type(value, struct retry);
} kprof_retries SEC(".maps");

// Who has a lock that stands in a request's way, or zero. With no request, any lock does.
__noinline u64 file_lock_holder(u64 list, u64 own_file, u64 request) {
    struct file_lock *asked = (void *)request;
    u64 start = BPF_CORE_READ(asked, fl_start), link = read_word(list);
    u64 end = asked ? BPF_CORE_READ(asked, fl_end) : END_OF_ANY_FILE;
    bool writes = !asked || LOCK_FIELD(asked, type) == F_WRLCK;
    for (int step = 0; step < SEARCHED_LOCKS && link && link != list; step++) {
        struct file_lock *lock = lock_in_list(link);
        u64 file = (u64)LOCK_FIELD(lock, file);
        if (file != own_file && (writes || LOCK_FIELD(lock, type) == F_WRLCK) &&
            BPF_CORE_READ(lock, fl_start) <= end && BPF_CORE_READ(lock, fl_end) >= start) {
            u64 holder = known_owner(file);
            if (!holder)
                raise_alarm(ALARM_UNKNOWN_HOLDER);
            return holder;
        }
        link = read_word(link);
    }
    return 0;
}

static __always_inline u64 file_wait(u64 inode, u64 since, u64 now, u32 flags) {
    flags |= elapsed(since, now) >= STANDBY_AFTER ? FLAG_STANDBY : 0;
    return meta(KIND_FILE_LOCK, flags, hash(inode));
}

enum hold_change {
    HOLD_UNCHANGED,
    HOLD_TAKEN,
    HOLD_ENDED
};

// Returns the workload's time with the lock so far, or `~0` if another has taken its slot.
__noinline u64 track_hold(u64 inode, u64 party, u32 change, u64 now) {
    u64 key = inode ^ (u64)hash(party) << 32;
    u32 index = hash(key) % RETRIERS;
    struct hold *hold = bpf_map_lookup_elem(&kprof_holds, &index);
    if (!hold || (hold->key != key && change != HOLD_TAKEN))
        return ~0ULL;
    if (hold->key != key)
        *hold = (struct hold){key};
    u64 total = hold->ended + (hold->since ? elapsed(hold->since, now) : 0);
    if (change != HOLD_UNCHANGED)
        *hold = (struct hold){key, change == HOLD_TAKEN ? now : 0, total};
    return total;
}

// The pause since the last refusal is a wait. For part of a file that takes a thread that only
// slept meanwhile, as databases try for locks that they can do without.
static __noinline void on_attempt(struct file_lock *request, u64 inode, u64 holder, int result) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    u64 party = party_of(task), start = BPF_CORE_READ(request, fl_start);
    u64 key = inode ^ (u64)hash(party) << 32 ^ start;
    u32 index = hash(key) % RETRIERS;
    struct retry *last = bpf_map_lookup_elem(&kprof_retries, &index);
    if (!last || !state || (last->key != key && result != -EAGAIN))
        return;
    u64 now = bpf_ktime_get_ns(), pause = elapsed(last->at, now), first_at = now;
    u64 spent = state->booked + FIELD(task, se.sum_exec_runtime);
    bool same_task = last->task == bpf_get_current_task();
    bool whole = !start && BPF_CORE_READ(request, fl_end) == END_OF_ANY_FILE;
    if (last->key == key && pause <= LONGEST_PAUSE &&
        (whole || (same_task && state->only_napped))) {
        u64 lost = same_task ? elapsed(elapsed(last->spent, spent), pause) : pause;
        u64 held = track_hold(inode, last->holder, HOLD_UNCHANGED, now) - last->held;
        lost = held < pause / BRIEF_HOLD ? min(held, lost) : lost;
        first_at = last->first_at;
        state->booked += lost;
        spent += lost;
        u32 flags = FLAG_INFERRED | (result ? FLAG_NO_EVENT : 0);
        book(party, last->holder, file_wait(inode, first_at, now, flags), lost, 0);
    }
    state->only_napped |= result == -EAGAIN && enabled(FEATURE_SLEEPS);
    last->key = result == -EAGAIN ? key : 0;
    last->at = now;
    last->first_at = first_at;
    last->task = bpf_get_current_task();
    last->spent = spent;
    last->holder = holder;
    last->held = holder ? track_hold(inode, holder, HOLD_TAKEN, now) : 0;
}

static __noinline void end_file_wait(struct task_struct *task, struct task_state *state, u64 holder,
                                     u64 now) {
    u64 victim = party_of(task), waited = take_span(state, &state->file_wait, now, 0);
    u64 inode = state->file_wanted, what = file_wait(inode, state->file_wanted_since, now, 0);
    if (!waited)
        return;
    u64 earlier = what | meta(0, FLAG_NO_EVENT, 0);
    u64 latest = holder ? book_earlier_turns(victim, inode, earlier, now - waited, now)
                        : book_ended_turns(victim, inode, earlier, now - waited, now);
    book(victim, holder ?: state->file_holder, what, latest, 0);
}

static __always_inline bool is_fought_over(u64 inode) {
    return find_history(inode) != NO_HISTORY;
}

static __always_inline int on_file_lock(u64 *ctx, bool by_flock) {
    struct file_lock *request = (void *)ctx[1];
    struct task_struct *task = current_task();
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    u64 inode = ctx[0], holder = 0;
    int result = ctx[2];
    if (!state)
        return 0;
    // No hook has seen it woken.
    if (!enabled(FEATURE_SLEEPS) && state->file_wait.since && state->file_wanted == inode)
        end_file_wait(task, state, 0, bpf_ktime_get_ns());
    bool unlocks = LOCK_FIELD(request, type) == F_UNLCK;
    if (!result && is_fought_over(inode)) {
        // Closing a file unlocks it too, whether or not it had the lock.
        u64 list = list_of_locks((void *)inode, by_flock);
        if (!unlocks || read_word(list) == list)
            track_hold(inode, party_of(task), unlocks ? HOLD_ENDED : HOLD_TAKEN,
                       bpf_ktime_get_ns());
    }
    if (unlocks)
        return 0;
    struct file *file = LOCK_FIELD(request, file);
    struct key key = {party_of(task), 0, meta(KIND_FILE_LOCK_HELD, 0, hash(inode))};
    if (result == FILE_LOCK_DEFERRED || result == -EAGAIN) {
        holder = file_lock_holder(list_of_locks((void *)inode, by_flock), (u64)file, ctx[1]);
        claim_history(inode, bpf_ktime_get_ns(), LONGEST_PAUSE);
        key.meta = meta(KIND_FILE_LOCK_ASKED, 0, hash(inode));
    } else if (!result) {
        remember_owner((u64)file, key.victim);
    }
    on_attempt(request, inode, holder, result);
    if (result == FILE_LOCK_DEFERRED) {
        u64 now = bpf_ktime_get_ns();
        if (state->file_wanted != inode)
            state->file_wanted_since = now;
        state->file_request = ctx[1];
        state->file_holder = holder;
        open_span(state, &state->file_wait, now);
    } else {
        state->file_wait.since = 0;
    }
    state->file_wanted = result == FILE_LOCK_DEFERRED ? inode : 0;

    u64 due = is_fought_over(inode) ? book(key.victim, 0, key.meta, 0, MILLISECOND) : 0;
    if (due)
        capture_with_file(ctx, &key, due, file);
    return 0;
}

PROGRAM("raw_tp/flock_lock_inode", flock_tried, u64 *, ctx) {
    return on_file_lock(ctx, true);
}

PROGRAM("raw_tp/posix_lock_inode", fcntl_tried, u64 *, ctx) {
    return on_file_lock(ctx, false);
}

static __always_inline void on_file_lock_wake(void *ctx, struct task_struct *waiter,
                                              struct task_state *state) {
    // A signal ended its wait before it slept.
    if (!file_being_locked(waiter)) {
        state->file_wait.since = 0;
        return;
    }
    struct task_struct *task = current_task();
    struct task_state *own = state_of(task);
    u64 inode = state->file_wanted, now = bpf_ktime_get_ns(), holder = 0;
    // Waiters queue behind each other, and one that gives up or loses again wakes those behind it.
    bool interrupts = !is_on_own_stack(ctx, task);
    struct lock_history *history = history_at(claim_history(inode, now, LONGEST_PAUSE));
    if (own && own->file_wanted != inode && !interrupts && !is_kernel_thread(task) &&
        !may_be_woken_by_signal(waiter) && !waiter->jobctl) {
        holder = party_of(task);
        if (history)
            add_turn(history, holder, now);
        book_with_stack(ctx, holder, 0, meta(KIND_FILE_LOCK_HELD, FLAG_AT_RELEASE, hash(inode)), 0,
                        MILLISECOND);
    }
    end_file_wait(waiter, state, holder, now);
}

// For a task that may have begun to wait before the recording.
static __noinline void find_file_wait(struct task_struct *task, struct task_state *state, u64 now) {
    struct file *file = file_being_locked(task);
    if (!file)
        return;
    u64 slept = elapsed(task->se.exec_start, BPF_CORE_READ(task, se.cfs_rq, rq, clock_task));
    state->file_wanted = (u64)BPF_CORE_READ(file, f_inode);
    state->file_wanted_since = elapsed(slept, now);
    state->file_request = state->file_holder = 0;
    open_span(state, &state->file_wait, now);
    raise_alarm(ALARM_UNKNOWN_HOLDER);
}

static __always_inline void settle_open_file_wait(struct seq_file *output, struct task_struct *task,
                                                  struct task_state *state, u64 now) {
    struct file *file = file_being_locked(task);
    if (!file) {
        state->file_wait.since = 0;
        return;
    }
    u64 inode = state->file_wanted, victim = party_of(task);
    u64 list = list_of_locks((void *)inode, system_call_of(task) == NR_FLOCK);
    state->file_holder = file_lock_holder(list, (u64)file, state->file_request);
    u64 waited = take_span(state, &state->file_wait, now, now);
    u64 what = file_wait(inode, state->file_wanted_since, now, FLAG_STILL_OPEN | FLAG_NO_EVENT);
    book(victim, state->file_holder, what, book_ended_turns(victim, inode, what, now - waited, now),
         0);
    struct key key = {victim, 0, meta(KIND_FILE_LOCK_ASKED, FLAG_STILL_OPEN, hash(inode))};
    u64 due = book(victim, 0, key.meta, 0, waited);
    if (due)
        send_sleeper(output, task, &key, due, file);
}
