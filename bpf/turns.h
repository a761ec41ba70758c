// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who held a lock lately, so that a long wait is split among all who were ahead.
#pragma once
#include "ledger.h"

#define LOCK_SETS 256
#define WAYS 4
#define HISTORIES (LOCK_SETS * WAYS)
#define NO_HISTORY HISTORIES
#define TURNS 64
// A wait for a sleeping lock is split among this many.
#define SPLIT_TURNS 16
#define LONGEST_KEEP (2 * SECOND)

struct turn {
    u64 holder;
    u64 time; // of release for a sleeping lock, of acquisition for a spinlock
};

// The last holders of one lock. It is shared only by CPUs that already fight over that lock.
struct lock_history {
    u32 latest;
    u32 length;
    u64 sighted_at;
    struct turn turns[TURNS];
} __attribute__((aligned(64)));

// Which locks have a history. One gives way to another only once it is no longer needed.
struct lock_set {
    struct lock_slot {
        u64 lock;
        u64 needed_until;
    } slots[WAYS];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE); // for its page alignment
    __uint(max_entries, LOCK_SETS);
    __type(key, u32);
    __type(value, struct lock_set);
} kprof_lock_sets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, HISTORIES);
    __type(key, u32);
    __type(value, struct lock_history);
} kprof_locks SEC(".maps");

static __always_inline struct lock_history *history_at(u32 number) {
    return bpf_map_lookup_elem(&kprof_locks, &number);
}

__noinline u32 find_history(u64 lock) {
    u32 index = hash(lock) % LOCK_SETS;
    struct lock_set *set = bpf_map_lookup_elem(&kprof_lock_sets, &index);
    for (u32 way = 0; set && way < WAYS; way++)
        if (set->slots[way].lock == lock)
            return index * WAYS + way;
    return NO_HISTORY;
}

// Makes one if need be. It is kept for so long that forgetting a wait of `waited` matters little.
__noinline u32 claim_history(u64 lock, u64 now, u64 waited) {
    u32 index = hash(lock) % LOCK_SETS, stalest = 0;
    u64 keep = min(16 * waited + 10 * MILLISECOND, LONGEST_KEEP), earliest = ~0ULL;
    struct lock_set *set = bpf_map_lookup_elem(&kprof_lock_sets, &index);
    if (!set)
        return NO_HISTORY;
    for (u32 way = 0; way < WAYS; way++) {
        struct lock_slot *slot = &set->slots[way];
        u64 until = READ_ONCE(slot->needed_until);
        if (slot->lock == lock) {
            // With some to spare, so that the set is seldom written.
            if (until < now + keep)
                slot->needed_until = now + keep + keep / 2;
            return index * WAYS + way;
        }
        if (until < earliest)
            earliest = until, stalest = way;
    }
    struct lock_slot *slot = &set->slots[stalest];
    struct lock_history *history = history_at(index * WAYS + stalest);
    if (!history || earliest > now || !replace(&slot->needed_until, earliest, now + keep)) {
        count_drop(DROP_LOCK_HISTORY);
        return NO_HISTORY;
    }
    history->length = history->sighted_at = 0;
    WRITE_ONCE(slot->lock, lock);
    return index * WAYS + stalest;
}

static __always_inline struct lock_history *history_of(u64 lock) {
    return history_at(find_history(lock));
}

static __always_inline void add_turn(struct lock_history *history, u64 holder, u64 now) {
    if (!history->length || history->turns[history->latest % TURNS].holder != holder) {
        history->latest++;
        history->length = min(history->length + 1, TURNS);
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
    for (u32 back = 1; back <= SPLIT_TURNS; back++) {
        struct turn *earlier = &history->turns[(latest - back) % TURNS];
        // The oldest of them began nobody knows when.
        if (back == SPLIT_TURNS && length > SPLIT_TURNS)
            holder = 0;
        u64 start =
            back < length && back < SPLIT_TURNS ? min(max(earlier->time, begin), end) : begin;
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
