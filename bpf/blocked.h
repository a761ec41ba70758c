// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Uninterruptible waits that are no lock's: what kind each is, and on which filesystem.
#pragma once
#include "ledger.h"

// As far as that shows when the task leaves the CPU. Its waker may tell more.
static __always_inline void begin_blocked(struct task_struct *task, struct task_state *state,
                                          u64 now) {
    state->wait_device = 0;
    if (state->fadvise_since)
        state->wait_kind = WAIT_FADVISE;
    else if (BPF_CORE_READ_BITFIELD(task, in_iowait))
        state->wait_kind = WAIT_IO;
    else
        state->wait_kind = sleeps_by_design(task) ? WAIT_BY_DESIGN : WAIT_OTHER;
    open_span(state, &state->blocked, now);
}

// The filesystem of the file that a sleeping task's system call is on, or zero.
static __noinline u32 filesystem_of_call(struct task_struct *task) {
    u64 regs = address_of((void *)bpf_task_pt_regs(task));
    if (!takes_a_file(BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER)) ||
        !is_64_bit_call(regs))
        return 0;
    return BPF_CORE_READ(file_of(task, syscall_argument(regs, 0)), f_inode, i_sb, s_dev);
}

// Books the wait so far. `next` is as for take_span.
static __always_inline void settle_blocked(struct task_struct *task, struct task_state *state,
                                           u64 now, u64 next) {
    u64 victim = party_of(task), waited = take_span(state, &state->blocked, now, next);
    if (!waited)
        return;
    u32 kind = state->wait_kind % WAIT_KINDS;
    u32 device = state->wait_device ?: filesystem_of_call(task) ?: state->last_filesystem;
    u32 flags = classed(kind) | of_length(waited) | (next ? FLAG_STILL_OPEN | FLAG_NO_EVENT : 0);
    count(victim, meta(KIND_BLOCKED, flags, device), waited);
    weigh_departure(state, victim, kind, waited);
}
