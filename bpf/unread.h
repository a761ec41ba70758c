// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What samples and sweeps show of waits for a daemon, while the hooks on sockets rest.
#pragma once
#include "kernel/sockets.h"
#include "signs.h"

#define FILES_A_LOOK 6

// Tells one request that waits to be read from the next. Zero where there is none.
__noinline u64 unread_request(u64 task, u32 descriptor) {
    struct sock *socket = socket_of(file_of((void *)task, descriptor));
    if (!socket)
        return 0;
    if (BPF_CORE_READ(socket, __sk_common.skc_state) == TCP_LISTEN)
        return BPF_CORE_READ(socket, sk_ack_backlog) ? (u64)socket : 0;
    struct endpoint end = {};
    if (BPF_CORE_READ(socket, sk_receive_queue.qlen))
        find_endpoint((u64)socket, &end, false);
    if (end.side != SIDE_SERVER)
        return 0;
    // TCP keeps a packet's sequence numbers there.
    u64 first = (u64)BPF_CORE_READ(socket, sk_receive_queue.next);
    return first ^ read_word(first + bpf_core_field_offset(struct sk_buff, cb));
}

// Looks at a few of a thread's files in turn, and stays with one that has had a request waiting.
static __noinline void look_for_unread(struct task_struct *task, struct task_state *state,
                                       u64 party) {
    u64 address = address_of(task), request = unread_request(address, state->busy_file);
    u32 files = BPF_CORE_READ(task, files, fdt, max_fds) ?: 1, next = state->next_file;
    if (request)
        count_sign(party, request == state->unread ? SIGN_OVERDUE : SIGN_UNREAD);
    state->unread = request;
    for (int step = 0; step < FILES_A_LOOK && !request; step++) {
        next = (next + 1) % files;
        if (unread_request(address, next)) {
            state->busy_file = next;
            count_sign(party, SIGN_UNREAD);
            break;
        }
    }
    // A table's free files are mostly at its end.
    state->next_file = file_of(task, next) || hash(++state->looks) % 8 ? next : 2;
}

// Whether a sleeping task is in a call that only a daemon keeps it in.
__noinline int waits_for_daemon(u64 task, u64 regs) {
    int call = BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER);
    if (call == NR_FUTEX)
        return waits_for_shared_mutex(regs);
    if (IS_AMONG(call, CALLS_THAT_WRITE, NR_CONNECT) || IS_AMONG(call, CALLS_ON_A_PATH))
        return true;
    struct file *file = takes_a_file(call) ? file_of((void *)task, syscall_argument(regs, 0)) : 0;
    return file && BPF_CORE_READ(file, f_inode, i_sb, s_magic) == FUSE_MAGIC;
}
