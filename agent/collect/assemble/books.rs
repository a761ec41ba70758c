//! Writes losses and stacks into the profile, turning cgroup ids into workloads.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pools::{Pools, Stack, StackIndex, Subject};
use crate::probe::ledger::Party;
use crate::probe::types::activity;
use crate::profile::*;
use crate::workload::{Registry, Resolved};

/// Time lost in one slice, before its stacks are known.
#[derive(Clone)]
pub struct Loss {
    pub slice: SliceId,
    pub victim: WorkloadId,
    pub culprit: Option<WorkloadId>,
    pub resource: Resource,
    pub detail: Arc<str>,
    pub basis: Basis,
    pub lost_ns: u64,
    pub events: u64,
}

/// What a kernel thread did for a workload is that workload's doing only by inference.
pub fn basis_of(culprit: Party) -> Basis {
    let is_direct =
        culprit.activity() == activity::ACTIVITY_OWN || culprit.cgroup() == Party::NOBODY;
    if is_direct { Basis::Measured } else { Basis::Inferred }
}

struct Known {
    resolved: Resolved,
    is_named: bool,
    workload: Option<WorkloadId>,
}

pub struct Books<'a> {
    pub builder: Builder,
    pub pools: &'a Pools,
    pub registry: &'a Registry,
    /// The least time that is worth a stack of its own.
    pub grain_ns: u64,
    known: FxHashMap<Party, Known>,
    stack_ids: Vec<Option<StackId>>,
    no_stack: Option<(Arc<str>, StackId)>,
}

impl<'a> Books<'a> {
    pub fn new(base: Profile, registry: &'a Registry, pools: &'a Pools, continuous: bool) -> Self {
        let mut builder = Builder::default();
        builder.profile = base;
        Books {
            builder,
            pools,
            registry,
            grain_ns: if continuous { 20_000_000 } else { 500_000 },
            known: FxHashMap::default(),
            stack_ids: vec![None; pools.stacks.len()],
            no_stack: None,
        }
    }

    pub fn finish(self) -> Profile {
        self.builder.finish()
    }

    pub fn count_dropped(&mut self, cause: &str, count: u64) {
        *self.builder.profile.dropped.entry(cause.into()).or_default() += count;
    }

    fn know(&mut self, party: Party) -> &mut Known {
        self.known.entry(party).or_insert_with(|| {
            let path = self.registry.path(party);
            let stand_in = || {
                if party == Party::NOBODY {
                    "/[overflow]".into()
                } else {
                    format!("/[cgroup {}]", party.0)
                }
            };
            let resolved = self.registry.resolve(&path.map_or_else(stand_in, Into::into));
            Known { resolved, is_named: path.is_some(), workload: None }
        })
    }

    /// Adds the party's workload to the profile if it is not there yet.
    pub fn workload(&mut self, party: Party) -> WorkloadId {
        if let Some(id) = self.know(party).workload {
            return id;
        }
        let known = self.known.get_mut(&party).expect("it has just been looked up");
        let id = add(&mut self.builder, &known.resolved);
        known.workload = Some(id);
        if !known.is_named && party != Party::NOBODY {
            self.count_dropped("cgroup_names", 1);
        }
        id
    }

    pub fn workload_at(&mut self, path: &str) -> WorkloadId {
        add(&mut self.builder, &self.registry.resolve(path))
    }

    /// `None` outside the targets.
    pub fn victim(&mut self, party: Party) -> Option<WorkloadId> {
        self.know(party).resolved.selected.then(|| self.workload(party))
    }

    /// `None` for an id that names no cgroup, as one read from a stale pointer does.
    pub fn culprit(&mut self, party: Party) -> Option<WorkloadId> {
        self.know(party.cgroup()).is_named.then(|| self.workload(party.cgroup()))
    }

    /// A target, or a workload that is in the profile for what it did to one.
    pub fn relevant(&mut self, party: Party) -> Option<WorkloadId> {
        self.know(party);
        let Resolved { identity, selected } = &self.known[&party].resolved;
        (*selected || self.builder.has_workload(&identity.cgroup)).then(|| self.workload(party))
    }

    pub fn stack(&self, index: Option<StackIndex>) -> Option<&'a Stack> {
        index.map(|index| &*self.pools.stacks[index])
    }

    /// Books a loss with the victim's stacks from `waits` and the culprit's from `causes`.
    pub fn add_loss(&mut self, loss: &Loss, waits: &[Subject], causes: &[Subject]) {
        self.add_blame(loss, (0, 0));
        for (stack, lost_ns) in self.pools.spread(waits, loss.slice, loss.lost_ns, self.grain_ns) {
            self.add_wait(loss, stack, lost_ns);
        }
        self.add_causes(loss, causes);
    }

    /// `holder_delays` are the throttled and the preempted time of a lock's holder.
    pub fn add_blame(&mut self, loss: &Loss, holder_delays: (u64, u64)) {
        let Loss { victim, culprit, resource, basis, .. } = *loss;
        let cause = Cause { victim, culprit, resource, detail: loss.detail.clone(), basis };
        let (holder_throttled_ns, holder_preempted_ns) = holder_delays;
        let blame = Blame::new(loss.slice, cause, loss.lost_ns, loss.events);
        self.builder.add_blame(Blame { holder_throttled_ns, holder_preempted_ns, ..blame });
    }

    pub fn add_wait(&mut self, loss: &Loss, stack: Option<StackIndex>, value: u64) {
        let origin = self.origin(View::Wait, loss.victim, stack);
        let origin = Origin { peer: loss.culprit, resource: Some(loss.resource), ..origin };
        self.builder.add_sample(Sample { slice: loss.slice, origin, value });
    }

    pub fn add_causes(&mut self, loss: &Loss, causes: &[Subject]) {
        let Some(culprit) = loss.culprit else { return };
        for (stack, value) in self.pools.spread(causes, loss.slice, loss.lost_ns, self.grain_ns) {
            let origin = self.origin(View::Cause, culprit, stack);
            let origin =
                Origin { peer: Some(loss.victim), resource: Some(loss.resource), ..origin };
            self.builder.add_sample(Sample { slice: loss.slice, origin, value });
        }
    }

    /// Books a count in a view, and returns the stacks that it went to.
    pub fn add_count(
        &mut self,
        view: &View,
        slice: SliceId,
        workload: WorkloadId,
        subjects: &[Subject],
        count: u64,
    ) -> Vec<(Option<StackIndex>, u64)> {
        let parts = self.pools.spread(subjects, slice, count, 1);
        for &(stack, value) in parts.iter().filter(|(_, value)| *value > 0) {
            let origin = self.origin(view.clone(), workload, stack);
            self.builder.add_sample(Sample { slice, origin, value });
        }
        parts
    }

    fn origin(&mut self, view: View, workload: WorkloadId, index: Option<StackIndex>) -> Origin {
        let (process, stack) = match index {
            Some(index) => {
                let stack = &self.pools.stacks[index];
                let id = self.stack_ids[index]
                    .get_or_insert_with(|| self.builder.stack_of(&stack.frames));
                (stack.process.clone(), *id)
            }
            None => {
                let (name, id) = self.no_stack.get_or_insert_with(|| {
                    let marker = Frame::new("[not sampled]", FrameKind::Marker);
                    ("[unknown]".into(), self.builder.stack_of(&[marker]))
                });
                (name.clone(), *id)
            }
        };
        Origin { view, workload, peer: None, resource: None, process, stack }
    }
}

fn add(builder: &mut Builder, resolved: &Resolved) -> WorkloadId {
    let id = builder.workload(&resolved.identity);
    builder.workload_mut(id).selected |= resolved.selected;
    id
}
