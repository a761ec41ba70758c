//! The part of `lock` that is no lock in name: waits for a kernel worker that does a neighbour's work
//! first, and for an expedited RCU grace period that a neighbour keeps from ending.

use std::collections::BTreeMap;

use crate::attribute::books::{Books, Charge};
use crate::attribute::lock_names::{call_site, is_called_from};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Lock, LockName, Resource};
use crate::raw::{CgroupId, Event, EventKind, RawSlice, Stack, WaitKind};

pub fn waits_for_work(stack: &Stack) -> bool {
    let flushes = [
        "flush_work",
        "drain_workqueue",
        "lru_add_drain_all",
        "schedule_on_each_cpu",
        "cancel_work_sync",
    ];
    is_called_from(stack, &flushes)
}

/// What is left to lay on neighbours: by victim and whether it is a grace period, then by culprit.
pub struct HoldUps(BTreeMap<(CgroupId, bool), BTreeMap<CgroupId, u64>>);

impl HoldUps {
    pub fn of(slice: &RawSlice) -> Self {
        let mut all = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for entry in &slice.entries {
            if let Event::HeldUp { by, in_grace_period } = entry.event {
                let culprits = all.entry((entry.cgroup, in_grace_period)).or_default();
                *culprits.entry(by).or_default() += entry.amount;
            }
        }
        HoldUps(all)
    }

    /// Takes out of a wait what neighbours added to it. The rest it would have taken alone.
    pub fn take_from<'a>(&mut self, wait: &mut Wait<'a>) -> Vec<Wait<'a>> {
        let in_grace_period = match wait.stack() {
            Some(stack) if is_called_from(stack, &["synchronize_rcu_expedited"]) => true,
            Some(stack) if waits_for_work(stack) => false,
            _ => return Vec::new(),
        };
        let culprits = self.0.get_mut(&(wait.cgroup, in_grace_period)).into_iter().flatten();
        let take = |(&by, left): (&CgroupId, &mut u64)| {
            let part = wait.take(*left as f64 / wait.lost_ns.max(1) as f64);
            *left = left.saturating_sub(part.lost_ns);
            Wait { event: Event::HeldUp { by, in_grace_period }, ..part }
        };
        culprits.map(take).collect()
    }
}

pub fn book<'a>(books: &mut Books<'a>, wait: &Wait<'a>, by: CgroupId, in_grace_period: bool) {
    let name = if in_grace_period { LockName::GracePeriod } else { LockName::KernelWork };
    let site = wait.stack().and_then(call_site).map(Into::into);
    let detail = Detail::Lock(Lock { name: Some(name), kind: None, site, object: None });
    let causes: &[Pool] = if in_grace_period {
        &[Pool::Any(by, EventKind::CpuSample)]
    } else {
        &[Pool::OnBehalfOf(by), Pool::Departure(by, WaitKind::Other)]
    };
    let charge = Charge::inferred(Resource::Lock, detail, Some(by));
    books.add(wait, charge, causes);
}
