// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Uninterruptible waits that are no lock's: what kind each is, and on which filesystem.
#pragma once
#include "ledger.h"

#define IOPRIO_CLASS_SHIFT 13
#define IOPRIO_CLASS_IDLE 3

static __always_inline bool has_idle_io_class(struct task_struct *task) {
    return BPF_CORE_READ(task, io_context, ioprio) >> IOPRIO_CLASS_SHIFT == IOPRIO_CLASS_IDLE;
}

// As far as that shows when the task leaves the CPU. Its waker may tell more.
static __always_inline void begin_blocked(struct task_struct *task, struct task_state *state,
                                          u64 now) {
    state->wait_device = 0;
    if (state->fadvise_since)
        state->wait_kind = WAIT_FADVISE;
    else if (BPF_CORE_READ_BITFIELD(task, in_iowait))
        state->wait_kind = has_idle_io_class(task) ? WAIT_BY_DESIGN : WAIT_IO;
    else if (state->is_ours) // for an RCU grace period, which nobody else feels
        state->wait_kind = WAIT_BY_DESIGN;
    else
        state->wait_kind = sleeps_by_design(task) ? WAIT_BY_DESIGN : WAIT_OTHER;
    open_span(state, &state->blocked, now);
}

// The disk or the filesystem that a blocked task most likely waits for, or zero.
static __noinline u32 device_awaited(struct task_struct *task, struct task_state *state) {
    bool is_io = state->wait_kind == WAIT_IO;
    if (state->wait_device || (is_io && state->has_submitted))
        return state->wait_device ?: state->last_disk;
    struct super_block *filesystem = BPF_CORE_READ(file_of_call(task), f_inode, i_sb);
    if (!filesystem)
        return is_io && system_call_of(task) < 0 ? 0 : state->last_filesystem;
    if (BPF_CORE_READ(filesystem, s_magic) == OVERLAY_MAGIC)
        return state->last_filesystem ?: state->last_disk;
    return BPF_CORE_READ(filesystem, s_dev);
}

// Books the wait so far. `next` is as for take_span.
static __always_inline void settle_blocked(struct task_struct *task, struct task_state *state,
                                           u64 now, u64 next) {
    u64 victim = party_of(task), waited = take_span(state, &state->blocked, now, next);
    if (!waited)
        return;
    u32 kind = state->wait_kind % WAIT_KINDS;
    u32 device = device_awaited(task, state);
    if (!next)
        state->has_submitted = false;
    u32 flags = classed(kind) | of_length(waited) | (next ? FLAG_STILL_OPEN | FLAG_NO_EVENT : 0);
    count(victim, meta(KIND_BLOCKED, flags, device), waited);
    weigh_departure(state, victim, kind, waited);
}

// libaio and io_uring sleep interruptibly, as an idle thread does. Such a sleep is a wait for the
// disk if a request of its own ended it, and for no longer than that request took.
static __always_inline void settle_async(struct task_struct *task, struct task_state *state,
                                         u64 clock) {
    u64 victim = party_of(task), left_at = exchange(&state->left_at, 0);
    u64 slept = left_at ? elapsed(left_at, clock) : 0;
    u64 waited = min(slept, state->awaited_for), held = slept - waited;
    state->awaited_for = 0;
    if (!waited)
        return;
    state->booked += waited;
    count(victim, meta(KIND_BLOCKED, classed(WAIT_DISK) | of_length(waited), state->wait_device),
          waited);
    weigh_departure(state, victim, WAIT_DISK, waited);
    if (state->awaited_late && held)
        count(victim, meta(KIND_BLOCKED, classed(WAIT_HELD_BACK), state->wait_device),
              min(held, SECOND));
}
