// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who held a lock lately, so that a long wait is split among all who were ahead.
#pragma once
#include "ledger.h"

#define HISTORIES 512
#define TURNS 16

struct turn {
    u64 holder;
    u64 time; // of release for a sleeping lock, of acquisition for a spinlock
};

// The last holders of one lock. It is shared only by CPUs that already fight over that lock, and
// written only after a sleep or a long spin.
struct lock_history {
    u64 lock;
    u32 latest;
    u32 length;
    struct turn turns[TURNS];
} __attribute__((aligned(64)));

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for its page alignment
    __uint(max_entries, HISTORIES);
    __type(key, u32);
    __type(value, struct lock_history);
} kprof_locks SEC(".maps");

static __always_inline struct lock_history *history_of(u64 lock) {
    u32 index = hash(lock) % HISTORIES;
    struct lock_history *history = bpf_map_lookup_elem(&kprof_locks, &index);
    if (history && history->lock != lock) {
        history->lock = lock;
        history->length = 0;
    }
    return history;
}

static __always_inline void add_turn(struct lock_history *history, u64 holder, u64 now) {
    if (!history->length || history->turns[history->latest % TURNS].holder != holder) {
        history->latest++;
        history->length = min(history->length + 1, TURNS + 1);
    }
    history->turns[history->latest % TURNS] = (struct turn){holder, now};
}

// Books the part of a wait that earlier holders took, and returns the latest holder's part.
__noinline u64 book_earlier_turns(u64 victim, u64 lock, u64 what, u64 begin, u64 end) {
    struct lock_history *history = history_of(lock);
    if (!history)
        return end - begin;
    u32 latest = history->latest, length = history->length;
    u64 latest_part = end - begin, holder = 0;
    for (u32 back = 1; back <= TURNS; back++) {
        struct turn *earlier = &history->turns[(latest - back) % TURNS];
        // The oldest turn of a history that has wrapped began nobody knows when.
        if (back == TURNS && length > TURNS)
            holder = 0;
        u64 start = back < length && back < TURNS ? min(max(earlier->time, begin), end) : begin;
        if (back == 1)
            latest_part = end - start;
        else
            book(victim, holder, what, end - start, 0);
        if (start == begin)
            break;
        holder = earlier->holder;
        end = start;
    }
    return latest_part;
}

// Books the part of an open wait that holders who have left took, and returns the present one's
// part.
static __always_inline u64 book_ended_turns(u64 victim, u64 lock, u64 what, u64 begin, u64 end) {
    struct lock_history *history = history_of(lock);
    if (!history || !history->length)
        return end - begin;
    struct turn last = history->turns[history->latest % TURNS];
    if (last.time <= begin)
        return end - begin;
    u64 released = min(last.time, end);
    book(victim, last.holder, what, book_earlier_turns(victim, lock, what, begin, released), 0);
    return end - released;
}
