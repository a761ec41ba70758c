// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who is refused an entry of a shared table, and who takes one. The hooks on system calls and
// packets are attached only while a table is nearly full.
// Hooks: neigh_create, sock_exceed_buf_limit, tcp_destroy_sock, tcp_retransmit_skb; sys_exit,
// kfree_skb and net_dev_queue on demand.
#include "capture.h"
#include "kernel/file_locks.h"
#include "limits.h"
#include "packets.h"

#define CLOSES_IN_A_SAMPLE 8

static __always_inline bool is_tight(enum table table) {
    return control.tight_tables & 1 << table;
}

static __always_inline u64 outcome(bool refused, enum table table, enum scope scope) {
    return meta(refused ? KIND_REFUSED : KIND_ACQUIRED, classed(scope), table);
}

// Which limit it was, and whether it was this table at all: the errors have other causes too.
static __noinline int book_call(void *ctx, enum table table, bool refused) {
    struct task_struct *task = current_task();
    struct fill fill = {};
    enum scope scope = SCOPE_HOST;
    if (table == TABLE_PIDS) {
        fill_of_pids(bpf_get_current_task(), &fill);
        scope = SCOPE_CGROUP;
        if (!is_nearly_full(&fill) && (refused || !fill.limit)) {
            fill_of_processes(task, &fill);
            scope = is_nearly_full(&fill) ? SCOPE_USER : SCOPE_HOST;
        }
    } else if (table == TABLE_INOTIFY_INSTANCES || table == TABLE_INOTIFY_WATCHES) {
        fill_of_inotify(user_of(task), table, &fill);
        scope = SCOPE_USER;
        if (refused && !is_nearly_full(&fill))
            return 0;
    } else if (table == TABLE_KEYS || table == TABLE_PIPE_PAGES) {
        fill.scope = BPF_CORE_READ(task, real_cred, uid.val);
        scope = SCOPE_USER;
    }
    book_with_stack(ctx, party_of(task), scope == SCOPE_HOST ? 0 : fill.scope,
                    outcome(refused, table, scope), 0, MILLISECOND);
    return 0;
}

// Past the soft limit there is no error: a new pipe is an eighth of the usual size.
static __always_inline bool got_a_small_pipe(struct task_struct *task) {
    struct file *end = file_of(task, BPF_CORE_READ(task, files, next_fd) - 1);
    struct pipe_inode_info *pipe = BPF_CORE_READ(end, private_data);
    return (BPF_CORE_READ(end, f_inode, i_mode) & FILE_TYPE) == PIPE_FILE &&
           BPF_CORE_READ(pipe, ring_size) < USUAL_PIPE_PAGES;
}

PROGRAM("raw_tp/sys_exit", call_returned, u64 *, ctx) {
    u64 regs = ctx[0];
    s64 result = ctx[1], refusal = -ENFILE;
    int call = system_call_of(current_task());
    enum table table = TABLE_FILES;
    if (is_tight(TABLE_PIPE_PAGES) && !result && IS_AMONG(call, CALLS_THAT_PIPE)) {
        table = TABLE_PIPE_PAGES, refusal = -EPERM;
        result = got_a_small_pipe(current_task()) ? refusal : 0;
    } else if (result == -EPERM && call == NR_FCNTL && syscall_argument(regs, 1) == F_SETPIPE_SZ) {
        table = TABLE_PIPE_PAGES, refusal = -EPERM;
    } else if (result == -ENFILE || IS_AMONG(call, CALLS_THAT_OPEN)) {
    } else if (IS_AMONG(call, CALLS_THAT_FORK) && result) {
        table = TABLE_PIDS, refusal = -EAGAIN;
    } else if (IS_AMONG(call, CALLS_THAT_START_INOTIFY)) {
        table = TABLE_INOTIFY_INSTANCES, refusal = -EMFILE;
    } else if (call == NR_INOTIFY_ADD_WATCH) {
        table = TABLE_INOTIFY_WATCHES, refusal = -ENOSPC;
    } else if (call == NR_IO_SETUP) {
        table = TABLE_AIO, refusal = -EAGAIN;
    } else if (IS_AMONG(call, CALLS_THAT_ADD_A_KEY)) {
        table = TABLE_KEYS, refusal = -EDQUOT;
        if (result >= 0 && call == NR_KEYCTL &&
            syscall_argument(regs, 0) != KEYCTL_JOIN_SESSION_KEYRING)
            return 0;
    } else {
        return 0;
    }
    if ((result != refusal && (result < 0 || !is_tight(table))) || !is_64_bit_call(regs))
        return 0;
    return book_call(ctx, table, result < 0);
}

// The stack is only taken if it is that workload's. A packet from outside is the host's.
static __noinline int book_packet(void *ctx, u64 party, u64 scope, u64 what) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 cause = current_cause(ctx, cpu);
    party = party ?: cause ?: ROOT_CGROUP_ID;
    bool is_own = party == cause && party == party_of(current_task());
    book_with_stack(ctx, party, scope, what, 0, is_own ? MILLISECOND : 0);
    return 0;
}

PROGRAM("raw_tp/neigh_create", neighbour_made, u64 *, ctx) {
    bool is_exempt = (u8)ctx[4];
    return is_exempt ? 0 : book_packet(ctx, 0, 0, outcome(!ctx[3], TABLE_NEIGHBOURS, SCOPE_HOST));
}

PROGRAM("raw_tp/sock_exceed_buf_limit", socket_starved, u64 *, ctx) {
    struct sock *socket = (void *)ctx[0];
    if (BPF_CORE_READ(socket, sk_protocol) != IPPROTO_TCP)
        return 0;
    return book_packet(ctx, workload_of_socket(socket), 0,
                       outcome(true, TABLE_TCP_MEMORY, SCOPE_HOST));
}

static __always_inline u64 workload_of_packet(struct sk_buff *packet) {
    return workload_of_socket(BPF_CORE_READ(packet, sk)) ?: owner_of_packet((u64)packet);
}

// A firewall comes after connection tracking, so a packet that it drops has an entry, unless it is
// invalid. Such a one has mostly been routed, which one from outside is only once it is tracked.
PROGRAM("raw_tp/kfree_skb", packet_dropped, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    if (!IS_REASON((u32)ctx[2], NETFILTER_DROP) || !bpf_core_field_exists(packet->_nfct))
        return 0;
    u64 entry = BPF_CORE_READ(packet, _nfct);
    bool is_routed = BPF_CORE_READ(packet, _skb_refdst);
    // One that finds no port to be translated to is dropped as its new entry is confirmed.
    bool has_no_port =
        (entry & CONNTRACK_INFO) == IP_CT_NEW && is_routed && is_tight(TABLE_SNAT_PORTS);
    if (!has_no_port && (entry || (BPF_CORE_READ(packet, skb_iif) && is_routed)))
        return 0;
    return book_packet(
        ctx, workload_of_packet(packet), network_of_packet(packet),
        outcome(true, has_no_port ? TABLE_SNAT_PORTS : TABLE_CONNTRACK, SCOPE_NETWORK));
}

PROGRAM("raw_tp/net_dev_queue", packet_sent, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    if (!bpf_core_field_exists(packet->_nfct) ||
        (BPF_CORE_READ(packet, _nfct) & CONNTRACK_INFO) != IP_CT_NEW)
        return 0;
    return book_packet(ctx, workload_of_packet(packet), network_of_packet(packet),
                       outcome(false, TABLE_CONNTRACK, SCOPE_NETWORK));
}

static __always_inline u64 peer_port(struct sock *socket) {
    return __builtin_bswap16(BPF_CORE_READ(socket, __sk_common.skc_dport));
}

// A full accept queue answers nothing. User space sees whether there is one on that port.
PROGRAM("raw_tp/tcp_retransmit_skb", syn_resent, u64 *, ctx) {
    struct sock *socket = (void *)ctx[0];
    if (BPF_CORE_READ(socket, __sk_common.skc_state) == TCP_SYN_SENT)
        book(workload_of_socket(socket) ?: ROOT_CGROUP_ID, peer_port(socket),
             outcome(true, TABLE_LISTEN_QUEUE, SCOPE_PORT), 0, 0);
    return 0;
}

// A client's socket shows how its connect went, so no hook on system calls is needed. One that was
// connected may stay in TIME_WAIT, where it has no owner.
PROGRAM("raw_tp/tcp_destroy_sock", tcp_closed, u64 *, ctx) {
    struct sock *socket = (void *)ctx[0];
    struct tcp_sock *tcp = (void *)socket;
    if (BPF_CORE_READ(socket, sk_max_ack_backlog))
        return 0;
    u64 peer[2], party = workload_of_socket(socket);
    find_peer(socket, peer);
    u64 scope = (u64)network_of_socket(socket) << 32 | (peer[1] >> 56) % PEER_GROUPS;
    if (!BPF_CORE_READ(tcp, segs_out))
        return peer[1] >> 32
                   ? book_packet(ctx, party, scope, outcome(true, TABLE_PORTS, SCOPE_PEER))
                   : 0;
    if (!BPF_CORE_READ(tcp, segs_in))
        return book_packet(ctx, party, peer_port(socket),
                           outcome(true, TABLE_LISTEN_QUEUE, SCOPE_PORT));
    if (!party || bpf_get_prandom_u32() % CLOSES_IN_A_SAMPLE)
        return 0;
    book(party, scope, outcome(false, TABLE_PORTS, SCOPE_PEER), CLOSES_IN_A_SAMPLE, 0);
    if (is_tight(TABLE_LISTEN_QUEUE))
        book(party, peer_port(socket), outcome(false, TABLE_LISTEN_QUEUE, SCOPE_PORT),
             CLOSES_IN_A_SAMPLE, 0);
    return 0;
}
