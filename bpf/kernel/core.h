// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The kernel structures that most probes read. This folder has every difference between kernels and
// architectures. libbpf relocates the field offsets when it loads the programs.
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
#define KERNEL_STACK_BYTES 16384
#define ROOT_CGROUP_ID 1
#define MAX_CGROUP_DEPTH 12
#define UNLIMITED_QUOTA (~0ULL)

#define MINOR_BITS 20
#define OVERLAY_MAGIC 0x794c7630
#define BTRFS_MAGIC 0x9123683e
#define EXT4_MAGIC 0xef53
#define XFS_MAGIC 0x58465342
#define NR_IO_URING_ENTER 426

#define FILE_TYPE 0170000
#define REGULAR_FILE 0100000
#define SOCKET_FILE 0140000

#define EAGAIN 11
#define ENFILE 23
#define EMFILE 24
#define ENOSPC 28
#define EDQUOT 122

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
#define NR_FADVISE 221
#define NR_IO_GETEVENTS 208
#define NR_IO_PGETEVENTS 333
#define NR_IO_SUBMIT 209
// read, write, their positioned and vectored forms, fsync, fdatasync, ftruncate, sync_file_range,
// fallocate and syncfs.
#define CALLS_ON_A_FILE 0, 1, 17, 18, 19, 20, 295, 296, 327, 328, 74, 75, 77, 277, 285, 306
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
#define NR_FADVISE 223
#define NR_IO_GETEVENTS 4
#define NR_IO_PGETEVENTS 292
#define NR_IO_SUBMIT 2
#define CALLS_ON_A_FILE 63, 64, 67, 68, 65, 66, 69, 70, 286, 287, 82, 83, 46, 84, 47, 267
#else
#error "kprof supports x86-64 and arm64"
#endif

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
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup {
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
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

struct rq {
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
    struct sched_entity *parent;
    struct cfs_rq *cfs_rq;
    u64 exec_start;
    u64 sum_exec_runtime;
};

struct sched_info {
    u64 run_delay;
    u64 last_queued;
};

struct mutex {
    atomic_long_t owner;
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

struct wq_barrier {
    struct task_struct *task;
};

struct rw_semaphore {
    atomic_long_t count;
    atomic_long_t owner;
};

struct mm_struct {
    struct rw_semaphore mmap_lock;
    struct task_struct *owner;
    struct kioctx_table *ioctx_table;
};

struct super_block {
    u32 s_dev;
    unsigned long s_magic;
};

struct inode {
    unsigned short i_mode;
    struct super_block *i_sb;
    struct file_lock_context *i_flctx;
    struct {
        void *first;
    } i_dentry;
    s64 i_size;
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

struct list_head {
    struct list_head *next;
    struct list_head *prev;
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
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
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

struct sock_common {
    unsigned short skc_family;
    unsigned char skc_state;
    u16 skc_num;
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
};

struct __call_single_node {
    unsigned int u_flags;
};

struct __call_single_data {
    struct __call_single_node node;
};

struct seccomp {
    int mode;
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

struct task_struct {
    unsigned int __state;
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
    struct sched_entity se;
    struct sched_info sched_info;
    struct mm_struct *mm;
    struct files_struct *files;
    struct css_set *cgroups;
    struct seccomp seccomp;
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

// A pointer as a plain number, which the verifier lets us hash and compare. It sees the difference
// of two pointers as one, and the current task's address is to be had in both forms.
static __always_inline u64 address_of(const void *pointer) {
    u64 distance = (const char *)pointer - (const char *)bpf_get_current_task_btf();
    barrier_var(distance);
    return distance + bpf_get_current_task();
}

// Zero where the address cannot be read.
static __always_inline u64 read_word(u64 address) {
    u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
    return word;
}

// Zero where an xarray's entry is no node.
static __always_inline struct xa_node *as_node(u64 entry) {
    return (entry & 3) == 2 && entry > 4096 ? (void *)(entry - 2) : 0;
}

static __always_inline u64 slot_of(struct xa_node *node, u64 slot) {
    return read_word((u64)node + bpf_core_field_offset(node->slots) + slot * sizeof(void *));
}

static __always_inline u64 syscall_argument(u64 regs, int position) {
    const int words[] = SYSCALL_ARGUMENT_WORDS;
    return read_word(regs + words[position] * sizeof(u64));
}

// 32-bit programs number their system calls differently.
static __always_inline bool is_64_bit_call(u64 regs) {
    return IS_64_BIT_MODE(read_word(regs + MODE_WORD * sizeof(u64)));
}

static __always_inline bool is_kernel_thread(struct task_struct *task) {
    return task->flags & PF_KTHREAD; // the idle task too
}

static __always_inline bool is_uninterruptible(struct task_struct *task) {
    return (task->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
}

static __always_inline bool is_frozen(struct task_struct *task) {
    return (task->__state & TASK_FROZEN) || (task->flags & PF_FROZEN);
}

// Whether an uninterruptible sleep is one that the workload asked for.
static __always_inline bool sleeps_by_design(struct task_struct *task) {
    if (!(task->__state & TASK_WAKEKILL))
        return is_frozen(task);
    // A vfork parent waits for its youngest child.
    u64 youngest = (u64)BPF_CORE_READ(task, children.prev);
    if (youngest == address_of(task) + bpf_core_field_offset(task->children))
        return false;
    youngest -= bpf_core_field_offset(task->sibling);
    return BPF_CORE_READ((struct task_struct *)youngest, vfork_done);
}

// Sixteen at most. The rest are filled up with a number that no call has.
#define IS_AMONG(call, ...) AMONG_16(call, __VA_ARGS__, NONE_4, NONE_4, NONE_4, NONE_4)
#define NONE_4 -2, -2, -2, -2
#define AMONG_16(...) AMONG_16_OF(__VA_ARGS__)
#define AMONG_16_OF(x, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, ...)                        \
    (AMONG_4(x, a, b, c, d) || AMONG_4(x, e, f, g, h) || AMONG_4(x, i, j, k, l) ||                 \
     AMONG_4(x, m, n, o, p))
#define AMONG_4(x, a, b, c, d) ((x) == (a) || (x) == (b) || (x) == (c) || (x) == (d))

// Whether a system call's first argument is a file that it reads, writes or syncs.
static __always_inline bool takes_a_file(int call) {
    return IS_AMONG(call, CALLS_ON_A_FILE);
}

static __always_inline struct file *file_of(struct task_struct *task, u32 descriptor) {
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    if (descriptor >= BPF_CORE_READ(table, max_fds))
        return 0;
    return (void *)read_word((u64)BPF_CORE_READ(table, fd) + descriptor * sizeof(void *));
}

// Negative outside a system call.
static __always_inline int system_call_of(struct task_struct *task) {
    return ((struct pt_regs *)bpf_task_pt_regs(task))->SYSCALL_NUMBER;
}

// The file that a task's system call reads, writes or syncs, if any.
static __noinline struct file *file_of_call(struct task_struct *task) {
    u64 regs = address_of((void *)bpf_task_pt_regs(task));
    if (!takes_a_file(BPF_CORE_READ((struct pt_regs *)regs, SYSCALL_NUMBER)) ||
        !is_64_bit_call(regs))
        return 0;
    return file_of(task, syscall_argument(regs, 0));
}

// For the page cache, the file's pages; for other memory, something that matches no file's.
static __always_inline u64 mapping_of(struct page *page) {
    u64 link = bpf_core_field_exists(page->compound_head) ? BPF_CORE_READ(page, compound_head)
                                                          : BPF_CORE_READ(page, compound_info);
    // A tail page has its head's address, or on some kernels a mask that gives it.
    if (link & 1)
        page = (void *)((u64)page - link < 1 << 26 ? link - 1 : (u64)page & link);
    return (u64)BPF_CORE_READ(page, mapping);
}

static __always_inline bool may_be_woken_by_signal(struct task_struct *task) {
    return (task->__state & (TASK_INTERRUPTIBLE | TASK_WAKEKILL)) &&
           (task->pending.signal.sig[0] | task->signal->shared_pending.signal.sig[0]);
}

static __always_inline struct rq *run_queue_of(struct task_struct *task) {
    return task->se.cfs_rq->rq;
}

static __always_inline u64 stolen_time(struct rq *rq) {
    return bpf_core_field_exists(rq->prev_steal_time_rq) ? rq->prev_steal_time_rq : 0;
}

static __always_inline bool has_cpu_quotas(void) {
    return bpf_core_type_exists(struct cfs_bandwidth) &&
           bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count);
}

// All the time for which a group has been held on one CPU, by its own quota or an ancestor's.
static __always_inline u64 throttled_time(struct cfs_rq *queue, u64 clock) {
    if (!has_cpu_quotas())
        return 0;
    if (bpf_core_field_exists(queue->throttled_clock_self)) {
        u64 since = queue->throttled_clock_self;
        return queue->throttled_clock_self_time + (since ? elapsed(since, clock) : 0);
    }
    struct rq *rq = queue->rq;
    bool held = queue->throttle_count;
    if (bpf_core_field_exists(queue->throttled_clock_pelt)) {
        u64 now = rq->clock_pelt - rq->lost_idle_time + elapsed(rq->clock, clock);
        return queue->throttled_clock_pelt_time +
               (held ? elapsed(queue->throttled_clock_pelt, now) : 0);
    }
    return queue->throttled_clock_task_time +
           (held ? elapsed(queue->throttled_clock_task, rq->clock_task) : 0);
}

static __always_inline u64 pages_in_folio(struct folio *folio) {
    if (!(read_word((u64)folio) >> bpf_core_enum_value(enum pageflags, PG_head) & 1))
        return 1;
    if (bpf_core_field_exists(folio->_nr_pages))
        return BPF_CORE_READ(folio, _nr_pages);
    return bpf_core_field_exists(folio->_folio_nr_pages) ? BPF_CORE_READ(folio, _folio_nr_pages)
                                                         : 1;
}

// A page's place in its file follows its mapping, under changing names.
static __always_inline u64 index_of(struct page *page) {
    return read_word((u64)page + bpf_core_field_offset(page->mapping) + sizeof(void *));
}

static __always_inline struct dentry *any_name_of(struct inode *inode) {
    struct dentry *dentry = 0;
    u64 link = (u64)BPF_CORE_READ(inode, i_dentry.first);
    u64 offset = bpf_core_field_exists(dentry->d_u.d_alias)
                     ? bpf_core_field_offset(dentry->d_u.d_alias)
                     : bpf_core_field_offset(dentry->d_alias);
    return link ? (void *)(link - offset) : 0;
}

static __always_inline struct cgroup_subsys_state *controller_of(struct task_struct *task,
                                                                 u32 controller) {
    u64 controllers = (u64)BPF_CORE_READ(task, cgroups);
    controllers += bpf_core_field_offset(((struct css_set *)0)->subsys);
    return (void *)read_word(controllers + controller * sizeof(void *));
}

static __always_inline u32 pid_at_level(struct pid *pid, u32 level) {
    return read_word((u64)pid + bpf_core_field_offset(pid->numbers) +
                     level * bpf_core_type_size(struct upid));
}

// As the process knows itself.
static __always_inline u32 innermost_pid(struct task_struct *task) {
    struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    return pid_at_level(pid, BPF_CORE_READ(pid, level));
}

// Memory management has a queue of its own, on which the LRU lists are drained.
static __always_inline bool is_drain_queue(struct pool_workqueue *pool) {
    u64 queue = (u64)BPF_CORE_READ(pool, wq);
    u64 name = read_word(queue + bpf_core_field_offset(struct workqueue_struct, name));
    return name == 0x70637265705f6d6d; // "mm_percp"
}
