// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Whose a packet is. That is the client of its conversation where that is a workload of this host,
// so a download is its receiver's, and otherwise the server.
#pragma once
#include "kernel/packets.h"
#include "ledger.h"
#include "owners.h"

#define NOTES 16384
#define LONGEST_TRANSIT (8 * SECOND)
#define HEADER_BYTES 128

// What is remembered under an end of a conversation, and under a workload.
enum fact {
    FACT_NONE,
    FACT_CLIENT = 3,
    FACT_SERVER = 5,
    FACT_HOME = 7,    // its network namespace
    FACT_DROPPED = 9, // when, and in which queue
    FACT_BOOKED = 11, // until when it has lost time
};

enum whereabouts {
    PACKET_GONE,
    PACKET_QUEUED,
    PACKET_CROSSING, // a device that may hand it back to this host
    PACKET_RECEIVED,
};

// Follows a packet that has lost its socket, or whose addresses change.
struct note {
    u64 packet;
    u64 owner;
    u64 since;
    u32 head;
    u32 length;
    u32 bytes_ahead;
    u32 bytes_sent; // by its qdisc, as it came
    u16 whereabouts;
    u16 sender; // the fact to remember under its source
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, NOTES);
    __type(key, u32);
    __type(value, struct note);
} kprof_packets SEC(".maps");

static __always_inline u64 fact_of(u64 owner, enum fact fact) {
    return owner * 0x9e3779b97f4a7c15ULL << 8 | fact;
}

static __always_inline struct note *note_slot(struct sk_buff *packet) {
    u32 index = hash((u64)packet) % NOTES;
    return bpf_map_lookup_elem(&kprof_packets, &index);
}

// NAT and tunnels may copy its data, and change its headers. A packet that is forwarded has had its
// note seen to on arrival, but a part that is cut from one may lie where another lay before.
static __always_inline bool is_about(struct note *note, struct sk_buff *packet, u64 now) {
    u64 age = elapsed(note->since, now);
    if (note->packet != (u64)packet || note->whereabouts == PACKET_GONE || age >= LONGEST_TRANSIT ||
        BPF_CORE_READ(packet, len) + HEADER_BYTES - note->length > 2 * HEADER_BYTES)
        return false;
    return note->head == (u32)(u64)BPF_CORE_READ(packet, head) || age < MILLISECOND ||
           (note->whereabouts == PACKET_RECEIVED && BPF_CORE_READ(packet, skb_iif));
}

// Zero for the root, whose packets are rather those of the workload at their other end.
static __always_inline u64 workload_of_socket(struct sock *socket) {
    u64 party = fixed.prefer_v1 ? 0 : cgroup_of_socket(socket);
    return party > ROOT_CGROUP_ID ? party : 0;
}

__noinline u64 owner_by_ends(u64 source, u64 destination) {
    if (!source)
        return 0;
    return known_owner(source | FACT_CLIENT)          ?: known_owner(destination | FACT_CLIENT)
           ?:  known_owner(source | FACT_SERVER) ?: known_owner(destination | FACT_SERVER);
}

// Zero where it is not known, as while the hooks on packets rest.
__noinline u64 owner_of_packet(u64 address) {
    struct note *note = note_slot((void *)address);
    if (!enabled(FEATURE_PACKETS) || !note)
        return 0;
    if (note->owner && is_about(note, (void *)address, bpf_ktime_get_ns()))
        return note->owner;
    struct ends ends = {};
    find_ends(address, &ends);
    return owner_by_ends(ends.source, ends.destination);
}

// Starts its note anew at a device. `caller` is the workload that is sending it, if one is.
__noinline int note_packet(u64 address, u64 caller) {
    struct sk_buff *packet = (void *)address;
    struct sock *socket = BPF_CORE_READ(packet, sk);
    struct note *note = note_slot(packet);
    if (!note)
        return 0;
    u64 now = bpf_ktime_get_ns(), owner = 0;
    enum fact sender = FACT_NONE;
    struct ends ends = {};
    find_ends(address, &ends);
    if (socket) {
        u64 own = workload_of_socket(socket) ?: caller;
        bool is_client = own && is_client_socket(socket);
        owner = is_client || !ends.source ? 0 : known_owner(ends.destination | FACT_CLIENT);
        if (own && !owner) {
            owner = own, sender = is_client ? FACT_CLIENT : FACT_SERVER;
            remember_owner(fact_of(own, FACT_HOME),
                           (u64)BPF_CORE_READ(socket, __sk_common.skc_net.net));
        }
    } else if (is_about(note, packet, now)) {
        owner = note->owner, sender = note->sender;
    }
    if (sender && ends.source)
        remember_owner(ends.source | sender, owner);
    if (note->whereabouts == PACKET_QUEUED && note->packet != address &&
        elapsed(note->since, now) < SECOND / 10)
        count_drop(DROP_PACKET);
    *note = (struct note){address,
                          owner ?: owner_by_ends(ends.source, ends.destination),
                          now,
                          (u64)BPF_CORE_READ(packet, head),
                          BPF_CORE_READ(packet, len),
                          .whereabouts = PACKET_CROSSING,
                          .sender = sender};
    return 0;
}
