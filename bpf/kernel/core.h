// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Ways into the kernel's structures that hold for all its versions.
#pragma once
#include "legacy.h"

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
    return FIELD(task, flags) & PF_KTHREAD; // the idle task too
}

static __always_inline bool is_exiting(void) {
    return FIELD(current_task(), flags) & PF_EXITING;
}

static __always_inline bool is_uninterruptible(struct task_struct *task) {
    return (run_state(task) & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
}

static __always_inline bool is_frozen(struct task_struct *task) {
    return (run_state(task) & TASK_FROZEN) || (task->flags & PF_FROZEN);
}

// Whether an uninterruptible sleep is one that the workload asked for.
static __always_inline bool sleeps_by_design(struct task_struct *task) {
    if (!(run_state(task) & TASK_WAKEKILL))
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

// The file that a task's system call reads, writes or syncs, if any.
static __noinline struct file *file_of_call(struct task_struct *task) {
    u64 regs = registers_of(task);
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
    return (run_state(task) & (TASK_INTERRUPTIBLE | TASK_WAKEKILL)) &&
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
    if (!bpf_core_type_exists(struct folio))
        return 1;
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

// The first eight letters of two workqueues' names, and of a kernel thread's.
#define DRAIN_QUEUE 0x70637265705f6d6d  // "mm_percp", on which the LRU lists are drained
#define GRACE_QUEUE 0x70675f756372      // "rcu_gp", which runs expedited grace periods
#define GRACE_THREAD 0x5f7078655f756372 // "rcu_exp_", which does since 6.9

static __always_inline u64 name_of_queue(struct pool_workqueue *pool) {
    u64 queue = (u64)BPF_CORE_READ(pool, wq);
    return read_word(queue + bpf_core_field_offset(struct workqueue_struct, name));
}

// Under PREEMPT_RT, mutexes and rwsems are built on rt_mutexes, and have none of their usual
// fields.
static __always_inline bool has_plain_locks(void) {
    return bpf_core_field_exists(((struct rw_semaphore *)0)->owner);
}

// Before 5.19.
static __always_inline bool lacks_lock_tracepoints(void) {
    return !bpf_core_type_exists(struct trace_event_raw_contention_begin);
}

// The first in an rwsem's queue and the link that ends it, as addresses of links.
static __always_inline u64 first_in_queue(struct rw_semaphore *semaphore, u64 *end) {
    if (!has_plain_locks())
        return *end = 0;
    if (bpf_core_field_exists(semaphore->wait_list)) {
        *end = (u64)semaphore + bpf_core_field_offset(semaphore->wait_list);
        u64 first = read_word(*end);
        return first == *end ? 0 : first;
    }
    u64 first = (u64)BPF_CORE_READ(semaphore, first_waiter);
    return *end = first ? first + bpf_core_field_offset(struct rwsem_waiter, list) : 0;
}

static __always_inline u64 task_in_queue(u64 link) {
    if (!has_plain_locks())
        return 0;
    link -= bpf_core_field_offset(struct rwsem_waiter, list);
    return link ? (u64)BPF_CORE_READ((struct rwsem_waiter *)link, task) : 0;
}

static __always_inline struct gendisk *disk_of(struct bio *bio) {
    return bpf_core_field_exists(bio->bi_disk) ? bio->bi_disk : bio->bi_bdev->bd_disk;
}

static __always_inline bool has_disk(struct bio *bio) {
    return bpf_core_field_exists(bio->bi_disk) ? bio->bi_disk != 0 : bio->bi_bdev != 0;
}

// Zero before 5.15.
static __always_inline u64 owner_of_socket(struct sock *socket) {
    if (!bpf_core_field_exists(socket->sk_cgrp_data.cgroup))
        return 0;
    return BPF_CORE_READ(socket, sk_cgrp_data.cgroup, kn, id);
}

// The clock of the current task's run queue, and with `stolen` what the hypervisor has taken of it.
static __always_inline u64 own_clock(u64 *stolen) {
    struct cfs_rq *queue = FIELD(current_task(), se.cfs_rq);
    struct rq *rq = FIELD(queue, rq);
    if (stolen)
        *stolen = bpf_core_field_exists(rq->prev_steal_time_rq) ? FIELD(rq, prev_steal_time_rq) : 0;
    return FIELD(rq, clock);
}
