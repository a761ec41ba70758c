// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Whose data a filesystem holds. Files are followed from when they are seen to grow until the
// kernel lets go of their inodes, so what is deleted counts against nobody.
//
// Where a set of slots is full, the newcomer and the lightest file draw lots by their weights, and
// the winner stands for both. Each workload's total is then right on average.
#pragma once
#include "capture.h"
#include "kernel/files.h"

#define WAYS 4
#define UNKNOWN_AMOUNT (~0ULL)

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 2 * HELD_SLOTS);
    __type(key, u32);
    __type(value, struct held_file);
} kprof_held SEC(".maps");

static __always_inline struct held_file *held_at(u32 slot) {
    return bpf_map_lookup_elem(&kprof_held, &slot);
}

static __always_inline u32 first_slot(u64 inode, enum table table) {
    return hash(inode) % (HELD_SLOTS / WAYS) * WAYS + (table == TABLE_INODES ? HELD_SLOTS : 0);
}

// Takes in what a file has grown by, of which `writer` wrote `most` bytes at most. Returns that.
__noinline u64 update_held(u32 slot, u64 writer, u64 most) {
    struct held_file *file = held_at(slot);
    struct inode *inode = file ? (void *)file->inode : 0;
    if (!file || !inode)
        return 0;
    if (identity_of(inode) != file->identity)
        return file->inode = 0;
    file->is_deleted = !BPF_CORE_READ(inode, i_nlink);
    if (slot >= HELD_SLOTS)
        return 0;
    u64 length = BPF_CORE_READ(inode, i_size), blocks = block_bytes(inode), before = file->held;
    // A hole lengthens a file, and takes nothing.
    u64 grew =
        min(elapsed(file->length, length), most == UNKNOWN_AMOUNT ? cached_bytes(inode) : most);
    file->length = length;
    file->first_blocks = min(file->first_blocks, blocks);
    // Of several writers, the one who has written most ends up as its owner.
    if (!writer || writer == file->party) {
        file->appended += grew;
    } else if (grew > file->appended) {
        file->party = writer;
        file->appended = grew - file->appended;
    } else {
        file->appended -= grew;
    }
    file->appended = min(file->appended, length);
    file->held = max(file->appended, blocks - file->first_blocks);
    return max(grew, elapsed(before, file->held));
}

// The slot that a file of this weight gets, with what it now stands for, or none.
__noinline u32 make_room(u32 first, u64 weight) {
    u64 least = ~0ULL;
    u32 lightest = first;
    update_held(first + bpf_get_prandom_u32() % WAYS, 0, UNKNOWN_AMOUNT);
    for (u32 way = 0; way < WAYS; way++) {
        struct held_file *file = held_at(first + way);
        u64 own = file && file->inode ? file->held + file->folded : 0;
        if (own < least)
            least = own, lightest = first + way;
    }
    update_held(lightest, 0, UNKNOWN_AMOUNT);
    struct held_file *file = held_at(lightest);
    if (!file)
        return ~0U;
    least = file->inode ? file->held + file->folded : 0;
    u64 lot = (u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    if (least && lot % (least + weight) < least) {
        file->folded += weight;
        return ~0U;
    }
    file->folded = least;
    return lightest;
}

__noinline int begin_held(u32 slot, u64 address, u64 party, u64 weight) {
    struct held_file *file = held_at(slot);
    struct inode *inode = (void *)address;
    if (!file)
        return 0;
    file->inode = address;
    file->identity = identity_of(inode);
    file->party = party;
    file->device = BPF_CORE_READ(inode, i_sb, s_dev);
    file->length = BPF_CORE_READ(inode, i_size);
    file->first_blocks = elapsed(weight, block_bytes(inode));
    file->held = file->appended = weight;
    file->is_deleted = !BPF_CORE_READ(inode, i_nlink);
    struct dentry *dentry = any_name_of(inode);
    for (int depth = 0; depth < HELD_DEPTH; depth++) {
        struct dentry *parent = BPF_CORE_READ(dentry, d_parent);
        u8 *name = &file->names[depth * HELD_NAME_BYTES];
        name[0] = 0;
        if (parent != dentry)
            bpf_probe_read_kernel_str(name, HELD_NAME_BYTES, BPF_CORE_READ(dentry, d_name.name));
        dentry = parent;
    }
    return 0;
}

// What of a file is surely the task's own, though nobody saw it written.
static __always_inline u64 written_unseen(struct task_struct *task, struct file *file,
                                          struct inode *inode) {
    u64 blocks = block_bytes(inode);
    u64 taken = max(blocks, min(BPF_CORE_READ(inode, i_size), blocks + cached_bytes(inode)));
    // Only who has a deleted file open keeps its space taken.
    if (!BPF_CORE_READ(inode, i_nlink))
        return taken;
    if (!(BPF_CORE_READ(file, f_mode) & FMODE_CREATED))
        return 0;
    if (!(BPF_CORE_READ(file, f_flags) & O_APPEND))
        return min(taken, BPF_CORE_READ(file, f_pos));
    return bpf_core_field_exists(task->ioac.wchar) ? min(taken, BPF_CORE_READ(task, ioac.wchar))
                                                   : 0;
}

// For a file that a task has open, and has just written `bytes` to at most. Returns its growth.
__noinline u64 follow_file(u64 task, u64 address, u64 bytes, u64 is_writing) {
    struct file *file = (void *)address;
    struct inode *inode = real_inode(file);
    if (!inode || !bounded_device(inode))
        return 0;
    u64 party = cgroup_at(task), identity = identity_of(inode);
    u32 first = first_slot((u64)inode, TABLE_DISK_SPACE);
    for (u32 way = 0; way < WAYS; way++) {
        struct held_file *known = held_at(first + way);
        if (known && known->inode == (u64)inode && known->identity == identity)
            return update_held(first + way, is_writing ? party : 0, bytes);
    }
    u64 length = BPF_CORE_READ(inode, i_size), weight;
    if (bytes == UNKNOWN_AMOUNT)
        weight = written_unseen((void *)task, file, inode);
    else // A write in the middle takes nothing new.
        weight = BPF_CORE_READ(file, f_pos) >= length || bytes >= length ? bytes : 0;
    u32 slot = make_room(first, weight);
    if (slot != ~0U)
        begin_held(slot, (u64)inode, party, weight);
    return weight;
}

static __always_inline u64 taking(enum table table) {
    return meta(KIND_ACQUIRED, classed(SCOPE_FILESYSTEM), table);
}

static __always_inline void book_growth(void *ctx, struct file *file, u64 bytes) {
    u64 task = bpf_get_current_task(), grew = follow_file(task, (u64)file, bytes, true);
    if (grew)
        book_with_stack(ctx, cgroup_at(task), bounded_device(real_inode(file)),
                        taking(TABLE_DISK_SPACE), grew, grew / 4);
}

__noinline int update_some_held(u32 first) {
    for (u32 slot = 0; slot < 32; slot++)
        update_held(first + slot, 0, UNKNOWN_AMOUNT);
    return 0;
}

static __always_inline void update_all_held(void) {
    for (u32 first = 0; first < 2 * HELD_SLOTS; first += 32)
        update_some_held(first);
}
