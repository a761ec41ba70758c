//! The in-memory profile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compact_str::CompactString;
use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Count, Denial, Detail, Episode, Gap, Level, Limit, Resource};

/// An index into [`Profile::workloads`].
pub type WorkloadId = u32;
/// An index into [`Profile::slices`].
pub type SliceId = u32;
/// An index into [`Profile::frames`].
pub type FrameId = u32;
/// An index into [`Profile::stacks`].
pub type StackId = u32;

/// A few figures by name. Workloads are copied by the thousand, and this takes one allocation.
pub type Named<T = u64> = LiteMap<CompactString, T>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub host: Host,
    /// Consecutive stretches of recorded time, oldest first.
    pub slices: Vec<Slice>,
    /// One for each cgroup path.
    pub workloads: Vec<Workload>,
    pub blame: Vec<Blame>,
    pub denials: Vec<Denial>,
    /// What the workloads' counters and tallies grew by in each slice.
    pub counts: Vec<Count>,
    /// Whether some of those are shares of a longer time's totals, as version 1 kept no more.
    pub counts_are_estimates: bool,
    pub frames: Vec<Frame>,
    /// Each is root first: user frames, then kernel frames.
    pub stacks: Vec<Vec<FrameId>>,
    pub samples: Vec<Sample>,
    /// The counters that were measured. One that is missing here is unknown, not zero.
    pub measured: BTreeMap<String, Precision>,
    pub probes: Vec<ProbeState>,
    /// A count for each cause of lost data.
    pub dropped: BTreeMap<String, u64>,
    pub cost: Cost,
    /// Other than those between its slices.
    pub gaps: Vec<Gap>,
    /// When a probe's costly hooks were detached, and cheap signals stood in for them.
    pub rests: Vec<Gap>,
    /// As they were judged before the slices were joined. A merge forgets them.
    pub episodes: Option<Vec<Episode>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub cpus: u32,
    /// Settings as the kernel spells them, such as `vulnerability.spectre_v2`. The latest wins.
    pub facts: BTreeMap<String, String>,
    /// As it stood at the end of the profile.
    pub dentry_table: Option<DentryTable>,
    /// For each limit, where it is fullest. The latest wins.
    #[serde(default)]
    pub tables: BTreeMap<Limit, Level>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DentryTable {
    pub dentries: u64,
    pub negative: u64,
    pub buckets: u64,
    /// The kernel did not say; the size follows from the host's memory.
    pub buckets_estimated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub start_unix_ns: u64,
    /// Time recorded, on the monotonic clock.
    pub duration_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub identity: Arc<Identity>,
    /// Within the recording's targets. The others are here as culprits only.
    pub selected: bool,
    /// Totals, named in [`super::counter`] or after a perf event. They add up on merge.
    pub counters: Named,
    /// Totals split by a label, such as calls by file. They add up on merge.
    pub tallies: Named<Named>,
    /// Levels, such as a CPU quota. The latest wins.
    pub gauges: Named,
    /// What would make this workload's stacks more complete.
    pub stack_hints: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub cgroup: String,
    /// The best name known.
    pub name: String,
    pub kind: Kind,
    pub runtime: Option<String>,
    pub container_id: Option<String>,
    pub pod_uid: Option<String>,
    pub qos: Option<String>,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    /// The pod's controller, such as `Deployment/web`.
    pub owner: Option<String>,
}

impl Identity {
    /// Joins the names of an outer workload and of one that it made inside itself.
    pub const WITHIN: &str = " > ";

    /// Its pod and container are then the outer one's, and its limits are not.
    pub fn is_nested(&self) -> bool {
        self.name.contains(Self::WITHIN)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Container,
    Pod,
    Service,
    Machine,
    #[default]
    Cgroup,
}

/// Time that a victim lost on a resource to a culprit, within one slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Blame {
    pub slice: SliceId,
    pub cause: Cause,
    pub lost_ns: u64,
    pub events: u64,
    /// The part of `lost_ns` in waits that were long beside the victim's bursts of work.
    pub stall_ns: u64,
    /// The longest wait that is known of. The largest wins on merge.
    pub longest_ns: u64,
    /// The part of `lost_ns` during which a lock's holder was itself held by a CPU quota.
    pub holder_throttled_ns: u64,
    /// The part of `lost_ns` during which a lock's holder was itself waiting for a CPU.
    pub holder_preempted_ns: u64,
}

/// What sets one line of the ledger apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Cause {
    pub victim: WorkloadId,
    /// May be the victim itself. `None` where it is not known.
    pub culprit: Option<WorkloadId>,
    pub resource: Resource,
    pub detail: Detail,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The kernel showed who held or ran.
    Measured,
    /// Concluded from rates and shares.
    Inferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Exact,
    Estimate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The function; `module+0xoffset` where there is no symbol.
    pub name: Arc<str>,
    pub kind: FrameKind,
    pub module: Option<Arc<str>>,
    pub build_id: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// False where `name` is only an address or an offset.
    pub named: bool,
    pub inlined: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrameKind {
    User,
    Kernel,
    /// Of a runtime that compiles: read from its memory, or named by a perf map.
    Jit,
    /// A script's. A hint says where it was polled later, and so is approximate.
    Interpreted,
    /// Not code: `[truncated]`, `[not sampled]` and the like.
    Marker,
}

/// The weight of one stack in one view.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub slice: SliceId,
    pub origin: Origin,
    /// In the view's unit.
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub view: View,
    /// Where the stack ran: the victim in `wait`, the culprit in `cause`.
    pub workload: WorkloadId,
    /// The other side: the culprit in `wait`, if known, and the victim in `cause`.
    pub peer: Option<WorkloadId>,
    /// Set in `wait` and `cause`.
    pub resource: Option<Resource>,
    pub process: Arc<str>,
    pub stack: StackId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum View {
    /// CPU samples.
    #[default]
    Cpu,
    /// Victims' stacks, in nanoseconds lost.
    Wait,
    /// Culprits' stacks, in nanoseconds that victims lost.
    Cause,
    /// Daemons' stacks, in nanoseconds that their clients lost to others.
    Via,
    /// Calls of `posix_fadvise`.
    Fadvise,
    /// Negative dentries created.
    Dentry,
    /// Victims' stacks, in refusals.
    Denied,
    /// Culprits' stacks as they take entries of a tight table, or pages of memory.
    Growth,
    /// Events of the named perf counter.
    Counter(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeState {
    pub name: String,
    pub mode: Mode,
    /// Why it is off, or what it lacks in this mode.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Fentry,
    Kprobe,
    Tracepoint,
    PerfEvent,
    Procfs,
    Off,
}

/// What kprof itself used while it recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// CPU time of the kprof process. Adds up on merge.
    pub cpu_ns: u64,
    /// Time in kprof's BPF programs, where it could be told. Adds up on merge.
    pub bpf_ns: Option<u64>,
    /// Resident memory plus BPF maps. The largest wins on merge.
    pub memory_bytes: u64,
    /// Runs and time of each BPF program, when the kernel's statistics were on.
    pub programs: BTreeMap<String, ProgramCost>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramCost {
    pub runs: u64,
    pub run_ns: u64,
}
