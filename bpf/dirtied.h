// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who dirties each filesystem and each file. The kernel remembers that only under cgroup v2.
#pragma once
#include "capture.h"
#include "owners.h"

static __always_inline int count_dirtied(void *ctx, u32 device, u64 pages) {
    struct task_struct *task = current_task();
    if (is_kernel_thread(task))
        return 0;
    struct task_state *state = state_of(task);
    if (state)
        state->last_filesystem = device;
    struct key key = {party_of(task), 0, meta(KIND_DIRTIED, 0, device)};
    u64 due = pages ? book(key.victim, 0, key.meta, pages, pages * MICROSECOND) : 0;
    if (due)
        capture_with_file(ctx, &key, due, file_of_call(task));
    return 0;
}
