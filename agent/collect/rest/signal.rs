//! What makes it worth attaching the costly hooks, and how strongly a slice shows it.

use std::collections::BTreeMap;

use super::Sighting;
use crate::probe::decode::Sign;
use crate::probe::ledger::Total;
use crate::profile::{DeviceNumber, LockKind};
use crate::raw::{CgroupId, Entry, Event, LockType, LockWait, Party, RawSlice, WaitKind};

/// Probes that rest and wake together, since they share hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Waits,
    /// The lock probe's hooks stay, but at rest they time only a sample of the spins.
    Spins,
    Softirq,
    Ipi,
    Fadvise,
}

impl Group {
    pub const ALL: [Group; 5] =
        [Group::Waits, Group::Spins, Group::Softirq, Group::Ipi, Group::Fadvise];

    pub fn probes(self) -> &'static [&'static str] {
        match self {
            Group::Waits => {
                &["sched", "lock", "eviction", "writeback", "disk", "journal", "file-lock"]
            }
            Group::Spins => &[],
            Group::Softirq => &["softirq"],
            Group::Ipi => &["ipi"],
            Group::Fadvise => &["fadvise"],
        }
    }
}

/// A level is in threads' worth of time, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Crowded(CgroupId),
    Throttled(CgroupId),
    BehindKernel(CgroupId),
    /// Samples a second.
    DeepQueue,
    Locked(CgroupId),
    Spinning(CgroupId),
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
    /// Calls a second, here and below.
    CpuCalled,
    ForeignCalls(CgroupId),
    FadviseSeen,
    FadviseStorm(CgroupId),
}

pub struct Rule {
    pub threshold: f64,
    pub wakes: &'static [Group],
    /// After this many slices of looking, its level counts as usual. `None` where it is harm that
    /// only the hooks can lay on anyone.
    pub patience: Option<u32>,
}

impl Signal {
    /// Each threshold is below what a warning takes.
    pub fn rule(self) -> Rule {
        use Group::*;
        let (threshold, wakes, patience): (_, &[_], _) = match self {
            // Samples and the kernel's accounts go on naming the culprits of these two.
            Signal::Crowded(_) => (0.1, &[Waits], Some(30)),
            Signal::Throttled(_) => (0.03, &[Waits], Some(30)),
            Signal::BehindKernel(_) => (0.08, &[Waits, Softirq], None),
            Signal::DeepQueue => (5.0, &[Waits], None),
            Signal::Locked(_) => (0.025, &[Waits], None),
            Signal::Spinning(_) => (0.04, &[Spins], None),
            Signal::FileRefused(_) => (3.0, &[Waits], Some(2)),
            Signal::Blocked(_) => (0.6, &[Waits], Some(2)),
            Signal::HeldUp(_) => (0.05, &[Waits], None),
            Signal::DiskInUse(_) => (0.1, &[Waits], Some(2)),
            Signal::DiskContended(_) => (0.025, &[Waits], None),
            Signal::Refaults => (0.04, &[Waits], Some(2)),
            Signal::Refaulting(_) => (0.02, &[Waits], None),
            Signal::Interrupted(_) => (0.035, &[Softirq], Some(1)),
            Signal::ForeignSoftirqs(_) => (0.02, &[Softirq], None),
            Signal::CpuCalled => (5000.0, &[Ipi], Some(1)),
            Signal::ForeignCalls(_) => (2000.0, &[Ipi], None),
            Signal::FadviseSeen => (0.8, &[Fadvise], Some(2)),
            Signal::FadviseStorm(_) => (50.0, &[Fadvise, Waits], None),
        };
        Rule { threshold, wakes, patience }
    }
}

pub type Levels = BTreeMap<Signal, f64>;

/// So many LRU drains weigh as much as one sample in `posix_fadvise`.
const DRAINS_A_SAMPLE: f64 = 20.0;
const SLOW_REQUEST_NS: u64 = 20_000_000;
const HEAVY_WRITER_BYTES: u64 = 1 << 20;

/// Totals for the slice: seconds, or events.
pub fn totals(slice: &RawSlice, signs: &[Sighting], period: f64) -> Levels {
    // At rest, the only such wait is kprof's own for the hooks to detach.
    let (entries, times_waits) = (&slice.entries, !slice.resting.iter().any(|it| &**it == "sched"));
    let mut totals = Levels::new();
    let mut add = |signal, amount: f64| *totals.entry(signal).or_default() += amount;
    for &Entry { cgroup, event, amount, count } in entries {
        let (time, count) = (amount as f64 / 1e9, count as f64);
        match event {
            Event::RunQueue { behind: Party::Idle | Party::Hypervisor, .. } => {}
            Event::RunQueue { manner, .. } if manner.idle => {}
            Event::RunQueue { behind: Party::Task(other), .. } if other == cgroup => {}
            // Harm to the root is never a warning.
            Event::RunQueue { behind: Party::Task(_) | Party::KinOf(_) | Party::Crowd, .. }
                if cgroup == CgroupId::ROOT => {}
            Event::RunQueue { behind: Party::Task(_) | Party::KinOf(_) | Party::Crowd, .. } => {
                add(Signal::Crowded(cgroup), time)
            }
            Event::RunQueue { .. } => add(Signal::BehindKernel(cgroup), time),
            Event::Throttle { .. } => add(Signal::Throttled(cgroup), time),
            Event::Lock(LockWait {
                lock: LockType::Any(LockKind::Spinlock | LockKind::Rwlock),
                ..
            }) => add(Signal::Spinning(cgroup), time),
            Event::Lock(_) | Event::FileLock { standby: false, .. } => {
                add(Signal::Locked(cgroup), time)
            }
            Event::FileLockAsked { still_open: false, .. } => {
                add(Signal::FileRefused(cgroup), count)
            }
            Event::Blocked(it) if times_waits && it.kind != WaitKind::ByDesign => {
                add(Signal::Blocked(cgroup), time)
            }
            Event::Softirq { owner, .. } if owner != Some(cgroup) => {
                add(Signal::ForeignSoftirqs(cgroup), time)
            }
            Event::Ipi { sender: Some(other) } if other != cgroup => {
                add(Signal::ForeignCalls(cgroup), count)
            }
            Event::LruDrain => add(Signal::FadviseSeen, count / DRAINS_A_SAMPLE),
            Event::Fadvise { small: true, .. } => add(Signal::FadviseStorm(cgroup), count),
            _ => {}
        }
    }
    for &(cgroup, sign, Total { amount, count }) in signs {
        match sign {
            Sign::DeepQueue => add(Signal::DeepQueue, count as f64),
            Sign::Interrupt => add(Signal::Interrupted(cgroup), count as f64 * period),
            Sign::Fadvise => add(Signal::FadviseSeen, count as f64),
            Sign::Spin => add(Signal::Spinning(cgroup), amount as f64 / 1e9),
            Sign::Blocked => {}
        }
    }
    for it in entries.iter().filter(|it| it.event == Event::Cached { refault: true }) {
        let blocked = totals.get(&Signal::Blocked(it.cgroup)).copied();
        totals.extend(blocked.map(|time| (Signal::Refaulting(it.cgroup), time)));
    }
    add_storage(&mut totals, entries);
    totals
}

/// A workload that only waits for its own quick requests has lost nothing.
fn add_storage(totals: &mut Levels, entries: &[Entry]) {
    let mut disks = BTreeMap::<DeviceNumber, BTreeMap<CgroupId, f64>>::new();
    let mut own = BTreeMap::<Option<CgroupId>, f64>::new();
    let mut dirtied = BTreeMap::<CgroupId, u64>::new();
    for &Entry { cgroup, event, amount, count } in entries {
        let time = amount as f64 / 1e9;
        match event {
            Event::Completed(it) => {
                *own.entry(it.owner.cgroup()).or_default() += time;
                if let Some(owner) = it.owner.cgroup() {
                    *disks.entry(it.disk).or_default().entry(owner).or_default() += time;
                }
                if amount >= SLOW_REQUEST_NS * count.max(1) {
                    *totals.entry(Signal::DiskContended(it.disk)).or_default() += time;
                }
            }
            Event::Dirtied { .. } => *dirtied.entry(cgroup).or_default() += amount,
            _ => {}
        }
    }
    for (disk, users) in disks {
        let mut times = Vec::from_iter(users.into_values());
        times.sort_by(|a, b| b.total_cmp(a));
        *totals.entry(Signal::DiskContended(disk)).or_default() += times.get(1).unwrap_or(&0.0);
    }
    dirtied.retain(|_, bytes| *bytes >= HEAVY_WRITER_BYTES);
    let held_up = |(&signal, &blocked): (&Signal, &f64)| {
        let Signal::Blocked(victim) = signal else { return None };
        let requests: f64 = [Some(victim), None].iter().filter_map(|it| own.get(it)).sum();
        let is_alone = dirtied.keys().all(|&writer| writer == victim);
        Some((Signal::HeldUp(victim), if is_alone { blocked - 2.0 * requests } else { blocked }))
    };
    totals.extend(totals.iter().filter_map(held_up).collect::<Vec<_>>());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::raw::{Blocked, Length};

    const READER: CgroupId = CgroupId(2);

    fn blocked() -> Event {
        let (device, length) = (DeviceNumber(0), Length(27));
        Event::Blocked(Blocked { kind: WaitKind::Other, device, length, still_open: false })
    }

    fn levels(events: &[Event], resting: &[&str]) -> Levels {
        let entry = |&event| Entry { cgroup: READER, event, amount: 100_000_000, count: 1 };
        let (entries, resting) =
            (events.iter().map(entry).collect(), resting.iter().map(|&it| it.into()).collect());
        totals(&RawSlice { entries, resting, ..RawSlice::default() }, &[], 0.01)
    }

    #[test]
    fn the_wait_for_hooks_to_detach_does_not_bring_them_back() {
        let wait = blocked();
        assert_eq!(levels(&[wait], &[])[&Signal::HeldUp(READER)], 0.1);
        assert!(levels(&[wait], &["sched"]).is_empty());
    }

    #[test]
    fn only_refaults_that_are_waited_for_keep_the_hooks() {
        let (wait, refault) = (blocked(), Event::Cached { refault: true });
        assert!(levels(&[refault], &[]).is_empty());
        assert_eq!(levels(&[refault, wait], &[])[&Signal::Refaulting(READER)], 0.1);
    }
}
