// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The time that packets stand in this host's queues, whose bytes stand there, and what is dropped.
// Hooks: net_dev_queue, net_dev_start_xmit, netif_receive_skb, kfree_skb; at rest only
// tcp_retransmit_skb and udp_fail_queue_rcv_skb.
#include "capture.h"
#include "packets.h"
#include "signs.h"

#define SHORTEST_QUEUEING (200 * MICROSECOND)
#define BUSY_LATELY (20 * MILLISECOND)
#define LARGEST_PACKET 65536
#define LONGEST_RETRY (8 * SECOND)

// When this host last did something to a packet that could explain a retransmission.
static u64 mishandled_at;

static __always_inline void label(u32 queue, enum label part, u64 first, u64 second) {
    book(first, second, meta(KIND_LABEL, classed(part), queue), 0, 0);
}

// A queue is named once in a slice, or nearly so.
static __always_inline bool is_unnamed(u32 queue) {
    struct cpu_state *cpu = this_cpu();
    u64 named = (u64)control.epoch << 32 | queue;
    if (!cpu || cpu->named_queue == named)
        return false;
    cpu->named_queue = named;
    return true;
}

__noinline u32 queue_of_device(u64 device, u64 qdisc) {
    u32 queue = hash(qdisc);
    if (is_unnamed(queue)) {
        u64 name = name_of_device((void *)device), kind = name_of_qdisc((void *)qdisc);
        label(queue, LABEL_DEVICE, read_word(name), read_word(name + sizeof(u64)));
        label(queue, LABEL_DISCIPLINE, read_word(kind), read_word(kind + sizeof(u64)));
    }
    return queue;
}

__noinline u32 queue_named(u64 object, enum label part, u64 first, u64 second) {
    u32 queue = hash(object << 4 | part);
    if (is_unnamed(queue))
        label(queue, part, first, second);
    return queue;
}

static __always_inline u32 own_backlog(void) {
    u32 cpu = bpf_get_smp_processor_id();
    return queue_named(cpu, LABEL_CPU, cpu, 0);
}

// A workload's packets wait side by side, and it loses that time once.
__noinline int book_queueing(u64 owner, u32 queue, u32 flags, u64 since, u64 now) {
    struct cpu_state *cpu = flags == classed(PASSAGE_STARVED) ? this_cpu() : 0;
    u64 booked = fact_of(owner, FACT_BOOKED);
    u64 lost = elapsed(max(since, known_owner(booked)), now);
    remember_owner(booked, now);
    book(owner, cpu ? cpu->last_runner : 0,
         meta(KIND_QUEUE_WAIT, flags | of_length(elapsed(since, now)), queue), lost, 0);
    return 0;
}

PROGRAM("raw_tp/net_dev_queue", packet_queued, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    struct task_struct *task = current_task();
    bool is_call = !is_kernel_thread(task) && in_own_context(ctx, task);
    u64 caller = is_call ? party_of(task) : 0;
    note_packet(ctx[0], caller > ROOT_CGROUP_ID ? caller : 0);
    struct note *note = note_slot(packet);
    if (!note)
        return 0;
    struct Qdisc *qdisc = qdisc_of(packet, BPF_CORE_READ(packet, dev));
    if (qdisc) {
        note->whereabouts = PACKET_QUEUED;
        note->bytes_ahead = BPF_CORE_READ(qdisc, qstats.backlog);
        note->bytes_sent = bytes_sent(qdisc);
    }
    if (caller && caller == note->owner)
        book_with_stack(ctx, caller, 0, meta(KIND_PACKET_SENT, 0, 0), 0,
                        EVENT_WEIGHT + note->length);
    return 0;
}

// Whether only this workload's own traffic goes through the shaper.
__noinline int is_own_shaper(u64 address, u64 qdisc, u64 owner) {
    struct net_device *device = (void *)address;
    u32 kind = read_word(name_of_qdisc((void *)qdisc));
    if (kind != NAME_TBF && kind != NAME_HTB)
        return 0;
    if ((read_word(name_of_device(device)) & 0xffffff) == NAME_BANDWIDTH_PLUGIN)
        return 1;
    struct net *home = (void *)known_owner(fact_of(owner, FACT_HOME));
    return home && !is_first_network(home) &&
           (BPF_CORE_READ(device, nd_net.net) == home || peer_network(device) == home);
}

// In a plain queue, the bytes that leave during a wait are those that stood ahead.
static __always_inline enum passage passage_of(struct note *note, struct Qdisc *qdisc) {
    u64 passed = bytes_sent(qdisc) - note->bytes_sent, ahead = note->bytes_ahead;
    if (BPF_CORE_READ(qdisc, flags) & QDISC_IS_LOCKLESS)
        return PASSAGE_IN_TURN;
    // A class of its own has a rate of its own.
    bool has_classes = (u32)read_word(name_of_qdisc(qdisc)) == NAME_HTB;
    bool is_apart = 2 * passed < ahead || (has_classes && passed > 2 * (ahead + LARGEST_PACKET));
    return is_apart ? PASSAGE_APART : PASSAGE_IN_TURN;
}

PROGRAM("raw_tp/net_dev_start_xmit", packet_left, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    struct note *note = note_slot(packet);
    if (!note)
        return 0;
    // A large packet may have been cut up, and its parts have no notes yet.
    u32 length = BPF_CORE_READ(packet, len);
    if (note->packet != ctx[0] || note->length != length || note->whereabouts == PACKET_RECEIVED) {
        if (note->packet == ctx[0])
            note->whereabouts = PACKET_GONE;
        note_packet(ctx[0], 0);
    }
    struct Qdisc *qdisc = qdisc_of(packet, (void *)ctx[1]);
    if (!qdisc)
        return 0;
    u64 now = bpf_ktime_get_ns(), since = note->whereabouts == PACKET_QUEUED ? note->since : now;
    note->since = now;
    note->whereabouts = PACKET_CROSSING;
    u64 waited = elapsed(since, now);
    if (waited < SHORTEST_QUEUEING && !BPF_CORE_READ(qdisc, q.qlen))
        return 0;
    u64 owner = note->owner;
    u32 queue = queue_of_device(ctx[1], (u64)qdisc);
    count(owner ?: ROOT_CGROUP_ID, meta(KIND_QUEUE_BYTES, 0, queue), length);
    if (waited >= SECOND / 10)
        mishandled_at = now;
    if (!owner || waited < SHORTEST_QUEUEING || waited > LONGEST_RETRY)
        return 0;
    enum passage passage =
        is_own_shaper(ctx[1], (u64)qdisc, owner) ? PASSAGE_OWN_SHAPER : passage_of(note, qdisc);
    return book_queueing(owner, queue, classed(passage), since, now);
}

// Whether a kernel thread receives packets here, and spent most of this time on the run queue.
static __always_inline bool receiver_was_starved(u64 waited) {
    struct task_struct *task = current_task();
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !can_sample_run_queues() || !is_receiver((u64)bpf_get_current_task()))
        return false;
    bool is_busy = elapsed(cpu->sampled_at, bpf_ktime_get_ns()) < waited + BUSY_LATELY;
    return is_busy && 2 * elapsed(FIELD(task, sched_info.last_arrival), own_clock(0)) < waited;
}

// What a veth or loopback hands over waits in a CPU's backlog.
PROGRAM("raw_tp/netif_receive_skb", packet_arrived, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    struct note *note = note_slot(packet);
    if (!note || note->packet != ctx[0])
        return 0;
    u64 now = bpf_ktime_get_ns();
    struct net_device *device = BPF_CORE_READ(packet, dev);
    // A card's packet may lie where one that was sent lay before.
    bool is_virtual = BPF_CORE_READ(device, rtnl_link_ops) ||
                      BPF_CORE_READ(device, nd_net.net, loopback_dev) == device;
    // A veth with a thread of its own copies the data, and like any takes off the link's header.
    bool is_handed_over = note->whereabouts == PACKET_CROSSING &&
                          note->length == BPF_CORE_READ(packet, len) + ETHER_HEADER_BYTES &&
                          elapsed(note->since, now) < LONGEST_TRANSIT;
    if (!is_virtual || !(is_handed_over || is_about(note, packet, now))) {
        note->whereabouts = PACKET_GONE;
        return 0;
    }
    bool has_waited =
        note->whereabouts == PACKET_CROSSING && elapsed(note->since, now) >= SHORTEST_QUEUEING;
    note->whereabouts = PACKET_RECEIVED;
    if (!has_waited)
        return 0;
    u32 queue = own_backlog();
    count(note->owner ?: ROOT_CGROUP_ID, meta(KIND_QUEUE_BYTES, 0, queue),
          BPF_CORE_READ(packet, len));
    enum passage passage =
        receiver_was_starved(now - note->since) ? PASSAGE_STARVED : PASSAGE_IN_TURN;
    return note->owner ? book_queueing(note->owner, queue, classed(passage), note->since, now) : 0;
}

PROGRAM("raw_tp/kfree_skb", packet_lost, u64 *, ctx) {
    struct sk_buff *packet = (void *)ctx[0];
    struct net_device *device = BPF_CORE_READ(packet, dev);
    enum table table = TABLE_PACKET_QUEUE;
    u32 reason = ctx[2], queue;
    if (IS_REASON(reason, NETFILTER_DROP)) {
        mishandled_at = bpf_ktime_get_ns();
        return 0;
    } else if (IS_REASON(reason, QDISC_DROP) || IS_REASON(reason, QDISC_OVERLIMIT) ||
               IS_REASON(reason, QDISC_CONGESTED) || IS_REASON(reason, FQ_BAND_LIMIT) ||
               IS_REASON(reason, FQ_FLOW_LIMIT)) {
        queue = queue_of_device((u64)device, (u64)qdisc_of(packet, device));
    } else if (IS_REASON(reason, CPU_BACKLOG)) {
        queue = own_backlog();
    } else if (IS_REASON(reason, SOCKET_RCVBUFF)) {
        struct ends ends = {};
        find_ends(ctx[0], &ends);
        table = TABLE_SOCKET_BUFFER;
        queue = queue_named(hash(ends.destination), LABEL_PORT, ends.port, 0);
    } else {
        return 0;
    }
    u64 owner = owner_of_packet(ctx[0]) ?: ROOT_CGROUP_ID;
    u64 now = mishandled_at = bpf_ktime_get_ns();
    struct note *note = note_slot(packet);
    if (note && note->packet == ctx[0])
        note->whereabouts = PACKET_GONE;
    remember_owner(fact_of(owner, FACT_DROPPED), (u64)queue << 32 | (u32)(now / MICROSECOND));
    count(owner, meta(KIND_QUEUE_DROP, classed(table), queue), 0);
    return 0;
}

// How long TCP waited before it sent again, or zero if it did not wait for its timer.
static __always_inline u64 time_out_of(struct sock *socket) {
    struct inet_connection_sock *connection = (void *)socket;
    struct tcp_sock *tcp = (void *)socket;
    bool is_timer = BPF_CORE_READ_BITFIELD_PROBED(connection, icsk_ca_state) == TCP_CA_LOSS ||
                    BPF_CORE_READ(tcp, packets_out) == 1;
    u64 micros = BPF_CORE_READ(tcp, srtt_us) / 8 + BPF_CORE_READ(tcp, rttvar_us);
    return is_timer ? micros * MICROSECOND << BPF_CORE_READ(connection, icsk_backoff) % 16 : 0;
}

PROGRAM("raw_tp/tcp_retransmit_skb", tcp_resent, u64 *, ctx) {
    struct sock *socket = (void *)ctx[0];
    u64 owner = workload_of_socket(socket), now = bpf_ktime_get_ns(),
        time_out = time_out_of(socket);
    bool is_connecting = BPF_CORE_READ(socket, __sk_common.skc_state) == TCP_SYN_SENT;
    if (!owner)
        return 0;
    if (time_out && !is_connecting)
        count_sign(owner, SIGN_TIME_OUT);
    if (!enabled(FEATURE_PACKETS))
        return 0;
    u64 dropped = known_owner(fact_of(owner, FACT_DROPPED));
    u64 age = (u32)(now / MICROSECOND - dropped) * MICROSECOND;
    if (dropped && age < min(is_connecting ? LONGEST_RETRY : 2 * time_out, LONGEST_RETRY))
        return book_queueing(owner, dropped >> 32, classed(PASSAGE_DROPPED), now - age, now);
    if (is_connecting || !time_out ||
        elapsed(max(mishandled_at, control.packets_since), now) < time_out * 5 / 4)
        return 0;
    u64 peer[2];
    find_peer(socket, peer);
    bool is_loopback =
        !peer[0] && (peer[1] == 1ULL << 56 || (peer[1] & 0xffffffffff) == 0x7fffff0000);
    if (is_loopback)
        return 0;
    u32 queue = queue_named(hash(peer[0] ^ peer[1]), LABEL_PEER, peer[0], peer[1]);
    return book_queueing(owner, queue, classed(PASSAGE_OUTSIDE), now - time_out, now);
}

PROGRAM("raw_tp/udp_fail_queue_rcv_skb", udp_overflowed, u64 *, ctx) {
    count_sign(ROOT_CGROUP_ID, SIGN_OVERFLOW);
    return 0;
}
