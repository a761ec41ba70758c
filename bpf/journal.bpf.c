// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who fills the journals of ext4 and XFS, and the waits that ext4's commit thread ends.
// Hooks: jbd2_run_stats, jbd2_handle_stats, xfs_log_reserve, sched_waking.
#include "dirtied.h"

// Fires in the commit thread, just before it wakes those who wait for the commit.
PROGRAM("raw_tp/jbd2_run_stats", journal_commit, u64 *, ctx) {
    struct task_state *state = state_of(current_task());
    if (state)
        state->acting_for = acting(ACTIVITY_JOURNAL, (u32)ctx[0]);
    return 0;
}

PROGRAM("raw_tp/jbd2_handle_stats", journal_handle, u64 *, ctx) {
    int blocks = ctx[7];
    return count_dirtied(ctx, ctx[0], blocks > 0 ? blocks : 0);
}

// A classic tracepoint, whose fields can be read before the module's types are known.
PROGRAM("tracepoint/xfs/xfs_log_reserve", journal_xfs, u32 *, event) {
    return count_dirtied(event, event[2], 1);
}

static __always_inline void on_journal_wake(void *ctx, struct task_state *waiter) {
    struct task_struct *task = current_task();
    struct task_state *own = is_kernel_thread(task) ? state_of(task) : 0;
    if (own && own->acting_for >> ACTIVITY_SHIFT == ACTIVITY_JOURNAL && in_own_context(ctx, task)) {
        waiter->wait_kind = WAIT_JBD2;
        waiter->wait_device = own->acting_for;
    }
}
