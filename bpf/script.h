// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// The current thread's Python or Ruby frames, as addresses that user space names later.
//
// User memory is only ever read into the task's state, which is in a slab. For any other buffer,
// hardened usercopy on some kernels takes a lock that the interrupted code may hold.
#pragma once
#include "state.h"

#define SEARCHED_THREADS 256
// The loop is cut in two, so that the verifier goes through few rounds of each.
#define STEPS_AT_ONCE 16
// How far below the thread pointer a C library keeps what `pthread_self` returns.
#define THREAD_BYTES 4096
#define POINTER_TAGS 7ULL

struct walk {
    struct interpreter layout;
    u64 thread_pointer;
    u64 candidate;
    u64 first_thread;
    u64 searched;
    u64 frame;
    u64 end;
    u64 most_frames;
    u64 interrupted[USER_WORDS];
    struct tag_with_script sent;
};

#ifdef KPROF_LEGACY

// The walk is too long for a verifier that must follow each call anew.
static __always_inline struct interpreter *own_interpreter(void) {
    return 0;
}

static __always_inline void walk_script(struct walk *walk, u32 most_frames) {
}

static __always_inline void inherit_interpreter(struct task_struct *child) {
}

#else

// For each process that user space has found an interpreter in.
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct interpreter);
} kprof_scripts SEC(".maps");

static __always_inline u64 user_word(struct task_state *state, u64 address) {
    bpf_probe_read_user(state->user_words, sizeof(u64), (void *)address);
    return state->user_words[0];
}

static __always_inline u64 word_at(struct task_state *state, u64 offset) {
    offset /= sizeof(u64);
    barrier_var(offset);
    return offset < USER_WORDS ? state->user_words[offset] : 0;
}

// The thread that it was last time is tried before the list.
static __always_inline bool try_thread(struct walk *walk, struct task_state *state) {
    const struct interpreter *layout = &walk->layout;
    u64 thread = walk->candidate;
    u64 native = layout->native ? user_word(state, thread + layout->native) : thread;
    if (walk->thread_pointer - user_word(state, native + layout->thread_id) < THREAD_BYTES) {
        u64 context = layout->context ? user_word(state, thread + layout->context) : thread;
        walk->frame = user_word(state, context + layout->frame);
        if (layout->stride)
            walk->end = user_word(state, context) + user_word(state, context + 8) * sizeof(u64);
        state->script_thread = thread;
        if (walk->frame)
            return true;
    }
    if (!walk->searched++)
        return walk->candidate = walk->first_thread = user_word(state, layout->threads);
    walk->candidate = user_word(state, thread + layout->next_thread);
    return walk->candidate && walk->candidate != walk->first_thread &&
           walk->searched < SEARCHED_THREADS;
}

static __always_inline bool take_frame(struct walk *walk, struct task_state *state) {
    const struct interpreter *layout = &walk->layout;
    u64 depth = walk->sent.depth, bytes = layout->frame_bytes;
    barrier_var(depth);
    barrier_var(bytes);
    if (depth >= SCRIPT_FRAMES || bytes > sizeof(state->user_words) || walk->frame >= walk->end ||
        bpf_probe_read_user(state->user_words, bytes, (void *)walk->frame))
        return false;
    walk->sent.frames[depth] = (struct script_frame){word_at(state, layout->code) & ~POINTER_TAGS,
                                                     word_at(state, layout->position)};
    walk->sent.depth = depth + 1;
    walk->frame = layout->stride ? walk->frame + layout->stride : word_at(state, layout->caller);
    return walk->frame && depth + 1 < walk->most_frames;
}

// These two return whether there is more to do.
__noinline int script_step(struct walk *walk) {
    struct task_state *state = state_of(current_task());
    if (!walk || !state)
        return false;
    return walk->frame ? take_frame(walk, state) : try_thread(walk, state);
}

__noinline int script_steps(struct walk *walk) {
    for (int step = 0; step < STEPS_AT_ONCE; step++)
        if (!script_step(walk))
            return false;
    return true;
}

static __always_inline struct interpreter *own_interpreter(void) {
    return bpf_task_storage_get(&kprof_scripts, current_task()->group_leader, 0, 0);
}

__noinline int walk_script(struct walk *walk, u32 most_frames) {
    struct task_struct *task = current_task();
    struct interpreter *layout = own_interpreter();
    struct task_state *state = layout ? state_of(task) : 0;
    if (!walk || !layout || !state)
        return 0;
    // It may have interrupted a walk of the same task.
    __builtin_memcpy(walk->interrupted, state->user_words, sizeof(walk->interrupted));
    walk->layout = *layout;
    walk->thread_pointer = BPF_CORE_READ(task, THREAD_POINTER);
    walk->candidate = state->script_thread;
    walk->searched = walk->frame = 0;
    walk->end = ~0ULL;
    walk->most_frames = most_frames;
    for (int step = 0; step < SEARCHED_THREADS + SCRIPT_FRAMES; step += STEPS_AT_ONCE)
        if (!script_steps(walk))
            break;
    __builtin_memcpy(state->user_words, walk->interrupted, sizeof(walk->interrupted));
    return 0;
}

// A forked worker has its interpreter at its parent's addresses.
static __always_inline void inherit_interpreter(struct task_struct *child) {
    struct interpreter *layout = own_interpreter();
    if (layout && child->pid == child->tgid)
        bpf_task_storage_get(&kprof_scripts, child, layout, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

#endif
