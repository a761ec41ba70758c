//! Time that is lost, on its way into the ledger.

use std::collections::BTreeMap;

use super::pools::Pool;
use crate::profile::{Resource, WorkloadId, apportion};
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

impl<'a> Wait<'a> {
    /// `None` too where it is not spread over stacks yet.
    pub fn stack(&self) -> Option<&'a Stack> {
        if let Place::At(stack) = self.place { stack } else { None }
    }

    pub fn at(self, stack: Option<&'a Stack>) -> Wait<'a> {
        Wait { place: Place::At(stack), ..self }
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
}
