// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What system calls leave behind: files and their data, BPF programs and audit rules. No filesystem
// has a tracepoint for that which the others have too.
// Hook: sys_exit.
#include "held.h"
#include "kernel/programs.h"

static __noinline int refuse_space(void *ctx, enum table table, u32 device) {
    book_with_stack(ctx, party_of(current_task()), device,
                    meta(KIND_REFUSED, classed(SCOPE_FILESYSTEM), table), 0, MILLISECOND);
    return 0;
}

static __noinline int on_written(void *ctx, struct file *file, s64 result, u64 bytes) {
    struct inode *inode = real_inode(file);
    u32 device = inode ? bounded_device(inode) : 0;
    if (device && result >= 0)
        book_growth(ctx, file, bytes);
    else if (device)
        refuse_space(ctx, result == -EDQUOT ? TABLE_DISK_QUOTA : TABLE_DISK_SPACE, device);
    return 0;
}

static __noinline int on_opened(void *ctx, struct file *file) {
    struct inode *inode = BPF_CORE_READ(file, f_mode) & FMODE_CREATED ? real_inode(file) : 0;
    u32 device = inode ? bounded_device(inode) : 0;
    if (!device)
        return 0;
    u64 party = party_of(current_task());
    u32 slot = make_room(first_slot((u64)inode, TABLE_INODES), 1);
    if (slot != ~0U)
        begin_held(slot, (u64)inode, party, 1);
    book_with_stack(ctx, party, device, taking(TABLE_INODES), 0, MICROSECOND);
    return 0;
}

static __noinline int book_call_of(void *ctx, u64 what) {
    book_with_stack(ctx, party_of(current_task()), 0, what, 0, MILLISECOND);
    return 0;
}

PROGRAM("raw_tp/sys_exit", call_ended, u64 *, ctx) {
    struct task_struct *task = current_task();
    u64 regs = ctx[0];
    s64 result = ctx[1];
    int call = system_call_of(task);
    bool has_no_room = result == -ENOSPC || result == -EDQUOT;
    if (result < 0 && !has_no_room && result != -ENOTSUPP)
        return 0;
    if (IS_AMONG(call, CALLS_THAT_FILL, CALLS_THAT_COPY, NR_FALLOCATE)) {
        struct file *file = result == -ENOTSUPP ? 0 : file_being_written(task, call, regs);
        if (file && real_inode(file) && is_64_bit_call(regs))
            on_written(ctx, file, result,
                       call == NR_FALLOCATE ? syscall_argument(regs, 3) : result);
    } else if (has_no_room) {
        // User space sees which filesystem it was, and whether it lacked inodes or space.
        if (IS_AMONG(call, CALLS_THAT_CREATE, CALLS_THAT_NAME) && is_64_bit_call(regs))
            refuse_space(ctx, result == -EDQUOT ? TABLE_DISK_QUOTA : TABLE_INODES,
                         starting_device(task, call, regs));
    } else if (result < 0) {
        if (IS_AMONG(call, CALLS_THAT_FILTER) && is_64_bit_call(regs))
            book_call_of(ctx, meta(KIND_REFUSED, classed(SCOPE_HOST), TABLE_BPF_JIT));
    } else if (IS_AMONG(call, CALLS_THAT_CREATE) && is_64_bit_call(regs)) {
        on_opened(ctx, file_of(task, result));
    } else if (call == NR_BPF && syscall_argument(regs, 0) == BPF_PROG_LOAD) {
        struct bpf_prog *program = BPF_CORE_READ(file_of(task, result), private_data);
        u32 id = is_64_bit_call(regs) ? BPF_CORE_READ(program, aux, id) : 0;
        if (id)
            book_call_of(ctx, meta(KIND_LOADED, 0, id));
    } else if (call == NR_SENDTO && result >= AUDIT_RULE_BYTES &&
               is_audit_socket(file_of(task, syscall_argument(regs, 0)))) {
        book_call_of(ctx, meta(KIND_LOADED, 0, 0));
    }
    return 0;
}
