// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the probes hand to user space. The Rust side sees these types through the skeleton.
#pragma once
#include "kernel/core.h"

// A "party" is a cgroup's id in the low bits, the number of its hierarchy (0 for v2) above them,
// and at the top the kernel activity that stood in for it, if any. Zero is nobody known.
enum party_layout {
    HIERARCHY_SHIFT = 48,
    ACTIVITY_SHIFT = 60,
};

enum activity {
    ACTIVITY_OWN,
    ACTIVITY_IDLE,
    ACTIVITY_STEAL,
    ACTIVITY_KERNEL_THREAD, // for the party, if there is one
    ACTIVITY_SOFTIRQ,
    ACTIVITY_LRU_DRAIN,
    ACTIVITY_KSWAPD,
    ACTIVITY_JOURNAL, // the low bits are a device
    ACTIVITY_GRACE_PERIOD,
};

// What a ledger entry counts. `amount` is in nanoseconds unless it says otherwise.
enum kind {
    KIND_NONE,
    KIND_CPU,     // samples; the culprit is whom a kernel thread worked for
    KIND_COUNTER, // amount: events; detail: the counter's number
    KIND_THREAD,  // a thread was seen; detail: its settings
    KIND_FADVISE, // amount: bytes; culprit: a script's site; detail: the advice
    KIND_FADVISE_TIME,
    KIND_LRU_DRAIN,
    KIND_D_LOOKUP,
    KIND_D_LOOKUP_TIME,
    KIND_NEGATIVE_DENTRY,
    KIND_LOCK,         // detail: the lock's type, and above that a spinlock's id
    KIND_HOLDER_DELAY, // time for which a lock's holder could not run
    KIND_IN_HAND,      // a sample whose task had a busy spinlock's address; detail: the lock's id
    KIND_HELD_UP,      // a blocked task's waker was kept by the culprit; detail: by a grace period
    KIND_RUN_QUEUE,    // class: the thread's niceness; detail: the stall that it is a part of
    KIND_RAN,          // CPU time of the threads that a sweep found
    KIND_BURSTS,       // amount: how often those went to sleep
    KIND_LATENCY,      // run-queue waits by their length
    KIND_THROTTLE,
    KIND_QUOTA,        // culprit: microseconds of quota; detail: of period
    KIND_BLOCKED,      // class: the kind of wait; detail: the device
    KIND_DIRTIED,      // amount: pages; detail: the device
    KIND_FLUSH,        // a call that writes out a whole filesystem; detail: the device
    KIND_SUBMITTED,    // amount: bytes; culprit: the owner; class: the operation; detail: the disk
    KIND_REQUEST,      // the same, at its end; the length is that of its bytes
    KIND_QUEUED,       // the part of that before the device had it
    KIND_RECLAIM,      // culprit: the limit's owner; detail: the kind of reclaim
    KIND_MEMORY_LIMIT, // culprit: pages
    KIND_ALLOCATED,    // amount: pages
    KIND_CACHED,       // amount: pages; a miss is a page that was thrown out before
    KIND_REREAD,       // culprit: the MiB of a file that had a refault; detail: a hash of the file
    KIND_MEMORY_HELD,  // culprit: pages, rounded down by an eighth at most
    KIND_KILLED,       // culprit: the limit's owner; detail: the PID
    KIND_KILLED_NAME,  // victim and culprit: the bytes of its name; detail: the PID
    KIND_CGROUP_MADE,
    KIND_SOFTIRQ, // detail: the vector
    KIND_IPI,
    KIND_IPI_SENT,
    KIND_REFUSED,   // culprit: the scope; class: its kind; detail: the table
    KIND_ACQUIRED,  // the same, for a call that took an entry
    KIND_FILE_LOCK, // detail: a hash of the file
    KIND_FILE_LOCK_ASKED,
    KIND_FILE_LOCK_HELD,
    KIND_DAEMON_WAIT, // culprit: a client; class: the part; detail: the daemon's key
    KIND_DAEMON_WORK, // victim: the daemon; culprit: the client; detail: its key; if throttled, its
                      // waits for a CPU; if a miss, work that began unseen
    KIND_ASKED,       // a stack: of a client that sends to the culprit, or of a daemon that answers
    KIND_RESPONSE,    // detail: its microseconds; a miss is a request on the heels of another
    KIND_QUEUE_WAIT,  // class: the passage; detail: the queue, here and in the next three
    KIND_QUEUE_BYTES, // amount: bytes that left it while it had a backlog
    KIND_QUEUE_DROP,  // class: the table
    KIND_LABEL,       // victim and culprit: the bytes of a name; class: of what
    KIND_PACKET_SENT, // a stack
    KIND_RULES_SENT,  // a sample of a task that loads firewall rules; detail: the namespace
    KIND_LOADED,      // a stack; detail: a BPF program's id, or zero for an audit rule
    KIND_DEPARTURE,   // weight for a stack taken earlier; culprit: its id; detail: the kind of wait
    KIND_DROPPED,     // detail: the cause
    KIND_HOTPLUG,     // detail: a CPU that came or went
    KIND_ISOLATED,    // a thread was on an isolated CPU; detail: the CPU
    KIND_SIGN,        // of trouble that resting hooks could explain; detail: which
    KIND_COUNT,
};

enum flag {
    FLAG_INFERRED = 1 << 0,
    FLAG_AT_RELEASE = 1 << 1, // booked by the holder, so its stacks are the culprit's
    FLAG_STILL_OPEN = 1 << 2,
    FLAG_OVERFLOW = 1 << 3, // the ledger had no room for the full key
    FLAG_FADVISE = 1 << 4,
    FLAG_REDUNDANT = 1 << 5,
    FLAG_SMALL = 1 << 6,
    FLAG_MISS = 1 << 7,
    FLAG_THROTTLED = 1 << 8,
    FLAG_KERNEL_MODE = 1 << 9,
    FLAG_INTERRUPT = 1 << 10,
    FLAG_ALREADY_BOOKED = 1 << 11, // a sample inside a wait that is timed
    FLAG_NO_EVENT = 1 << 12,       // a further part of an event; never stored
    FLAG_STANDBY = 1 << 13,
};

// The detail of samples and threads.
enum setting {
    SETTING_SECCOMP_STRICT = 1 << 0,
    SETTING_SECCOMP_FILTER = 1 << 1,
    SETTING_REAL_TIME = 1 << 2, // only in samples
    SETTING_SSBD = 1 << 3,
    SETTING_SSBD_FORCED = 1 << 4,
    SETTING_STIBP = 1 << 5,
    SETTING_STIBP_FORCED = 1 << 6,
};

// The class of a sample.
enum sampled {
    SAMPLED_AT_WORK,
    SAMPLED_IN_PAUSE, // of a loop that only waits
};

enum lock_type {
    LOCK_SEMAPHORE,
    LOCK_SPINLOCK,
    LOCK_RWLOCK,
    LOCK_MUTEX,
    LOCK_RT_MUTEX,
    LOCK_RWSEM,
    LOCK_PERCPU_RWSEM,
    LOCK_OWN_MMAP,
};

enum wait_kind {
    WAIT_OTHER,
    WAIT_RUN_QUEUE,
    WAIT_THROTTLE,
    WAIT_LOCK,
    WAIT_FADVISE,
    WAIT_JBD2,
    WAIT_IO,
    WAIT_BY_DESIGN,
    WAIT_DISK,
    WAIT_HELD_BACK,
    WAIT_DAEMON,
    WAIT_KINDS = 16, // what a class has room for
};

// What a daemon did during a part of a wait for it. The first three are no loss in themselves.
enum part {
    PART_OWN,
    PART_ASIDE,
    PART_HANDED,
    PART_CLIENT,
    PART_SHARED,
    PART_ITSELF,
    PART_STARVED,
};

enum channel {
    CHANNEL_STREAM,
    CHANNEL_DATAGRAM,
    CHANNEL_PIPE,
    CHANNEL_FUSE,
    CHANNEL_FANOTIFY,
    CHANNEL_FUTEX,
};

// How a packet got through a queue, or why it was sent again.
enum passage {
    PASSAGE_IN_TURN,
    PASSAGE_APART,
    PASSAGE_OWN_SHAPER,
    PASSAGE_DROPPED,
    PASSAGE_OUTSIDE,
    PASSAGE_STARVED, // the thread that receives waited for a CPU, behind the culprit
};

enum label {
    LABEL_DEVICE,
    LABEL_DISCIPLINE,
    LABEL_CPU,
    LABEL_PORT,
    LABEL_PEER,
};

enum operation {
    OPERATION_READ,
    OPERATION_WRITE,
    OPERATION_BUFFERED, // a write from the page cache
    OPERATION_OTHER,
};

enum reclaim_type {
    RECLAIM_DIRECT,
    RECLAIM_CGROUP,
    RECLAIM_COMPACTION,
};

enum table {
    TABLE_MEMORY,
    TABLE_CONNTRACK,
    TABLE_TCP_MEMORY,
    TABLE_NEIGHBOURS,
    TABLE_PIDS,
    TABLE_FILES,
    TABLE_INOTIFY_INSTANCES,
    TABLE_INOTIFY_WATCHES,
    TABLE_AIO,
    TABLE_KEYS,
    TABLE_PACKET_QUEUE,
    TABLE_SOCKET_BUFFER,
    TABLE_LISTEN_QUEUE,
    TABLE_PORTS,
    TABLE_SNAT_PORTS,
    TABLE_DISK_SPACE,
    TABLE_INODES,
    TABLE_DISK_QUOTA,
    TABLE_PIPE_PAGES,
    TABLE_BPF_JIT,
    TABLE_PTYS,
};

// Who shares a limit.
enum scope {
    SCOPE_HOST,
    SCOPE_CGROUP,  // a party
    SCOPE_USER,    // a user namespace's number, and in the low half a user
    SCOPE_NETWORK, // a network namespace's number
    SCOPE_PEER,    // the same, and in the low half a group of addresses
    SCOPE_PORT,    // a server's
    SCOPE_FILESYSTEM,
};

struct fill {
    u64 scope;
    u64 used;
    u64 limit; // zero for none
};

// Each fill is the fullest of the limits above the process.
struct counted_process {
    u64 party;
    struct fill pids;
    struct fill user_processes;
    struct fill inotify_instances;
    struct fill inotify_watches;
    struct fill pipe_pages; // its limit is one if the soft limit binds it
    u64 filter;             // the address of its last seccomp filter
    u64 filter_bytes;       // compiled, of all its filters
    u64 pids_cgroup;
    u64 refused_forks; // in that cgroup, since it was made
    u64 aio_requests;
    u32 pid; // in our namespace
    u32 threads;
    u32 network;
    u32 keyring; // its session's
    u32 keyring_owner;
    u32 keys;
};

enum file_kind {
    FILE_OTHER = 1 << 0,
    FILE_INOTIFY = 1 << 1,
    FILE_SOCKET = 1 << 2,
    FILE_PIPE = 1 << 3,
    FILE_PTY = 1 << 4,
    FILE_PROGRAM = 1 << 5,
    FILE_WRITTEN = 1 << 6, // these go into the table of held files
};

struct counted_file {
    u64 party;
    u64 identity; // the same for all who share it
    u64 amount;   // watches, a pipe's pages, or the bytes of a socket's buffers or of a program
    u64 instance_scope; // or a pipe's user
    u64 watch_scope;
    u32 kind;
    u32 network;
    u32 protocol;
    u32 port;
    u32 program;
    u8 hook[36]; // where that is attached
};

enum held_layout {
    HELD_SLOTS = 1024, // for space, and as many again for inodes
    HELD_DEPTH = 5,
    HELD_NAME_BYTES = 64,
};

// A file that was seen to grow, or to be made.
struct held_file {
    u64 inode; // zero in a free slot
    u64 identity;
    u64 party;
    u64 length;       // at the last look
    u64 first_blocks; // in bytes, as are the rest, unless they count inodes
    u64 appended;
    u64 held;
    u64 folded; // what the files held that gave way to it
    u32 device;
    u32 is_deleted;
    u8 names[HELD_DEPTH * HELD_NAME_BYTES]; // the last first
};

// What the programs want user space to look at before the slice ends.
enum alarm {
    ALARM_UNKNOWN_HOLDER = 1 << 0,
    ALARM_RECLAIM = 1 << 1,
    ALARM_SHARED_SHORTAGE = 1 << 2,
    ALARM_BACKLOG = 1 << 3,
};

enum sign {
    SIGN_DEEP_QUEUE, // a sample found more tasks waiting for its CPU than it can name
    SIGN_INTERRUPT,  // a sample may be in an interrupt that its task did not ask for
    SIGN_FADVISE,    // a sample was in that call
    SIGN_SPIN,       // the amount is an estimate of the time spent on spinlocks
    SIGN_BLOCKED,    // a sweep found a task in an uninterruptible wait
    SIGN_UNREAD,     // a server had a request waiting
    SIGN_OVERDUE,    // the same one as at the last look
    SIGN_STUCK,      // a sweep found a task asleep in a call that a daemon must end
    SIGN_BACKLOG,    // the amount is of queues that stand or drop
    SIGN_OVERFLOW,   // a socket had no room for a datagram
    SIGN_TIME_OUT,   // TCP waited for its timer
    SIGN_SKIPPED,    // the amount is of samples that the kernel did not let us take
};

enum drop_cause {
    DROP_STACK,
    DROP_CGROUP_NAME,
    DROP_TASK_STATE,
    DROP_LOCK_HISTORY,
    DROP_EXCHANGE,
    DROP_PACKET,
};

enum meta_layout {
    FLAGS_SHIFT = 8,
    DETAIL_SHIFT = 32,
    // Within the flags:
    CHANNEL_SHIFT = 4, // three bits, in the place of flags that a daemon has no use for
    CLASS_SHIFT = 14,
    LENGTH_SHIFT = 18, // log2 of a time
    // Within the detail of a lock:
    LOCK_ID_SHIFT = 8,
    // Within that of a stall:
    BURSTS_SHIFT = 24,
    // Peers go by their last byte, so that a crawler takes few keys.
    PEER_GROUPS = 16,
    // The class of a wait for a CPU is half of a positive nice level, or this.
    NICENESS_IDLE = 15,
};

struct key {
    u64 victim;
    u64 culprit;
    u64 meta; // kind, flags and detail; zero in a free entry
};

struct entry {
    struct key key;
    u64 amount;
    u64 events;
    u64 weight;  // what decides when a stack is due
    u64 sampled; // the part of `weight` that stacks already stand for
    u64 is_taken;
};

enum capture_flag {
    CAPTURE_CPU_SAMPLE = 1 << 0,
    CAPTURE_INTERRUPT = 1 << 1,
    CAPTURE_WHOLE_PATH = 1 << 2,
    CAPTURE_PROCESS = 1 << 3, // the path is the name of the process `object_pid`
    CAPTURE_COUNTER = 1 << 4,
};

enum path_layout {
    PATH_DEPTH = 6,
    PATH_NAME_BYTES = 40,
};

// Travels with each stack.
struct tag {
    u32 flags;
    u32 epoch;
    struct key key;
    u64 weight;
    u8 process[16];
    u32 pid;
    u32 inner_pid;
    u32 parent_pid;
    u32 object_pid;
    u8 parent[16];
};

struct tag_with_path {
    struct tag tag;
    u8 path[PATH_DEPTH * PATH_NAME_BYTES]; // the last name first
};

#define SCRIPT_FRAMES 128

struct script_frame {
    u64 code;
    u64 position;
};

// Only as much of it is sent as is used.
struct tag_with_script {
    struct tag_with_path tagged;
    u64 depth;
    struct script_frame frames[SCRIPT_FRAMES]; // the innermost first
};

// The way to an interpreter's frames, as offsets. A zero `native` or `context` is no step at all.
struct interpreter {
    u64 threads; // where the pointer to the first is
    u16 next_thread;
    u16 native; // of a thread: what has its id
    u16 thread_id;
    u16 context; // of a thread: what has its innermost frame
    u16 frame;
    u16 caller;
    u16 stride; // if not zero, frames are an array, whose start and words begin the context
    u16 code;
    u16 position;
    u16 frame_bytes;
    u32 padding;
};

// The kernel stack of a task that is not running.
struct sleeper {
    struct tag_with_path tagged;
    u64 addresses[32];
};

#define LINEAGE_DEPTH 12
#define LINEAGE_NAME_BYTES 128

// Its length tells it from a `cgroup_change`.
struct cgroup_lineage {
    u64 party;
    u8 names[LINEAGE_DEPTH][LINEAGE_NAME_BYTES]; // its own first, and the root's is empty
};

struct cgroup_change {
    u64 party;
    u8 path[1024]; // cut after its NUL; empty for a removal
};

enum sweep {
    SWEEP_START = 1 << 0,     // forget all that came before
    SWEEP_ALL_WAITS = 1 << 1, // book open waits however young they are
    SWEEP_SETTINGS = 1 << 2,
    SWEEP_SURVEY = 1 << 3, // stand in for the scheduler's hooks, which rest
    SWEEP_WAKE = 1 << 4,   // the features in `woken` are back
};

// The probes that shared hooks serve.
enum feature {
    FEATURE_LOCK = 1 << 0,
    FEATURE_SCHED = 1 << 1,
    FEATURE_JOURNAL = 1 << 2,
    FEATURE_RECLAIM = 1 << 3,
    FEATURE_LOOKUP_TIMING = 1 << 4,
    FEATURE_DISK = 1 << 5,
    FEATURE_FILE_LOCK = 1 << 6,
    FEATURE_SOFTIRQ = 1 << 7,
    FEATURE_IPI = 1 << 8,
    FEATURE_FADVISE = 1 << 9,
    FEATURE_SAMPLED_WAITS = 1 << 10, // samples book the waits for a CPU
    FEATURE_SAMPLED_SPINS = 1 << 11,
    FEATURE_SLEEPS = 1 << 12,  // the scheduler's hooks time sleeps
    FEATURE_WORKERS = 1 << 13, // a kworker's work is followed
    FEATURE_EXCHANGES = 1 << 14,
    FEATURE_ANSWERS = 1 << 15, // the scheduler's hooks follow sleeps to a daemon
    FEATURE_UNREAD = 1 << 16,  // samples and sweeps look for signs of those
    FEATURE_PACKETS = 1 << 17,
    FEATURE_QUEUES = 1 << 18, // sweeps look for a backlog, and samples for who loads rules
    FEATURE_SPACE = 1 << 19,  // samples look for files that grow
};

// User space writes all but the alarms, which it clears.
struct control {
    u64 started_at;
    u64 exchanges_since;
    u64 packets_since;
    u32 epoch;
    u32 features;
    u32 sweep;
    u32 woken;
    u32 stack_budget;  // event stacks for each CPU and epoch
    u32 sample_stride; // one CPU sample in this many gets a stack
    u32 calm_stride;   // the same on a busy CPU for which no task waits
    u32 tight_tables;  // a bit for each that is nearly full
    u32 counted_files; // the kinds that a census reports
    u32 reading;       // the number of the one that times the programs, or zero
    u32 alarms;
};

// On one CPU.
struct program_cost {
    u64 name[2];
    u64 runs;
    u64 spent;
    u64 reading; // in which its present run began
    u64 since;
};

// Keeps types that no map or variable names in the object's BTF.
struct exported_types {
    enum party_layout party_layout;
    enum activity activity;
    enum kind kind;
    enum flag flag;
    enum setting setting;
    enum sampled sampled;
    enum lock_type lock_type;
    enum wait_kind wait_kind;
    enum part part;
    enum channel channel;
    enum passage passage;
    enum label label;
    enum operation operation;
    enum reclaim_type reclaim_type;
    enum drop_cause drop_cause;
    enum meta_layout meta_layout;
    enum capture_flag capture_flag;
    enum path_layout path_layout;
    enum sweep sweep;
    enum feature feature;
    struct tag_with_script tag_with_script;
    struct interpreter interpreter;
    struct sleeper sleeper;
    enum table table;
    enum scope scope;
    enum file_kind file_kind;
    enum alarm alarm;
    enum sign sign;
    struct counted_process counted_process;
    struct counted_file counted_file;
    enum held_layout held_layout;
    struct held_file held_file;
    struct program_cost program_cost;
};
const volatile struct exported_types exported_types = {};
