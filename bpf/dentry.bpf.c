// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Path look-ups and the negative dentries that they leave behind.
// Hooks: __d_lookup_rcu, __d_lookup and __d_alloc, or else kmem_cache_alloc.
#include "objects.h"

static __always_inline int begin_lookup(void) {
    count(party_of(current_task()), meta(KIND_D_LOOKUP, 0, 0), 0);
    struct cpu_state *cpu = enabled(FEATURE_LOOKUP_TIMING) ? this_cpu() : 0;
    if (cpu)
        cpu->lookup_since = bpf_ktime_get_ns();
    return 0;
}

static __always_inline int end_lookup(bool found) {
    u64 now = bpf_ktime_get_ns();
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->lookup_since)
        return 0;
    u64 spent = elapsed(cpu->lookup_since, now);
    cpu->lookup_since = 0;
    if (spent < MILLISECOND) // else it was preempted
        count(party_of(current_task()), meta(KIND_D_LOOKUP_TIME, found ? 0 : FLAG_MISS, 0), spent);
    return 0;
}

// Whether a dentry stays in the table with no file behind it shows only once its look-up is over,
// so each is judged a few allocations later. That works on every filesystem, and leaves out misses
// that are not kept or that hit an existing negative dentry.
static __always_inline int track_dentry(void *ctx, struct cpu_state *cpu, u64 address) {
    if (!cpu || !address)
        return 0;
    u64 party = party_of(current_task());
    for (int i = 0; i < YOUNG_DENTRIES; i++) {
        // The slot of one that was freed and is now reused. Without a branch, it verifies quickly.
        u64 differs = cpu->young_dentries[i].dentry ^ address;
        differs |= -differs;
        barrier_var(differs);
        cpu->young_dentries[i].dentry &= (s64)differs >> 63;
    }
    struct young_dentry *slot = &cpu->young_dentries[cpu->next_dentry++ % YOUNG_DENTRIES];
    struct dentry *old = (void *)slot->dentry;
    struct key key = {slot->party, 0, meta(KIND_NEGATIVE_DENTRY, 0, 0)};
    *slot = (struct young_dentry){address, party};
    if (!old || BPF_CORE_READ(old, d_inode) || !BPF_CORE_READ(old, d_hash.pprev))
        return 0;
    u64 due = book(key.victim, 0, key.meta, 0, key.victim == party ? EVENT_WEIGHT : 0);
    if (due)
        capture_with_name(ctx, &key, due, BPF_CORE_READ(old, d_parent));
    return 0;
}

PROGRAM("fentry/__d_lookup_rcu", d_rcu_fentry, u64 *, ctx) {
    return begin_lookup();
}

PROGRAM("fentry/__d_lookup", d_ref_fentry, u64 *, ctx) {
    return begin_lookup();
}

PROGRAM("fexit/__d_lookup_rcu", d_rcu_fexit, u64 *, ctx) {
    return end_lookup(ctx[3]);
}

PROGRAM("fexit/__d_lookup", d_ref_fexit, u64 *, ctx) {
    return end_lookup(ctx[2]);
}

PROGRAM("fexit/__d_alloc", d_alloc_fexit, u64 *, ctx) {
    return track_dentry(ctx, this_cpu(), address_of((void *)ctx[2]));
}

PROGRAM("kprobe/__d_lookup_rcu", d_rcu_kprobe, u64 *, regs) {
    return begin_lookup();
}

PROGRAM("kprobe/__d_lookup", d_ref_kprobe, u64 *, regs) {
    return begin_lookup();
}

PROGRAM("kretprobe/__d_lookup_rcu", d_rcu_kret, u64 *, regs) {
    return end_lookup(RETURN_VALUE(regs));
}

PROGRAM("kretprobe/__d_lookup", d_ref_kret, u64 *, regs) {
    return end_lookup(RETURN_VALUE(regs));
}

PROGRAM("kretprobe/__d_alloc", d_alloc_kret, u64 *, regs) {
    return track_dentry(regs, this_cpu(), RETURN_VALUE(regs));
}

// Runs for every slab allocation, so it is attached only while negative dentries multiply. It does
// not load before 6.1, where the tracepoint lacks the cache.
PROGRAM("tp_btf/kmem_cache_alloc", d_alloc_traced, u64 *, ctx) {
    struct kmem_cache *cache = (void *)ctx[2];
    if (cache->object_size != bpf_core_type_size(struct dentry))
        return 0;
    struct cpu_state *cpu = this_cpu();
    if (!cpu)
        return 0;
    u64 address = address_of(cache);
    if (address != cpu->dentry_cache) {
        union {
            char text[8];
            u64 word;
        } name = {}, expected = {"dentry"};
        bpf_probe_read_kernel_str(name.text, sizeof(name), BPF_CORE_READ(cache, name));
        if (name.word != expected.word)
            return 0;
        cpu->dentry_cache = address;
    }
    // Older verifiers refuse a direct read of a pointer to const void.
    return track_dentry(ctx, cpu, read_word(address_of(ctx) + sizeof(u64)));
}
