// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the probes remember about each task.
#pragma once
#include "record.h"

// A stretch of time from which whatever else is booked for the task meanwhile is left out, so that
// no nanosecond is booked twice.
struct span {
    u64 since; // zero when closed
    u64 booked_before;
};

// The waits that may outlast a slice, the most telling first. The sweep has two functions for each,
// so one that lacks them does not compile.
#define EACH_SPAN(DO) DO(lock_wait) DO(file_wait) DO(reclaim) DO(blocked)
#define DECLARE_SPAN(name) struct span name;

// A time for which one workload kept a kernel thread busy or waiting.
struct stint {
    u64 party;
    u64 start;
    u64 end;
    u64 earlier_end; // of the piece of work before its last one, or 0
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
    EACH_SPAN(DECLARE_SPAN)
    u64 acting_for;

    u64 lock_waited;
    u64 lock_wanted; // as function probes last saw it, perhaps long ago
    u64 holder;
    u32 holder_flags;
    u16 lock_type;
    bool wants_to_read;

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
    u64 async_bio;       // of its latest request through libaio or io_uring
    u64 async_since;
    u64 left_at; // on the run queue's clock, but for a kernel thread; zero while it runs

    u32 reclaim_depth;
    u32 reclaim_type;
    u64 fadvise_since;
    u64 last_killed; // a task that the kernel has just sent SIGKILL from this one

    u64 file_wanted;  // its inode, until the task has the lock
    u64 file_request; // zero for one that is older than the recording
    u64 file_holder;
    u64 file_wanted_since;
    bool only_napped; // since it was refused a file's lock

    u64 slept_at; // zero while it runs
    u64 unread;   // the request that its busy file had at the last look
    u32 busy_file;
    u32 next_file;
    u32 looks;

    u64 surveyed_run; // its CPU time at the last survey
    u64 counted_run;  // and at the last count of its bursts
    u64 counted_sleeps;
    // Of work that began before the hooks on sockets: its CPU time when that was last counted, or
    // 0.
    u64 earlier_run;
    u32 earlier_sleeps;
    bool is_ours;

    u64 script_thread; // where its interpreter last had its state
    union {
        u64 user_words[USER_WORDS];
        struct stint stints[2]; // of a kernel thread: the latest, and the one before
    };
};

#ifndef KPROF_LEGACY

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct task_state);
} kprof_tasks SEC(".maps");

static __always_inline struct task_state *state_of(struct task_struct *task) {
    return bpf_task_storage_get(&kprof_tasks, task, 0, 0);
}

static __always_inline struct task_state *new_state(struct task_struct *task) {
    return bpf_task_storage_get(&kprof_tasks, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

#else

// By the task's address. Each sweep keeps the living from being forgotten.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1); // user space sets it by the host's threads
    __type(key, u64);
    __type(value, struct task_state);
} kprof_tasks SEC(".maps");

static __always_inline struct task_state *state_of(struct task_struct *task) {
    return bpf_map_lookup_elem(&kprof_tasks, &(u64){address_of(task)});
}

// It replaces that of a task which had the address before.
static __always_inline struct task_state *new_state(struct task_struct *task) {
    static struct task_state blank;
    bpf_map_update_elem(&kprof_tasks, &(u64){address_of(task)}, &blank, 0);
    return state_of(task);
}

#endif
