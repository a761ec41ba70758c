// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Devices, their queues, and the addresses in a packet's headers. No payload is read.
#pragma once
#include "sockets.h"

#define AF_NETLINK 16
#define NETLINK_NETFILTER 12
#define IPPROTO_UDP 17
#define TCP_SYN_SENT 2
#define TCP_CA_LOSS 4
#define ETHER_IPV4 0x0008 // in the network's byte order
#define ETHER_IPV6 0xdd86
#define ETHER_HEADER_BYTES 14
#define FRAGMENT_OFFSET 0xff1f
#define QDISC_IS_LOCKLESS 0x20
#define TX_STOPPED 3
#define DEVICE_ALIGNMENT 32
// The first bytes of names.
#define NAME_TBF 0x666274
#define NAME_HTB 0x627468
#define NAME_NOQUEUE 0x75716f6e
#define NAME_KSOFTIRQD 0x666f736b
#define NAME_NAPI 0x6970616e
#define NAME_VETH 0x68746576
#define NAME_BANDWIDTH_PLUGIN 0x707762 // "bwp", which shapes what a pod sends

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct rtnl_link_ops {
    const char *kind;
};

struct Qdisc_ops {
    char id[16];
};

struct qdisc_skb_head {
    u32 qlen;
};

struct gnet_stats_queue {
    u32 backlog;
    u32 drops;
};

// Any structure matches it, as before 5.16.
struct gnet_stats_basic_sync {};

struct Qdisc {
    void *enqueue;
    unsigned int flags;
    struct Qdisc_ops *ops;
    struct qdisc_skb_head q;
    struct gnet_stats_basic_sync bstats;
    struct gnet_stats_queue qstats;
};

struct netdev_queue {
    struct Qdisc *qdisc;
    unsigned long state;
};

struct inet_connection_sock {
    u8 icsk_ca_state : 5;
    u8 icsk_backoff;
};

struct tcp_sock {
    u32 segs_in;
    u32 segs_out;
    u32 packets_out;
    u32 srtt_us;
    u32 rttvar_us;
};

#pragma clang attribute pop

// Each end is a hash of an address and a port.
struct ends {
    u64 source;
    u64 destination;
    u64 port; // of the destination
};

// Leaves them zero for what is not TCP or UDP. A tunnel's own ends are shared by all who use it.
TAKES_POINTERS int find_ends(u64 address, struct ends *ends) {
    struct sk_buff *packet = (void *)address;
    u16 family = BPF_CORE_READ(packet, protocol);
    bool is_wrapped = BPF_CORE_READ_BITFIELD_PROBED(packet, encapsulation);
    u64 header =
        (u64)BPF_CORE_READ(packet, head) + (is_wrapped ? BPF_CORE_READ(packet, inner_network_header)
                                                       : BPF_CORE_READ(packet, network_header));
    if (is_wrapped)
        family = (u8)read_word(header) >> 4 == 6 ? ETHER_IPV6 : ETHER_IPV4;
    u64 words[5] = {}, source, destination;
    u8 transport;
    if (family == ETHER_IPV4) {
        bpf_probe_read_kernel(words, 20, (void *)header);
        transport = words[0] >> 48 & FRAGMENT_OFFSET ? 0 : words[1] >> 8;
        source = words[1] >> 32, destination = words[2];
        header += words[0] % 16 * 4;
    } else if (family == ETHER_IPV6) {
        bpf_probe_read_kernel(words, sizeof(words), (void *)header);
        transport = words[0] >> 48;
        source = hash(hash(words[1]) ^ words[2]), destination = hash(hash(words[3]) ^ words[4]);
        header += sizeof(words);
    } else {
        return 0;
    }
    if (!ends || (transport != IPPROTO_TCP && transport != IPPROTO_UDP))
        return 0;
    u16 ports[2] = {};
    bpf_probe_read_kernel(ports, sizeof(ports), (void *)header);
    ends->source = source << 32 | (u64)ports[0] << 16 | (u64)transport << 8;
    ends->destination = destination << 32 | (u64)ports[1] << 16 | (u64)transport << 8;
    ends->port = __builtin_bswap16(ports[1]);
    return 0;
}

// As an IPv6 address.
static __always_inline void find_peer(struct sock *socket, u64 peer[2]) {
    struct sock_common *common = &socket->__sk_common;
    peer[0] = 0, peer[1] = (u64)BPF_CORE_READ(common, skc_daddr) << 32 | 0xffff0000;
    if (bpf_core_field_exists(common->skc_v6_daddr) &&
        BPF_CORE_READ(common, skc_family) == AF_INET6)
        bpf_probe_read_kernel(peer, 2 * sizeof(u64),
                              (void *)common + bpf_core_field_offset(common->skc_v6_daddr));
}

static __always_inline struct netdev_queue *tx_queue(struct net_device *device, u64 index) {
    return (void *)BPF_CORE_READ(device, _tx) + index * bpf_core_type_size(struct netdev_queue);
}

// Null where the device sends at once.
static __always_inline struct Qdisc *qdisc_of(struct sk_buff *packet, struct net_device *device) {
    struct netdev_queue *queue = tx_queue(device, BPF_CORE_READ(packet, queue_mapping));
    struct Qdisc *qdisc = BPF_CORE_READ(queue, qdisc);
    return read_word((u64)qdisc + bpf_core_field_offset(qdisc->enqueue)) ? qdisc : 0;
}

static __always_inline u64 name_of_qdisc(struct Qdisc *qdisc) {
    return (u64)BPF_CORE_READ(qdisc, ops) + bpf_core_field_offset(struct Qdisc_ops, id);
}

static __always_inline u64 name_of_device(struct net_device *device) {
    return (u64)device + bpf_core_field_offset(device->name);
}

// The type of its statistics has changed, but they always began with the bytes.
static __always_inline u32 bytes_sent(struct Qdisc *qdisc) {
    return read_word((u64)qdisc + bpf_core_field_offset(qdisc->bstats));
}

static __always_inline struct net *network_at(u64 link) {
    return (void *)link - bpf_core_field_offset(struct net, list);
}

// False for the head of their list, which lies in none.
static __always_inline bool is_network(struct net *network) {
    return BPF_CORE_READ(network, loopback_dev, nd_net.net) == network;
}

static __always_inline bool is_first_network(struct net *network) {
    return !is_network(
        network_at(read_word((u64)network + bpf_core_field_offset(network->list) + sizeof(u64))));
}

// That of a veth's other end, which begins its private data.
static __always_inline struct net *peer_network(struct net_device *device) {
    if ((u32)read_word((u64)BPF_CORE_READ(device, rtnl_link_ops, kind)) != NAME_VETH)
        return 0;
    u64 size = (bpf_core_type_size(struct net_device) + DEVICE_ALIGNMENT - 1) & -DEVICE_ALIGNMENT;
    return BPF_CORE_READ((struct net_device *)read_word((u64)device + size), nd_net.net);
}

// ksoftirqd, or the thread of a device that has one.
__noinline int is_receiver(u64 address) {
    struct task_struct *task = (void *)address;
    u32 name = read_word(address + bpf_core_field_offset(task->comm));
    return (BPF_CORE_READ(task, flags) & PF_KTHREAD) &&
           (name == NAME_KSOFTIRQD || name == NAME_NAPI);
}
