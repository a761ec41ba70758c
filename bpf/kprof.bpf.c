// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// All probes form one object: they share the ledger and each task's state, and the kernel's BTF is
// parsed once. User space chooses which programs to load and attach.

#include "program.h"

#include "census.bpf.c"
#include "cgroup.bpf.c"
#include "counters.bpf.c"
#include "cpu.bpf.c"
#include "dentry.bpf.c"
#include "disk.bpf.c"
#include "eviction.bpf.c"
#include "exchanges.bpf.c"
#include "fadvise.bpf.c"
#include "file_lock.bpf.c"
#include "ipi.bpf.c"
#include "journal.bpf.c"
#include "lock.bpf.c"
#include "lock_functions.bpf.c"
#include "mitigation.bpf.c"
#include "network.bpf.c"
#include "oom.bpf.c"
#include "reclaim.bpf.c"
#include "sched.bpf.c"
#include "softirq.bpf.c"
#include "space.bpf.c"
#include "tables.bpf.c"
#include "workqueue.bpf.c"
#include "writeback.bpf.c"

// Last, since it calls into the probes above.
#include "tasks.bpf.c"

// The kernel grants its tracing helpers to GPL-compatible programs only.
char LICENSE[] SEC("license") = "GPL";
