// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel's constants and structures that most probes read. This folder has every difference
// between kernels and architectures. libbpf relocates the field offsets when it loads the programs.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, u16, __be16;
typedef unsigned int __u32, u32, __be32, __wsum;
typedef unsigned long long __u64, u64;
typedef int __s32;
typedef long long __s64, s64;
typedef _Bool bool;
#define true 1
#define false 0

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

#define BPF_MAP_TYPE_HASH 1
#define BPF_MAP_TYPE_ARRAY 2
#define BPF_MAP_TYPE_PERF_EVENT_ARRAY 4
#define BPF_MAP_TYPE_PERCPU_ARRAY 6
#define BPF_MAP_TYPE_LRU_HASH 9
#define BPF_MAP_TYPE_RINGBUF 27
#define BPF_MAP_TYPE_TASK_STORAGE 29
#define BPF_F_NO_PREALLOC 1
#define BPF_F_MMAPABLE (1 << 10)
#define BPF_F_CURRENT_CPU 0xffffffffULL
#define BPF_LOCAL_STORAGE_GET_F_CREATE 1
#define BPF_RB_NO_WAKEUP 1

#define PF_EXITING 0x00000004
#define PF_IO_WORKER 0x00000010
#define PF_WQ_WORKER 0x00000020
#define PF_FROZEN 0x00010000 // before 6.1; since then only kernel threads have this bit
#define PF_KSWAPD 0x00020000
#define PF_KTHREAD 0x00200000
#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_WAKEKILL 0x100
#define TASK_NOLOAD 0x400
#define TASK_FROZEN 0x8000 // since 6.1
#define ROOT_CGROUP_ID 1
#define MAX_CGROUP_DEPTH 12
#define CPU_NUMBERS 1024 // higher ones wrap around
#define UNLIMITED_QUOTA (~0ULL)

#define MINOR_BITS 20
#define OVERLAY_MAGIC 0x794c7630
#define BTRFS_MAGIC 0x9123683e
#define EXT4_MAGIC 0xef53
#define XFS_MAGIC 0x58465342
#define TMPFS_MAGIC 0x01021994
#define NR_IO_URING_ENTER 426

#define FILE_TYPE 0170000
#define REGULAR_FILE 0100000
#define SOCKET_FILE 0140000
#define PIPE_FILE 0010000
#define CHARACTER_FILE 0020000

#define EPERM 1
#define EAGAIN 11
#define ENFILE 23
#define EMFILE 24
#define ENOSPC 28
#define EDQUOT 122
#define ENOTSUPP 524

#define MICROSECOND 1000ULL
#define MILLISECOND 1000000ULL
#define SECOND 1000000000ULL

#define READ_ONCE(x) (*(volatile typeof(x) *)&(x))
#define WRITE_ONCE(x, value) (READ_ONCE(x) = (value))

static __always_inline u64 min(u64 a, u64 b) {
    return a < b ? a : b;
}

static __always_inline u64 max(u64 a, u64 b) {
    return a > b ? a : b;
}

// Zero where clocks or races put the end before the start.
static __always_inline u64 elapsed(u64 from, u64 to) {
    return to > from ? to - from : 0;
}

static __always_inline u32 hash(u64 value) {
    return (value * 0x9e3779b97f4a7c15ULL) >> 32;
}

// Saved registers, as words. The layouts are part of each architecture's ABI.
#if defined(__TARGET_ARCH_x86)
#define REGISTER_WORDS 21
#define ARG1(regs) ((regs)[14])
#define ARG2(regs) ((regs)[13])
#define ARG3(regs) ((regs)[12])
#define ARG4(regs) ((regs)[11])
#define SYSCALL_ARGUMENT_WORDS                                                                     \
    { 14, 13, 12, 7 }
#define SYSCALL_NUMBER orig_ax
#define RETURN_VALUE(regs) ((regs)[10])
#define IN_USER_MODE(regs) (((regs)[17] & 3) != 0)
#define MODE_WORD 17
#define THREAD_POINTER thread.fsbase
#define IS_64_BIT_MODE(word) (((word)&0xffff) == 0x33)
#define GENERAL_REGISTERS 15
#define PROGRAM_COUNTER(regs) ((regs)[16])
#define STACK_POINTER(regs) ((regs)[19])
#define IS_PAUSE(last_four_bytes) ((last_four_bytes) >> 16 == 0x90f3)
#define NR_FADVISE 221
#define NR_IO_GETEVENTS 208
#define NR_IO_PGETEVENTS 333
#define NR_IO_SUBMIT 209
// read, write, their positioned and vectored forms, fsync, fdatasync, ftruncate, sync_file_range,
// fallocate and syncfs.
#define CALLS_ON_A_FILE 0, 1, 17, 18, 19, 20, 295, 296, 327, 328, 74, 75, 77, 277, 285, 306
// write, writev, sendto, sendmsg, sendmmsg, sendfile, connect, shutdown and close.
#define CALLS_THAT_SEND 1, 20, 44, 46, 307, 40, 42, 48, 3
#elif defined(__TARGET_ARCH_arm64)
#define REGISTER_WORDS 34
#define ARG1(regs) ((regs)[0])
#define ARG2(regs) ((regs)[1])
#define ARG3(regs) ((regs)[2])
#define ARG4(regs) ((regs)[3])
#define SYSCALL_ARGUMENT_WORDS                                                                     \
    { 0, 1, 2, 3 }
#define SYSCALL_NUMBER syscallno
#define RETURN_VALUE(regs) ((regs)[0])
#define IN_USER_MODE(regs) (((regs)[33] & 0xf) == 0)
#define MODE_WORD 33
#define THREAD_POINTER thread.uw.tp_value
#define IS_64_BIT_MODE(word) (((word)&0x10) == 0)
#define GENERAL_REGISTERS 29
#define PROGRAM_COUNTER(regs) ((regs)[32])
#define STACK_POINTER(regs) ((regs)[31])
// yield and wfe
#define IS_PAUSE(instruction) ((instruction) == 0xd503203f || (instruction) == 0xd503205f)
#define NR_FADVISE 223
#define NR_IO_GETEVENTS 4
#define NR_IO_PGETEVENTS 292
#define NR_IO_SUBMIT 2
#define CALLS_ON_A_FILE 63, 64, 67, 68, 65, 66, 69, 70, 286, 287, 82, 83, 46, 84, 47, 267
#define CALLS_THAT_SEND 64, 66, 206, 211, 269, 71, 203, 210, 57
#else
#error "kprof supports x86-64 and arm64"
#endif

// What the programs must know before the verifier sees them.
struct fixed {
    u32 tables;        // of the ledger, for one epoch
    u32 table_entries; // a power of two
    // A stack is due when the weight since the last one is this small a fraction of the entry's
    // total, so a storm of n events costs about log n stacks.
    u32 stack_growth_shift;
    u32 page_bytes;
    u32 kernel_stack_bytes;
    // The v1 controller that tells workloads apart, or -1; and whether it outranks a v2 cgroup.
    int v1_controller;
    u32 prefer_v1;
    u32 sees_subtree; // of the cgroups, so that the others' paths must come from here
    u16 table_of_cpu[CPU_NUMBERS];
    u8 is_isolated[CPU_NUMBERS];
};

const volatile struct fixed fixed SEC(".rodata.fixed") = {};

struct overflow_context {
    u64 regs[REGISTER_WORDS];
    u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    s64 counter;
} atomic_long_t;

struct kernfs_node {
    u64 id;
    const char *name;
};

struct cgroup_root {
    int hierarchy_id;
};

struct work_struct {};

struct rcu_work {};

struct cgroup_bpf {
    struct work_struct release_work;
};

struct cgroup {
    struct cgroup_bpf bpf;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
    struct work_struct destroy_work;
    struct rcu_work destroy_rwork;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct page_counter {
    atomic_long_t usage;
    unsigned long high;
    unsigned long max;
};

struct mem_cgroup {
    struct cgroup_subsys_state css;
    struct page_counter memory;
    struct page_counter memsw; // under v2, the same place holds swap alone
};

struct cfs_bandwidth {
    s64 period;
    u64 quota;
    int nr_throttled;
    u64 throttled_time;
};

struct task_group {
    struct cgroup_subsys_state css;
    struct task_group *parent;
    struct cfs_bandwidth cfs_bandwidth;
};

struct list_head {
    struct list_head *next;
    struct list_head *prev;
};

struct scx_rq {
    struct list_head runnable_list;
};

struct sched_ext_entity {
    struct list_head runnable_node;
};

struct rq {
    struct scx_rq scx;
    unsigned int nr_running;
    struct list_head cfs_tasks;
    u64 clock;
    u64 clock_task;
    u64 clock_pelt;
    unsigned long lost_idle_time;
    u64 prev_steal_time_rq;
    int cpu;
};

struct cfs_rq {
    struct rq *rq;
    struct task_group *tg;
    int throttled;
    int throttle_count;
    u64 throttled_clock_self; // since 6.5
    u64 throttled_clock_self_time;
    u64 throttled_clock_pelt; // since 5.19
    u64 throttled_clock_pelt_time;
    u64 throttled_clock_task;
    u64 throttled_clock_task_time;
};

struct sched_entity {
    struct list_head group_node;
    struct sched_entity *parent;
    struct cfs_rq *cfs_rq;
    u64 exec_start;
    u64 sum_exec_runtime;
};

struct sched_info {
    u64 run_delay;
    u64 last_queued;
    u64 last_arrival;
};

struct mutex {
    atomic_long_t owner;
    struct list_head wait_list;
};

struct mutex_waiter {
    struct list_head list;
    struct task_struct *task;
};

struct pt_regs {
    unsigned long orig_ax;
    int syscallno;
};

struct workqueue_struct {
    char name[24];
};

struct pool_workqueue {
    struct workqueue_struct *wq;
};

struct swait_queue_head {
    struct list_head task_list;
};

struct completion {
    struct swait_queue_head wait;
};

struct wq_barrier {
    struct completion done;
};

struct rwsem_waiter {
    struct list_head list;
    struct task_struct *task;
};

struct rw_semaphore {
    atomic_long_t count;
    atomic_long_t owner;
    struct list_head wait_list;
    struct rwsem_waiter *first_waiter; // in its place on later kernels
};

struct wake_q_node {
    struct wake_q_node *next;
};

struct mm_struct {
    struct rw_semaphore mmap_lock;
    struct task_struct *owner;
    struct kioctx_table *ioctx_table;
};

struct super_block {
    u32 s_dev;
    unsigned long s_magic;
    unsigned long s_flags;
};

struct inode {
    unsigned short i_mode;
    u32 i_rdev;
    struct super_block *i_sb;
    struct file_lock_context *i_flctx;
    struct {
        void *first;
    } i_dentry;
    s64 i_size;
    u64 i_blocks;
    unsigned long i_ino;
    u32 i_generation;
    unsigned int i_nlink;
    struct list_head i_sb_list;
    struct address_space *i_mapping;
    struct rw_semaphore i_rwsem;
};

struct xarray {
    void *xa_head;
};

struct xa_node {
    unsigned char shift;
    unsigned char count;
    unsigned char nr_values;
    void *slots[64];
};

struct address_space {
    struct inode *host;
    struct xarray i_pages;
    unsigned long nrpages;
};

struct folio {
    unsigned int _nr_pages;       // since 6.15
    unsigned int _folio_nr_pages; // since 6.1
};

struct page {
    struct address_space *mapping;
    unsigned long compound_head;
    unsigned long compound_info; // its later name
};

struct wb_writeback_work {
    struct super_block *sb;
    enum wb_reason {
        WB_REASON_SYNC
    } reason;
};

struct gendisk {
    int major;
    int first_minor;
};

struct block_device {
    struct gendisk *bd_disk;
};

struct blkcg {
    struct cgroup_subsys_state css;
};

struct blkcg_gq {
    struct blkcg *blkcg;
};

struct bio_vec {
    struct page *bv_page;
};

struct bvec_iter {
    unsigned int bi_size;
};

struct bio {
    struct block_device *bi_bdev;
    struct gendisk *bi_disk; // before 5.12
    unsigned int bi_opf;
    struct bvec_iter bi_iter;
    struct bio_vec *bi_io_vec;
    struct blkcg_gq *bi_blkg;
    void *bi_private;
};

struct request {
    struct bio *bio;
    u64 start_time_ns;
    u64 io_start_time_ns;
};

struct qstr {
    const unsigned char *name;
};

struct hlist_bl_node {
    struct hlist_bl_node **pprev;
};

struct hlist_node {
    struct hlist_node *next;
};

struct dentry {
    struct hlist_bl_node d_hash;
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
    struct super_block *d_sb;
    struct hlist_node d_alias;
    union {
        struct hlist_node d_alias;
    } d_u; // where older kernels have it
};

struct vfsmount {
    struct dentry *mnt_root;
    struct super_block *mnt_sb;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
    struct list_head mnt_mounts;
    struct list_head mnt_child;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct fs_struct {
    struct path root;
    struct path pwd;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    struct address_space *f_mapping;
    unsigned int f_mode;
    unsigned int f_flags;
    s64 f_pos;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
    unsigned int next_fd;
};

struct kmem_cache {
    unsigned int object_size;
    const char *name;
};

struct sock_cgroup_data {
    struct cgroup *cgroup;
};

typedef struct {
    int counter;
} atomic_t;

typedef struct {
    struct net *net;
} possible_net_t;

struct in6_addr {};

struct sk_buff_head {
    struct sk_buff *next;
    u32 qlen;
};

struct sock_common {
    unsigned short skc_family;
    unsigned char skc_state;
    u16 skc_num;
    __be16 skc_dport;
    __be32 skc_daddr;
    __be32 skc_rcv_saddr;
    struct in6_addr skc_v6_daddr;
    struct in6_addr skc_v6_rcv_saddr;
    possible_net_t skc_net;
};

struct sock {
    struct sock_common __sk_common;
    struct sock_cgroup_data sk_cgrp_data;
    struct {
        atomic_t rmem_alloc;
    } sk_backlog;
    int sk_wmem_queued;
    int sk_forward_alloc;
    u16 sk_protocol;
    u16 sk_type;
    u8 sk_userlocks : 4;
    u32 sk_ack_backlog;
    u32 sk_max_ack_backlog;
    struct sk_buff_head sk_receive_queue;
};

struct __call_single_node {
    unsigned int u_flags;
};

struct __call_single_data {
    struct __call_single_node node;
};

struct task_io_accounting {
    u64 wchar;
};

struct seccomp {
    int mode;
    struct seccomp_filter *filter;
};

struct sigset {
    unsigned long sig[1];
};

struct sigpending {
    struct sigset signal;
};

struct rlimit {
    unsigned long rlim_cur;
    unsigned long rlim_max;
};

struct signal_struct {
    int nr_threads;
    struct rlimit rlim[16];
    struct sigpending shared_pending;
};

struct upid {
    int nr;
};

struct pid {
    unsigned int level;
    struct upid numbers[];
};

struct thread_struct {
    unsigned long fsbase;
    struct {
        unsigned long tp_value;
    } uw;
};

struct io_context {
    unsigned short ioprio;
};

struct task_struct {
    unsigned int __state;
    long state; // its name before 5.14
    struct wake_q_node wake_q;
    unsigned int flags;
    unsigned long atomic_flags;
    unsigned long jobctl; // not zero while it is being stopped or frozen
    unsigned int in_iowait : 1;
    int pid;
    int tgid;
    struct pid *thread_pid;
    const struct cred *real_cred;
    struct nsproxy *nsproxy;
    struct list_head children;
    struct list_head sibling;
    void *vfork_done;
    void *stack;
    char comm[16];
    struct task_struct *group_leader;
    struct task_struct *real_parent;
    struct thread_struct thread;
    struct fs_struct *fs;
    struct io_context *io_context;
    int static_prio;
    unsigned int policy;
    unsigned long nvcsw;
    struct sched_entity se;
    struct sched_ext_entity scx;
    struct sched_info sched_info;
    struct mm_struct *mm;
    struct files_struct *files;
    struct css_set *cgroups;
    struct seccomp seccomp;
    struct task_io_accounting ioac;
    struct sigpending pending;
    struct signal_struct *signal;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

struct bpf_iter__task_file {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct file *file;
};

#pragma clang attribute pop

enum pageflags {
    PG_head,
};

enum cgroup_subsys_id {
    memory_cgrp_id,
    io_cgrp_id,
    pids_cgrp_id,
};

enum bpf_func_id {
    BPF_FUNC_get_attach_cookie,
};

// It went in 5.11, when the block tracepoints lost the queue as their first argument.
struct trace_event_raw_block_get_rq {};

struct trace_event_raw_contention_begin {};
