// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's file locks, most of whose fields were renamed in 6.9.
#pragma once
#include "core.h"

#if defined(__TARGET_ARCH_x86)
#define NR_FLOCK 73
#define NR_FCNTL 72
#define CALLS_THAT_SLEEP 35, 230
#define CALLS_THAT_SELECT 23, 270
#else
#define NR_FLOCK 32
#define NR_FCNTL 25
#define CALLS_THAT_SLEEP 101, 115
#define CALLS_THAT_SELECT 72
#endif

#define F_SETLKW 7
#define F_OFD_SETLKW 38
#define F_WRLCK 1
#define F_UNLCK 2
#define FILE_LOCK_DEFERRED 1
#define END_OF_ANY_FILE 0x7fffffffffffffffULL

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct file_lock_core {
    struct list_head flc_list;
    unsigned char flc_type;
    struct file *flc_file;
};

struct file_lock {
    struct file_lock_core c;
    struct list_head fl_list;
    unsigned char fl_type;
    struct file *fl_file;
    s64 fl_start;
    s64 fl_end;
};

struct file_lock_context {
    struct list_head flc_flock;
    struct list_head flc_posix;
};

#pragma clang attribute pop

#define LOCK_FIELD(lock, name)                                                                     \
    (bpf_core_field_exists((lock)->c) ? BPF_CORE_READ(lock, c.flc_##name)                          \
                                      : BPF_CORE_READ(lock, fl_##name))

static __always_inline struct file_lock *lock_in_list(u64 link) {
    struct file_lock *lock = 0;
    return (void *)(link - (bpf_core_field_exists(lock->c) ? bpf_core_field_offset(lock->c.flc_list)
                                                           : bpf_core_field_offset(lock->fl_list)));
}

static __always_inline u64 list_of_locks(struct inode *inode, bool by_flock) {
    struct file_lock_context *locks = BPF_CORE_READ(inode, i_flctx);
    return (u64)locks + (by_flock ? bpf_core_field_offset(locks->flc_flock)
                                  : bpf_core_field_offset(locks->flc_posix));
}

// The file whose lock a task's system call may wait for, if any.
static __noinline struct file *file_being_locked(struct task_struct *task) {
    u64 regs = registers_of(task);
    int call = BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER);
    u32 command = call == NR_FCNTL ? syscall_argument(regs, 1) : 0;
    if ((call != NR_FLOCK && command != F_SETLKW && command != F_OFD_SETLKW) ||
        !is_64_bit_call(regs))
        return 0;
    return file_of(task, syscall_argument(regs, 0));
}

// Whether a sleeping task waits for nothing but time.
static __noinline bool is_napping(struct task_struct *task) {
    u64 regs = registers_of(task);
    int call = BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER);
    return IS_AMONG(call, CALLS_THAT_SLEEP) ||
           (IS_AMONG(call, CALLS_THAT_SELECT) && !(u32)syscall_argument(regs, 0));
}
