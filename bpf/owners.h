// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Remembers whose a kernel object is: who dirtied a file's pages, locked an open file, or removed a
// cgroup.
#pragma once
#include "record.h"

#define OWNED_OBJECTS 32768

// A collision forgets an owner; it never swaps two.
struct ownership {
    u64 party;
    u64 check;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, OWNED_OBJECTS);
    __type(key, u32);
    __type(value, struct ownership);
} kprof_owners SEC(".maps");

static __always_inline struct ownership *ownership_of(u64 object) {
    u32 index = hash(object) % OWNED_OBJECTS;
    return bpf_map_lookup_elem(&kprof_owners, &index);
}

static __always_inline void remember_owner(u64 object, u64 party) {
    struct ownership *slot = ownership_of(object);
    if (slot && (slot->party != party || slot->check != (object ^ party)))
        *slot = (struct ownership){party, object ^ party};
}

// The last that was remembered, or zero.
static __always_inline u64 known_owner(u64 object) {
    struct ownership *slot = ownership_of(object);
    u64 party = slot ? READ_ONCE(slot->party) : 0;
    return slot && slot->check == (object ^ party) ? party : 0;
}
