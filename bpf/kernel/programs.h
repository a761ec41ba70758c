// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The code that workloads load into the kernel: BPF programs, seccomp filters and audit rules.
#pragma once
#include "tables.h"

#if defined(__TARGET_ARCH_x86)
#define NR_BPF 321
#define NR_SENDTO 44
#else
#define NR_BPF 280
#define NR_SENDTO 206
#endif

#define BPF_PROG_LOAD 5
#define AF_NETLINK 16
#define NETLINK_AUDIT 9
#define AUDIT_RULE_BYTES 1056 // the shortest message that holds one
#define COUNTED_FILTERS 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct bpf_prog_aux {
    u32 id;
    const char *attach_func_name;
};

struct bpf_prog {
    u32 jited_len;
    struct bpf_prog_aux *aux;
};

struct bpf_link {
    struct bpf_prog *prog;
    enum bpf_link_type {
        BPF_LINK_TYPE_RAW_TRACEPOINT = 1,
        BPF_LINK_TYPE_PERF_EVENT = 7,
    } type;
};

struct tracepoint {
    const char *name;
};

struct bpf_raw_event_map {
    struct tracepoint *tp;
};

struct bpf_raw_tp_link {
    struct bpf_raw_event_map *btp;
};

struct bpf_perf_link {
    struct file *perf_file;
};

struct trace_event_call {
    char *name;
};

struct perf_event {
    struct bpf_prog *prog;
    struct trace_event_call *tp_event;
};

struct seccomp_filter {
    struct seccomp_filter *prev;
    struct bpf_prog *prog;
};

#pragma clang attribute pop

struct bpf_prog_pack {};

// What counts against net.core.bpf_jit_limit. Programs share pages since 5.18.
static __always_inline u64 compiled_bytes(struct bpf_prog *program) {
    u64 unit = bpf_core_type_exists(struct bpf_prog_pack) ? 64 : fixed.page_bytes;
    return (BPF_CORE_READ(program, jited_len) + unit - 1) / unit * unit;
}

__noinline u64 bytes_of_filters(u64 address) {
    struct seccomp_filter *filter = (void *)address;
    u64 bytes = 0;
    for (int counted = 0; counted < COUNTED_FILTERS && filter; counted++) {
        bytes += compiled_bytes(BPF_CORE_READ(filter, prog));
        filter = BPF_CORE_READ(filter, prev);
    }
    return bytes;
}

// An event has either a name or a tracepoint in one place. Only the second begins with a pointer.
static __always_inline u64 name_of_event(struct perf_event *event) {
    u64 name = (u64)BPF_CORE_READ(event, tp_event, name), inner = read_word(name);
    return inner >> 56 == 0xff ? inner : name;
}

// For an anonymous file: the program that it keeps loaded, if any, and the name of its hook.
static __always_inline struct bpf_prog *program_of(struct file *file, u64 *hook) {
    u64 name = read_word((u64)BPF_CORE_READ(file, f_path.dentry, d_name.name));
    void *held = BPF_CORE_READ(file, private_data);
    if (name == *(u64 *)"bpf-prog")
        return held;
    if (name == *(u64 *)"[perf_ev" && bpf_core_field_exists(((struct perf_event *)0)->tp_event)) {
        *hook = name_of_event(held);
        return BPF_CORE_READ((struct perf_event *)held, prog);
    }
    if (name != *(u64 *)"bpf_link")
        return 0;
    struct bpf_prog *program = BPF_CORE_READ((struct bpf_link *)held, prog);
    u32 type = BPF_CORE_READ((struct bpf_link *)held, type);
    if (type == BPF_LINK_TYPE_RAW_TRACEPOINT)
        *hook = (u64)BPF_CORE_READ((struct bpf_raw_tp_link *)held, btp, tp, name);
    else if (type == BPF_LINK_TYPE_PERF_EVENT && bpf_core_type_exists(struct bpf_perf_link))
        *hook = name_of_event(BPF_CORE_READ((struct bpf_perf_link *)held, perf_file, private_data));
    else
        *hook = (u64)BPF_CORE_READ(program, aux, attach_func_name);
    return program;
}

static __always_inline bool is_audit_socket(struct file *file) {
    struct socket *outer = BPF_CORE_READ(file, private_data);
    struct sock *socket = BPF_CORE_READ(outer, sk);
    return BPF_CORE_READ(socket, sk_protocol) == NETLINK_AUDIT &&
           BPF_CORE_READ(socket, __sk_common.skc_family) == AF_NETLINK;
}
