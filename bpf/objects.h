// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What a lock or a dentry is of, in the current task's own terms.
#pragma once
#include "capture.h"

#define MOUNTS_AT_ONCE 16
#define SEARCHED_MOUNTS 256
#define MOUNT_NESTING 4
#define DIRECTORY_DEPTH 12

#ifdef KPROF_LEGACY

// The search is too long for a verifier that must follow each call anew.
static __always_inline u64 mount_over(u64 dentry) {
    return 0;
}

#else

struct mount_search {
    u64 dentry;
    u64 filesystem;
    u64 top;
    u64 mount;
    u64 best;
    u64 distance;
};

// The next in depth-first order, or zero.
static __always_inline u64 next_mount(u64 mount, u64 top) {
    u64 children = bpf_core_field_offset(struct mount, mnt_mounts);
    u64 sibling = bpf_core_field_offset(struct mount, mnt_child);
    u64 link = read_word(mount + children);
    for (int level = 0; link == mount + children; level++) {
        if (mount == top || level == MOUNT_NESTING)
            return 0;
        link = read_word(mount + sibling);
        mount = (u64)BPF_CORE_READ((struct mount *)mount, mnt_parent);
    }
    return link ? link - sibling : 0;
}

// These two return whether there are more.
__noinline int try_mount(struct mount_search *search) {
    if (!search)
        return false;
    struct mount *mount = (void *)search->mount;
    if ((u64)BPF_CORE_READ(mount, mnt.mnt_sb) == search->filesystem) {
        struct dentry *root = BPF_CORE_READ(mount, mnt.mnt_root), *above = (void *)search->dentry;
        u64 distance = 0;
        for (; distance < DIRECTORY_DEPTH && above != root; distance++)
            above = BPF_CORE_READ(above, d_parent);
        if (distance < search->distance) {
            search->distance = distance;
            search->best = search->mount + bpf_core_field_offset(struct mount, mnt);
        }
    }
    search->mount = next_mount(search->mount, search->top);
    return search->mount != 0;
}

__noinline int try_mounts(struct mount_search *search) {
    for (int tried = 0; tried < MOUNTS_AT_ONCE; tried++)
        if (!try_mount(search))
            return false;
    return true;
}

// The task's mount whose root is nearest above a dentry, or zero.
__noinline u64 mount_over(u64 dentry) {
    struct task_struct *task = (void *)bpf_get_current_task();
    u64 top = (u64)BPF_CORE_READ(task, fs, root.mnt) - bpf_core_field_offset(struct mount, mnt);
    u64 filesystem = (u64)BPF_CORE_READ((struct dentry *)dentry, d_sb);
    struct mount_search search = {dentry, filesystem, top, top, 0, DIRECTORY_DEPTH};
    for (int tried = 0; tried < SEARCHED_MOUNTS; tried += MOUNTS_AT_ONCE)
        if (!try_mounts(&search))
            break;
    return search.best;
}

#endif

// An rwsem may lie in anything. A guess is right if the structure around it points back at itself.
__noinline int add_rwsem_object(u32 number, u64 lock) {
    struct inode *inode = (void *)(lock - bpf_core_field_offset(struct inode, i_rwsem));
    struct dentry *dentry = any_name_of(inode);
    if (BPF_CORE_READ(dentry, d_inode) == inode)
        return add_path(number, (u64)dentry, mount_over((u64)dentry));
    struct mm_struct *memory = (void *)(lock - bpf_core_field_offset(struct mm_struct, mmap_lock));
    struct draft *draft = bpf_map_lookup_elem(&kprof_drafts, &number);
    if (!draft || !bpf_core_field_exists(memory->owner))
        return 0;
    struct task_struct *owner = BPF_CORE_READ(memory, owner, group_leader);
    if (BPF_CORE_READ(memory, owner, mm) == memory) {
        struct tag_with_path *tagged = &draft->walk.sent.tagged;
        tagged->tag.flags |= CAPTURE_PROCESS;
        tagged->tag.object_pid = BPF_CORE_READ(owner, tgid);
        bpf_core_read_str(tagged->path, PATH_NAME_BYTES, &owner->comm);
    }
    return 0;
}

static __always_inline void capture_with_name(void *ctx, const struct key *key, u64 weight,
                                              struct dentry *dentry) {
    u32 number = begin_draft(key, weight, 0);
    if (dentry)
        add_path(number, (u64)dentry, mount_over((u64)dentry));
    send_draft(ctx, number);
}
