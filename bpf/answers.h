// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Sleeps that another workload ends: by making room in a pipe, a socket or a backlog, by answering
// for FUSE or fanotify, or by letting go of a mutex in shared memory. The waker is the daemon.
#pragma once
#include "capture.h"
#include "kernel/sockets.h"
#include "serving.h"

#define NO_CHANNEL 7

static __always_inline u32 channel_of_full(struct file *file) {
    struct sock *socket = socket_of(file);
    if (socket)
        return BPF_CORE_READ(socket, sk_type) == SOCK_DGRAM ? CHANNEL_DATAGRAM : CHANNEL_STREAM;
    return file && type_of_file(file) == FIFO_FILE ? CHANNEL_PIPE : NO_CHANNEL;
}

// What a task sleeps on, by its system call and that of the current one, which wakes it.
__noinline u32 channel_awaited(u64 sleeper, u64 regs, u64 own_regs, u64 is_own_context) {
    int call = BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER);
    if (IS_AMONG(call, CALLS_THAT_IDLE))
        return NO_CHANNEL;
    int own_call = BPF_CORE_READ((struct pt_regs *)own_regs, SYSCALL_NUMBER);
    if (call == NR_FUTEX)
        return is_own_context && own_call == NR_FUTEX && waits_for_shared_mutex(regs)
                   ? CHANNEL_FUTEX
                   : NO_CHANNEL;
    struct file *full = (void *)file_written(sleeper, regs);
    u32 channel = channel_of_full(full);
    if (channel != NO_CHANNEL && is_own_context)
        return channel;
    if (channel == CHANNEL_STREAM) {
        // A TCP window opens in a softirq, which may be on top of anyone.
        struct endpoint end = {};
        find_endpoint((u64)socket_of(full), &end, true);
        bool is_reader = known_owner(end.conversation ^ 1) == cgroup_at(bpf_get_current_task());
        return end.side == SIDE_CLIENT && is_reader && call != NR_CONNECT ? channel : NO_CHANNEL;
    }
    struct file *answer =
        is_own_context ? (void *)file_written(bpf_get_current_task(), own_regs) : 0;
    if (!answer)
        return NO_CHANNEL;
    if (BPF_CORE_READ(answer, f_inode, i_rdev) == FUSE_DEVICE)
        return CHANNEL_FUSE;
    u64 name = read_word((u64)BPF_CORE_READ(answer, f_path.dentry, d_name.name));
    bool is_fanotify =
        name == FANOTIFY_NAME && BPF_CORE_READ(answer, f_inode, i_sb, s_magic) == ANON_INODE_MAGIC;
    return is_fanotify ? CHANNEL_FANOTIFY : NO_CHANNEL;
}

__noinline u64 pipe_written(u64 task, u64 regs) {
    struct file *file = (void *)file_written(task, regs);
    return (u64)BPF_CORE_READ(file, private_data);
}

// A pipe's reader wakes one writer, and that one the next.
__noinline u64 reader_of(u64 pipe, u64 waker, int its_call) {
    if (IS_AMONG(its_call, CALLS_THAT_WRITE))
        return known_owner(pipe);
    remember_owner(pipe, waker);
    return waker;
}

// The thread began on this request when it came, or when it had answered the one before.
__noinline int book_answer(u64 victim, u64 daemon, u32 channel, u64 begin, u64 now) {
    struct server *server = own_server(elapsed(2 * SECOND, begin), now);
    if (!server)
        return 0;
    u64 start = max(begin, server->since), what = wait_for(daemon, channel);
    u64 starved = min(elapsed(server->delayed, run_delay_of(current_task())), elapsed(start, now));
    end_turn(server, turn_of(PART_OWN, 0), start);
    end_starved_turn(server, daemon, victim, elapsed(start + starved, now), starved,
                     start + starved);
    end_turn(server, turn_of(PART_CLIENT, victim), now);
    settle_accounts(server, now);
    book_work(daemon, victim, what, elapsed(start + starved, now));
    u64 lost = split_among_turns(own_thread(), victim, what, begin, now), waited = now - begin;
    // With no scanner, an open would not wait at all.
    u64 rest = turn_of(channel == CHANNEL_FANOTIFY ? PART_ITSELF : PART_ASIDE, 0);
    book_part(victim, rest, what, elapsed(lost, waited), waited);
    return 0;
}

// Returns whether it was such a sleep.
static __always_inline bool on_answer(void *ctx, struct task_struct *sleeper,
                                      struct task_state *state) {
    struct task_struct *task = current_task();
    if (is_kernel_thread(task))
        return false;
    u64 victim = party_of(sleeper), daemon = party_of(task);
    if (victim == daemon && !IS_AMONG(system_call_of(sleeper), CALLS_THAT_WRITE))
        return false;
    u32 channel = channel_awaited(address_of(sleeper), registers_of(sleeper), registers_of(task),
                                  in_own_context(ctx, task));
    if (channel >= NO_CHANNEL || may_be_woken_by_signal(sleeper))
        return false;
    u64 known_as = daemon;
    if (channel == CHANNEL_PIPE) {
        known_as = pipe_written(address_of(sleeper), registers_of(sleeper));
        daemon = reader_of(known_as, daemon, system_call_of(task));
    }
    if (!daemon || victim == daemon)
        return false;
    u64 now = bpf_ktime_get_ns(), waited = elapsed(state->slept_at, now);
    if (state->blocked.since)
        waited = take_span(state, &state->blocked, now, 0);
    else
        state->booked += waited;
    state->slept_at = 0;
    weigh_departure(state, victim, WAIT_DAEMON, waited);
    if (channel == CHANNEL_FUSE || channel == CHANNEL_FANOTIFY) {
        book_answer(victim, daemon, channel, now - waited, now);
    } else {
        book_work(daemon, victim, wait_for(known_as, channel), 0);
        u64 turn = turn_of(channel == CHANNEL_FUTEX ? PART_ITSELF : PART_SHARED, 0);
        book_part(victim, turn, wait_for(known_as, channel), waited, waited);
    }
    if (channel >= CHANNEL_FUSE)
        book_with_stack(ctx, daemon, 0, meta(KIND_ASKED, FLAG_AT_RELEASE, 0), 0, waited);
    return true;
}
