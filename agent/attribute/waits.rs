//! Sorts a slice's timed waits by resource, so that each goes to exactly one.

use std::collections::BTreeMap;

use super::apportion;
use super::books::Books;
use super::pools::Pool;
use super::resource::{journal, lock};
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

pub fn by_resource<'a>(books: &mut Books<'a>, slice: &RawSlice) -> Waits<'a> {
    let mut waits = Waits::new();
    for &Entry { cgroup, event, amount, count } in &slice.entries {
        let Some((resource, pools)) = route(cgroup, event) else { continue };
        let Some(victim) = books.victim(cgroup) else { continue };
        let place = Place::Among(pools);
        let wait = Wait { cgroup, victim, event, lost_ns: amount, events: count, place };
        if resource != Resource::Other {
            waits.entry(resource).or_default().push(wait);
            continue;
        }
        for part in wait.by_stack(books) {
            let shown = part.stack().and_then(resource_in).filter(|&it| books.measures(it));
            waits.entry(shown.unwrap_or(Resource::Other)).or_default().push(part);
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
        Event::Blocked(Blocked { kind, .. }) => {
            let resource = match kind {
                WaitKind::Fadvise => Resource::PageCache,
                WaitKind::Jbd2 => Resource::Journal,
                _ => Resource::Other,
            };
            (resource, departure(kind))
        }
        Event::Reclaim { .. } => (Resource::Reclaim, in_the_act),
        Event::Softirq { .. } => (Resource::Softirq, in_the_act),
        Event::Ipi { .. } => (Resource::Ipi, in_the_act),
        Event::CpuSample { .. }
        | Event::Counter { .. }
        | Event::Thread(_)
        | Event::Fadvise { .. }
        | Event::FadviseTime
        | Event::LruDrain
        | Event::Lookup
        | Event::LookupTime { .. }
        | Event::NegativeDentry
        | Event::HolderDelay { .. }
        | Event::RunQueueLatency(_)
        | Event::Quota { .. }
        | Event::Dirtied { .. }
        | Event::MemoryLimit { .. }
        | Event::Allocated
        | Event::IpiSent => return None,
    })
}

/// What a stack shows of a wait that no hook has marked: one that began before the recording, has
/// not ended yet, or is in code that has no tracepoint.
fn resource_in(stack: &Stack) -> Option<Resource> {
    match () {
        _ if lock::is_awaited_in(stack) => Some(Resource::Lock),
        _ if journal::is_awaited_in(stack) => Some(Resource::Journal),
        _ => None,
    }
}

impl<'a> Wait<'a> {
    /// `None` too where it is not spread over stacks yet.
    pub fn stack(&self) -> Option<&'a Stack> {
        if let Place::At(stack) = self.place { stack } else { None }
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
