// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// CPU time by workload, user and kernel apart.
// Hooks: a cpu-clock perf event on each CPU, cpuhp_exit.
#include "capture.h"
#include "held.h"
#include "lineage.h"
#include "queues.h"
#include "settings.h"
#include "spinlock.h"
#include "unread.h"

#define FOCUS_GAIN 16

// The targets' cgroups, whose samples get a stack that many times as often.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 64);
    __type(key, u64);
    __type(value, u8);
} kprof_focus SEC(".maps");

// A sample that falls due during an interrupt is taken once interrupts are on again, which is just
// before the softirqs that it raised. This is who raised one, if that was another workload.
__noinline u64 foreign_raiser(u64 own) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || cpu->in_softirq)
        return 0;
    for (int vector = 0; vector < SOFTIRQS; vector++) {
        u64 raiser = cpu->softirq_raisers[vector];
        if (raiser && raiser != SEVERAL_RAISERS && raiser != own)
            return raiser;
    }
    return 0;
}

static __always_inline bool has_just_paused(struct overflow_context *ctx) {
    return IS_PAUSE((u32)read_word(PROGRAM_COUNTER(ctx->regs) - sizeof(u32)));
}

// The kernel skips this program while one on a kprobe or a classic tracepoint runs on the CPU.
static __always_inline void count_skipped(struct cpu_state *cpu, u64 now, u64 period) {
    u64 gap = cpu->ticked_at ? elapsed(cpu->ticked_at, now) : 0;
    cpu->ticked_at = now;
    if (gap > period * 3 / 2 && period)
        count(ROOT_CGROUP_ID, meta(KIND_SIGN, 0, SIGN_SKIPPED), (gap - period / 2) / period);
}

// While the hook on system calls rests, this finds the files that grow fast.
static __noinline int look_for_growth(void *ctx, struct task_struct *task) {
    u64 regs = registers_of(task);
    struct file *file = file_being_written(task, system_call_of(task), regs);
    if (file && is_64_bit_call(regs))
        book_growth(ctx, file, UNKNOWN_AMOUNT);
    return 0;
}

PROGRAM("perf_event", cpu_sample, struct overflow_context *, ctx) {
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 now = bpf_ktime_get_ns();
    count_skipped(cpu, now, ctx->sample_period);
    struct key key = {};
    u32 capture_flags = CAPTURE_CPU_SAMPLE;
    u64 own = party_of(task);
    if (fixed.sees_subtree)
        introduce_cgroup(address_of(task), own);
    bool has_waiters = look_for_signs(ctx, cpu, task, own);
    struct task_state *known =
        enabled(FEATURE_UNREAD) && !is_kernel_thread(task) ? state_of(task) : 0;
    if (known && !known->is_ours)
        look_for_unread(task, known, own);
    bool in_user_mode = IN_USER_MODE(ctx->regs);
    u64 raiser = in_user_mode || is_kernel_thread(task) ? 0 : foreign_raiser(own);
    if (in_user_mode) {
        // Tasks outside our PID namespace escape the sweep, and this is a safe place to allocate.
        struct task_state *state = ensure_state(task);
        if (state) {
            state->fadvise_since = 0;
            forget_missed(state, true, true);
        }
        cpu->spin_lock = 0;
        cpu->in_softirq = cpu->in_ipi = false;
        key.victim = own;
        key.meta = meta(KIND_CPU, 0, sampled_settings(task));
    } else if (raiser || in_foreign_softirq(cpu)) {
        key.victim = raiser ?: cpu->softirq_owner ?: ROOT_CGROUP_ID;
        key.meta = meta(KIND_CPU, FLAG_KERNEL_MODE | FLAG_INTERRUPT, 0);
        capture_flags = CAPTURE_INTERRUPT;
    } else if (FIELD(task, pid)) {
        struct task_state *state = state_of(task);
        bool timed = cpu->spin_lock || (state && (state->lock || state->reclaim.since));
        u32 flags = FLAG_KERNEL_MODE | (timed ? FLAG_ALREADY_BOOKED : 0);
        flags |= !timed && has_just_paused(ctx) ? classed(SAMPLED_IN_PAUSE) : 0;
        key.victim = own;
        key.culprit = is_kernel_thread(task) ? actor_of(task, state) : 0;
        if (enabled(FEATURE_LOCK) && !cpu->in_ipi)
            look_for_spinlock(ctx, cpu, key.culprit ? cgroup_in(key.culprit) : own);
        key.meta = meta(KIND_CPU, flags, sampled_settings(task));
        bool sends = enabled(FEATURE_QUEUES) && !key.culprit && system_call_of(task) == NR_SENDMSG;
        u32 ruled = sends ? network_being_ruled(address_of(task), registers_of(task)) : 0;
        if (ruled)
            book_with_stack(ctx, own, 0, meta(KIND_RULES_SENT, 0, ruled), 0, 10 * MILLISECOND);
        if (enabled(FEATURE_SPACE) && !key.culprit)
            look_for_growth(ctx, task);
    } else {
        return 0;
    }
    book(key.victim, key.culprit, key.meta, 0, 0);

    bool is_busy = elapsed(cpu->sampled_at, now) < ctx->sample_period * 3 / 2;
    cpu->sampled_at = now;
    if (!is_kernel_thread(task))
        cpu->last_runner = own;
    u32 stride = is_busy && !has_waiters ? control.calm_stride : control.sample_stride;
    if (stride > 1 && bpf_map_lookup_elem(&kprof_focus, &key.victim))
        stride /= FOCUS_GAIN;
    if (stride <= 1 || bpf_get_prandom_u32() % stride == 0)
        capture(ctx, &key, stride ?: 1, capture_flags);
    return 0;
}

// Perf events die with their CPU, and user space opens them again.
PROGRAM("raw_tp/cpuhp_exit", cpu_plugged, u64 *, ctx) {
    count(0, meta(KIND_HOTPLUG, 0, ctx[0]), 0);
    return 0;
}
