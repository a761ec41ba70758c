// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Softirq work done on another workload's time. Its owner is whoever raised it, or else the owner
// of the socket that receives its packets.
// Hooks: softirq_raise, softirq_entry, softirq_exit, sk_data_ready.
#include "capture.h"
#include "runs.h"

#define NET_RX_SOFTIRQ 3

PROGRAM("raw_tp/softirq_raise", softirq_raised, u64 *, ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 *raiser = &cpu->softirq_raisers[ctx[0] % SOFTIRQS];
    u64 party = current_cause(ctx, cpu) ?: SEVERAL_RAISERS;
    *raiser = !*raiser || *raiser == party ? party : SEVERAL_RAISERS;
    return 0;
}

static __always_inline void set_softirq_owner(struct cpu_state *cpu, struct task_struct *task,
                                              u64 owner) {
    cpu->softirq_owner = owner;
    // On an idle CPU it takes nobody's time, and in ksoftirqd its victims wait on the run queue.
    if (owner && FIELD(task, pid) && is_kernel_thread(task) && !cpu->softirq_interrupts)
        relabel_run(cpu, acting(ACTIVITY_SOFTIRQ, owner));
}

PROGRAM("raw_tp/softirq_entry", softirq_entered, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u32 vector = ctx[0] % SOFTIRQS;
    u64 owner = cpu->softirq_raisers[vector];
    cpu->softirq_raisers[vector] = 0;
    owner = owner == SEVERAL_RAISERS ? 0 : owner;
    bool kernel_thread = is_kernel_thread(task);
    cpu->softirq_vector = vector;
    cpu->softirq_is_own = !kernel_thread && owner == party_of(task);
    cpu->softirq_interrupts = !kernel_thread || !in_own_context(ctx, task);
    cpu->softirq_since = kernel_thread || cpu->softirq_is_own ? 0 : bpf_ktime_get_ns();
    set_softirq_owner(cpu, task, owner);
    cpu->in_softirq = true;
    return 0;
}

static __always_inline void settle_softirq(void *ctx, struct cpu_state *cpu, u64 owner) {
    struct task_struct *task = current_task();
    u64 now = bpf_ktime_get_ns(), spent = elapsed(cpu->softirq_since, now);
    cpu->softirq_since = now;
    struct task_state *state = state_of(task);
    if (state)
        state->booked += spent;
    book_with_stack(ctx, party_of(task), owner, meta(KIND_SOFTIRQ, 0, cpu->softirq_vector), spent,
                    spent);
}

PROGRAM("raw_tp/softirq_exit", softirq_exited, u64 *, ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->in_softirq)
        return 0;
    cpu->in_softirq = false;
    if (cpu->softirq_since)
        settle_softirq(ctx, cpu, cpu->softirq_owner);
    cpu->softirq_by_socket = false;
    return 0;
}

// A network card's interrupt has no raiser. The time up to each delivery goes to the receiver.
PROGRAM("raw_tp/sk_data_ready", softirq_packet, u64 *, ctx) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !in_foreign_softirq(cpu) || cpu->softirq_vector != NET_RX_SOFTIRQ ||
        (cpu->softirq_owner && !cpu->softirq_by_socket) || fixed.prefer_v1)
        return 0;
    u64 owner = owner_of_socket((void *)ctx[0]);
    if (owner == ROOT_CGROUP_ID && fixed.v1_controller >= 0)
        return 0;
    cpu->softirq_by_socket = true;
    set_softirq_owner(cpu, current_task(), owner);
    if (cpu->softirq_since)
        settle_softirq(ctx, cpu, owner);
    return 0;
}
