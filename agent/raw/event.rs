//! What the probes count. The replay fixtures store these names.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, IntoStaticStr, VariantArray};

use super::{DaemonKey, DaemonWait, Passage, QueueKey, Scope};
use crate::profile::{Channel, DeviceNumber, LockKind, Softirq, Table};

/// A cgroup's id and the number of its hierarchy.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct CgroupId(pub u64);

impl CgroupId {
    /// Stands for those that found no room in the kernel's tables.
    pub const OVERFLOW: CgroupId = CgroupId(0);
    pub const ROOT: CgroupId = CgroupId(1);
    pub const HIERARCHY_SHIFT: u32 = 48;

    /// The v2 hierarchy's number is 0.
    pub fn new(hierarchy: u32, id: u64) -> CgroupId {
        CgroupId(u64::from(hierarchy & 0xfff) << Self::HIERARCHY_SHIFT | id)
    }

    pub fn hierarchy(self) -> u32 {
        (self.0 >> Self::HIERARCHY_SHIFT) as u32
    }
}

/// Who ran or held a lock: a cgroup's own task, or the kernel, perhaps on a cgroup's behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Party {
    Unknown,
    Task(CgroupId),
    /// The tasks of several cgroups, each of which took too little to be kept apart.
    Crowd,
    /// The same, where they have the owner of this cgroup, or failing one its parent.
    KinOf(CgroupId),
    Idle,
    Hypervisor,
    KernelThread(Option<CgroupId>),
    Ksoftirqd(Option<CgroupId>),
    LruDrain(Option<CgroupId>),
    Kswapd,
    Jbd2(DeviceNumber),
}

impl Party {
    pub fn cgroup(self) -> Option<CgroupId> {
        match self {
            Party::Task(cgroup) | Party::KinOf(cgroup) => Some(cgroup),
            Party::KernelThread(served) | Party::Ksoftirqd(served) | Party::LruDrain(served) => {
                served
            }
            Party::Unknown
            | Party::Crowd
            | Party::Idle
            | Party::Hypervisor
            | Party::Kswapd
            | Party::Jbd2(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, EnumDiscriminants)]
#[strum_discriminants(name(EventKind), derive(Hash))]
pub enum Event {
    CpuSample {
        mode: CpuMode,
        settings: Settings,
    },
    /// The amount is in events of this one of the slice's perf counters.
    Counter {
        index: u32,
    },
    /// A thread was seen with these settings.
    Thread(Settings),
    /// The amount is in bytes.
    Fadvise {
        advice: Advice,
        redundant: bool,
        small: bool,
    },
    FadviseTime,
    LruDrain,
    Lookup,
    LookupTime {
        miss: bool,
    },
    NegativeDentry,
    Lock(LockWait),
    /// A sample found this spinlock's address with a task: its holder, or one that spins for it.
    SpinlockInHand(NonZeroU32),
    /// The part of an uninterruptible wait for a kernel thread during which that did another's work,
    /// or waited for another to let a grace period end.
    HeldUp {
        by: CgroupId,
        in_grace_period: bool,
    },
    /// The part of a wait for a lock during which its holder could not run.
    HolderDelay {
        holder: Party,
        lock: LockType,
        throttled: bool,
    },
    /// `inferred` where the wait is older than what the CPU remembers.
    RunQueue {
        behind: Party,
        inferred: bool,
        #[serde(default)]
        manner: Manner,
    },
    /// CPU time of the threads that lived to the end of the slice, from the scheduler's accounts.
    Ran,
    /// The amount is how often those threads went to sleep.
    Bursts,
    RunQueueLatency(Length),
    Throttle {
        owner: Option<CgroupId>,
    },
    Quota {
        quota_us: u64,
        period_us: u64,
    },
    Blocked(Blocked),
    /// The amount is in bytes.
    Dirtied {
        filesystem: DeviceNumber,
    },
    /// A call that has a whole filesystem written out.
    Flush {
        filesystem: DeviceNumber,
    },
    /// The amount is in bytes.
    Submitted(Requests),
    /// From getting a tag to the end.
    Completed(Requests),
    /// The part of that before the device had them, where the kernel keeps that time.
    Queued(Requests),
    Reclaim {
        scope: ReclaimScope,
        still_open: bool,
    },
    MemoryLimit {
        bytes: u64,
    },
    /// The amount is in bytes.
    Allocated,
    /// Bytes that entered the page cache. A refault had been there before.
    Cached {
        refault: bool,
    },
    /// A file of this size had a refault. `file` is a hash.
    Reread {
        file: u32,
        mebibytes: u32,
    },
    /// What its memory cgroup held at some moment: this, or up to an eighth more.
    MemoryHeld {
        bytes: u64,
    },
    /// For want of memory, under `owner`'s limit or the host's.
    Killed {
        pid: u32,
        owner: Option<CgroupId>,
    },
    CgroupMade,
    /// A kernel worker's long wait for a CPU.
    WorkerStarved {
        behind: Party,
    },
    Softirq {
        vector: Softirq,
        owner: Option<CgroupId>,
    },
    Ipi {
        sender: Option<CgroupId>,
    },
    IpiSent,
    /// `counted` where the kernel's counter told of it, and no hook.
    Refused {
        table: Table,
        scope: Scope,
        counted: bool,
    },
    /// Took an entry. Where there is an amount, it stands for so many.
    Acquired {
        table: Table,
        scope: Scope,
    },
    /// `file` is a hash, here and below.
    FileLock {
        file: u32,
        holder: Option<CgroupId>,
        retried: bool,
        standby: bool,
    },
    /// Only there for its stack, which while the wait is still open has no user frames.
    FileLockAsked {
        file: u32,
        still_open: bool,
    },
    /// The same for a holder, as it takes the lock or lets it go.
    FileLockHeld {
        file: u32,
        at_release: bool,
    },
    DaemonWait(DaemonWait),
    /// In the daemon: its time for a client, but for datagrams the client's bytes.
    DaemonWork {
        key: DaemonKey,
        client: Option<CgroupId>,
        channel: Channel,
    },
    /// What its threads that serve waited for a CPU, in all.
    DaemonDelay,
    /// The CPU time of threads that have been at one task since before the hooks on sockets.
    EarlierWork,
    /// These two are only there for their stacks: a client's as it sends, and a daemon's as it ends a sleep.
    Asked {
        daemon: Option<CgroupId>,
    },
    Answered,
    /// A reply took this long. `None` is a request that came before the last had its reply.
    Response {
        micros: Option<u32>,
    },
    /// The wall clock for which some packet of its own stood there. Each stood for `length`.
    QueueWait {
        queue: QueueKey,
        passage: Passage,
        length: Length,
        /// Who had the CPU of a starved receiver.
        behind: Option<CgroupId>,
    },
    /// The amount is in bytes that left while it had a backlog.
    QueueBytes(QueueKey),
    QueueDrop {
        queue: QueueKey,
        table: Table,
    },
    /// Only there for its stack.
    PacketSent,
    /// A sample found it loading firewall rules into this namespace.
    RulesSent {
        network: u32,
    },
    /// It loaded this BPF program, or with `None` an audit rule.
    Loaded {
        program: Option<NonZeroU32>,
    },
}

impl Event {
    pub fn device(self) -> Option<DeviceNumber> {
        match self {
            Event::Blocked(Blocked { device, .. })
            | Event::Dirtied { filesystem: device }
            | Event::Submitted(Requests { disk: device, .. })
            | Event::Completed(Requests { disk: device, .. }) => Some(device),
            _ => None,
        }
    }

    pub fn disk_mut(&mut self) -> Option<&mut DeviceNumber> {
        match self {
            Event::Blocked(Blocked { device: disk, .. })
            | Event::Submitted(Requests { disk, .. })
            | Event::Queued(Requests { disk, .. })
            | Event::Completed(Requests { disk, .. }) => Some(disk),
            _ => None,
        }
    }

    /// The cgroup that it names besides the one in which it happened.
    pub fn other_side(self) -> Option<CgroupId> {
        self.traits().0
    }

    /// Whether its stacks say which resource or object it was, and not only where the code is.
    pub fn has_telling_stacks(self) -> bool {
        self.traits().1
    }

    /// One match for both, so that a new event must answer each.
    fn traits(self) -> (Option<CgroupId>, bool) {
        let other_side = match self {
            Event::CpuSample { mode: CpuMode::Kernel | CpuMode::KernelInPause, .. }
            | Event::FileLockAsked { .. } => return (None, true),
            Event::CpuSample { mode: CpuMode::KernelThread(party), .. }
            | Event::Lock(LockWait { holder: party, .. })
            | Event::HolderDelay { holder: party, .. }
            | Event::WorkerStarved { behind: party }
            | Event::RunQueue { behind: party, .. } => party.cgroup(),
            Event::Throttle { owner }
            | Event::Reclaim { scope: ReclaimScope::Cgroup { owner }, .. }
            | Event::Softirq { owner, .. }
            | Event::Killed { owner, .. }
            | Event::FileLock { holder: owner, .. }
            | Event::DaemonWait(DaemonWait { client: owner, .. })
            | Event::DaemonWork { client: owner, .. }
            | Event::Asked { daemon: owner }
            | Event::QueueWait { behind: owner, .. }
            | Event::Ipi { sender: owner } => owner,
            Event::HeldUp { by, .. } => Some(by),
            Event::Refused { scope, .. } => scope.cgroup(),
            Event::CpuSample { .. }
            | Event::Counter { .. }
            | Event::Thread(_)
            | Event::Fadvise { .. }
            | Event::FadviseTime
            | Event::LruDrain
            | Event::Lookup
            | Event::LookupTime { .. }
            | Event::NegativeDentry
            | Event::SpinlockInHand(_)
            | Event::Ran
            | Event::Bursts
            | Event::RunQueueLatency(_)
            | Event::Quota { .. }
            | Event::Blocked(_)
            | Event::Dirtied { .. }
            | Event::Flush { .. }
            | Event::Submitted(_)
            | Event::Completed(_)
            | Event::Queued(_)
            | Event::Reclaim { .. }
            | Event::MemoryLimit { .. }
            | Event::Allocated
            | Event::Cached { .. }
            | Event::MemoryHeld { .. }
            | Event::CgroupMade
            | Event::IpiSent
            | Event::Answered
            | Event::DaemonDelay
            | Event::EarlierWork
            | Event::Response { .. }
            | Event::QueueBytes(_)
            | Event::QueueDrop { .. }
            | Event::PacketSent
            | Event::RulesSent { .. }
            | Event::Loaded { .. }
            | Event::Reread { .. }
            | Event::Acquired { .. }
            | Event::FileLockHeld { .. } => None,
        };
        (other_side, false)
    }
}

/// What a wait for a CPU was to its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manner {
    /// Its nice level if that is positive, rounded up to an even one.
    pub nice: u8,
    /// It runs under `SCHED_IDLE`.
    pub idle: bool,
    /// The length of the whole wait, within 12%. Zero if under 1 ms, or under two of its bursts.
    pub stall_us: u32,
    /// That wait was at least this many of the thread's mean bursts: 2, 4 or 8.
    pub bursts: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CpuMode {
    User,
    Kernel,
    /// Inside a wait that is timed, such as for a spinlock.
    KernelInWait,
    /// In a loop that only waits, and that is not timed.
    KernelInPause,
    /// In a softirq of this cgroup's, on top of another's task.
    Interrupt,
    KernelThread(Party),
}

/// A thread's seccomp mode and speculation controls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    pub seccomp_strict: bool,
    pub seccomp_filter: bool,
    pub ssbd: bool,
    pub ssbd_forced: bool,
    pub stibp: bool,
    pub stibp_forced: bool,
    #[serde(default)]
    pub real_time: bool,
}

/// In the order of the kernel's numbers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Advice {
    Normal,
    Random,
    Sequential,
    WillNeed,
    DontNeed,
    NoReuse,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LockWait {
    pub holder: Party,
    pub lock: LockType,
    /// Which one, where no holder is known but samples have found it in hand.
    pub spinlock: Option<NonZeroU32>,
    pub inferred: bool,
    pub still_open: bool,
    /// Booked in the holder, so its stacks are the holder's.
    pub by_holder: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockType {
    Any(LockKind),
    /// The waiter's own `mmap_lock`.
    OwnMmap,
}

/// A wait that is no lock's, and that the thread did not choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocked {
    pub kind: WaitKind,
    /// The disk that woke it, or else the disk or filesystem that it was at work on, if known.
    pub device: DeviceNumber,
    pub length: Length,
    pub still_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    RunQueue,
    Throttle,
    Lock,
    /// Inside `posix_fadvise`.
    Fadvise,
    /// Ended by an ext4 journal's thread.
    Jbd2,
    /// The kernel counts it as iowait.
    Io,
    /// Of a `vfork` parent, a frozen task, or one in the idle I/O class.
    ByDesign,
    /// Ended by a block request. It includes the sleeps of libaio and io_uring.
    Disk,
    /// Of libaio or io_uring, before the kernel sent the request on. It may be idle time.
    HeldBack,
    /// Ended by another workload.
    Daemon,
    Other,
}

impl WaitKind {
    /// Whether only the stack can say which resource such a wait is for.
    pub fn may_be_for_storage(self) -> bool {
        matches!(self, WaitKind::Jbd2 | WaitKind::Io | WaitKind::Disk | WaitKind::Other)
    }
}

/// Block requests that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requests {
    pub owner: Party,
    pub disk: DeviceNumber,
    pub operation: Operation,
    /// In bytes, with the bound included.
    pub size: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    Read,
    Write,
    /// A write from the page cache, whose owner is who dirtied the file.
    Buffered,
    /// A flush or a discard.
    Other,
}

/// Each of the times or sizes was under two to this power, and at least half of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Length(pub u8);

impl Length {
    pub fn bound(self) -> u64 {
        1 << self.0.min(63)
    }

    pub fn middle(self) -> u64 {
        self.bound() - self.bound() / 4
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReclaimScope {
    Host,
    Compaction,
    /// `owner` has the limit.
    Cgroup {
        owner: Option<CgroupId>,
    },
}
