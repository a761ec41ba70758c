// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the probes remember about each task and each CPU, and whose work a task is doing.
#pragma once
#include "record.h"

volatile struct control control = {};
// User space clears them.
volatile u32 alarms = 0;

static __always_inline void raise_alarm(enum alarm alarm) {
    if (!(alarms & alarm))
        alarms |= alarm;
}

// The v1 controller that tells workloads apart, or -1; and whether it outranks a v2 cgroup.
const volatile int v1_controller = -1;
const volatile bool prefer_v1 = false;

// A stretch of time from which whatever else is booked for the task meanwhile is left out, so that
// no nanosecond is booked twice.
struct span {
    u64 since; // zero when closed
    u64 booked_before;
};

#define USER_WORDS 14

struct task_state {
    u64 booked;
    u64 delay_seen;
    u64 throttled_seen;
    u64 throttled_queue;
    u64 departure; // the id of the stack taken when it last left the CPU
    u64 swept_departure;
    u32 departure_scale;
    u32 epoch;
    u32 departures[2]; // in this epoch: all others, and uninterruptible ones
    u64 recent_loss;
    u64 lock;
    struct span blocked;
    u64 acting_for;

    struct span lock_wait;
    u64 lock_waited;
    u64 holder;
    u32 holder_flags;
    u32 lock_type;

    u64 delayed_until;
    u64 delayed_for;
    u64 quota_owner;
    u64 owner_throttled_seen; // since it moved to another CPU
    u32 delay_flags;
    u32 wait_kind;
    u32 wait_device;     // where its waker has told it
    u32 last_filesystem; // that it dirtied or flushed
    u32 last_disk;       // that it sent a request to
    bool has_moved;      // during this wait for a CPU
    bool has_submitted;  // since its last wait
    bool awaited_late;   // the request that woke it was sent on by the kernel
    u64 awaited_for;     // how long that request took
    u64 left_at;         // on the run queue's clock; zero while it runs

    struct span reclaim;
    u32 reclaim_depth;
    u32 reclaim_type;
    u64 fadvise_since;
    u64 last_killed; // a task that the kernel has just sent SIGKILL from this one

    struct span file_wait;
    u64 file_wanted;  // its inode, until the task has the lock
    u64 file_request; // zero for one that is older than the recording
    u64 file_holder;
    u64 file_wanted_since;
    bool only_napped; // since it was refused a file's lock

    u64 script_thread; // where its interpreter last had its state
    u64 user_words[USER_WORDS];
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct task_state);
} kprof_tasks SEC(".maps");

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
    u32 stacks_taken;
    u32 departure_ids;

    u64 spin_lock;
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

static __always_inline struct task_state *state_of(struct task_struct *task) {
    return bpf_task_storage_get(&kprof_tasks, task, 0, 0);
}

// Allocates, so it must never run under a scheduler or allocator lock.
static __always_inline struct task_state *ensure_state(struct task_struct *task) {
    struct task_state *state = state_of(task);
    if (state)
        return state;
    state = bpf_task_storage_get(&kprof_tasks, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (state && bpf_core_field_exists(task->sched_info.run_delay))
        state->delay_seen = task->sched_info.run_delay;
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
        since = __sync_lock_test_and_set(&span->since, 0);
    else if (!since || since > now ||
             __sync_val_compare_and_swap(&span->since, since, next) != since)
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

static __always_inline u64 party_of(struct task_struct *task) {
    struct css_set *cgroups = task->cgroups;
    u64 v2 = cgroups->dfl_cgrp->kn->id;
    int controller = v1_controller;
    if (controller < 0 || (v2 != ROOT_CGROUP_ID && !prefer_v1))
        return v2;
    struct cgroup *v1 = cgroups->subsys[controller]->cgroup;
    return choose_party(v2, v1->kn->id, v1->root->hierarchy_id);
}

// For a task known only by its address, such as a lock's owner.
static __always_inline u64 party_at(u64 address) {
    struct task_struct *task = (void *)address;
    u64 party = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
    if (party && v1_controller >= 0 && (party == ROOT_CGROUP_ID || prefer_v1)) {
        struct cgroup_subsys_state *controller = controller_of(task, v1_controller);
        struct cgroup *v1 = BPF_CORE_READ(controller, cgroup);
        party =
            choose_party(party, BPF_CORE_READ(v1, kn, id), BPF_CORE_READ(v1, root, hierarchy_id));
    }
    if (party == ROOT_CGROUP_ID && (BPF_CORE_READ(task, flags) & PF_KTHREAD))
        return acting(ACTIVITY_KERNEL_THREAD, 0);
    return party;
}

// Who is to blame for what a task does. A kernel thread is only a go-between.
static __always_inline u64 actor_of(struct task_struct *task, struct task_state *state) {
    u32 flags = task->flags;
    if (!(flags & PF_KTHREAD))
        return party_of(task);
    if (!task->pid)
        return acting(ACTIVITY_IDLE, 0);
    if (flags & PF_KSWAPD)
        return acting(ACTIVITY_KSWAPD, 0);
    if (state && state->acting_for)
        return state->acting_for;
    u64 party = party_of(task);
    return party == ROOT_CGROUP_ID ? acting(ACTIVITY_KERNEL_THREAD, 0) : party;
}

static __always_inline bool is_on_own_stack(void *ctx, struct task_struct *task) {
    return address_of(ctx) - (u64)task->stack < KERNEL_STACK_BYTES;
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
    struct task_struct *task = bpf_get_current_task_btf();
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
