//! What the controller of the hooks goes by, besides a slice's entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::CgroupId;
use crate::profile::{DeviceNumber, Probe, Table};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub policy: Policy,
    pub cpus: u32,
    pub frequency: u32,
    /// Always-on use, which takes fewer stacks.
    pub continuous: bool,
    /// The share of all CPUs' time past which kprof sheds work.
    pub max_overhead: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Policy {
    /// Attaching would interrupt isolated CPUs, so nothing comes or goes.
    Fixed,
    /// No probe rests.
    Exact,
    /// A probe rests only where it is dear, has a stand-in, and sees no loss.
    Eager,
    /// Probes rest until a signal shows a loss.
    Frugal,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    /// What the controller heard since the slice before, in order.
    pub alerts: Vec<Alert>,
    /// From the kernel's own counters.
    pub levels: Vec<(Signal, f64)>,
    pub sightings: Vec<Sighting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Alert {
    Raised(Signal),
    Load(Load),
    /// The last change of hooks took so many seconds.
    Switched(f64),
    Cpus(u32),
}

/// CPUs that kprof kept busy lately; 1.0 is a whole one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub process: f64,
    pub probes: BTreeMap<Probe, f64>,
}

/// What a sample or a sweep saw, in the order of the programs' numbers.
#[derive(Clone, Copy, Debug, PartialEq, VariantArray, Serialize, Deserialize)]
pub enum Sign {
    DeepQueue,
    Interrupt,
    Fadvise,
    Spin,
    Blocked,
    Unread,
    Overdue,
    Stuck,
    Backlog,
    Overflow,
    TimeOut,
    Skipped,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub cgroup: CgroupId,
    pub sign: Sign,
    pub amount: u64,
    pub count: u64,
}

/// A level is in threads' worth of time, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Signal {
    Crowded(CgroupId),
    Throttled(CgroupId),
    BehindKernel(CgroupId),
    WorkersStarved,
    /// Samples a second.
    DeepQueue,
    Locked(CgroupId),
    Spinning(CgroupId),
    /// For a lock that another is seen to hold.
    SpinningBehind(CgroupId),
    /// Between tries for a file's lock.
    FileRetried(CgroupId),
    /// Tries a second.
    FileRefused(CgroupId),
    Blocked(CgroupId),
    /// For longer than its own requests explain, or beside another's writes.
    HeldUp(CgroupId),
    /// Requests in flight.
    DiskInUse(DeviceNumber),
    /// The same for its second heaviest user, or for all if it is slow.
    DiskContended(DeviceNumber),
    /// Requests in flight on all disks, while evicted pages are read back.
    Refaults,
    /// Blocked while it reads evicted pages back.
    Refaulting(CgroupId),
    Interrupted(CgroupId),
    ForeignSoftirqs(CgroupId),
    /// Sightings a second, in these three: of a server's waiting requests, of those that still wait
    /// at the next look, and of threads asleep in a call that a daemon must end.
    Unread(CgroupId),
    Overdue(CgroupId),
    Stuck(CgroupId),
    /// Behind its own threads, as a server's workers are when a client asks too much of them.
    Overloaded(CgroupId),
    /// Behind a daemon's other work: for a reply, and asleep.
    Unanswered(CgroupId),
    Unserved(CgroupId),
    /// For a daemon that waits for a CPU.
    Starved(CgroupId),
    /// Queues of packets that stand or drop.
    Backlog,
    /// A second, in these two: datagrams that found a socket full, and time-outs of TCP.
    Overflow,
    TimeOut,
    /// In a queue in which another has far more bytes.
    Delayed(CgroupId),
    /// Packets a second that such a queue drops.
    Displaced(CgroupId),
    /// Calls a second, here and in the next three.
    CpuCalled,
    ForeignCalls(CgroupId),
    FadviseSeen,
    FadviseStorm(CgroupId),
    // The rest are either raised or not.
    DentryFlood,
    /// Others feel a shortage of memory, or someone heads for one.
    Shortage,
    Evictions,
    Tight(Table),
}
