//! All that the kernel side gathered in one step, as plain data with its stacks and cgroups resolved.

mod daemon;
mod event;
mod memory;
mod network;
mod programs;
mod signals;
mod storage;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::profile::{
    CALL_STORM_RATE, Cost, Coverage, DeviceNumber, Frame, FrameKind, Host, Identity, IoLimit,
    Probe, Slice,
};
pub use daemon::*;
pub use event::*;
pub use memory::*;
pub use network::*;
pub use programs::*;
pub use signals::*;
pub use storage::*;
pub use tables::*;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub host: Host,
    /// As the controller was started.
    pub setup: Option<Setup>,
    /// Consecutive, oldest first.
    pub slices: Vec<RawSlice>,
    /// Every cgroup that it mentions.
    pub cgroups: BTreeMap<CgroupId, Cgroup>,
    /// Who is charged for a bloated dentry table, and with how many bytes.
    pub kernel_caches: Vec<(CgroupId, u64)>,
    /// Where many removed cgroups linger: their parent, and how many.
    pub dying_cgroups: Vec<(CgroupId, u64)>,
    /// The devices that it mentions, as far as they could be found.
    pub storage: BTreeMap<DeviceNumber, Storage>,
    /// Those on the cgroups that waited for a disk, and on their ancestors.
    pub caps: Vec<Cap>,
    /// By a workload's path, for those whose settings were read lately.
    pub controls: BTreeMap<String, Controls>,
    /// The longest first.
    pub chains: Vec<LongChain>,
    /// kprof may not list them.
    pub chains_are_hidden: bool,
    /// Those that samples met, and those that hide from samples.
    pub programs: Vec<Program>,
    /// The one workload that was seen to load audit rules.
    pub auditor: Option<CgroupId>,
    pub own_cgroup: Option<CgroupId>,
    /// That cgroup holds an agent and nothing else, as its pod or its unit does.
    pub is_agents_own: bool,
    pub sample_period_ns: u64,
    /// What an empty cross-CPU call costs its receiver in all. It is measured in a storm of them.
    pub interrupt_ns: Option<u64>,
    /// From the agent, which keeps less detail.
    pub continuous: bool,
    pub dropped: BTreeMap<String, u64>,
    pub cost: Cost,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RawSlice {
    pub time: Slice,
    pub coverage: Coverage,
    /// Exact totals.
    pub entries: Vec<Entry>,
    pub samples: Vec<Sample>,
    /// Each perf counter's name, and its scale for multiplexing.
    pub counters: Vec<(Arc<str>, Option<f64>)>,
    pub tight_tables: Vec<Tight>,
    pub queues: BTreeMap<QueueKey, Arc<str>>,
    pub memory: MemoryReading,
    /// The probes that were off to save time.
    pub shed: Vec<Probe>,
    /// Those whose costly hooks were detached, as no signal called for them.
    pub resting: Vec<Probe>,
    pub signals: Signals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cgroup {
    /// `None` where it was missed, or where the id came from a stale pointer.
    pub path: Option<String>,
    /// Of the workload that it rolls up into.
    pub identity: Arc<Identity>,
    /// Within the targets.
    pub selected: bool,
}

/// A cgroup's weights and limits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// Its own `cpu.weight`, then each ancestor's: 0 under `cpu.idle`, `None` without the controller.
    pub cpu_weights: Vec<Option<u64>>,
    /// The same as cgroup v1 has them, and empty under v2.
    pub cpu_shares: Vec<Option<u64>>,
    pub has_cpu_idle: bool,
    /// Microseconds of quota, or zero for no limit, and of the period.
    pub cpu_max: Option<(u64, u64)>,
    pub memory_max: Option<u64>,
    /// Its own `memory.low`, then each ancestor's.
    pub memory_lows: Vec<Option<u64>>,
    pub pids_max: Option<u64>,
    /// These two are given only in the window in which they were read.
    pub memory_used: Option<u64>,
    pub pids_used: Option<u64>,
    /// `None` without the controller.
    pub io_max: Option<Vec<(DeviceNumber, IoLimit)>>,
}

impl Controls {
    pub const DEFAULT_WEIGHT: u64 = 100;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Where it happened, which for a wait is the victim.
    pub cgroup: CgroupId,
    pub event: Event,
    /// Nanoseconds, unless the event says otherwise.
    pub amount: u64,
    pub count: u64,
}

/// A stack, and how much of something it stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub cgroup: CgroupId,
    pub of: Sampled,
    pub weight: u64,
    pub stack: Arc<Stack>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Sampled {
    Event(Event),
    /// Taken as a task left the CPU, and weighed by the wait that followed.
    Departure(WaitKind),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stack {
    pub process: Arc<str>,
    /// On the host. Zero where it is not known.
    #[serde(default)]
    pub pid: u32,
    /// In its own PID namespace.
    #[serde(default)]
    pub inner_pid: u32,
    /// Its name and PID.
    pub parent: Option<(Arc<str>, u32)>,
    pub arguments: Option<Arc<str>>,
    /// A file or directory as the process sees it, or the process behind an `mmap_lock`.
    pub path: Option<String>,
    /// Root first, user then kernel.
    pub frames: Arc<[Frame]>,
    pub complete: bool,
    /// What would improve it.
    pub hints: Vec<Arc<str>>,
}

impl Entry {
    /// Whether these are another cgroup's cross-CPU calls, and many for a slice of this length.
    pub fn is_call_storm(&self, slice_ns: u64) -> bool {
        matches!(self.event, Event::Ipi { sender } if sender != Some(self.cgroup))
            && self.count as f64 >= CALL_STORM_RATE * slice_ns as f64 / 1e9
    }
}

impl Stack {
    /// The names of the kernel's functions, leaf first.
    pub fn kernel_functions(&self) -> impl Iterator<Item = &str> + Clone {
        let frames = self.frames.iter().rev().take_while(|frame| frame.kind == FrameKind::Kernel);
        frames.filter(|frame| frame.named).map(Frame::base_name)
    }
}

impl RawSlice {
    /// Samples that the kernel did not let kprof take. Timers run late now and then on any host.
    pub fn skipped_samples(&self) -> u64 {
        let skips = self.signals.sightings.iter().filter(|it| it.sign == Sign::Skipped);
        Some(skips.map(|it| it.amount).sum()).filter(|&it| it >= 4).unwrap_or(0)
    }

    /// With repeats.
    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        let entries = self.entries.iter().map(|it| (it.cgroup, it.event.other_side()));
        let samples = self.samples.iter().map(|sample| match sample.of {
            Sampled::Event(event) => (sample.cgroup, event.other_side()),
            Sampled::Departure(_) => (sample.cgroup, None),
        });
        let holders = self
            .tight_tables
            .iter()
            .flat_map(|it| it.holders.iter().map(|it| it.cgroup).chain(it.scope.cgroup()));
        entries
            .chain(samples)
            .flat_map(|(cgroup, other)| other.into_iter().chain([cgroup]))
            .chain(holders)
            .chain(self.memory.uses.iter().map(|it| it.cgroup))
    }
}
