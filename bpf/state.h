// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the probes remember about each CPU, and whose work a task is doing.
#pragma once
#include "task_state.h"

volatile struct control control SEC(".data.control") = {};

static __always_inline void raise_alarm(enum alarm alarm) {
    if (!(control.alarms & alarm))
        control.alarms |= alarm;
}

// Each kind is a source of stacks, and so is each perf counter.
#define SOURCES 128
#define RUNS 1024
#define THROTTLES 16
#define SOFTIRQS 16
#define SEVERAL_RAISERS (~0ULL)
#define ADVISED_FILES 64
#define YOUNG_DENTRIES 8

struct run {
    u64 start; // on the run queue's clock
    u64 stolen_before;
    u64 party;
};

struct throttle {
    u64 queue;
    u64 start;
    u64 total_before;
    u64 owner;
};

struct advised_file {
    u64 inode;
    u64 start;
    u64 end;
};

struct young_dentry {
    u64 dentry;
    u64 party;
};

enum submission {
    SUBMITTED_PLAINLY,
    SUBMITTED_ASYNC, // by libaio or io_uring
    SUBMITTED_LATE,  // by a kernel thread, as after io.max has held it back
};

// A block request that has just ended, and that explains the wake-ups which follow.
struct ended_request {
    u64 until;
    u64 owner;
    u64 took;
    u32 disk; // zero for none
    u32 submission;
};

// Only its own CPU writes to this. It is no per-CPU map because others read `runs`.
struct cpu_state {
    u64 started_at;
    u32 latest_run;
    u32 budget_epoch;
    u32 departure_ids;
    u32 stacks_taken;
    u16 stacks_of[SOURCES];

    u64 spin_lock;
    u64 skipped_spin;
    u64 spins;
    u64 spin_since;
    u32 spin_pid;
    u32 spin_type;

    u32 softirq_vector;
    bool in_softirq;
    bool softirq_is_own;
    bool softirq_interrupts; // false in ksoftirqd
    bool softirq_by_socket;
    bool in_ipi;
    bool ipi_by_vector;
    u64 softirq_owner;
    u64 softirq_since;
    u64 ipi_since;
    u64 ipi_sender;
    u64 softirq_raisers[SOFTIRQS];

    struct ended_request ended;
    struct stint stall; // the last that ended here
    s64 clock_lag;
    u64 last_runner; // the workload of the last sample
    u64 sampled_at;  // when it was last found at work
    u64 ticked_at;   // or idle

    // The socket that the last datagram here came to, and the thread that it came on.
    u64 delivered_to;
    u64 delivered_by;

    u64 named_queue;

    u64 lookup_since;
    u64 dentry_cache;
    u32 next_dentry;
    struct young_dentry young_dentries[YOUNG_DENTRIES];
    struct advised_file advised_files[ADVISED_FILES];
    struct throttle throttles[THROTTLES];
    struct run runs[RUNS];
} __attribute__((aligned(128)));

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for its page alignment
    __uint(max_entries, 1);            // user space sets the possible CPUs
    __type(key, u32);
    __type(value, struct cpu_state);
} kprof_cpus SEC(".maps");

static __always_inline struct cpu_state *cpu_state(u32 cpu) {
    return bpf_map_lookup_elem(&kprof_cpus, &cpu);
}

static __always_inline struct cpu_state *this_cpu(void) {
    return cpu_state(bpf_get_smp_processor_id());
}

static __always_inline bool enabled(enum feature feature) {
    return control.features & feature;
}

static __always_inline bool waits_are_sampled(void) {
    return enabled(FEATURE_SAMPLED_WAITS);
}

static __always_inline bool spins_are_sampled(void) {
    return enabled(FEATURE_SAMPLED_SPINS);
}

static __always_inline u64 run_delay_of(struct task_struct *task) {
    return bpf_core_field_exists(task->sched_info.run_delay) ? FIELD(task, sched_info.run_delay)
                                                             : 0;
}

// Allocates, so it must never run under a scheduler or allocator lock.
static __always_inline struct task_state *ensure_state(struct task_struct *task) {
    struct task_state *state = state_of(task);
    if (state)
        return state;
    state = new_state(task);
    if (!state)
        return 0;
    state->counted_run = FIELD(task, se.sum_exec_runtime);
    state->counted_sleeps = FIELD(task, nvcsw);
    state->delay_seen = run_delay_of(task);
    return state;
}

static __always_inline void open_span(struct task_state *state, struct span *span, u64 now) {
    span->booked_before = state->booked;
    WRITE_ONCE(span->since, now);
}

// Takes the time so far out of a span, which then goes on from `next`, or closes if that is zero.
// A waker and the sweep may race with the task itself; one of them gets the time.
static __always_inline u64 take_span(struct task_state *state, struct span *span, u64 now,
                                     u64 next) {
    u64 since = READ_ONCE(span->since);
    if (!next)
        since = exchange(&span->since, 0);
    else if (!since || since > now || !replace(&span->since, since, next))
        return 0;
    if (!since)
        return 0;
    u64 own = elapsed(state->booked - span->booked_before, elapsed(since, now));
    state->booked += own;
    span->booked_before = state->booked;
    return own;
}

static __always_inline u64 acting(enum activity activity, u64 party) {
    return (u64)activity << ACTIVITY_SHIFT | (party & ((1ULL << ACTIVITY_SHIFT) - 1));
}

// Zero where a party names none.
static __always_inline u64 cgroup_in(u64 party) {
    return party >> ACTIVITY_SHIFT == ACTIVITY_JOURNAL ? 0 : acting(ACTIVITY_OWN, party);
}

static __always_inline u64 party_of_cgroup(struct cgroup *cgroup) {
    u64 id = BPF_CORE_READ(cgroup, kn, id);
    u64 hierarchy = BPF_CORE_READ(cgroup, root, hierarchy_id) & 0xfff;
    return id ? id | hierarchy << HIERARCHY_SHIFT : 0;
}

static __always_inline u64 choose_party(u64 v2, u64 v1, u64 hierarchy) {
    return v1 > ROOT_CGROUP_ID ? v1 | (hierarchy & 0xfff) << HIERARCHY_SHIFT : v2;
}

static __always_inline u64 cgroup_at(u64 address) {
    struct task_struct *task = (void *)address;
    u64 party = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
    if (!party || fixed.v1_controller < 0 || (party != ROOT_CGROUP_ID && !fixed.prefer_v1))
        return party;
    struct cgroup_subsys_state *controller = controller_of(task, fixed.v1_controller);
    struct cgroup *v1 = BPF_CORE_READ(controller, cgroup);
    return choose_party(party, BPF_CORE_READ(v1, kn, id), BPF_CORE_READ(v1, root, hierarchy_id));
}

#ifdef KPROF_LEGACY
__noinline u64 cgroup_of_task(u64 address) {
    return cgroup_at(address);
}

static __always_inline u64 party_of(struct task_struct *task) {
    return cgroup_of_task(address_of(task));
}
#else
static __always_inline u64 party_of(struct task_struct *task) {
    struct css_set *cgroups = task->cgroups;
    u64 v2 = cgroups->dfl_cgrp->kn->id;
    int controller = fixed.v1_controller;
    if (controller < 0 || (v2 != ROOT_CGROUP_ID && !fixed.prefer_v1))
        return v2;
    struct cgroup *v1 = cgroups->subsys[controller]->cgroup;
    return choose_party(v2, v1->kn->id, v1->root->hierarchy_id);
}
#endif

// For a task known only by its address, such as a lock's owner.
static __always_inline u64 party_at(u64 address) {
    u64 party = cgroup_at(address);
    bool is_kernel = party == ROOT_CGROUP_ID &&
                     (BPF_CORE_READ((struct task_struct *)address, flags) & PF_KTHREAD);
    return is_kernel ? acting(ACTIVITY_KERNEL_THREAD, 0) : party;
}

// Who is to blame for what a task does. A kernel thread is only a go-between.
static __always_inline u64 actor_of(struct task_struct *task, struct task_state *state) {
    u32 flags = FIELD(task, flags);
    if (!(flags & PF_KTHREAD))
        return party_of(task);
    if (!FIELD(task, pid))
        return acting(ACTIVITY_IDLE, 0);
    if (flags & PF_KSWAPD)
        return acting(ACTIVITY_KSWAPD, 0);
    if (state && state->acting_for)
        return state->acting_for;
    u64 party = party_of(task);
    return party == ROOT_CGROUP_ID ? acting(ACTIVITY_KERNEL_THREAD, 0) : party;
}

static __always_inline bool is_on_own_stack(void *ctx, struct task_struct *task) {
    return address_of(ctx) - (u64)FIELD(task, stack) < fixed.kernel_stack_bytes;
}

// Whether a raw tracepoint fired in the task's own code and not in an interrupt that happened to
// land on it. The tracepoint's arguments lie on whichever stack is in use. An interrupt from user
// mode may borrow the task's stack, but then the task is in no system call.
static __always_inline bool in_own_context(void *ctx, struct task_struct *task) {
    if (!is_on_own_stack(ctx, task))
        return false;
    return is_kernel_thread(task) || system_call_of(task) >= 0;
}

// Who causes what happens at this instant, or zero if that cannot be told.
static __always_inline u64 current_cause(void *ctx, struct cpu_state *cpu) {
    if (cpu->in_ipi)
        return cpu->ipi_sender;
    if (cpu->in_softirq)
        return cpu->softirq_owner;
    struct task_struct *task = current_task();
    if (!in_own_context(ctx, task))
        return 0;
    if (!is_kernel_thread(task))
        return party_of(task);
    struct task_state *state = state_of(task);
    return cgroup_in(state ? state->acting_for : 0);
}

static __always_inline bool in_foreign_softirq(struct cpu_state *cpu) {
    return cpu->in_softirq && !cpu->softirq_is_own;
}
