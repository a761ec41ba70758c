// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Waits that a journal's commit thread ends, and who filled that journal.
// Hooks: jbd2_run_stats, jbd2_handle_stats, writeback_dirty_folio, sched_waking.
#include "ledger.h"

// Fires in the commit thread, just before it wakes those who wait for the commit.
SEC("raw_tp/jbd2_run_stats")
int journal_commit(u64 *ctx) {
    struct task_state *state = state_of(bpf_get_current_task_btf());
    if (state)
        state->acting_for = acting(ACTIVITY_JOURNAL, (u32)ctx[0]);
    return 0;
}

static __always_inline int count_dirtied(void *ctx, u32 device, u64 pages) {
    struct task_struct *task = bpf_get_current_task_btf();
    // Filesystems with no block device, whose major number is zero, have no journal of their own.
    if (!(device >> 20) || is_kernel_thread(task))
        return 0;
    struct task_state *state = state_of(task);
    if (state)
        state->last_filesystem = device;
    if (pages)
        book_with_stack(ctx, party_of(task), 0, meta(KIND_DIRTIED, 0, device), pages,
                        pages * MICROSECOND);
    return 0;
}

SEC("raw_tp/jbd2_handle_stats")
int journal_handle(u64 *ctx) {
    int blocks = ctx[7];
    return count_dirtied(ctx, ctx[0], blocks > 0 ? blocks : 0);
}

// A commit also waits for the file data of its transaction.
SEC("raw_tp/writeback_dirty_folio")
int journal_data(u64 *ctx) {
    struct address_space *mapping = (void *)ctx[1];
    return count_dirtied(ctx, BPF_CORE_READ(mapping, host, i_sb, s_dev),
                         pages_in_folio((void *)ctx[0]));
}

static __always_inline void on_journal_wake(void *ctx, struct task_state *waiter) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct task_state *own = is_kernel_thread(task) ? state_of(task) : 0;
    if (own && own->acting_for >> ACTIVITY_SHIFT == ACTIVITY_JOURNAL && in_own_context(ctx, task)) {
        waiter->wait_kind = WAIT_JBD2;
        waiter->wait_device = own->acting_for;
    }
}
