// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What differs in the second object, which is built with KPROF_LEGACY. That one is for kernels that
// lack task storage or its helpers (before 5.15), or atomics that return a value (arm64
// before 5.18).
#pragma once
#include "types.h"

// Zero where the address cannot be read.
static __always_inline u64 read_word(u64 address) {
    u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
    return word;
}

// Newer compilers would turn the builtin into the kind that returns a value.
static __always_inline void add_to(u64 *total, u64 amount) {
    asm volatile("lock *(u64 *)(%0 + 0) += %1" : : "r"(total), "r"(amount) : "memory");
}

#ifndef KPROF_LEGACY

// A global function, which the verifier checks once, though it has a pointer among its arguments.
#define TAKES_POINTERS __noinline
// For what may be reached from the current task, whose type an old verifier does not know.
#define FIELD(pointer, name) ((pointer)->name)

static __always_inline struct task_struct *current_task(void) {
    return bpf_get_current_task_btf();
}

// A pointer as a plain number, which the verifier lets us hash and compare. It sees the difference
// of two pointers as one, and the current task's address is to be had in both forms.
static __always_inline u64 address_of(const void *pointer) {
    u64 distance = (const char *)pointer - (const char *)current_task();
    barrier_var(distance);
    return distance + bpf_get_current_task();
}

static __always_inline u32 run_state(struct task_struct *task) {
    return task->__state;
}

static __always_inline u64 registers_of(struct task_struct *task) {
    return address_of((void *)bpf_task_pt_regs(task));
}

// Negative outside a system call.
static __always_inline int system_call_of(struct task_struct *task) {
    return ((struct pt_regs *)bpf_task_pt_regs(task))->SYSCALL_NUMBER;
}

static __always_inline u64 exchange(u64 *word, u64 value) {
    return __sync_lock_test_and_set(word, value);
}

static __always_inline bool replace(u64 *word, u64 expected, u64 value) {
    return __sync_val_compare_and_swap(word, expected, value) == expected;
}

static __always_inline bool try_take(u64 *flag) {
    return !exchange(flag, 1);
}

static __always_inline void give_back(u64 *flag) {
    WRITE_ONCE(*flag, 0);
}

#else

#define TAKES_POINTERS static __noinline

#define FIELD(pointer, name) BPF_CORE_READ(pointer, name)

static __always_inline struct task_struct *current_task(void) {
    return (void *)bpf_get_current_task();
}

static __always_inline u64 address_of(const void *pointer) {
    return read_word((u64)&pointer);
}

static __always_inline u32 run_state(struct task_struct *task) {
    return bpf_core_field_exists(task->__state) ? FIELD(task, __state) : FIELD(task, state);
}

static __always_inline u64 registers_of(struct task_struct *task) {
    return (u64)BPF_CORE_READ(task, stack) + fixed.kernel_stack_bytes -
           bpf_core_type_size(struct pt_regs);
}

static __always_inline int system_call_of(struct task_struct *task) {
    return BPF_CORE_READ((struct pt_regs *)registers_of(task), SYSCALL_NUMBER);
}

// These two are not atomic. A sweep that meets the end of a wait within nanoseconds books it twice.
static __always_inline u64 exchange(u64 *word, u64 value) {
    u64 before = READ_ONCE(*word);
    WRITE_ONCE(*word, value);
    return before;
}

static __always_inline bool replace(u64 *word, u64 expected, u64 value) {
    if (READ_ONCE(*word) != expected)
        return false;
    WRITE_ONCE(*word, value);
    return true;
}

static __always_inline void give_back(u64 *flag) {
    add_to(flag, -1);
}

static __always_inline bool try_take(u64 *flag) {
    add_to(flag, 1);
    if (READ_ONCE(*flag) == 1)
        return true;
    give_back(flag);
    return false;
}

#endif
