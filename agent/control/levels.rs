//! How strongly a slice shows each signal.

use std::collections::{BTreeMap, BTreeSet};

use super::rules::{Hooks, Rule};
use crate::profile::{Channel, DeviceNumber, LockKind, Softirq};
use crate::raw::*;

pub type Levels = BTreeMap<Signal, f64>;

/// So many LRU drains weigh as much as one sample in `posix_fadvise`.
const DRAINS_A_SAMPLE: f64 = 20.0;
const SLOW_REQUEST_NS: u64 = 20_000_000;
const HEAVY_WRITER_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Reader {
    /// How many threads the latest sweeps found blocked. Each weighs as much as all before it.
    blocked: BTreeMap<CgroupId, f64>,
    /// Time that the last slice's samples found in interrupts, which may have been the task's own.
    interrupted: BTreeMap<CgroupId, u64>,
}

impl Reader {
    /// Also returns the losses of the slice before, which these hooks have shown to be losses.
    pub fn read(
        &mut self,
        slice: &RawSlice,
        frequency: u32,
        hooks: &BTreeSet<Hooks>,
    ) -> (Levels, Vec<Entry>) {
        // A sliver at the end of a window says little.
        let seconds = (slice.time.duration_ns as f64 / 1e9).max(0.5);
        let totals = totals(slice, hooks.contains(&Hooks::Sleeps), 1.0 / f64::from(frequency));
        let late = self.settle_interrupts(&totals, !hooks.contains(&Hooks::Softirqs));
        let mut levels: Levels = totals.into_iter().map(|(it, sum)| (it, sum / seconds)).collect();
        levels.extend(self.seen_blocked(&slice.signals.sightings));
        levels.extend(slice.signals.levels.iter().copied());
        (levels, late)
    }

    fn seen_blocked(&mut self, sightings: &[Sighting]) -> Levels {
        self.blocked.values_mut().for_each(|threads| *threads /= 2.0);
        self.blocked.retain(|_, threads| *threads > 0.1);
        let level = |&Sighting { cgroup, count, .. }| {
            let level = self.blocked.entry(cgroup).or_default();
            *level += count as f64 / 2.0;
            (Signal::Blocked(cgroup), *level)
        };
        sightings.iter().filter(|it| it.sign == Sign::Blocked).map(level).collect()
    }

    fn settle_interrupts(&mut self, totals: &Levels, hooks_rested: bool) -> Vec<Entry> {
        let event = Event::Softirq { vector: Softirq::Unknown, owner: None };
        // No more than the hooks have since seen others take.
        let robbed = |(cgroup, sampled): (CgroupId, u64)| {
            let signal = Signal::ForeignSoftirqs(cgroup);
            let lost = totals.get(&signal).filter(|&&lost| lost >= Rule::of(signal).threshold)?;
            Some(Entry { cgroup, event, amount: sampled.min((lost * 1e9) as u64), count: 0 })
        };
        let late = std::mem::take(&mut self.interrupted).into_iter().filter_map(robbed).collect();
        for (signal, seconds) in totals.iter().filter(|_| hooks_rested) {
            if let Signal::Interrupted(cgroup) = signal {
                self.interrupted.insert(*cgroup, (seconds * 1e9) as u64);
            }
        }
        late
    }
}

/// Totals for the slice: seconds, or events.
fn totals(slice: &RawSlice, times_sleeps: bool, period: f64) -> Levels {
    let (entries, mut totals) = (&slice.entries, Levels::new());
    let mut add = |signal, amount: f64| *totals.entry(signal).or_default() += amount;
    for &Entry { cgroup, event, amount, count } in entries {
        let (time, count) = (amount as f64 / 1e9, count as f64);
        match event {
            Event::RunQueue { behind: Party::Idle | Party::Hypervisor, .. } => {}
            Event::RunQueue { manner, .. } if manner.idle => {}
            Event::RunQueue { behind: Party::Task(other), .. } if other == cgroup => {
                add(Signal::Overloaded(cgroup), time)
            }
            // Harm to the root is never a warning.
            Event::RunQueue { behind: Party::Task(_) | Party::KinOf(_) | Party::Crowd, .. }
                if cgroup == CgroupId::ROOT => {}
            Event::RunQueue { behind: Party::Task(_) | Party::KinOf(_) | Party::Crowd, .. } => {
                add(Signal::Crowded(cgroup), time)
            }
            Event::RunQueue { behind, .. } => {
                add(Signal::BehindKernel(cgroup), time);
                if behind == Party::Kswapd {
                    add(Signal::Shortage, f64::INFINITY);
                }
            }
            Event::Throttle { .. } => add(Signal::Throttled(cgroup), time),
            Event::Lock(LockWait {
                lock: LockType::Any(LockKind::Spinlock | LockKind::Rwlock),
                holder,
                spinlock,
                ..
            }) => {
                add(Signal::Spinning(cgroup), time);
                if spinlock.is_some() || holder.cgroup().is_some_and(|it| it != cgroup) {
                    add(Signal::SpinningBehind(cgroup), time);
                }
            }
            Event::WorkerStarved { .. } => add(Signal::WorkersStarved, time),
            Event::FileLock { standby: false, retried: true, .. } => {
                add(Signal::FileRetried(cgroup), time)
            }
            Event::Lock(LockWait { holder: Party::Task(other), inferred: false, .. })
                if other == cgroup => {}
            Event::Lock(_) | Event::FileLock { standby: false, .. } => {
                add(Signal::Locked(cgroup), time)
            }
            Event::FileLockAsked { still_open: false, .. } => {
                add(Signal::FileRefused(cgroup), count)
            }
            // At rest, the only such wait is kprof's own for the hooks to detach.
            Event::Blocked(it) if times_sleeps && it.kind != WaitKind::ByDesign => {
                add(Signal::Blocked(cgroup), time)
            }
            Event::Softirq { owner, .. } if owner != Some(cgroup) && count > 0.0 => {
                add(Signal::ForeignSoftirqs(cgroup), time)
            }
            Event::Ipi { sender: Some(other) } if other != cgroup => {
                add(Signal::ForeignCalls(cgroup), count)
            }
            Event::LruDrain => add(Signal::FadviseSeen, count / DRAINS_A_SAMPLE),
            Event::Fadvise { small: true, .. } => add(Signal::FadviseStorm(cgroup), count),
            Event::FileLock { .. }
            | Event::FileLockAsked { .. }
            | Event::Blocked(_)
            | Event::Softirq { .. }
            | Event::Ipi { .. }
            | Event::Fadvise { .. } => {}
            // These are read below, or are no sign of a loss that resting hooks could explain.
            Event::CpuSample { .. }
            | Event::Counter { .. }
            | Event::Thread(_)
            | Event::FadviseTime
            | Event::Lookup
            | Event::LookupTime { .. }
            | Event::NegativeDentry
            | Event::SpinlockInHand(_)
            | Event::HeldUp { .. }
            | Event::HolderDelay { .. }
            | Event::Ran
            | Event::Bursts
            | Event::RunQueueLatency(_)
            | Event::Quota { .. }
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
            | Event::Killed { .. }
            | Event::CgroupMade
            | Event::IpiSent
            | Event::DaemonWait(_)
            | Event::DaemonWork { .. }
            | Event::Asked { .. }
            | Event::Answered
            | Event::DaemonDelay
            | Event::EarlierWork
            | Event::Response { .. }
            | Event::QueueWait { .. }
            | Event::QueueBytes(_)
            | Event::QueueDrop { .. }
            | Event::PacketSent
            | Event::RulesSent { .. }
            | Event::Loaded { .. }
            | Event::Reread { .. }
            | Event::Refused { .. }
            | Event::Acquired { .. }
            | Event::FileLockHeld { .. } => {}
        }
    }
    for &Sighting { cgroup, sign, amount, count } in &slice.signals.sightings {
        let count = count as f64;
        let (signal, level) = match sign {
            Sign::DeepQueue => (Signal::DeepQueue, count),
            Sign::Interrupt => (Signal::Interrupted(cgroup), count * period),
            Sign::Fadvise => (Signal::FadviseSeen, count),
            Sign::Spin => (Signal::Spinning(cgroup), amount as f64 / 1e9),
            // One that gets no CPU is seldom sampled, so that once is enough.
            Sign::Unread if is_kept_waiting(&totals, cgroup) => (Signal::Overdue(cgroup), count),
            Sign::Unread => (Signal::Unread(cgroup), count),
            Sign::Overdue => (Signal::Overdue(cgroup), count),
            Sign::Stuck => (Signal::Stuck(cgroup), count),
            Sign::Backlog => (Signal::Backlog, amount as f64),
            Sign::Overflow => (Signal::Overflow, count),
            Sign::TimeOut => (Signal::TimeOut, count),
            Sign::Blocked | Sign::Skipped => continue,
        };
        *totals.entry(signal).or_default() += level;
    }
    for it in entries.iter().filter(|it| it.event == Event::Cached { refault: true }) {
        let blocked = totals.get(&Signal::Blocked(it.cgroup)).copied();
        totals.extend(blocked.map(|time| (Signal::Refaulting(it.cgroup), time)));
    }
    add_storage(&mut totals, entries);
    add_daemons(&mut totals, entries);
    add_queues(&mut totals, entries);
    totals
}

/// For a CPU.
fn is_kept_waiting(totals: &Levels, cgroup: CgroupId) -> bool {
    let is_there = |it: &Signal| totals.get(it) >= Some(&Rule::of(*it).threshold);
    [Signal::Crowded(cgroup), Signal::Throttled(cgroup)].iter().any(is_there)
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

/// A client that waits for its own work, or that is a daemon's only one, has lost nothing.
fn add_daemons(totals: &mut Levels, entries: &[Entry]) {
    let mut clients = BTreeMap::<DaemonKey, BTreeMap<CgroupId, u64>>::new();
    let mut crowded = BTreeSet::new();
    for entry in entries {
        if let Event::DaemonWork { key, client: Some(client), .. } = entry.event {
            crowded.extend(is_kept_waiting(totals, entry.cgroup).then_some(key));
            *clients.entry(key).or_default().entry(client).or_default() += entry.count;
        }
    }
    // For each victim, its own time and all of it. For each signal, the loss and its part in stalls.
    let (mut own, mut times) =
        <(BTreeMap<CgroupId, [f64; 2]>, BTreeMap<(CgroupId, Signal), [f64; 2]>)>::default();
    for &Entry { cgroup, event, amount, .. } in entries {
        let Event::DaemonWait(wait) = event else { continue };
        let others = || {
            let counts = clients.get(&wait.daemon).into_iter().flatten();
            let all: u64 = counts.clone().map(|it| it.1).sum();
            counts.filter(|it| *it.0 != cgroup).map(|it| *it.1 as f64).sum::<f64>()
                / all.max(1) as f64
        };
        let share = match wait.meanwhile {
            Meanwhile::Own | Meanwhile::Aside | Meanwhile::Handed => 0.0,
            Meanwhile::Starved if wait.stall_ns == 0 && !crowded.contains(&wait.daemon) => 0.0,
            Meanwhile::Shared => others(),
            Meanwhile::Client | Meanwhile::Itself | Meanwhile::Starved => 1.0,
        };
        let signal = match wait.meanwhile {
            Meanwhile::Starved if wait.channel <= Channel::Datagram => Signal::Starved(cgroup),
            Meanwhile::Shared => Signal::Unserved(cgroup),
            _ if wait.channel > Channel::Datagram => Signal::Unserved(cgroup),
            _ => Signal::Unanswered(cgroup),
        };
        let ([alone, whole], time) = (own.entry(cgroup).or_default(), amount as f64 / 1e9);
        (*alone, *whole) = (*alone + (1.0 - share) * time, *whole + time);
        let [lost, stalls] = times.entry((cgroup, signal)).or_default();
        *lost += share * time;
        *stalls += if wait.stall_ns > 0 { share * time } else { 0.0 };
    }
    for ((cgroup, signal), [lost, stalls]) in times {
        // Short waits count from a fifth of its own time, and from five times the level of stalls.
        let [alone, whole] = own[&cgroup];
        let short = if lost >= alone / 5.0 { lost / 5.0 } else { 0.0 };
        totals.insert(signal, short.max(stalls / whole.max(1.0)));
    }
}

/// The heaviest user of a link waits only for itself.
fn add_queues(totals: &mut Levels, entries: &[Entry]) {
    let users = QueueUsers::of(entries);
    for &Entry { cgroup, event, amount, count } in entries {
        let (queue, signal, level) = match event {
            Event::QueueWait { passage: Passage::Apart, .. } => continue,
            Event::QueueWait { queue, .. } => (queue, Signal::Delayed(cgroup), amount as f64 / 1e9),
            Event::QueueDrop { queue, .. } => (queue, Signal::Displaced(cgroup), count as f64),
            _ => continue,
        };
        let needs_no_rival = matches!(
            event,
            Event::QueueWait { passage: Passage::OwnShaper | Passage::Starved, .. }
        );
        if needs_no_rival || users.shares(queue, |it| it == cgroup).iter().any(|it| it.0.is_some())
        {
            *totals.entry(signal).or_default() += level;
        }
    }
}
