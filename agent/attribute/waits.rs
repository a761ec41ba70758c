//! Sorts a slice's timed waits by resource, so that each goes to exactly one.

use std::collections::BTreeMap;

use super::books::Books;
use super::pools::Pool;
use super::resource::{cpu, disk, eviction, held_up::HoldUps, journal, lock, reclaim, writeback};
use super::{Recent, apportion};
use crate::profile::{Resource, WorkloadId};
use crate::raw::*;

/// Time that a target lost, before it is laid on anyone.
#[derive(Clone)]
pub struct Wait<'a> {
    pub cgroup: CgroupId,
    pub victim: WorkloadId,
    pub event: Event,
    pub lost_ns: u64,
    pub events: u64,
    pub place: Place<'a>,
}

/// Where the victim waited.
#[derive(Clone)]
pub enum Place<'a> {
    /// Among the stacks of the first of these that has any.
    Among([Pool; 2]),
    At(Option<&'a Stack>),
}

pub type Waits<'a> = BTreeMap<Resource, Vec<Wait<'a>>>;

pub(super) fn by_resource<'a>(
    books: &mut Books<'a>,
    recent: &Recent,
    slice: &RawSlice,
) -> Waits<'a> {
    let mut waits = Waits::new();
    let mut hold_ups = HoldUps::of(slice);
    for &Entry { cgroup, event, amount, count } in &slice.entries {
        let Some((resource, pools)) = route(cgroup, event) else { continue };
        let Some(victim) = books.victim(cgroup) else { continue };
        let place = Place::Among(pools);
        let wait = Wait { cgroup, victim, event, lost_ns: amount, events: count, place };
        if wait.blocked().is_none_or(|it| it.kind == WaitKind::HeldBack) {
            waits.entry(resource).or_default().push(wait);
            continue;
        }
        for mut part in wait.by_stack(books) {
            let explained = [
                (Resource::Eviction, eviction::share_of(&recent.memory, &part)),
                (Resource::Cpu, cpu::share_behind_workers(&recent.shares, &part)),
            ];
            for (resource, share) in
                explained.into_iter().filter(|&(it, share)| share > 0.0 && books.measures(it))
            {
                waits.entry(resource).or_default().push(part.take(share));
            }
            if resource == Resource::Other && books.measures(Resource::Lock) {
                waits.entry(Resource::Lock).or_default().extend(hold_ups.take_from(&mut part));
            }
            let shown =
                resources_in(&part).find(|&it| resource == Resource::Other && books.measures(it));
            waits.entry(shown.unwrap_or(resource)).or_default().push(part);
        }
    }
    waits
}

/// The resource of an event that is time lost, and the pools of the victim's stacks.
fn route(victim: CgroupId, event: Event) -> Option<(Resource, [Pool; 2])> {
    let departure = |kind| [Pool::Departure(victim, kind); 2];
    let in_the_act = [Pool::Exact(victim, event), Pool::Any(victim, event.into())];
    Some(match event {
        Event::Lock(LockWait { still_open: true, .. }) => {
            (Resource::Lock, departure(WaitKind::Lock))
        }
        Event::Lock(LockWait { holder, lock, .. }) => (
            Resource::Lock,
            [Some(holder), None].map(|holder| Pool::LockWait { victim, holder, lock }),
        ),
        Event::RunQueue { behind, .. } => {
            let resource = match behind {
                Party::Ksoftirqd(_) => Resource::Softirq,
                Party::LruDrain(_) => Resource::PageCache,
                _ => Resource::Cpu,
            };
            (resource, departure(WaitKind::RunQueue))
        }
        Event::Throttle { .. } => (Resource::Throttle, departure(WaitKind::Throttle)),
        Event::Blocked(Blocked { kind, .. }) => match kind {
            WaitKind::Fadvise => (Resource::PageCache, departure(kind)),
            WaitKind::HeldBack => (Resource::Disk, departure(WaitKind::Disk)),
            _ => (Resource::Other, departure(kind)),
        },
        Event::FileLock { file, .. } => {
            let asked = |still_open| Pool::Exact(victim, Event::FileLockAsked { file, still_open });
            (Resource::FileLock, [false, true].map(asked))
        }
        Event::Reclaim { .. } => (Resource::Reclaim, in_the_act),
        Event::Softirq { .. } => (Resource::Softirq, in_the_act),
        Event::Ipi { .. } => (Resource::Ipi, in_the_act),
        Event::CpuSample { .. }
        | Event::Ran
        | Event::Bursts
        | Event::Counter { .. }
        | Event::Thread(_)
        | Event::Fadvise { .. }
        | Event::FadviseTime
        | Event::LruDrain
        | Event::Lookup
        | Event::LookupTime { .. }
        | Event::NegativeDentry
        | Event::HolderDelay { .. }
        | Event::SpinlockInHand(_)
        | Event::HeldUp { .. }
        | Event::RunQueueLatency(_)
        | Event::Quota { .. }
        | Event::Dirtied { .. }
        | Event::Flush { .. }
        | Event::Submitted(_)
        | Event::Completed(_)
        | Event::Queued(_)
        | Event::MemoryLimit { .. }
        | Event::Allocated
        | Event::Cached { .. }
        | Event::MemoryHeld { .. }
        | Event::Killed { .. }
        | Event::CgroupMade
        | Event::WorkerStarved { .. }
        | Event::Refused { .. }
        | Event::Acquired { .. }
        | Event::FileLockAsked { .. }
        | Event::FileLockHeld { .. }
        | Event::IpiSent => return None,
    })
}

/// What an uninterruptible wait is for, by its waker and its stack, the most telling first.
fn resources_in(wait: &Wait) -> impl Iterator<Item = Resource> + use<> {
    let shows = |test: fn(&Stack) -> bool| wait.stack().is_some_and(test);
    let kind = wait.blocked().map_or(WaitKind::Other, |it| it.kind);
    let candidates = [
        // It began before the recording did.
        (Resource::Lock, kind == WaitKind::Other && shows(lock::is_awaited_in)),
        (Resource::Reclaim, shows(reclaim::is_awaited_in)),
        (Resource::Writeback, shows(writeback::is_awaited_in)),
        (Resource::Journal, kind == WaitKind::Jbd2 || shows(journal::is_awaited_in)),
        (
            Resource::Disk,
            matches!(kind, WaitKind::Disk | WaitKind::Io) || shows(disk::is_awaited_in),
        ),
    ];
    candidates.into_iter().filter_map(|(resource, fits)| fits.then_some(resource))
}

impl<'a> Wait<'a> {
    /// `None` too where it is not spread over stacks yet.
    pub fn stack(&self) -> Option<&'a Stack> {
        if let Place::At(stack) = self.place { stack } else { None }
    }

    pub fn blocked(&self) -> Option<Blocked> {
        if let Event::Blocked(blocked) = self.event { Some(blocked) } else { None }
    }

    /// Takes a share of it away, as a wait of its own.
    pub fn take(&mut self, share: f64) -> Wait<'a> {
        let part = |whole: u64| ((whole as f64 * share).round() as u64).min(whole);
        let taken = Wait { lost_ns: part(self.lost_ns), events: part(self.events), ..self.clone() };
        self.lost_ns -= taken.lost_ns;
        self.events -= taken.events;
        taken
    }

    pub fn add(&mut self, other: &Wait) {
        self.lost_ns += other.lost_ns;
        self.events += other.events;
    }

    /// Parts in proportion to the weights, which add up to the whole. Some weight must not be zero.
    pub fn split<T>(&self, weighted: Vec<(T, u64)>) -> impl Iterator<Item = (T, Wait<'a>)> {
        let events = apportion(self.events, weighted.iter().map(|&(_, weight)| ((), weight)));
        let parts = apportion(self.lost_ns, weighted).into_iter().zip(events);
        parts.map(|((owner, lost_ns), (_, events))| {
            (owner, Wait { lost_ns, events, ..self.clone() })
        })
    }

    /// A part for each stack that it is spread over.
    pub fn by_stack(&self, books: &Books<'a>) -> Vec<Wait<'a>> {
        let Place::Among(pools) = &self.place else { return vec![self.clone()] };
        let parts = self.split(books.spread_time(pools, self.lost_ns.max(1)));
        parts.map(|(stack, part)| Wait { place: Place::At(stack), ..part }).collect()
    }
}
