// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Calls of posix_fadvise: advice, bytes, time, file, redundancy and LRU drains.
// Hooks: generic_fadvise and lru_add_drain_all, or else the system call's tracepoints.
#include "capture.h"

#define POSIX_FADV_DONTNEED 4
#define SMALL_ADVANCE (256 * 1024)

// How a call to drop pages compares with the last one on the same file.
static __always_inline u32 judge_progress(u64 inode, u64 start, u64 end) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !inode)
        return 0;
    struct advised_file *last = &cpu->advised_files[hash(inode) % ADVISED_FILES];
    u32 flags = 0;
    // A range that moves backwards is a new pass, or a new file at the old one's address.
    if (last->inode == inode && start >= last->start && end >= last->end) {
        u64 fresh = max(start, last->end);
        flags |= end / fixed.page_bytes <= fresh / fixed.page_bytes ? FLAG_REDUNDANT : 0;
        flags |= elapsed(fresh, end) < SMALL_ADVANCE ? FLAG_SMALL : 0;
    }
    *last = (struct advised_file){inode, start, end};
    return flags;
}

static __always_inline int begin_fadvise(void *ctx, struct file *file, s64 offset, s64 length,
                                         u32 advice) {
    struct task_struct *task = current_task();
    u64 party = party_of(task);
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    u64 size = BPF_CORE_READ(inode, i_size);
    u64 start = offset > 0 ? offset : 0;
    u64 end = length > 0 ? start + length : size; // zero means "to the end"
    end = size ? min(end, size) : start;
    u32 flags = advice == POSIX_FADV_DONTNEED ? judge_progress((u64)inode, start, end) : 0;

    struct key key = {party, script_site(), meta(KIND_FADVISE, flags, min(advice, 8))};
    u64 due = book(key.victim, key.culprit, key.meta, elapsed(start, end), EVENT_WEIGHT);
    if (due)
        capture_with_file(ctx, &key, due, file);
    struct task_state *state = ensure_state(task);
    if (state)
        state->fadvise_since = bpf_ktime_get_ns();
    return 0;
}

static __always_inline int end_fadvise(void) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    if (!state || !state->fadvise_since)
        return 0;
    u64 spent = elapsed(state->fadvise_since, bpf_ktime_get_ns());
    state->fadvise_since = 0;
    count(party_of(task), meta(KIND_FADVISE_TIME, 0, 0), spent);
    return 0;
}

static __always_inline int count_drain(void) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    count(party_of(task), meta(KIND_LRU_DRAIN, state && state->fadvise_since ? FLAG_FADVISE : 0, 0),
          0);
    return 0;
}

PROGRAM("fentry/generic_fadvise", fadvise_fentry, u64 *, ctx) {
    return begin_fadvise(ctx, (void *)address_of((void *)ctx[0]), ctx[1], ctx[2], ctx[3]);
}

PROGRAM("fexit/generic_fadvise", fadvise_fexit, u64 *, ctx) {
    return end_fadvise();
}

PROGRAM("fentry/lru_add_drain_all", drain_fentry, u64 *, ctx) {
    return count_drain();
}

PROGRAM("kprobe/generic_fadvise", fadvise_kprobe, u64 *, regs) {
    return begin_fadvise(regs, (void *)ARG1(regs), ARG2(regs), ARG3(regs), ARG4(regs));
}

PROGRAM("kretprobe/generic_fadvise", fadvise_kret, u64 *, regs) {
    return end_fadvise();
}

PROGRAM("kprobe/lru_add_drain_all", drain_kprobe, u64 *, regs) {
    return count_drain();
}

// The event's fields follow a header and the system call's number.
PROGRAM("tracepoint/syscalls/sys_enter_fadvise64", fadvise_enter, u64 *, event) {
    return begin_fadvise(event, file_of(current_task(), event[2]), event[3], event[4], event[5]);
}

PROGRAM("tracepoint/syscalls/sys_exit_fadvise64", fadvise_exit, u64 *, event) {
    return end_fadvise();
}

PROGRAM("raw_tp/mm_lru_add_drain_all_tp", drain_traced, u64 *, ctx) {
    return count_drain();
}

// The last resort, without tracefs: these two run for every system call.
PROGRAM("raw_tp/sys_enter", fadvise_any_in, u64 *, ctx) {
    if (ctx[1] != NR_FADVISE)
        return 0;
    u64 regs = ctx[0];
    if (!is_64_bit_call(regs))
        return 0;
    struct file *file = file_of(current_task(), syscall_argument(regs, 0));
    return begin_fadvise(ctx, file, syscall_argument(regs, 1), syscall_argument(regs, 2),
                         syscall_argument(regs, 3));
}

PROGRAM("raw_tp/sys_exit", fadvise_any_out, u64 *, ctx) {
    return end_fadvise();
}
