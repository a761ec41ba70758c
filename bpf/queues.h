// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Looks over every device's queues for a backlog, so that the hooks on packets can rest until there
// is one. Netlink would wait for the rtnl lock, and reach only the namespaces that have a process.
#pragma once
#include "kernel/packets.h"
#include "signs.h"

#define TX_QUEUES 64
// Its square is the most devices and namespaces in a survey.
#define STRIDE 128
#define LONG_QUEUE 8
#define LONG_QUEUE_BYTES 30000

// Only one sweep runs at a time. Unless it is volatile, clang splits it into variables whose BTF
// old kernels refuse.
static volatile struct {
    u64 start;
    u64 network;
    u64 link;
    u64 drops;
    u64 drops_before;
    u64 standing;
} tour;

__noinline int visit_queue(u64 device, u64 index) {
    struct netdev_queue *queue = tx_queue((void *)device, index);
    struct Qdisc *qdisc = BPF_CORE_READ(queue, qdisc);
    // A lockless one counts on each CPU, and stands only while its driver takes no more.
    if (BPF_CORE_READ(qdisc, flags) & QDISC_IS_LOCKLESS) {
        tour.standing += (BPF_CORE_READ(queue, state) & TX_STOPPED) != 0;
    } else if (read_word((u64)qdisc + bpf_core_field_offset(qdisc->enqueue))) {
        tour.drops += BPF_CORE_READ(qdisc, qstats.drops);
        tour.standing += BPF_CORE_READ(qdisc, q.qlen) >= LONG_QUEUE ||
                         BPF_CORE_READ(qdisc, qstats.backlog) >= LONG_QUEUE_BYTES;
    }
    return 0;
}

// These two return whether the tour is over.
__noinline int visit_device(void) {
    struct net *network = (void *)tour.network;
    u64 head = tour.network + bpf_core_field_offset(network->dev_base_head);
    tour.link = read_word(tour.link ?: head);
    if (!tour.link || tour.link == head) {
        network = network_at(read_word(tour.network + bpf_core_field_offset(network->list)));
        if (!is_network(network))
            network = network_at(read_word((u64)network + bpf_core_field_offset(network->list)));
        tour.network = (u64)network, tour.link = 0;
        return tour.network == tour.start || !is_network(network);
    }
    struct net_device *device =
        (void *)tour.link - bpf_core_field_offset(struct net_device, dev_list);
    // Most are veths, with `noqueue`.
    if ((u32)read_word(name_of_qdisc(BPF_CORE_READ(device, qdisc))) == NAME_NOQUEUE)
        return 0;
    u32 queues = BPF_CORE_READ(device, real_num_tx_queues);
    for (u32 index = 0; index < TX_QUEUES && index < queues; index++)
        visit_queue((u64)device, index);
    return 0;
}

__noinline int visit_devices(void) {
    for (int step = 0; step < STRIDE; step++)
        if (visit_device())
            return 1;
    return 0;
}

// What is booked before the start is thrown away.
static __always_inline void report_backlog(u64 queues) {
    if (control.sweep & SWEEP_START)
        raise_alarm(ALARM_BACKLOG);
    else
        count(ROOT_CGROUP_ID, meta(KIND_SIGN, 0, SIGN_BACKLOG), queues);
}

__noinline int survey_queues(void) {
    tour.start = tour.network =
        (u64)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), nsproxy, net_ns);
    tour.drops_before = tour.drops;
    tour.link = tour.drops = tour.standing = 0;
    for (int step = 0; step < STRIDE; step++)
        if (visit_devices())
            break;
    if (tour.standing || (tour.drops > tour.drops_before && !(control.sweep & SWEEP_START)))
        report_backlog(tour.standing ?: 1);
    return 0;
}

// The namespace to which a sampled task sends a batch of firewall rules, if it does.
__noinline u32 network_being_ruled(u64 task, u64 regs) {
    struct sock *socket = socket_of((void *)file_written(task, regs));
    bool is_netfilter = BPF_CORE_READ(socket, __sk_common.skc_family) == AF_NETLINK &&
                        BPF_CORE_READ(socket, sk_protocol) == NETLINK_NETFILTER;
    return is_netfilter ? network_of_socket(socket) : 0;
}
