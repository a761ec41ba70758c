// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Every program times itself while user space asks for that. The kernel's own statistics would
// patch its code each time that they go on or off, and slow all other programs meanwhile.
#pragma once
#include "state.h"

#define PROGRAMS 104

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, PROGRAMS);
    __type(key, u32);
    __type(value, struct program_cost);
} kprof_costs SEC(".maps");

__noinline int begin_timing(u32 program) {
    struct program_cost *cost = bpf_map_lookup_elem(&kprof_costs, &program);
    if (cost) {
        cost->reading = control.reading;
        cost->since = bpf_ktime_get_ns();
    }
    return 0;
}

__noinline int end_timing(u32 program, u64 name, u64 rest_of_name) {
    u64 now = bpf_ktime_get_ns();
    struct program_cost *cost = bpf_map_lookup_elem(&kprof_costs, &program);
    if (!cost || !cost->reading || cost->reading != control.reading)
        return 0;
    cost->spent += elapsed(cost->since, now);
    cost->runs++;
    cost->reading = 0;
    cost->name[0] = name;
    cost->name[1] = rest_of_name;
    return 0;
}

#define LETTER(text, at) ((u64)(text "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0")[at] << (at) % 8 * 8)
#define TWO_LETTERS(text, at) (LETTER(text, at) | LETTER(text, at + 1))
#define WORD(text, at)                                                                             \
    (TWO_LETTERS(text, at) | TWO_LETTERS(text, at + 2) | TWO_LETTERS(text, at + 4) |               \
     TWO_LETTERS(text, at + 6))

// Takes the place of a program's heading.
#define PROGRAM(section, name, type, context)                                                      \
    enum {                                                                                         \
        name##_number = __COUNTER__                                                                \
    };                                                                                             \
    _Static_assert(name##_number < PROGRAMS && sizeof(#name) <= 16, "it has no room");             \
    static __always_inline int name##_body(type context);                                          \
    SEC(section) int name(type context) {                                                          \
        if (control.reading)                                                                       \
            begin_timing(name##_number);                                                           \
        name##_body(context);                                                                      \
        if (control.reading)                                                                       \
            end_timing(name##_number, WORD(#name, 0), WORD(#name, 8));                             \
        return 0;                                                                                  \
    }                                                                                              \
    static __always_inline int name##_body(type context)
