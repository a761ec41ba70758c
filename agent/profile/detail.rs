//! What sets apart the ledger's lines on one resource. Rules read these types, and people their
//! `Display`. Profile files store the names of the variants and fields, so none is ever renamed.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::{Device, IoLimit, Relay};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    Lock(Lock),
    /// CPU samples of a task that spins for it.
    Spinning(Lock),
    RunQueue(Behind),
    IdleWakeUp,
    /// It runs under `SCHED_IDLE`, and so asked for what others leave.
    Yielding,
    Steal,
    CpuQuota,
    OwnFadvise,
    NegativeDentries,
    Reclaim(Reclaim),
    /// `on_cpu` is the part that it spends reading them in, and not waiting.
    Eviction {
        at: Shortage,
        from_swap: bool,
        on_cpu: bool,
    },
    /// It waits for work that a kernel worker gets no CPU to do.
    StarvedWorker,
    /// A slow one kept each waiter for 5 ms or more.
    Commit {
        filesystem: Device,
        slow: bool,
    },
    Disk {
        disk: Device,
        late: Late,
    },
    Writeback {
        device: Device,
        wait: Writeback,
    },
    /// A standby has waited for a minute or more.
    FileLock {
        path: Option<Arc<str>>,
        standby: bool,
    },
    Daemon(Relay),
    /// `place` is a queue, or outside this host a peer.
    Packets {
        place: Arc<str>,
        delay: Delay,
    },
    /// `in_replies` is the part that a server on this host spends on the victim's behalf.
    Rules {
        chain: Option<Chain>,
        in_replies: bool,
    },
    Hook(Hook),
    Softirq(Softirq),
    CrossCpuCalls,
    /// The way into their handlers and back, which no hook can time.
    TakingInterrupts,
    /// The kind of mitigation code.
    Mitigation(Arc<str>),
    /// An uninterruptible wait that fits no resource, and the kernel function that waits.
    Wait {
        on: Awaited,
        site: Option<Arc<str>>,
    },
    /// Light lines that were added up to save room.
    Folded,
    /// From the first release, which stored only words.
    Text(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lock {
    pub name: Option<LockName>,
    pub kind: Option<LockKind>,
    /// The kernel function that takes it.
    pub site: Option<Arc<str>>,
    /// The file, directory or process that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<str>>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
pub enum LockName {
    #[strum(serialize = "LRU drain")]
    LruDrain,
    #[strum(serialize = "directory lock")]
    Directory,
    #[strum(serialize = "mmap_lock")]
    Mmap,
    #[strum(serialize = "mount lock")]
    Mount,
    #[strum(serialize = "rtnl_lock")]
    Rtnl,
    #[strum(serialize = "cgroup_mutex")]
    Cgroup,
    #[strum(serialize = "cgroup migration lock")]
    CgroupMigration,
    #[strum(serialize = "cgroup statistics lock")]
    CgroupStatistics,
    #[strum(serialize = "sysfs and cgroupfs lock")]
    Kernfs,
    #[strum(serialize = "file write lock")]
    FileWrite,
    #[strum(serialize = "pipe lock")]
    Pipe,
    #[strum(serialize = "page allocator lock")]
    PageAllocator,
    #[strum(serialize = "LRU list lock")]
    LruList,
    #[strum(serialize = "run-queue lock")]
    RunQueue,
    #[strum(serialize = "dentry lock")]
    Dentry,
    #[strum(serialize = "rename lock")]
    Rename,
    #[strum(serialize = "RCU grace period")]
    GracePeriod,
    #[strum(serialize = "queue of kernel work")]
    KernelWork,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum LockKind {
    Semaphore,
    Spinlock,
    Rwlock,
    Mutex,
    RtMutex,
    Rwsem,
    #[strum(serialize = "per-CPU rwsem")]
    PerCpuRwsem,
    Seqlock,
}

/// What had the CPU.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
pub enum Behind {
    Workload,
    ManyWorkloads,
    KernelThreads,
    Ksoftirqd,
    LruDrains,
    Kswapd,
    Jbd2,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
pub enum Reclaim {
    #[strum(serialize = "direct reclaim")]
    Direct,
    #[strum(serialize = "compaction")]
    Compaction,
    #[strum(serialize = "reclaim at its own memory limit")]
    OwnLimit,
    #[strum(serialize = "reclaim at an ancestor's memory limit")]
    AncestorsLimit,
    #[strum(serialize = "memory-cgroup reclaim")]
    UnknownLimit,
    #[strum(serialize = "throttled at its own memory.high")]
    OwnHigh,
    #[strum(serialize = "throttled at an ancestor's memory.high")]
    AncestorsHigh,
}

/// Whose limit forced pages out.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
pub enum Shortage {
    #[strum(serialize = "at its own memory limit")]
    Own,
    #[strum(serialize = "at an ancestor's memory limit")]
    Ancestor,
    #[strum(serialize = "as the host ran short")]
    Host,
    #[strum(serialize = "before the recording")]
    Unknown,
}

/// In the order of the kernel's vectors.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Softirq {
    Hi,
    Timer,
    NetTx,
    NetRx,
    Block,
    IrqPoll,
    Tasklet,
    Sched,
    Hrtimer,
    Rcu,
    #[strum(serialize = "unknown")]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Awaited {
    /// The kernel counts the wait as iowait.
    Io,
    /// The workload asked for it: a `vfork` parent, or a frozen cgroup.
    ByDesign,
    Unknown,
}

/// Why requests took longer than they should.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Late {
    BehindOthers,
    /// The device is slower than any healthy one.
    SlowDevice,
    AtLimit(IoLimit),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
pub enum Writeback {
    #[strum(serialize = "dirty-page throttling")]
    Throttling,
    /// The victim has a whole filesystem written out.
    #[strum(serialize = "flush of dirty pages")]
    OwnFlush,
    /// The culprit has.
    #[strum(serialize = "behind another's flush")]
    BehindFlush,
}

/// What kept a workload's packets.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
pub enum Delay {
    #[strum(serialize = "behind others' packets in")]
    BehindOthers,
    #[strum(serialize = "its own shaper on")]
    OwnShaper,
    #[strum(serialize = "sending again what was dropped in")]
    Dropped,
    #[strum(serialize = "sending again what was lost on the way to")]
    Outside,
    #[strum(serialize = "a receiver that gets no CPU, for")]
    Starved,
}

/// Code that was put on a workload's way through the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hook {
    /// With its name and where it is attached, as far as each is known.
    Bpf {
        name: Option<Arc<str>>,
        place: Option<Arc<str>>,
    },
    Kprof,
    Audit,
    Seccomp,
}

impl Display for Hook {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Hook::Bpf { name: None, .. } => out.write_str("BPF programs that kprof cannot list"),
            Hook::Bpf { name: Some(name), place } => {
                write!(out, "the BPF program {name}")?;
                place.iter().try_for_each(|place| write!(out, " on {place}"))
            }
            Hook::Kprof => out.write_str("kprof's own probes"),
            Hook::Audit => out.write_str("audit rules"),
            Hook::Seccomp => out.write_str("its seccomp filter"),
        }
    }
}

/// Of nftables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Chain {
    /// Its family, table and own name, as `nft list chain` takes them.
    pub name: Arc<str>,
    pub rules: u32,
}

impl Lock {
    /// A lock with a name is one lock, whichever function takes it.
    pub fn identity(&self) -> Lock {
        match self.name {
            Some(name) => Lock { name: Some(name), kind: None, site: None, object: None },
            None => Lock { object: None, ..self.clone() },
        }
    }
}

impl Detail {
    /// For people, with a lock's object.
    pub fn in_full(&self) -> String {
        match self {
            Detail::Lock(Lock { object: Some(object), .. }) => format!("{self}, of {object}"),
            _ => self.to_string(),
        }
    }

    /// The file, directory, process or device that is waited for.
    pub fn object(&self) -> Option<String> {
        match self {
            Detail::Lock(Lock { object, .. }) | Detail::FileLock { path: object, .. } => {
                object.as_deref().map(Into::into)
            }
            Detail::Commit { filesystem: device, .. }
            | Detail::Disk { disk: device, .. }
            | Detail::Writeback { device, .. } => Some(device.to_string()),
            Detail::Packets { place, .. } => Some(place.to_string()),
            Detail::Rules { chain, .. } => chain.as_ref().map(|it| it.name.to_string()),
            Detail::Hook(hook) => Some(hook.to_string()),
            Detail::Daemon(_)
            | Detail::Spinning(_)
            | Detail::RunQueue(_)
            | Detail::IdleWakeUp
            | Detail::Yielding
            | Detail::Steal
            | Detail::CpuQuota
            | Detail::OwnFadvise
            | Detail::NegativeDentries
            | Detail::Reclaim(_)
            | Detail::Eviction { .. }
            | Detail::StarvedWorker
            | Detail::Softirq(_)
            | Detail::CrossCpuCalls
            | Detail::TakingInterrupts
            | Detail::Mitigation(_)
            | Detail::Wait { .. }
            | Detail::Folded
            | Detail::Text(_) => None,
        }
    }

    /// The cgroup of the daemon in between.
    pub fn via(&self) -> Option<&Arc<str>> {
        if let Detail::Daemon(Relay { via: Some((cgroup, _)), .. }) = self {
            Some(cgroup)
        } else {
            None
        }
    }

    /// Whether the workload would wait as long on an idle host, and could not wish for less.
    pub fn is_expected(&self) -> bool {
        matches!(
            self,
            Detail::IdleWakeUp
                | Detail::Yielding
                | Detail::FileLock { standby: true, .. }
                | Detail::Wait { on: Awaited::ByDesign, .. }
        )
    }
}

fn words(value: impl Into<&'static str>) -> &'static str {
    value.into()
}

/// Such as `directory lock (rwsem at open_last_lookups)`.
impl Display for Lock {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let site = self.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
        match (self.name.map(words), self.kind.map(words)) {
            (Some(name), Some(kind)) => write!(out, "{name} ({kind}{site})"),
            (name, kind) => write!(out, "{}{site}", name.or(kind).unwrap_or("lock")),
        }
    }
}

impl Display for Detail {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(match self {
            Detail::Lock(lock) => return lock.fmt(out),
            Detail::Spinning(lock) => return write!(out, "{lock} (spinning)"),
            Detail::RunQueue(Behind::Workload) => "run queue",
            Detail::RunQueue(Behind::ManyWorkloads) => "run queue, behind many workloads",
            Detail::RunQueue(Behind::KernelThreads) => "run queue, behind kernel threads",
            Detail::RunQueue(Behind::Ksoftirqd) => "run queue, behind ksoftirqd",
            Detail::RunQueue(Behind::LruDrains) => "run queue, behind LRU drains",
            Detail::RunQueue(Behind::Kswapd) => "run queue, behind kswapd",
            Detail::RunQueue(Behind::Jbd2) => "run queue, behind jbd2",
            Detail::IdleWakeUp => "wake-up of an idle CPU",
            Detail::Yielding => "run queue, at idle priority",
            Detail::Steal => "hypervisor steal",
            Detail::CpuQuota => "CPU quota",
            Detail::OwnFadvise => "waiting in its own fadvise",
            Detail::NegativeDentries => "look-ups among negative dentries",
            Detail::Reclaim(reclaim) => words(reclaim),
            Detail::Eviction { at, from_swap, on_cpu } => {
                let how = if *from_swap { "swapped out" } else { "evicted" };
                return write!(
                    out,
                    "{} pages {how} {}",
                    if *on_cpu { "reading in" } else { "waiting for" },
                    words(at)
                );
            }
            Detail::StarvedWorker => "behind a kernel worker that gets no CPU",
            Detail::Commit { filesystem, slow } => {
                let slow = if *slow { "slow " } else { "" };
                return write!(out, "{slow}journal commit on {filesystem}");
            }
            Detail::Disk { disk, late } => {
                return match late {
                    Late::BehindOthers => write!(out, "behind others' requests on {disk}"),
                    Late::SlowDevice => write!(out, "slow {disk}"),
                    Late::AtLimit(limit) => write!(out, "io.max {limit} on {disk}"),
                };
            }
            Detail::Writeback { device, wait } => {
                return write!(out, "{} on {device}", words(wait));
            }
            Detail::FileLock { path, standby } => {
                let standby = if *standby { ", as a standby" } else { "" };
                return write!(out, "lock on {}{standby}", path.as_deref().unwrap_or("a file"));
            }
            Detail::Daemon(relay) => return relay.fmt(out),
            Detail::Packets { place, delay } => return write!(out, "{} {place}", words(delay)),
            Detail::Rules { chain, in_replies } => {
                let chain = chain.as_ref().map(|it| format!(" in {}", it.name)).unwrap_or_default();
                return write!(
                    out,
                    "firewall rules{chain}{}",
                    if *in_replies { ", on its replies" } else { "" }
                );
            }
            Detail::Hook(hook) => return hook.fmt(out),
            Detail::Softirq(vector) => return write!(out, "{} softirq", words(vector)),
            Detail::CrossCpuCalls => "cross-CPU calls",
            Detail::TakingInterrupts => "taking interrupts (estimate)",
            Detail::Wait { site: Some(site), .. } => {
                return write!(out, "uninterruptible wait at {site}");
            }
            Detail::Wait { site: None, .. } => "uninterruptible wait",
            Detail::Folded => "(other)",
            Detail::Mitigation(text) | Detail::Text(text) => text,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_details_keep_their_meaning() {
        let stored = include_str!("../../tests/fixtures/details.tsv");
        for (json, words) in stored.lines().map(|line| line.split_once('\t').unwrap()) {
            assert_eq!(serde_json::from_str::<Detail>(json).unwrap().to_string(), words);
        }
    }
}
