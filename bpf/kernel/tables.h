// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Where the kernel counts the entries of its shared tables.
#pragma once
#include "core.h"

#if defined(__TARGET_ARCH_x86)
#define CALLS_THAT_FORK 56, 57, 58, 435
#define CALLS_THAT_START_INOTIFY 253, 294
#define CALLS_THAT_ADD_A_KEY 248, 249, 250
// open, openat, socket, accept, accept4, pipe2 and eventfd2.
#define CALLS_THAT_OPEN 2, 257, 41, 43, 288, 293, 290
#define NR_INOTIFY_ADD_WATCH 254
#define NR_IO_SETUP 206
#define NR_KEYCTL 250
#define CALLS_THAT_PIPE 22, 293
// seccomp, prctl and setsockopt.
#define CALLS_THAT_FILTER 317, 157, 54
#else
#define CALLS_THAT_FORK 220, 435
#define CALLS_THAT_START_INOTIFY 26
#define CALLS_THAT_ADD_A_KEY 217, 218, 219
#define CALLS_THAT_OPEN 56, 198, 202, 242, 59, 19
#define NR_INOTIFY_ADD_WATCH 27
#define NR_IO_SETUP 0
#define NR_KEYCTL 219
#define CALLS_THAT_PIPE 59
#define CALLS_THAT_FILTER 277, 167, 208
#endif

#define KEYCTL_JOIN_SESSION_KEYRING 1
#define RLIMIT_NPROC 6
#define F_SETPIPE_SZ 1031
#define USUAL_PIPE_PAGES 16
#define PIPE_PRIVILEGES (1 << 21 | 1 << 24) // CAP_SYS_ADMIN and CAP_SYS_RESOURCE
#define PTMX_DEVICE (5 << MINOR_BITS | 2)
#define MOST_PIDS (4 << 20) // a larger pids.max means none
#define PIDCG_FORKFAIL 1
#define ANON_INODE_MAGIC 0x09041934
#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define TCP_TIME_WAIT 6
#define TCP_NEW_SYN_RECV 12
#define CONNTRACK_INFO 7
#define IP_CT_NEW 2

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    u32 val;
} kuid_t;

struct ns_common {
    unsigned int inum;
};

struct net {
    struct ns_common ns;
    struct list_head list;
    struct list_head dev_base_head;
    struct net_device *loopback_dev;
};

struct nsproxy {
    struct net *net_ns;
};

struct pids_cgroup {
    struct cgroup_subsys_state css;
    atomic_long_t counter;
    atomic_long_t limit;
    atomic_long_t events_limit; // before 6.11
    atomic_long_t events_local[2];
};

struct ucounts {
    struct user_namespace *ns;
    kuid_t uid;
    atomic_long_t ucount[1];
    atomic_long_t rlimit[1]; // since 6.1
};

struct user_namespace {
    struct ns_common ns;
    struct ucounts *ucounts;
    long ucount_max[1];
    int level;
};

struct assoc_array {
    unsigned long nr_leaves_on_tree;
};

struct key___kernel {
    int serial;
    kuid_t uid;
    struct assoc_array keys;
};

struct user_struct {
    atomic_t processes; // before 5.14
    atomic_long_t pipe_bufs;
    kuid_t uid;
};

struct pipe_inode_info {
    unsigned int ring_size;
    unsigned int nr_accounted;
    struct user_struct *user;
};

typedef struct {
} kernel_cap_t;

struct cred {
    kuid_t uid;
    struct user_struct *user;
    struct ucounts *ucounts;
    struct key___kernel *session_keyring;
    struct user_namespace *user_ns;
    kernel_cap_t cap_effective;
};

struct kioctx {
    unsigned int max_reqs;
};

struct kioctx_table {
    unsigned int nr;
    struct kioctx *table[];
};

struct idr {
    struct xarray idr_rt;
    unsigned int idr_next;
};

struct inotify_group_private_data {
    struct idr idr;
    struct ucounts *ucounts;
};

struct fsnotify_group {
    struct inotify_group_private_data inotify_data;
};

struct socket {
    struct sock *sk;
};

struct net_device {
    possible_net_t nd_net;
    char name[16];
    struct list_head dev_list;
    struct netdev_queue *_tx;
    unsigned int real_num_tx_queues;
    struct Qdisc *qdisc;
    struct rtnl_link_ops *rtnl_link_ops;
};

struct sk_buff {
    struct net_device *dev;
    struct sock *sk;
    unsigned long _nfct;
    unsigned long _skb_refdst;
    int skb_iif;
    char cb[48];
    unsigned int len;
    u16 queue_mapping;
    u8 encapsulation : 1;
    __be16 protocol;
    u16 network_header;
    u16 inner_network_header;
    unsigned char *head;
};

#pragma clang attribute pop

enum ucount_type {
    UCOUNT_INOTIFY_INSTANCES,
    UCOUNT_INOTIFY_WATCHES,
    UCOUNT_RLIMIT_NPROC, // before 6.1
};

enum skb_drop_reason {
    SKB_DROP_REASON_NETFILTER_DROP,
    SKB_DROP_REASON_SOCKET_RCVBUFF,
    SKB_DROP_REASON_CPU_BACKLOG,
    SKB_DROP_REASON_QDISC_DROP,
    SKB_DROP_REASON_QDISC_OVERLIMIT,
    SKB_DROP_REASON_QDISC_CONGESTED,
    SKB_DROP_REASON_FQ_BAND_LIMIT,
    SKB_DROP_REASON_FQ_FLOW_LIMIT,
};

// The numbers change between kernels.
#define IS_REASON(reason, name)                                                                    \
    (bpf_core_enum_value_exists(enum skb_drop_reason, SKB_DROP_REASON_##name) &&                   \
     (reason) == bpf_core_enum_value(enum skb_drop_reason, SKB_DROP_REASON_##name))

static __always_inline struct pids_cgroup *pids_cgroup_of(struct task_struct *task) {
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, pids_cgrp_id))
        return 0;
    return (void *)controller_of(task, bpf_core_enum_value(enum cgroup_subsys_id, pids_cgrp_id));
}

static __always_inline u64 refused_forks(struct pids_cgroup *group) {
    if (bpf_core_field_exists(group->events_limit))
        return BPF_CORE_READ(group, events_limit.counter);
    return group ? BPF_CORE_READ(group, events_local[PIDCG_FORKFAIL].counter) : 0;
}

// Zero before 5.14.
static __always_inline struct ucounts *user_of(struct task_struct *task) {
    const struct cred *credentials = BPF_CORE_READ(task, real_cred);
    return bpf_core_field_exists(credentials->ucounts) ? BPF_CORE_READ(credentials, ucounts) : 0;
}

static __always_inline u64 count_of_user(struct ucounts *counts, u32 type) {
    if (!bpf_core_field_exists(((struct cred *)0)->ucounts))
        return 0;
    return read_word((u64)counts + bpf_core_field_offset(counts->ucount) + type * sizeof(long));
}

static __always_inline u64 limit_of_user(struct user_namespace *space, u32 type) {
    return read_word((u64)space + bpf_core_field_offset(space->ucount_max) + type * sizeof(long));
}

static __always_inline u64 processes_of_user(struct task_struct *task) {
    struct ucounts *counts = user_of(task);
    if (bpf_core_field_exists(((struct user_struct *)0)->processes))
        return BPF_CORE_READ(task, real_cred, user, processes.counter);
    if (bpf_core_field_exists(counts->rlimit))
        return BPF_CORE_READ(counts, rlimit[0].counter);
    if (!bpf_core_enum_value_exists(enum ucount_type, UCOUNT_RLIMIT_NPROC))
        return 0;
    return count_of_user(counts, bpf_core_enum_value(enum ucount_type, UCOUNT_RLIMIT_NPROC));
}

static __always_inline bool is_bound_by_pipe_limit(const struct cred *credentials) {
    u64 capabilities =
        read_word((u64)credentials + bpf_core_field_offset(credentials->cap_effective));
    return BPF_CORE_READ(credentials, user_ns, level) || !(capabilities & PIPE_PRIVILEGES);
}

// As the current task's namespace numbers it.
static __always_inline u32 pid_here(struct task_struct *task) {
    u32 level = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), thread_pid, level);
    return pid_at_level(BPF_CORE_READ(task, thread_pid), level);
}

// Zero for the small kinds of socket, which have no owner.
static __always_inline u64 cgroup_of_socket(struct sock *socket) {
    u8 state = BPF_CORE_READ(socket, __sk_common.skc_state);
    if (state == TCP_TIME_WAIT || state == TCP_NEW_SYN_RECV)
        return 0;
    return owner_of_socket(socket);
}

static __always_inline u32 network_of_socket(struct sock *socket) {
    return BPF_CORE_READ(socket, __sk_common.skc_net.net, ns.inum);
}

static __always_inline u32 network_of_packet(struct sk_buff *packet) {
    return BPF_CORE_READ(packet, dev, nd_net.net, ns.inum)
               ?: network_of_socket(BPF_CORE_READ(packet, sk));
}
