// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// A thread's seccomp mode and speculation controls.
#pragma once
#include "record.h"

static __always_inline u32 settings_of(struct task_struct *task) {
    // The speculation settings have the same bits in `atomic_flags`.
    u32 settings = FIELD(task, atomic_flags) &
                   (SETTING_SSBD | SETTING_SSBD_FORCED | SETTING_STIBP | SETTING_STIBP_FORCED);
    if (bpf_core_field_exists(task->seccomp.mode))
        settings |= FIELD(task, seccomp.mode) & (SETTING_SECCOMP_STRICT | SETTING_SECCOMP_FILTER);
    return settings;
}

// No weight holds back SCHED_FIFO, SCHED_RR or SCHED_DEADLINE.
static __always_inline u32 sampled_settings(struct task_struct *task) {
    u32 policy = FIELD(task, policy);
    return settings_of(task) | (policy == 1 || policy == 2 || policy == 6 ? SETTING_REAL_TIME : 0);
}
