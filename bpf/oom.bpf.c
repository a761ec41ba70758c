// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Whom the kernel kills for want of memory, and at whose limit.
// Hooks: signal_generate, mark_victim.
#include "capture.h"
#include "memory.h"
#include "kernel/tables.h"

#define SIGKILL 9
#define SEND_SIG_PRIV 1

PROGRAM("raw_tp/signal_generate", signal_sent, u64 *, ctx) {
    if ((int)ctx[0] != SIGKILL || ctx[1] != SEND_SIG_PRIV)
        return 0;
    struct task_state *state = state_of(current_task());
    if (state)
        state->last_killed = ctx[2];
    return 0;
}

// It also fires for a task that was ending anyway, to which no signal is sent. Older kernels give
// only a PID.
PROGRAM("raw_tp/mark_victim", victim_marked, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    u64 address = state ? state->last_killed : 0;
    struct task_struct *killed = (void *)address;
    if (!state || !killed || (ctx[0] != address && ctx[0] != BPF_CORE_READ(killed, pid)))
        return 0;
    state->last_killed = 0;
    raise_alarm(ALARM_SHARED_SHORTAGE);
    u64 victim = cgroup_in(party_at(address)), asker = party_of(task);
    note_memory_held(address, victim);
    note_memory_held(bpf_get_current_task(), asker);
    u32 pid = pid_here(BPF_CORE_READ(killed, group_leader));
    book(victim, memory_limit_owner(address, victim, true), meta(KIND_KILLED, 0, pid), 0, 0);
    // Not with a stack, which may be dropped just when memory is short.
    u64 name[2] = {};
    BPF_CORE_READ_STR_INTO(&name, killed, group_leader, comm);
    book(name[0], name[1], meta(KIND_KILLED_NAME, 0, pid), 0, 0);
    // The allocation that found no room.
    capture(ctx, &(struct key){asker, 0, meta(KIND_ALLOCATED, 0, 0)}, MILLISECOND, 0);
    return 0;
}
