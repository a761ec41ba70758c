// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Perf events by workload. Each overflow is booked to whoever runs, so the PMU is never read on a
// context switch. Hook: the event's overflow; the link's cookie is the counter's number.
#include "capture.h"

PROGRAM("perf_event", counter_sample, struct overflow_context *, ctx) {
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (!FIELD(task, pid) || !cpu)
        return 0;
    u64 party = in_foreign_softirq(cpu) ? cpu->softirq_owner ?: ROOT_CGROUP_ID : party_of(task);
    u64 events = ctx->sample_period;
    bool has_cookie = bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_get_attach_cookie);
    u64 what = meta(KIND_COUNTER, 0, has_cookie ? bpf_get_attach_cookie(ctx) : 0);
    u64 due = book(party, 0, what, events, events * EVENT_WEIGHT);
    if (due)
        capture(ctx, &(struct key){party, 0, what}, due,
                CAPTURE_COUNTER | (in_foreign_softirq(cpu) ? CAPTURE_INTERRUPT : 0));
    return 0;
}
