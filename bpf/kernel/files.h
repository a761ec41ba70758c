// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The calls that take a filesystem's space, and where a file's size is kept.
#pragma once
#include "core.h"

#if defined(__TARGET_ARCH_x86)
// write, pwrite, writev, pwritev, pwritev2 and sendfile.
#define CALLS_THAT_FILL 1, 18, 20, 296, 328, 40
// splice and copy_file_range, whose third argument is the file.
#define CALLS_THAT_COPY 275, 326
// open, creat, openat and openat2.
#define CALLS_THAT_CREATE 2, 85, 257, 437
// mkdir, link, symlink, mknod and rename, and their forms with a directory.
#define CALLS_THAT_NAME 83, 86, 88, 133, 82, 258, 259, 264, 265, 266, 316
// openat, openat2 and mkdirat.
#define CALLS_IN_A_DIRECTORY 257, 437, 258
#define NR_FALLOCATE 285
#else
#define CALLS_THAT_FILL 64, 68, 66, 70, 287, 71
#define CALLS_THAT_COPY 76, 285
#define CALLS_THAT_CREATE 56, 437
#define CALLS_THAT_NAME 33, 34, 36, 37, 38, 276
#define CALLS_IN_A_DIRECTORY 56, 437, 34
#define NR_FALLOCATE 47
#endif

#define FMODE_WRITE 0x2
#define FMODE_CREATED 0x100000
#define O_APPEND 02000
#define SB_KERNMOUNT (1 << 22)
#define SECTOR_BYTES 512

// An overlay's file stands for one in a layer, which since 6.13 is a step further away.
static __always_inline struct inode *real_inode(struct file *file) {
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    if ((BPF_CORE_READ(inode, i_mode) & FILE_TYPE) != REGULAR_FILE)
        return 0;
    if (BPF_CORE_READ(inode, i_sb, s_magic) != OVERLAY_MAGIC)
        return inode;
    struct file *real = BPF_CORE_READ(file, private_data);
    inode = BPF_CORE_READ(real, f_inode);
    if (inode && BPF_CORE_READ(real, f_mapping, host) == inode)
        return inode;
    return BPF_CORE_READ((struct file *)read_word((u64)real), f_inode);
}

// Zero for one that cannot fill up, such as that of memfd_create.
static __always_inline u32 bounded_device(struct inode *inode) {
    struct super_block *filesystem = BPF_CORE_READ(inode, i_sb);
    u64 magic = BPF_CORE_READ(filesystem, s_magic);
    bool is_known = AMONG_4(magic, EXT4_MAGIC, XFS_MAGIC, BTRFS_MAGIC, TMPFS_MAGIC);
    return is_known && !(BPF_CORE_READ(filesystem, s_flags) & SB_KERNMOUNT)
               ? BPF_CORE_READ(filesystem, s_dev)
               : 0;
}

// Zero once the kernel has let go of it. Its memory may since hold another inode, or anything.
static __always_inline u64 identity_of(struct inode *inode) {
    u64 link = (u64)inode + bpf_core_field_offset(inode->i_sb_list), next = read_word(link);
    if (!next || next == link)
        return 0;
    return (BPF_CORE_READ(inode, i_ino) ^ (u64)BPF_CORE_READ(inode, i_generation) << 32) |
           1ULL << 63;
}

// XFS keeps none here, and ext4 and Btrfs none before writeback.
static __always_inline u64 block_bytes(struct inode *inode) {
    return BPF_CORE_READ(inode, i_blocks) * SECTOR_BYTES;
}

static __always_inline u64 cached_bytes(struct inode *inode) {
    return BPF_CORE_READ(inode, i_mapping, nrpages) * fixed.page_bytes;
}

// Zero for a call that writes to none.
static __always_inline struct file *file_being_written(struct task_struct *task, int call,
                                                       u64 regs) {
    if (IS_AMONG(call, CALLS_THAT_FILL) || call == NR_FALLOCATE)
        return file_of(task, syscall_argument(regs, 0));
    return IS_AMONG(call, CALLS_THAT_COPY) ? file_of(task, syscall_argument(regs, 2)) : 0;
}

// The filesystem at which a relative path begins.
static __always_inline u32 starting_device(struct task_struct *task, int call, u64 regs) {
    struct file *directory =
        IS_AMONG(call, CALLS_IN_A_DIRECTORY) ? file_of(task, syscall_argument(regs, 0)) : 0;
    return directory ? BPF_CORE_READ(directory, f_inode, i_sb, s_dev)
                     : BPF_CORE_READ(task, fs, pwd.dentry, d_sb, s_dev);
}
