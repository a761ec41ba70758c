// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who dirties pages, and who has a whole filesystem's written out.
// Hooks: writeback_dirty_folio or writeback_dirty_page, writeback_queue.
#include "capture.h"
#include "dirtied.h"

static __always_inline int on_dirtied(u64 *ctx) {
    struct inode *inode = BPF_CORE_READ((struct address_space *)ctx[1], host);
    struct super_block *filesystem = BPF_CORE_READ(inode, i_sb);
    u32 device = BPF_CORE_READ(filesystem, s_dev);
    // Those with a major number of zero are on no disk, but for Btrfs.
    if (!(device >> MINOR_BITS) && BPF_CORE_READ(filesystem, s_magic) != BTRFS_MAGIC)
        return 0;
    // All share the pages of metadata.
    if ((BPF_CORE_READ(inode, i_mode) & FILE_TYPE) == REGULAR_FILE) {
        struct task_struct *task = current_task();
        u64 party = cgroup_in(actor_of(task, is_kernel_thread(task) ? state_of(task) : 0));
        if (party)
            remember_owner(ctx[1], party);
    }
    return count_dirtied(ctx, device, pages_in_folio((void *)ctx[0]));
}

PROGRAM("raw_tp/writeback_dirty_folio", folio_dirtied, u64 *, ctx) {
    return on_dirtied(ctx);
}

// Before 5.16.
PROGRAM("raw_tp/writeback_dirty_page", page_dirtied, u64 *, ctx) {
    return on_dirtied(ctx);
}

PROGRAM("raw_tp/writeback_queue", flush_queued, u64 *, ctx) {
    struct wb_writeback_work *work = (void *)ctx[1];
    struct task_struct *task = current_task();
    struct task_state *state = is_kernel_thread(task) ? 0 : state_of(task);
    if (!state ||
        BPF_CORE_READ(work, reason) != bpf_core_enum_value(enum wb_reason, WB_REASON_SYNC))
        return 0;
    state->last_filesystem = BPF_CORE_READ(work, sb, s_dev);
    book_with_stack(ctx, party_of(task), 0, meta(KIND_FLUSH, 0, state->last_filesystem), 0,
                    MILLISECOND);
    return 0;
}
