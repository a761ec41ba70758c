// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Whom each thread of a daemon worked for lately, and the split of a client's wait among them.
#pragma once
#include "owners.h"
#include "stalls.h"

#define SERVERS 1024
#define SERVED_TURNS 32
// Of a turn that counts as a loss only if it is long: a wake-up or a pass of an event loop is not.
#define SLIGHT (1ULL << 63)
#define SERVES_NOBODY 0
#define SERVES_SEVERAL 1 // a socket for datagrams does not tell whose each is

// A collision forgets the other thread's turns.
struct server {
    u64 thread;
    u64 since;    // the end of its last turn
    u64 serving;  // a conversation
    u64 answered; // the one that it has just sent to
    // The scheduler's accounts then.
    u64 ran;
    u64 delayed;
    u64 sleeps;
    // The first two when a sweep last booked them.
    u64 booked_run;
    u64 booked_delay;
    u64 dozed_at; // when its last sleep began
    u32 rounds;   // how often it has gone back from answering to reading
    u32 latest;
    u64 oldest; // when its first turn began
    struct served {
        u64 what; // a part in the place of an activity, and a client
        u64 end;
    } turns[SERVED_TURNS];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, SERVERS);
    __type(key, u32);
    __type(value, struct server);
} kprof_servers SEC(".maps");

static __always_inline struct server *server_slot(u64 thread) {
    u32 index = hash(thread) % SERVERS;
    return bpf_map_lookup_elem(&kprof_servers, &index);
}

static __always_inline struct server *server_of(u64 thread) {
    struct server *server = server_slot(thread);
    return server && server->thread == thread ? server : 0;
}

// With its id, since a later thread may have the same address.
static __always_inline u64 thread_key(u64 task, u64 id) {
    return task ^ id << 48;
}

static __always_inline u64 own_thread(void) {
    return thread_key(bpf_get_current_task(), bpf_get_current_pid_tgid());
}

static __always_inline void settle_accounts(struct server *server, u64 now) {
    struct task_struct *task = current_task();
    server->since = now;
    server->ran = FIELD(task, se.sum_exec_runtime);
    server->delayed = run_delay_of(task);
    server->sleeps = FIELD(task, nvcsw);
}

// The current thread's. What it had from before `valid_from` is forgotten.
static __always_inline struct server *own_server(u64 valid_from, u64 now) {
    u64 thread = own_thread();
    struct server *server = server_slot(thread);
    if (server && (server->thread != thread || server->since < valid_from)) {
        server->thread = thread;
        server->serving = server->answered = SERVES_NOBODY;
        server->oldest = now;
        server->booked_run = server->booked_delay = 0;
        server->turns[server->latest % SERVED_TURNS] = (struct served){0, now};
        settle_accounts(server, now);
    }
    return server;
}

static __always_inline u64 turn_of(enum part part, u64 client) {
    return (u64)part << ACTIVITY_SHIFT | client;
}

static __always_inline void end_turn(struct server *server, u64 what, u64 end) {
    struct served *last = &server->turns[server->latest % SERVED_TURNS];
    if (end <= last->end)
        return;
    if (last->what != what)
        last = &server->turns[++server->latest % SERVED_TURNS];
    *last = (struct served){what, end};
}

// The key of a wait, but for its part. `known_as` is the daemon, or its pipe if it has several.
static __always_inline u64 wait_for(u64 known_as, enum channel channel) {
    return meta(KIND_DAEMON_WAIT, channel << CHANNEL_SHIFT, hash(known_as));
}

// `spent` is a time, but for datagrams their bytes. `wait` is the key of a wait for that daemon.
static __always_inline void book_work(u64 daemon, u64 client, u64 wait, u64 spent) {
    book(daemon, client, wait - KIND_DAEMON_WAIT + KIND_DAEMON_WORK, spent, 0);
}

static __always_inline void count_delay(u64 daemon, u64 length) {
    if (length)
        count(daemon, meta(KIND_DAEMON_WORK, FLAG_THROTTLED, 0), length);
}

// For the sweep: a request may outlast many slices, and others wait behind it in each.
__noinline int settle_open_work(u64 thread, u64 daemon, u64 ran, u64 delayed) {
    struct server *server = server_of(thread);
    if (!server || server->serving <= SERVES_SEVERAL || server->since < control.exchanges_since)
        return 0;
    u64 worked = elapsed(max(server->ran, server->booked_run), ran);
    count_delay(daemon, elapsed(max(server->delayed, server->booked_delay), delayed));
    server->booked_run = ran;
    server->booked_delay = delayed;
    if (worked)
        book_work(daemon, known_owner(server->serving), wait_for(daemon, CHANNEL_STREAM), worked);
    return 0;
}

// As the hooks are attached. A thread that is running may be in the middle of a request.
static __always_inline void begin_earlier_work(struct task_struct *task, struct task_state *state) {
    state->earlier_run = run_state(task) ? 0 : task->se.sum_exec_runtime;
    state->earlier_sleeps = task->nvcsw;
}

// No request that came later has a part in it until the thread sleeps or uses a socket.
static __always_inline void count_earlier_work(struct task_struct *task, struct task_state *state,
                                               u64 daemon) {
    u64 from = state->earlier_run, ran = FIELD(task, se.sum_exec_runtime);
    if (!from)
        return;
    bool has_slept = (u32)FIELD(task, nvcsw) != state->earlier_sleeps;
    state->earlier_run = has_slept ? 0 : ran;
    if (!has_slept)
        count(daemon, meta(KIND_DAEMON_WORK, FLAG_MISS, 0), elapsed(from, ran));
}

// It is no loss where it is only the wake-up of an idle CPU, which user space can tell. To others,
// it is a part of the turn of a client whose work was long beside it.
static __always_inline void end_starved_turn(struct server *server, u64 daemon, u64 client,
                                             u64 worked, u64 length, u64 end) {
    if (!length)
        return;
    end_turn(server,
             turn_of(PART_STARVED, worked >= max(length / 4, SHORTEST_STALL / 2) ? client : 0),
             end);
    count_delay(daemon, elapsed(elapsed(server->delayed, server->booked_delay), length));
}

// `whole` is the wait that it is a part of.
static __always_inline void book_part(u64 victim, u64 turn, u64 what, u64 length, u64 whole) {
    u32 part = turn >> ACTIVITY_SHIFT & 7,
        stall = whole >= SHORTEST_STALL && part > PART_HANDED ? of_length(whole) : 0;
    if (length)
        book(victim, acting(ACTIVITY_OWN, turn), what | meta(0, classed(part) | stall, 0), length,
             0);
}

// Books what one turn took of a wait, unless that is no loss, and returns it.
__noinline u64 book_turn(u64 victim, u64 turn, u64 what, u64 length, u64 whole) {
    bool counts_others = !(what & meta(0, FLAG_STANDBY, 0));
    u64 client = acting(ACTIVITY_OWN, turn);
    if (turn >> ACTIVITY_SHIFT == PART_STARVED)
        turn = client && client != victim && counts_others ? turn_of(PART_CLIENT, client)
                                                           : turn_of(PART_STARVED, 0);
    u32 part = turn >> ACTIVITY_SHIFT & 7;
    bool is_own = part == PART_OWN || turn % SLIGHT == turn_of(PART_CLIENT, victim);
    bool is_excused = !counts_others && part != PART_STARVED;
    if (is_own || is_excused || ((turn & SLIGHT) && length < SHORTEST_STALL))
        return 0;
    book_part(victim, turn, what & ~meta(0, FLAG_STANDBY, 0), length, whole);
    return length;
}

// Books the turns of one thread between two moments, and returns how much of that was lost. With
// FLAG_STANDBY in `what`, only its waits for a CPU count.
__noinline u64 split_among_turns(u64 thread, u64 victim, u64 what, u64 begin, u64 end) {
    struct server *server = server_of(thread);
    u64 lost = 0, whole = elapsed(begin, end), reached = end;
    for (u32 back = 0; server && back < SERVED_TURNS - 1; back++) {
        struct served *turn = &server->turns[(server->latest - back) % SERVED_TURNS];
        if (turn->end <= begin || turn->end <= server->oldest)
            break;
        reached = server->turns[(server->latest - back - 1) % SERVED_TURNS].end;
        s64 length = min(turn->end, end) - max(reached, begin);
        lost += book_turn(victim, turn->what, what, length & ~(length >> 63), whole);
    }
    // What the thread has forgotten goes by its clients' shares.
    if (!server || reached <= server->oldest || begin >= server->since)
        return lost;
    return lost + book_turn(victim, (reached < end ? 0 : SLIGHT) | turn_of(PART_SHARED, 0), what,
                            elapsed(begin, min(reached, end)), whole);
}
