// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Which side of a conversation a socket is, and who is at its other end. No payload is read.
#pragma once
#include "tables.h"

#if defined(__TARGET_ARCH_x86)
#define NR_FUTEX 202
#define NR_CONNECT 42
// write, writev, sendto, sendmsg, sendmmsg and sendfile.
#define CALLS_THAT_WRITE 1, 20, 44, 46, 307, 40
#define NR_SPLICE 275
#define NR_SENDMSG 46
// The forms of epoll_wait, poll, select and recv.
#define CALLS_THAT_IDLE 232, 281, 441, 7, 271, 23, 270, 45, 47, 299
// The forms of open, stat and access, getdents64 and readlink.
#define CALLS_ON_A_PATH 2, 257, 4, 6, 262, 332, 21, 269, 439, 217, 89
#else
#define NR_FUTEX 98
#define NR_CONNECT 203
#define CALLS_THAT_WRITE 64, 66, 206, 211, 269, 71
#define NR_SPLICE 76
#define NR_SENDMSG 211
#define CALLS_THAT_IDLE 22, 441, 73, 72, 207, 212, 243
#define CALLS_ON_A_PATH 56, 79, 291, 48, 439, 61, 78
#endif

#define AF_UNIX 1
#define SOCK_DGRAM 2
#define TCP_ESTABLISHED 1
#define TCP_LISTEN 10
#define SOCK_BINDPORT_LOCK 8
#define MSG_PEEK 2
#define MSG_ERRQUEUE 0x2000
#define IPV6_STAND_IN 0x0600007f // what an IPv6 socket has for its IPv4 addresses
#define FIFO_FILE 0010000
#define FUSE_MAGIC 0x65735546
#define FUSE_DEVICE (10 << MINOR_BITS | 229)
#define FANOTIFY_NAME 0x6669746f6e61665b // "[fanotif"
#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAITERS 0x80000000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct unix_address {
    struct {
        atomic_t refs;
    } refcnt;
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

#pragma clang attribute pop

enum side {
    SIDE_NONE,
    SIDE_CLIENT,
    SIDE_SERVER,
};

struct endpoint {
    // The same at both ends of a stream.
    u64 conversation;
    u32 side;
    u32 is_datagram;
};

// A TCP client's own address and port, which the translation of a service's address leaves alone.
static __always_inline u64 tcp_conversation(struct sock *socket, bool is_server) {
    struct sock_common *common = &socket->__sk_common;
    u64 address =
        is_server ? BPF_CORE_READ(common, skc_daddr) : BPF_CORE_READ(common, skc_rcv_saddr);
    u64 port = is_server ? __builtin_bswap16(BPF_CORE_READ(common, skc_dport))
                         : BPF_CORE_READ(common, skc_num);
    bool is_loopback = (u8)address == 127;
    if (address == IPV6_STAND_IN && bpf_core_field_exists(common->skc_v6_daddr)) {
        u64 place = (u64)common + (is_server ? bpf_core_field_offset(common->skc_v6_daddr)
                                             : bpf_core_field_offset(common->skc_v6_rcv_saddr));
        u64 network = read_word(place);
        is_loopback = !network;
        address = hash(hash(network) ^ read_word(place + sizeof(u64)));
    }
    if (is_loopback)
        address ^= hash((u64)BPF_CORE_READ(common, skc_net.net));
    return address << 24 | port << 8 | 2;
}

static __always_inline void describe_unix(struct sock *socket, struct endpoint *end) {
    struct unix_sock *own = (void *)socket;
    struct unix_address *address = BPF_CORE_READ(own, addr);
    u64 peer = (u64)BPF_CORE_READ(own, peer);
    // An accepted socket shares its listener's address.
    bool is_server =
        address && (end->is_datagram ? !peer : BPF_CORE_READ(address, refcnt.refs.counter) > 1);
    end->side = is_server ? SIDE_SERVER : SIDE_CLIENT;
    end->conversation = is_server && !end->is_datagram ? peer : (u64)socket;
}

// Of TCP or UDP. An accepted socket has a copy of its listener's backlog, and a server of datagrams
// has chosen its port.
static __always_inline bool is_client_socket(struct sock *socket) {
    if (BPF_CORE_READ(socket, sk_type) != SOCK_DGRAM)
        return !BPF_CORE_READ(socket, sk_max_ack_backlog);
    return !(BPF_CORE_READ_BITFIELD_PROBED(socket, sk_userlocks) & SOCK_BINDPORT_LOCK) ||
           BPF_CORE_READ(socket, __sk_common.skc_state) == TCP_ESTABLISHED;
}

// A TCP client's conversation takes a while to find, and only one that asks needs it.
TAKES_POINTERS int find_endpoint(u64 address, struct endpoint *end, u64 is_asking) {
    struct sock *socket = (void *)address;
    u16 family = BPF_CORE_READ(socket, __sk_common.skc_family);
    u8 state = BPF_CORE_READ(socket, __sk_common.skc_state);
    if (!end || state == TCP_LISTEN)
        return 0;
    end->is_datagram = BPF_CORE_READ(socket, sk_type) == SOCK_DGRAM;
    if (family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
        describe_unix(socket, end);
    } else if (family != AF_INET && family != AF_INET6) {
    } else if (end->is_datagram) {
        end->side = is_client_socket(socket) ? SIDE_CLIENT : SIDE_SERVER;
        end->conversation = address;
    } else if (BPF_CORE_READ(socket, sk_protocol) == IPPROTO_TCP) {
        bool is_server = !is_client_socket(socket);
        end->side = is_server ? SIDE_SERVER : SIDE_CLIENT;
        if (is_server || is_asking)
            end->conversation = tcp_conversation(socket, is_server);
    }
    return 0;
}

static __always_inline u32 type_of_file(struct file *file) {
    return BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE;
}

// Null for a file that is no socket.
static __always_inline struct sock *socket_of(struct file *file) {
    if (!file || type_of_file(file) != SOCKET_FILE)
        return 0;
    struct socket *socket = BPF_CORE_READ(file, private_data);
    return BPF_CORE_READ(socket, sk);
}

// The file that a task's system call writes to or connects, if any.
__noinline u64 file_written(u64 task, u64 regs) {
    int call = BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER);
    if (!IS_AMONG(call, CALLS_THAT_WRITE, NR_CONNECT, NR_SPLICE) || !is_64_bit_call(regs))
        return 0;
    return (u64)file_of((void *)task,
                        call == NR_SPLICE ? syscall_argument(regs, 2) : syscall_argument(regs, 0));
}

// A C library's mutexes wait in these ways, and its condition variables and semaphores in another.
// A private futex has a flag in its operation.
static __always_inline bool waits_for_shared_mutex(u64 regs) {
    u32 operation = syscall_argument(regs, 1), expected = syscall_argument(regs, 2);
    return operation == FUTEX_LOCK_PI ||
           (operation == FUTEX_WAIT && (expected == 2 || (expected & FUTEX_WAITERS)));
}
