// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Times each request on a socket from its arrival to its reply. A thread of the server works for
// the client that it last read from, until it answers, reads again or sleeps.
// Hooks: sk_data_ready, sock_recv_length, sock_send_length.
#include "capture.h"
#include "kernel/sockets.h"
#include "serving.h"

#define EXCHANGES 16384
// A request that is set aside for so long is a long poll, and its client is idle.
#define LONG_POLL (SECOND / 2)
#define WAY_BACK (100 * MICROSECOND)

// A request that has had no reply yet. An idle connection takes no room.
struct exchange {
    u64 key;
    u64 asked_at;
    u64 read_at;
    u64 reader;
    u32 rounds; // of the reader, as it read
    u32 sleeps;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, EXCHANGES);
    __type(key, u32);
    __type(value, struct exchange);
} kprof_exchanges SEC(".maps");

static __always_inline struct exchange *exchange_slot(u64 key) {
    u32 index = hash(key) % EXCHANGES;
    return bpf_map_lookup_elem(&kprof_exchanges, &index);
}

static __always_inline struct exchange *exchange_of(u64 key) {
    struct exchange *exchange = exchange_slot(key);
    bool is_it = exchange && exchange->key == key && exchange->asked_at >= control.exchanges_since;
    return is_it ? exchange : 0;
}

static __always_inline void open_exchange(u64 key, u64 now) {
    struct exchange *exchange = exchange_slot(key);
    if (!exchange)
        return;
    if (exchange->key && exchange->key != key && elapsed(exchange->asked_at, now) < SECOND)
        count_drop(DROP_EXCHANGE);
    *exchange = (struct exchange){key, now};
}

// Under which a client's socket finds the daemon that reads from it.
static __always_inline u64 answerer_of(u64 conversation) {
    return conversation ^ 1;
}

// Ends the current thread's turn, and goes on with another conversation.
__noinline int turn_to(u64 next, u64 answered, u64 daemon, u64 now) {
    struct task_struct *task = current_task();
    struct server *server = own_server(control.exchanges_since, now);
    if (!server)
        return 0;
    struct task_state *state = server->oldest == now ? state_of(task) : 0;
    if (state) {
        count_earlier_work(task, state, daemon);
        state->earlier_run = 0;
    }
    bool has_slept = FIELD(task, nvcsw) != server->sleeps;
    u64 length = elapsed(server->since, now), served = server->serving;
    u64 awake = length - min(elapsed(server->delayed, run_delay_of(task)), length);
    // The rest of a long reply is its client's too, and so is the way back to the next request.
    if (!served && !has_slept)
        served = answered ?: awake < WAY_BACK ? server->answered : SERVES_NOBODY;
    u64 client = served > SERVES_SEVERAL ? known_owner(served) : 0;
    u64 turn = served == SERVES_NOBODY
                   ? SLIGHT | turn_of(PART_ITSELF, 0)
                   : turn_of(served == SERVES_SEVERAL ? PART_SHARED : PART_CLIENT, client);
    u64 worked =
        has_slept ? min(elapsed(server->ran, FIELD(task, se.sum_exec_runtime)), awake) : awake;
    end_turn(server, turn, server->since + worked);
    if (has_slept) {
        server->dozed_at = server->since + worked;
        end_turn(server, SLIGHT | turn, server->since + awake);
    }
    end_starved_turn(server, daemon, has_slept ? 0 : client, worked, length - awake, now);
    if (served > SERVES_SEVERAL)
        book_work(daemon, client, wait_for(daemon, CHANNEL_STREAM),
                  elapsed(elapsed(server->ran, server->booked_run), worked));
    server->rounds += next && !server->serving;
    server->serving = next;
    server->answered = answered;
    settle_accounts(server, now);
    return 0;
}

// A client's datagram has its reply. The daemon's thread is still sending that.
__noinline int end_query(u64 socket) {
    struct exchange *exchange = exchange_of(socket);
    if (!exchange)
        return 0;
    u64 asked_at = exchange->asked_at, victim = known_owner(socket), thread = own_thread();
    exchange->key = 0;
    struct server *server = server_of(thread);
    struct task_struct *task = current_task();
    if (!server || !victim || !IS_AMONG(system_call_of(task), CALLS_THAT_WRITE))
        return 0;
    u64 daemon = party_of(task), what = wait_for(daemon, CHANNEL_DATAGRAM);
    if (daemon == victim)
        return 0;
    // If it has slept since, it may have been waiting for an answer of its own.
    u64 waited = elapsed(asked_at, bpf_ktime_get_ns());
    bool has_slept = server->dozed_at > asked_at + WAY_BACK;
    if (has_slept && waited >= LONG_POLL)
        return 0;
    u64 lost = split_among_turns(thread, victim, what | meta(0, has_slept ? FLAG_STANDBY : 0, 0),
                                 asked_at, server->since);
    u64 starved = min(elapsed(server->delayed, run_delay_of(task)), elapsed(lost, waited));
    lost += book_turn(victim, turn_of(PART_STARVED, 0), what, starved, starved);
    book_part(victim, turn_of(PART_OWN, 0), what, elapsed(lost, waited), 0);
    book_work(daemon, 0, what, 0);
    return 0;
}

PROGRAM("raw_tp/sk_data_ready", socket_ready, u64 *, ctx) {
    struct sock *socket = (void *)ctx[0];
    struct endpoint end = {};
    find_endpoint(ctx[0], &end, false);
    if (end.side == SIDE_CLIENT && end.is_datagram)
        return end_query(ctx[0]);
    if (end.side != SIDE_SERVER)
        return 0;
    if (end.is_datagram) {
        struct cpu_state *cpu = this_cpu();
        if (cpu) {
            cpu->delivered_to = ctx[0];
            cpu->delivered_by = own_thread();
        }
        return 0;
    }
    // The end of a TCP stream is announced in the same way.
    if (BPF_CORE_READ(socket, __sk_common.skc_state) != TCP_ESTABLISHED)
        return 0;
    u64 key = ctx[0] ^ end.conversation << 1;
    struct exchange *exchange = exchange_of(key);
    // A socket that was closed unread may have left its address to this one.
    bool is_unix = BPF_CORE_READ(socket, __sk_common.skc_family) == AF_UNIX;
    if (exchange && !exchange->read_at &&
        (!is_unix || BPF_CORE_READ(socket, sk_receive_queue.qlen) > 1))
        return 0;
    if (exchange && exchange->read_at)
        count(known_owner(answerer_of(end.conversation)), meta(KIND_RESPONSE, FLAG_MISS, 0), 0);
    open_exchange(key, bpf_ktime_get_ns());
    return 0;
}

PROGRAM("raw_tp/sock_recv_length", socket_read, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct endpoint end = {};
    if ((int)ctx[1] <= 0 || (ctx[2] & (MSG_PEEK | MSG_ERRQUEUE)) || is_kernel_thread(task))
        return 0;
    find_endpoint(ctx[0], &end, false);
    // A quick reply comes before the call that asked for it has returned.
    struct exchange *exchange = end.is_datagram ? exchange_of(ctx[0]) : 0;
    if (exchange)
        exchange->key = 0;
    if (end.side != SIDE_SERVER)
        return 0;
    u64 now = bpf_ktime_get_ns(), daemon = party_of(task), thread = own_thread();
    remember_owner(answerer_of(end.conversation), daemon);
    turn_to(end.is_datagram ? SERVES_SEVERAL : end.conversation, 0, daemon, now);
    struct server *server = server_of(thread);
    exchange = end.is_datagram ? 0 : exchange_of(ctx[0] ^ end.conversation << 1);
    if (server && exchange && !exchange->read_at)
        *exchange = (struct exchange){exchange->key, exchange->asked_at, now,
                                      thread,        server->rounds,     server->sleeps};
    return 0;
}

__noinline int end_exchange(u64 key, u64 victim, u64 daemon, u64 now) {
    struct exchange *slot = exchange_of(key);
    if (!slot || !slot->read_at)
        return 0;
    struct exchange asked = *slot;
    slot->key = 0;
    u64 waited = elapsed(asked.asked_at, now), thread = own_thread();
    count(daemon, meta(KIND_RESPONSE, 0, rounded_micros(waited)), 0);
    struct server *server = server_of(thread);
    if (!victim || victim == daemon || !server)
        return 0;

    u64 what = wait_for(daemon, CHANNEL_STREAM), served = elapsed(asked.read_at, now), lost = 0;
    u64 queued = elapsed(asked.asked_at, asked.read_at);
    queued -=
        min(split_among_turns(asked.reader, victim, what, asked.asked_at, asked.read_at), queued);
    // Others' turns hold up a reply that is ready, but not one that the thread has set aside.
    bool is_same = asked.reader == thread, is_at_hand = is_same && asked.rounds == server->rounds;
    bool is_at_work = is_at_hand && asked.sleeps == (u32)server->sleeps;
    if (is_at_hand && (is_at_work || served < LONG_POLL))
        lost = split_among_turns(thread, victim, what | meta(0, is_at_work ? 0 : FLAG_STANDBY, 0),
                                 asked.read_at, now);
    if (is_at_work)
        queued += elapsed(lost, served);
    else if (served < LONG_POLL)
        book_part(victim, turn_of(is_same ? PART_ASIDE : PART_HANDED, 0), what,
                  elapsed(lost, served), 0);
    book_part(victim, turn_of(PART_OWN, 0), what, queued, 0);
    return 0;
}

// Returns the daemon that a client has just sent to, if that is known.
__noinline u64 on_asked(u64 conversation, u64 is_datagram, u64 client, u64 bytes) {
    remember_owner(conversation, client);
    if (!is_datagram)
        return known_owner(answerer_of(conversation));
    struct cpu_state *cpu = this_cpu();
    if (!cpu || cpu->delivered_by != own_thread())
        return 0;
    cpu->delivered_by = 0;
    u64 daemon = known_owner(answerer_of(cpu->delivered_to));
    if (!daemon)
        return 0;
    book_work(daemon, client, wait_for(daemon, CHANNEL_DATAGRAM), bytes);
    open_exchange(conversation, bpf_ktime_get_ns());
    return daemon;
}

PROGRAM("raw_tp/sock_send_length", socket_sent, u64 *, ctx) {
    struct task_struct *task = current_task();
    struct endpoint end = {};
    if ((int)ctx[1] <= 0 || is_kernel_thread(task))
        return 0;
    find_endpoint(ctx[0], &end, true);
    u64 party = party_of(task);
    if (end.side == SIDE_CLIENT) {
        u64 daemon = on_asked(end.conversation, end.is_datagram, party, (u32)ctx[1]);
        if (daemon != party)
            book_with_stack(ctx, party, daemon, meta(KIND_ASKED, 0, 0), 0, EVENT_WEIGHT);
    } else if (end.side == SIDE_SERVER) {
        u64 now = bpf_ktime_get_ns();
        turn_to(SERVES_NOBODY, end.is_datagram ? SERVES_SEVERAL : end.conversation, party, now);
        if (!end.is_datagram)
            end_exchange(ctx[0] ^ end.conversation << 1, known_owner(end.conversation), party, now);
    }
    return 0;
}
