// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Whose each block request is, how long it takes, and which sleepers it wakes. Devices that pass
// bios on, such as partitions, md and most of the device mapper, make no requests of their own.
// Hooks: block_getrq, the merges of bios, block_rq_complete, sched_waking.
#include "capture.h"
#include "dirtied.h"
#include "handoff.h"

#define REQUESTS 16384
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1

// By its first bio. A collision leaves a request with no owner.
struct open_request {
    u64 bio;
    u64 since;
    u64 owner;
    u32 disk;
    u8 operation;
    u8 submission;
    bool is_counted;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, REQUESTS);
    __type(key, u32);
    __type(value, struct open_request);
} kprof_requests SEC(".maps");

static __always_inline struct open_request *request_slot(u64 bio) {
    u32 index = hash(bio) % REQUESTS;
    return bpf_map_lookup_elem(&kprof_requests, &index);
}

static __always_inline u64 io_cgroup_of(struct task_struct *task) {
    u32 io = bpf_core_enum_value(enum cgroup_subsys_id, io_cgrp_id);
    return party_of_cgroup(BPF_CORE_READ(controller_of(task, io), cgroup));
}

// Zero for the root, where the kernel puts all that it cannot tell apart.
static __always_inline u64 io_cgroup_in(struct bio *bio) {
    if (!bpf_core_field_exists(bio->bi_blkg) || !bio->bi_blkg->blkcg->css.parent)
        return 0;
    return party_of_cgroup(BPF_CORE_READ(bio, bi_blkg, blkcg, css.cgroup));
}

// Fills in what the bio itself tells. The owner is who dirtied its pages, if that is known.
static __always_inline void describe(struct bio *bio, u32 bytes, struct open_request *request) {
    struct gendisk *disk = disk_of(bio);
    request->disk = disk->major << MINOR_BITS | disk->first_minor;
    u8 operation = bio->bi_opf;
    request->operation = operation == REQ_OP_READ ? OPERATION_READ : OPERATION_OTHER;
    if (operation != REQ_OP_WRITE || !bytes)
        return;
    request->owner = known_owner(mapping_of(BPF_CORE_READ(bio, bi_io_vec, bv_page)));
    request->operation = request->owner ? OPERATION_BUFFERED : OPERATION_WRITE;
}

static __always_inline struct key key_of(enum kind kind, const struct open_request *request,
                                         u32 bytes) {
    // A discard's size says little of its cost.
    u32 size = request->operation == OPERATION_OTHER || !bytes ? 0 : bytes - 1;
    return (struct key){cgroup_in(request->owner) ?: ROOT_CGROUP_ID, request->owner,
                        meta(kind, classed(request->operation) | of_length(size), request->disk)};
}

// Direct I/O has its file behind its private data, but other bios have anything there.
static __always_inline struct file *file_behind(struct bio *bio, struct task_struct *task) {
    struct file *file = (void *)read_word(read_word((u64)BPF_CORE_READ(bio, bi_private)));
    u64 magic = BPF_CORE_READ(file, f_inode, i_sb, s_magic);
    bool is_file = magic == EXT4_MAGIC || magic == XFS_MAGIC;
    return file_of_call(task) ?: is_file ? file : 0;
}

enum arrival {
    AS_NEW_REQUEST,
    AT_FRONT,
    AT_BACK,
};

// Returns what book does. It is apart from its caller, which needs the stack for a path.
static __noinline u64 open_request(void *ctx, struct bio *bio, enum arrival arrival,
                                   struct key *key) {
    struct task_struct *task = current_task();
    struct task_state *state = state_of(task);
    struct open_request request = {.bio = address_of(bio), .since = bpf_ktime_get_ns()};
    u32 bytes = bio->bi_iter.bi_size, flags = FIELD(task, flags);
    u64 actor = actor_of(task, state), charged = io_cgroup_in(bio);
    describe(bio, bytes, &request);
    // Not in_own_context, which leaves out page faults.
    bool interrupts = address_of(ctx) - (u64)FIELD(task, stack) >= fixed.kernel_stack_bytes;
    bool is_task = !(flags & PF_KTHREAD) && !interrupts;

    if (is_task &&
        (request.owner ? request.owner == actor : !charged || charged == io_cgroup_of(task))) {
        int call = system_call_of(task);
        request.owner = actor;
        if (call == NR_IO_SUBMIT || call == NR_IO_URING_ENTER || (flags & PF_IO_WORKER))
            request.submission = SUBMITTED_ASYNC;
    } else if (request.owner) {
        request.owner = acting(ACTIVITY_KERNEL_THREAD, request.owner);
    } else if (charged) {
        request.owner = acting(ACTIVITY_KERNEL_THREAD, charged);
        request.submission = SUBMITTED_LATE;
    } else {
        // A flusher serves everyone, whoever woke it.
        bool serves_one = !interrupts && (actor >> ACTIVITY_SHIFT == ACTIVITY_JOURNAL ||
                                          request.operation == OPERATION_READ);
        request.owner = serves_one ? actor : acting(ACTIVITY_KERNEL_THREAD, 0);
    }
    if (is_task && state) {
        state->last_disk = request.disk;
        state->has_submitted = true;
        if (request.submission == SUBMITTED_ASYNC && arrival != AT_BACK) {
            state->async_bio = request.bio;
            state->async_since = request.since;
        }
    }
    struct open_request *slot = request_slot(request.bio);
    if (slot && arrival != AT_BACK)
        *slot = request;

    // Merged bytes belong to no request of their size.
    *key = key_of(KIND_SUBMITTED, &request, arrival == AS_NEW_REQUEST ? bytes : ~0U);
    bytes = request.operation == OPERATION_OTHER ? 0 : bytes;
    if (arrival != AS_NEW_REQUEST)
        return book(key->victim, key->culprit, key->meta | meta(0, FLAG_NO_EVENT, 0), bytes, 0);
    u64 weight = is_task && request.owner == actor ? EVENT_WEIGHT + bytes : 0;
    return book(key->victim, key->culprit, key->meta, bytes, weight);
}

static __always_inline int on_request(u64 *ctx, struct bio *bio) {
    struct key key;
    u64 due = open_request(ctx, bio, AS_NEW_REQUEST, &key);
    if (!due)
        return 0;
    struct file *file = file_behind(bio, current_task());
    capture_with_file(ctx, &key, due, file);
    return 0;
}

PROGRAM("tp_btf/block_getrq", disk_submitted, u64 *, ctx) {
    if (bpf_core_type_exists(struct trace_event_raw_block_get_rq)) {
        struct bio *bio = (void *)READ_ONCE(ctx[1]);
        return bio ? on_request(ctx, bio) : 0;
    }
    return on_request(ctx, (void *)READ_ONCE(ctx[0]));
}

static __always_inline int on_merge(u64 *ctx, enum arrival arrival) {
    struct key key;
    if (bpf_core_type_exists(struct trace_event_raw_block_get_rq))
        return open_request(ctx, (void *)READ_ONCE(ctx[2]), arrival, &key);
    barrier();
    return open_request(ctx, (void *)READ_ONCE(ctx[0]), arrival, &key);
}

PROGRAM("tp_btf/block_bio_frontmerge", disk_prepended, u64 *, ctx) {
    return on_merge(ctx, AT_FRONT);
}

PROGRAM("tp_btf/block_bio_backmerge", disk_appended, u64 *, ctx) {
    return on_merge(ctx, AT_BACK);
}

PROGRAM("tp_btf/block_rq_complete", disk_completed, u64 *, ctx) {
    struct request *ended = (void *)ctx[0];
    struct bio *bio = ended->bio;
    u64 made = ended->start_time_ns, issued = ended->io_start_time_ns;
    u32 bytes = ctx[2];
    struct cpu_state *cpu = this_cpu();
    if (!bio || !cpu)
        return 0;
    u64 now = bpf_ktime_get_ns(), address = address_of(bio), charged = 0;
    struct open_request request = {}, *slot = request_slot(address);
    // An earlier request may have left a bio of the same address. Since 6.13 a request's start is
    // stamped after it is announced.
    if (slot && slot->bio == address && slot->since + (slot->is_counted ? 0 : SECOND) >= made) {
        request = *slot;
        // A request may end in parts, or once more after a flush.
        slot->since = now;
        slot->is_counted = true;
    } else if (made && has_disk(bio)) {
        describe(bio, bytes, &request);
        request.owner = request.owner ? acting(ACTIVITY_KERNEL_THREAD, request.owner) : 0;
        request.since = made;
        // It is older than the hooks, and only its cgroup tells who may be waiting for it.
        charged = io_cgroup_in(bio);
        request.submission = charged ? SUBMITTED_LATE : SUBMITTED_PLAINLY;
    } else {
        return 0;
    }

    u64 took = elapsed(request.since, now), queued = issued ? elapsed(request.since, issued) : 0;
    struct key key = key_of(KIND_REQUEST, &request, bytes);
    book(key.victim, key.culprit, key.meta | meta(0, request.is_counted ? FLAG_NO_EVENT : 0, 0),
         took, 0);
    if (queued > took / 8)
        book(key.victim, key.culprit, key.meta - KIND_REQUEST + KIND_QUEUED, min(queued, took), 0);
    cpu->ended = (struct ended_request){now + MILLISECOND, charged ?: cgroup_in(request.owner),
                                        took, request.disk, request.submission};
    return 0;
}

static __always_inline bool collects_completions(struct task_struct *task) {
    int call = system_call_of(task);
    return call == NR_IO_GETEVENTS || call == NR_IO_PGETEVENTS || call == NR_IO_URING_ENTER;
}

// The latest request of a task that sleeps in libaio or io_uring, unless it has ended.
static __always_inline struct open_request *awaited_request(struct task_struct *task,
                                                            struct task_state *state) {
    struct open_request *slot = state->async_bio ? request_slot(state->async_bio) : 0;
    if (!slot || slot->since != state->async_since || slot->is_counted)
        return 0;
    // One that was merged into another ends unannounced, and leaves its bio empty.
    struct bio *bio = (void *)state->async_bio;
    bool has_bytes = BPF_CORE_READ(bio, bi_iter.bi_size);
    return has_bytes && run_state(task) == TASK_INTERRUPTIBLE && collects_completions(task) ? slot
                                                                                            : 0;
}

static __always_inline void on_disk_wake(struct task_struct *task, struct task_state *state) {
    struct cpu_state *cpu = this_cpu();
    if (!cpu || !cpu->ended.disk || is_kernel_thread(task))
        return;
    bool is_blocked = state->blocked.since, is_late = cpu->ended.submission == SUBMITTED_LATE;
    if (!is_blocked && cpu->ended.submission == SUBMITTED_PLAINLY)
        return;
    bool is_own = cpu->ended.owner == (is_late ? io_cgroup_of(task) : party_of(task));
    if (!just_ended(cpu))
        return;
    if (is_blocked) {
        if (state->wait_kind != WAIT_IO && !(is_own && state->wait_kind == WAIT_OTHER))
            return;
        state->wait_kind = WAIT_DISK;
    } else {
        if (!is_own || (is_late && !collects_completions(task)) ||
            run_state(task) != TASK_INTERRUPTIBLE)
            return;
        state->awaited_for = cpu->ended.took;
        state->awaited_late = is_late;
    }
    state->wait_device = cpu->ended.disk;
}
