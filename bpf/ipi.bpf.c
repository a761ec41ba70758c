// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Time in cross-CPU calls, TLB shootdowns among them, and who sent them.
// Hooks: csd_queue_cpu, csd_function_entry and csd_function_exit; on x86 the interrupt vectors'
// own tracepoints, which span more of the cost and exist on older kernels.
#include "handoff.h"
#include "capture.h"

#define CSD_TYPE_MASK 0xf0
#define CSD_TYPE_ASYNC 0x00
#define CSD_TYPE_SYNC 0x10

PROGRAM("raw_tp/csd_queue_cpu", ipi_queued, u64 *, ctx) {
    u64 call = ctx[3];
    u32 type = BPF_CORE_READ((struct __call_single_data *)call, node.u_flags) & CSD_TYPE_MASK;
    struct cpu_state *cpu = type == CSD_TYPE_SYNC || type == CSD_TYPE_ASYNC ? this_cpu() : 0;
    if (!cpu)
        return 0; // wake-ups travel this way too
    // A call that waits for its answer is never made from an interrupt.
    struct task_struct *task = current_task();
    bool own = type == CSD_TYPE_SYNC && !is_kernel_thread(task);
    struct key key = {own ? party_of(task) : current_cause(ctx, cpu), 0, meta(KIND_IPI_SENT, 0, 0)};
    hand_off(call, key.victim);
    if (own)
        book_with_stack(ctx, key.victim, 0, key.meta, 0, MICROSECOND);
    return 0;
}

static __always_inline int begin_ipi(bool by_vector) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    cpu->in_ipi = true;
    cpu->ipi_by_vector = by_vector;
    cpu->ipi_sender = 0;
    cpu->ipi_since = is_kernel_thread(current_task()) ? 0 : bpf_ktime_get_ns();
    return 0;
}

static __always_inline int end_ipi(void *ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->in_ipi)
        return 0;
    cpu->in_ipi = false;
    if (!cpu->ipi_since)
        return 0;
    struct task_struct *task = current_task();
    u64 spent = elapsed(cpu->ipi_since, bpf_ktime_get_ns());
    struct task_state *state = state_of(task);
    if (state)
        state->booked += spent;
    if (cpu->in_softirq && cpu->softirq_since)
        cpu->softirq_since += spent;
    book_with_stack(ctx, party_of(task), cpu->ipi_sender, meta(KIND_IPI, 0, 0), spent, spent);
    return 0;
}

PROGRAM("raw_tp/csd_function_entry", ipi_called, u64 *, ctx) {
    struct cpu_state *cpu = ctx[1] ? this_cpu() : 0; // without a call it is local, or a wake-up
    if (!cpu)
        return 0;
    if (!cpu->in_ipi)
        begin_ipi(false);
    cpu->ipi_sender = sender_of(ctx[1]);
    return 0;
}

PROGRAM("raw_tp/csd_function_exit", ipi_returned, u64 *, ctx) {
    struct cpu_state *cpu = ctx[1] ? this_cpu() : 0;
    return cpu && !cpu->ipi_by_vector ? end_ipi(ctx) : 0;
}

PROGRAM("raw_tp/call_function_entry", ipi_many_in, u64 *, ctx) {
    return begin_ipi(true);
}

PROGRAM("raw_tp/call_function_exit", ipi_many_out, u64 *, ctx) {
    return end_ipi(ctx);
}

PROGRAM("raw_tp/call_function_single_entry", ipi_single_in, u64 *, ctx) {
    return begin_ipi(true);
}

PROGRAM("raw_tp/call_function_single_exit", ipi_single_out, u64 *, ctx) {
    return end_ipi(ctx);
}
