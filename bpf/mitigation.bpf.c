// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Notes the settings of threads that end, which may be too short-lived for a sample or a sweep.
// Hook: sched_process_exit.
#include "ledger.h"
#include "settings.h"

static __always_inline void count_thread(struct task_struct *task) {
    if (!is_kernel_thread(task))
        count(party_of(task), meta(KIND_THREAD, 0, settings_of(task)), 0);
}

PROGRAM("raw_tp/sched_process_exit", mitigation_exit, u64 *, ctx) {
    count_thread(current_task());
    return 0;
}
