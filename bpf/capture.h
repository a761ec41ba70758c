// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Asks perf for a stack, with a tag that says what it stands for.
#pragma once
#include "ledger.h"
#include "script.h"

#define STACKED_MOUNTS 2
// For a capture that interrupts or preempts another.
#define DRAFTS 3
#define SITE_FRAMES 3
#define SITES 251

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, u32);
    __type(value, u32);
} kprof_stacks SEC(".maps");

// Their samples go to the same rings, with nothing of user space. To read that while a task tears
// it down can crash a kernel that lacks the fix for CVE-2025-38424.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, u32);
    __type(value, u32);
} kprof_exiting SEC(".maps");

// Some kernels write a sleeper's stack past the end of its buffer if they are preempted. So all
// entries but the first are spare room, enough for the longest call chain.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1); // user space sets it
    __type(key, u32);
    __type(value, typeof(((struct sleeper *)0)->addresses));
} kprof_callchain SEC(".maps");

// A tag does not fit on a program's stack.
struct draft {
    u64 is_taken;
    struct walk walk;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, DRAFTS);
    __type(key, u32);
    __type(value, struct draft);
} kprof_drafts SEC(".maps");

static __always_inline void fill_tag(struct tag *tag, struct task_struct *task,
                                     const struct key *key, u64 weight) {
    tag->epoch = control.epoch;
    tag->key = *key;
    tag->key.meta &= ~meta(0, FLAG_NO_EVENT, 0);
    tag->weight = weight;
    tag->pid = BPF_CORE_READ(task, tgid);
    tag->inner_pid = innermost_pid(task);
    BPF_CORE_READ_STR_INTO(&tag->process, task, group_leader, comm);
    struct task_struct *parent = BPF_CORE_READ(task, real_parent, group_leader);
    tag->parent_pid = BPF_CORE_READ(parent, tgid);
    BPF_CORE_READ_STR_INTO(&tag->parent, parent, comm);
}

// The last names of a path: as far up as its filesystem's root, or given its mount, as the task
// sees it.
static __always_inline void fill_path(struct tag_with_path *tagged, struct dentry *dentry,
                                      struct vfsmount *through) {
    struct mount *mount = through ? (void *)through - bpf_core_field_offset(struct mount, mnt) : 0;
    for (int depth = 0; depth <= PATH_DEPTH && dentry; depth++) {
        bool is_top = false;
        for (int hop = 0; hop < STACKED_MOUNTS && mount; hop++) {
            is_top = dentry == BPF_CORE_READ(mount, mnt.mnt_root);
            struct mount *above = BPF_CORE_READ(mount, mnt_parent);
            if (!is_top || above == mount)
                break;
            dentry = BPF_CORE_READ(mount, mnt_mountpoint);
            mount = above;
            is_top = false;
        }
        struct dentry *parent = BPF_CORE_READ(dentry, d_parent);
        if (is_top || parent == dentry) {
            tagged->tag.flags |= CAPTURE_WHOLE_PATH;
            break;
        }
        if (depth == PATH_DEPTH)
            break;
        bpf_probe_read_kernel_str(&tagged->path[depth * PATH_NAME_BYTES], PATH_NAME_BYTES,
                                  BPF_CORE_READ(dentry, d_name.name));
        dentry = parent;
    }
}

// The functions that work on a draft are global, so that the verifier checks each once. This
// returns the draft's number, or `DRAFTS` if none is free.
__noinline u32 take_draft(void) {
    for (u32 tried = 0; tried < DRAFTS; tried++) {
        u32 number = tried;
        struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
        if (draft && try_take(&draft->is_taken)) {
            draft->walk.sent.depth = 0;
            return tried;
        }
    }
    return DRAFTS;
}

__noinline u32 draft_for(u64 victim, u64 culprit, u64 what, u64 weight, u32 flags) {
    u32 number = take_draft();
    struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
    if (!draft)
        return DRAFTS;
    struct tag_with_path *tagged = &draft->walk.sent.tagged;
    tagged->tag.flags = flags;
    for (int depth = 0; depth < PATH_DEPTH; depth++)
        tagged->path[depth * PATH_NAME_BYTES] = 0;
    fill_tag(&tagged->tag, (void *)bpf_get_current_task(), &(struct key){victim, culprit, what},
             weight);
    if (!(flags & CAPTURE_INTERRUPT) && !is_exiting())
        walk_script(&draft->walk, SCRIPT_FRAMES);
    return number;
}

static __always_inline u32 begin_draft(const struct key *key, u64 weight, u32 flags) {
    return draft_for(key->victim, key->culprit, key->meta, weight, flags);
}

// A small number for where a script is, or zero. In a key, it gives each line a total of its own.
__noinline u64 script_site(void) {
    u32 number = own_interpreter() ? take_draft() : DRAFTS;
    struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
    if (!draft)
        return 0;
    struct tag_with_script *sent = &draft->walk.sent;
    walk_script(&draft->walk, SITE_FRAMES);
    u64 site = 0;
    for (u64 depth = 0; depth < SITE_FRAMES && depth < sent->depth; depth++)
        site =
            hash(site + sent->frames[depth].code + (u32)sent->frames[depth].position * 0x10001ULL);
    give_back(&draft->is_taken);
    return site ? site % SITES + 1 : 0;
}

__noinline int add_path(u32 number, u64 dentry, u64 mount) {
    struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
    if (draft)
        fill_path(&draft->walk.sent.tagged, (void *)dentry, (void *)mount);
    return 0;
}

// perf adds the call chain, the registers and a copy of the user stack.
static __noinline void send_draft(void *ctx, u32 number) {
    struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
    if (!draft)
        return count_drop(DROP_STACK);
    struct tag_with_script *sent = &draft->walk.sent;
    void *events = is_exiting() ? (void *)&kprof_exiting : &kprof_stacks;
    u64 depth = sent->depth;
    barrier_var(depth);
    u64 size = offsetof(struct tag_with_script, frames) +
               min(depth, SCRIPT_FRAMES) * sizeof(struct script_frame);
    long failure = bpf_perf_event_output(ctx, events, BPF_F_CURRENT_CPU, sent, size);
    give_back(&draft->is_taken);
    if (failure)
        count_drop(DROP_STACK);
}

static __always_inline void capture(void *ctx, const struct key *key, u64 weight, u32 flags) {
    send_draft(ctx, begin_draft(key, weight, flags));
}

static __always_inline void book_with_stack(void *ctx, u64 victim, u64 culprit, u64 what,
                                            u64 amount, u64 weight) {
    u64 due = book(victim, culprit, what, amount, weight);
    if (due)
        capture(ctx, &(struct key){victim, culprit, what}, due, 0);
}

static __always_inline void capture_with_file(void *ctx, const struct key *key, u64 weight,
                                              struct file *file) {
    u32 number = begin_draft(key, weight, 0);
    add_path(number, (u64)BPF_CORE_READ(file, f_path.dentry), (u64)BPF_CORE_READ(file, f_path.mnt));
    send_draft(ctx, number);
}

static __noinline void send_tag(struct seq_file *output, struct task_struct *task,
                                const struct key *key, u64 weight, struct file *file) {
    // Only one sweep runs at a time.
    static struct tag_with_path tagged;
    __builtin_memset(&tagged, 0, sizeof(tagged));
    fill_tag(&tagged.tag, task, key, weight);
    if (file)
        fill_path(&tagged, BPF_CORE_READ(file, f_path.dentry), BPF_CORE_READ(file, f_path.mnt));
    bpf_seq_write(output, &tagged, sizeof(tagged));
}

static __noinline void send_addresses(struct seq_file *output, struct task_struct *task) {
    typeof(((struct sleeper *)0)->addresses) *addresses =
        bpf_map_lookup_elem(&kprof_callchain, &(u32){0});
    if (!addresses)
        return;
    // Older kernels leave the buffer as it is when they fail.
    if (bpf_get_task_stack(task, addresses, sizeof(*addresses), 0) < 0)
        (*addresses)[0] = 0;
    bpf_seq_write(output, addresses, sizeof(*addresses));
}

static __always_inline void send_sleeper(struct seq_file *output, struct task_struct *task,
                                         const struct key *key, u64 weight, struct file *file) {
    send_tag(output, task, key, weight, file);
    send_addresses(output, task);
}
