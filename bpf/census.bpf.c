// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What each process and each open file holds of the shared tables. It takes none of their locks.
// Hooks: the iterators over tasks and over their files.
#include "held.h"
#include "kernel/programs.h"
#include "limits.h"
#include "owners.h"

#define AIO_CONTEXTS 32
#define NODE_SLOTS 64

// Of many contexts, evenly spread ones stand for the rest.
__noinline u64 aio_requests_of(u64 address) {
    struct kioctx_table *contexts = (void *)address;
    u64 length = BPF_CORE_READ(contexts, nr), stride = length / AIO_CONTEXTS ?: 1, requests = 0;
    for (u64 step = 0; step < AIO_CONTEXTS && step < length; step++) {
        u64 slot = address + bpf_core_field_offset(contexts->table) + step * stride * sizeof(u64);
        requests += BPF_CORE_READ((struct kioctx *)read_word(slot), max_reqs) * stride;
    }
    return requests;
}

PROGRAM("iter/task", count_processes, struct bpf_iter__task *, ctx) {
    struct seq_file *output = ctx->meta->seq;
    struct task_struct *task = ctx->task;
    if (!task || task->pid != task->tgid || is_kernel_thread(task))
        return 0;
    struct counted_process process = {
        .party = party_of(task),
        .pid = pid_here(task),
        .threads = BPF_CORE_READ(task, signal, nr_threads),
        .network = BPF_CORE_READ(task, nsproxy, net_ns, ns.inum),
    };
    const struct cred *credentials = BPF_CORE_READ(task, real_cred);
    struct ucounts *user = user_of(task);
    fill_of_pids(address_of(task), &process.pids);
    fill_of_processes(task, &process.user_processes);
    fill_of_inotify(user, TABLE_INOTIFY_INSTANCES, &process.inotify_instances);
    fill_of_inotify(user, TABLE_INOTIFY_WATCHES, &process.inotify_watches);
    if (process.pids.limit) {
        struct pids_cgroup *group = pids_cgroup_of(task);
        process.pids_cgroup = party_of_cgroup(BPF_CORE_READ(group, css.cgroup));
        process.refused_forks = refused_forks(group);
    }
    if (bpf_core_field_exists(task->mm->ioctx_table))
        process.aio_requests = aio_requests_of((u64)BPF_CORE_READ(task, mm, ioctx_table));
    if (bpf_core_field_exists(credentials->session_keyring)) {
        struct key___kernel *keyring = BPF_CORE_READ(credentials, session_keyring);
        process.keyring = BPF_CORE_READ(keyring, serial);
        process.keyring_owner = BPF_CORE_READ(keyring, uid.val);
        process.keys = BPF_CORE_READ(keyring, keys.nr_leaves_on_tree);
    }
    process.pipe_pages = (struct fill){BPF_CORE_READ(credentials, uid.val),
                                       BPF_CORE_READ(credentials, user, pipe_bufs.counter),
                                       is_bound_by_pipe_limit(credentials)};
    if (bpf_core_field_exists(task->seccomp.filter)) {
        process.filter = (u64)BPF_CORE_READ(task, seccomp.filter);
        process.filter_bytes = bytes_of_filters(process.filter);
    }
    bpf_seq_write(output, &process, sizeof(process));
    return 0;
}

// Exact up to 4,096. Beyond, the lower nodes of the tree are taken to be full.
__noinline u64 watches_of(u64 address) {
    struct fsnotify_group *group = (void *)address;
    u64 head = (u64)BPF_CORE_READ(group, inotify_data.idr.idr_rt.xa_head), watches = 0;
    struct xa_node *root = as_node(head);
    if (!root || !BPF_CORE_READ(root, shift))
        return root ? BPF_CORE_READ(root, count) : head != 0;
    for (u64 slot = 0; slot < NODE_SLOTS; slot++) {
        struct xa_node *node = (void *)(slot_of(root, slot) - 2);
        watches += (u64)BPF_CORE_READ(node, count) << BPF_CORE_READ(node, shift) % 64;
    }
    return min(watches, BPF_CORE_READ(group, inotify_data.idr.idr_next));
}

static __always_inline bool is_inotify(struct file *file, struct inode *inode) {
    return BPF_CORE_READ(inode, i_sb, s_magic) == ANON_INODE_MAGIC &&
           read_word((u64)BPF_CORE_READ(file, f_path.dentry, d_name.name)) == *(u64 *)"inotify";
}

static __always_inline void describe_inotify(struct fsnotify_group *group,
                                             struct counted_file *counted) {
    struct ucounts *user = BPF_CORE_READ(group, inotify_data.ucounts);
    struct fill instances = {}, watches = {};
    fill_of_inotify(user, TABLE_INOTIFY_INSTANCES, &instances);
    fill_of_inotify(user, TABLE_INOTIFY_WATCHES, &watches);
    counted->kind = FILE_INOTIFY;
    counted->instance_scope = instances.scope;
    counted->watch_scope = watches.scope;
    counted->amount = watches_of((u64)group);
}

static __always_inline void describe_socket(struct sock *socket, struct counted_file *counted) {
    u16 family = BPF_CORE_READ(socket, __sk_common.skc_family);
    if (family != AF_INET && family != AF_INET6)
        return;
    counted->kind = FILE_SOCKET;
    counted->network = network_of_socket(socket);
    counted->protocol = BPF_CORE_READ(socket, sk_protocol);
    counted->port = BPF_CORE_READ(socket, __sk_common.skc_num);
    counted->amount =
        (u32)(BPF_CORE_READ(socket, sk_backlog.rmem_alloc.counter) +
              BPF_CORE_READ(socket, sk_wmem_queued) + BPF_CORE_READ(socket, sk_forward_alloc));
}

static __always_inline void describe_pipe(struct pipe_inode_info *pipe,
                                          struct counted_file *counted) {
    counted->kind = FILE_PIPE;
    counted->identity = (u64)pipe;
    counted->instance_scope = BPF_CORE_READ(pipe, user, uid.val);
    counted->amount = BPF_CORE_READ(pipe, nr_accounted);
}

static __always_inline void describe_program(struct file *file, struct counted_file *counted) {
    u64 hook = 0;
    struct bpf_prog *program = program_of(file, &hook);
    if (!program)
        return;
    counted->kind = FILE_PROGRAM;
    counted->program = BPF_CORE_READ(program, aux, id);
    counted->amount = compiled_bytes(program);
    bpf_probe_read_kernel_str(counted->hook, sizeof(counted->hook), (void *)hook);
}

// It also finds who has the file locks that are older than the recording, and the files that grow.
PROGRAM("iter/task_file", count_files, struct bpf_iter__task_file *, ctx) {
    struct seq_file *output = ctx->meta->seq;
    struct task_struct *task = ctx->task;
    struct file *file = ctx->file;
    u32 kinds = control.counted_files;
    if (!task && (kinds & FILE_WRITTEN))
        update_all_held();
    if (!task || !file)
        return 0;
    if ((kinds & FILE_WRITTEN) &&
        (BPF_CORE_READ(file, f_mode) & FMODE_WRITE || !BPF_CORE_READ(file, f_inode, i_nlink)))
        follow_file(address_of(task), address_of(file), UNKNOWN_AMOUNT, false);
    struct counted_file counted = {party_of(task), address_of(file), .kind = FILE_OTHER};
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    void *private_data = BPF_CORE_READ(file, private_data);
    if (BPF_CORE_READ(inode, i_flctx) && !known_owner(counted.identity))
        remember_owner(counted.identity, counted.party);
    u32 type = BPF_CORE_READ(inode, i_mode) & FILE_TYPE;
    if (type == PIPE_FILE && kinds & FILE_PIPE)
        describe_pipe(private_data, &counted);
    else if (type == CHARACTER_FILE && BPF_CORE_READ(inode, i_rdev) == PTMX_DEVICE)
        counted.kind = FILE_PTY;
    else if (type == SOCKET_FILE)
        describe_socket(BPF_CORE_READ((struct socket *)private_data, sk), &counted);
    else if (bpf_core_type_exists(struct inotify_group_private_data) && is_inotify(file, inode))
        describe_inotify(private_data, &counted);
    else if (kinds & FILE_PROGRAM && BPF_CORE_READ(inode, i_sb, s_magic) == ANON_INODE_MAGIC)
        describe_program(file, &counted);
    if (counted.kind & kinds)
        bpf_seq_write(output, &counted, sizeof(counted));
    return 0;
}
