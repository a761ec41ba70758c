//! Writes losses and stacks into the profile, turning cgroups into workloads.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pools::{Pool, Pools};
use super::processes::Processes;
use super::stalls::Bursts;
use super::wait::{Place, Wait};
use crate::profile::*;
use crate::raw::{Cgroup, CgroupId, EventKind, Party, RawSlice, Stack, Window};

/// Whom a wait is laid on, and as what.
#[derive(Clone)]
pub struct Charge {
    pub resource: Resource,
    pub detail: Detail,
    pub culprit: Option<CgroupId>,
    pub basis: Basis,
}

impl Charge {
    pub fn measured(resource: Resource, detail: Detail, culprit: Option<CgroupId>) -> Self {
        Charge { resource, detail, culprit, basis: Basis::Measured }
    }

    pub fn inferred(resource: Resource, detail: Detail, culprit: Option<CgroupId>) -> Self {
        Charge { resource, detail, culprit, basis: Basis::Inferred }
    }

    /// What the kernel did for a workload is that workload's doing only by inference.
    pub fn against(party: Party, resource: Resource, detail: Detail) -> Self {
        match party {
            Party::Task(cgroup) | Party::KinOf(cgroup) => {
                Charge::measured(resource, detail, Some(cgroup))
            }
            _ if party.cgroup().is_none() => Charge::measured(resource, detail, None),
            _ => Charge::inferred(resource, detail, party.cgroup()),
        }
    }

    /// The pool of the culprit's events of one kind, if there is a culprit.
    pub fn doing(&self, kind: EventKind) -> Option<Pool> {
        self.culprit.map(|culprit| Pool::Any(culprit, kind))
    }
}

/// The parts of a wait for a lock during which its holder could not run.
#[derive(Clone, Copy, Default)]
pub struct HolderDelay {
    pub throttled_ns: u64,
    pub preempted_ns: u64,
}

pub struct Books<'a> {
    pub builder: Builder,
    pub window: &'a Window,
    /// The one being booked.
    pub slice: SliceId,
    remembered: &'a BTreeMap<CgroupId, Cgroup>,
    pools: &'a Pools,
    /// How many slices came before this window.
    first_slice: u64,
    workloads: FxHashMap<CgroupId, WorkloadId>,
    /// By the stack's address.
    stack_ids: FxHashMap<*const Stack, StackId>,
    processes: Processes,
    bursts: Bursts,
    no_stack: Option<(Arc<str>, StackId)>,
}

impl<'a> Books<'a> {
    pub fn new(
        window: &'a Window,
        remembered: &'a BTreeMap<CgroupId, Cgroup>,
        pools: &'a Pools,
        first_slice: u64,
    ) -> Self {
        let mut builder = Builder::default();
        builder.profile = outline(window);
        let (workloads, stack_ids) = Default::default();
        Books {
            builder,
            window,
            slice: 0,
            remembered,
            pools,
            first_slice,
            workloads,
            stack_ids,
            processes: Processes::default(),
            bursts: Bursts::default(),
            no_stack: None,
        }
    }

    pub fn finish(mut self) -> Profile {
        self.processes.tally(&mut self.builder);
        self.builder.finish()
    }

    /// Turns to the slice whose waits come next.
    pub fn begin_slice(&mut self, id: SliceId) {
        (self.slice, self.bursts) = (id, Bursts::of(&self.window.slices[id as usize]));
    }

    pub fn count(&mut self, workload: WorkloadId, counter: &str, value: u64) {
        self.builder.count(self.slice, workload, counter, value);
    }

    pub fn tally(&mut self, workload: WorkloadId, tally: &str, label: &str, value: u64) {
        self.builder.tally(self.slice, workload, tally, label, value);
    }

    pub fn count_dropped(&mut self, cause: &str, count: u64) {
        *self.builder.profile.dropped.entry(cause.into()).or_default() += count;
    }

    /// Whether the probe that books a resource was on in this slice.
    pub fn measures(&self, resource: Resource) -> bool {
        resource.is_watched_by(&self.window.slices[self.slice as usize].coverage.probes)
    }

    pub fn cgroup(&self, id: CgroupId) -> Option<&'a Cgroup> {
        let present = self.window.cgroups.get(&id);
        present.filter(|it| it.path.is_some()).or_else(|| self.remembered.get(&id)).or(present)
    }

    pub fn path(&self, id: CgroupId) -> Option<&'a str> {
        self.cgroup(id)?.path.as_deref()
    }

    /// Whether two cgroups roll up into one workload.
    pub fn are_one(&self, one: CgroupId, other: CgroupId) -> bool {
        one == other
            || self.workload_path(one).is_some_and(|it| self.workload_path(other) == Some(it))
    }

    /// The cgroup of the workload that it rolls up into.
    pub fn workload_path(&self, id: CgroupId) -> Option<&'a str> {
        Some(&self.cgroup(id)?.identity.cgroup)
    }

    pub fn device(&self, number: DeviceNumber) -> Device {
        Device { number, name: self.window.storage.get(&number).and_then(|it| it.name.clone()) }
    }

    /// Adds the cgroup's workload to the profile if it is not there yet.
    pub fn workload(&mut self, id: CgroupId) -> Option<WorkloadId> {
        if let Some(&known) = self.workloads.get(&id) {
            return Some(known);
        }
        let cgroup = self.cgroup(id)?;
        if cgroup.path.is_none() && id != CgroupId::OVERFLOW {
            self.count_dropped("cgroup_names", 1);
        }
        let workload = self.builder.workload(&cgroup.identity);
        self.builder.workload_mut(workload).selected |= cgroup.selected;
        self.workloads.insert(id, workload);
        Some(workload)
    }

    pub fn known_workloads(&self) -> impl Iterator<Item = (CgroupId, WorkloadId)> {
        self.workloads.iter().map(|(&cgroup, &id)| (cgroup, id))
    }

    /// The group beside it that stands for others of its owner or parent.
    fn kin_of(&mut self, id: CgroupId) -> Option<WorkloadId> {
        let Identity { cgroup, namespace, owner, .. } = &*self.cgroup(id)?.identity;
        let group = Identity {
            cgroup: format!("{}/{}", cgroup.rsplit_once('/')?.0, reduce::OTHER),
            name: reduce::OTHER.into(),
            namespace: owner.as_ref().and(namespace.clone()),
            owner: owner.clone(),
            ..Identity::default()
        };
        Some(self.builder.workload(&Arc::new(group)))
    }

    /// `None` outside the targets.
    pub fn victim(&mut self, id: CgroupId) -> Option<WorkloadId> {
        self.cgroup(id)?.selected.then(|| self.workload(id))?
    }

    /// A target, or a workload that is in the profile for what it did to one.
    pub fn relevant(&mut self, id: CgroupId) -> Option<WorkloadId> {
        let Cgroup { identity, selected, .. } = self.cgroup(id)?;
        (*selected || self.builder.has_workload(&identity.cgroup)).then(|| self.workload(id))?
    }

    /// Shares time among the stacks of the first pool that has any.
    pub fn spread_time(&self, pools: &[Pool], ns: u64) -> Vec<(Option<&'a Stack>, u64)> {
        let least_ns = if self.window.continuous { 20_000_000 } else { 500_000 };
        self.pools.spread(pools, self.first_slice + u64::from(self.slice), ns, least_ns)
    }

    pub fn spread_count(&self, pools: &[Pool], count: u64) -> Vec<(Option<&'a Stack>, u64)> {
        self.pools.spread(pools, self.first_slice + u64::from(self.slice), count, 1)
    }

    /// A part of a wait for each stack that it is spread over.
    pub fn by_stack(&self, wait: &Wait<'a>) -> Vec<Wait<'a>> {
        let Place::Among(pools) = &wait.place else { return vec![wait.clone()] };
        let parts = wait.split(self.spread_time(pools, wait.lost_ns.max(1)));
        parts.map(|(stack, part)| part.at(stack)).collect()
    }

    /// Books a wait, with the culprit's stacks from the first of `causes` that has any.
    pub fn add(&mut self, wait: &Wait<'a>, charge: Charge, causes: &[Pool]) {
        self.add_with_delay(wait, charge, causes, HolderDelay::default());
    }

    pub fn add_with_delay(
        &mut self,
        wait: &Wait<'a>,
        Charge { resource, detail, culprit, basis }: Charge,
        causes: &[Pool],
        delay: HolderDelay,
    ) {
        let &Wait { victim, lost_ns, events, .. } = wait;
        if lost_ns == 0 && events == 0 {
            return;
        }
        // An id that names no cgroup was read from a stale pointer.
        let named = culprit.filter(|&id| id == wait.cgroup || self.path(id).is_some());
        let culprit = named.and_then(|id| match detail {
            Detail::RunQueue(Behind::ManyWorkloads) => self.kin_of(id),
            _ => self.workload(id),
        });
        let cause = Cause { victim, culprit, resource, detail, basis };
        let length = self.bursts.length(wait.cgroup, wait.event, lost_ns, events);
        let is_stall = length.is_stall && !cause.detail.is_expected();
        let stall_ns = if is_stall { (lost_ns as f64 / length.side_by_side) as u64 } else { 0 };
        if is_stall {
            self.tally(victim, counter::tally::STALLS, &length.bucket().to_string(), stall_ns);
        }
        self.builder.add_blame(Blame {
            stall_ns,
            longest_ns: length.sure_ns,
            holder_throttled_ns: delay.throttled_ns,
            holder_preempted_ns: delay.preempted_ns,
            ..Blame::new(self.slice, cause, lost_ns, events)
        });
        let waited = match &wait.place {
            Place::Among(pools) => self.spread_time(pools, lost_ns),
            Place::At(stack) => vec![(*stack, lost_ns)],
        };
        self.add_samples(&View::Wait, victim, (culprit, Some(resource)), &waited);
        if let Some(culprit) = culprit {
            self.add_time(&View::Cause, culprit, (victim, resource), causes, lost_ns);
        }
    }

    /// Books what a workload did while a victim lost time.
    pub fn add_time(
        &mut self,
        view: &View,
        workload: WorkloadId,
        (victim, resource): (WorkloadId, Resource),
        pools: &[Pool],
        ns: u64,
    ) {
        let doing = self.spread_time(pools, ns);
        self.add_samples(view, workload, (Some(victim), Some(resource)), &doing);
    }

    /// Splits a wait among those who did most of something, with their stacks as they did it.
    pub fn add_shared(
        &mut self,
        wait: &Wait<'a>,
        what: (Resource, Detail),
        shares: Vec<(Option<CgroupId>, u64)>,
        doing: EventKind,
    ) {
        self.add_shared_from(wait, what, shares, |culprit| [Pool::Any(culprit, doing)]);
    }

    /// The same, with each culprit's stacks from the first of its pools that has any.
    pub fn add_shared_from<const POOLS: usize>(
        &mut self,
        wait: &Wait<'a>,
        (resource, detail): (Resource, Detail),
        shares: Vec<(Option<CgroupId>, u64)>,
        pools_of: impl Fn(CgroupId) -> [Pool; POOLS],
    ) {
        for (culprit, part) in wait.split(shares) {
            let basis = if culprit.is_some() { Basis::Inferred } else { Basis::Measured };
            let charge = Charge { resource, detail: detail.clone(), culprit, basis };
            self.add(&part, charge, culprit.map(&pools_of).as_ref().map_or(&[], |pools| pools));
        }
    }

    /// Books a count in a view, and returns how much of it concerned each file or directory.
    pub fn add_count(
        &mut self,
        view: &View,
        workload: WorkloadId,
        pools: &[Pool],
        count: u64,
    ) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        let parts = self.spread_count(pools, count);
        self.add_samples(view, workload, (None, None), &parts);
        parts.into_iter().filter_map(|(stack, count)| Some((stack?.path.as_deref()?, count)))
    }

    /// Books a count in a view, on stacks that end in the table's name.
    pub fn add_marked(
        &mut self,
        view: &View,
        (workload, peer): (WorkloadId, Option<WorkloadId>),
        table: Table,
        pools: &[Pool],
        count: u64,
    ) {
        let marker = self.builder.frame(&Frame::new(&table.marker(), FrameKind::Marker));
        for (stack, value) in self.spread_count(pools, count) {
            self.processes.note(workload, stack);
            let (process, stack) = self.intern(stack);
            let frames = [&self.builder.profile.stacks[stack as usize][..], &[marker]].concat();
            let stack = self.builder.stack(frames);
            let origin =
                Origin { view: view.clone(), workload, peer, resource: None, process, stack };
            self.builder.add_sample(Sample { slice: self.slice, origin, value });
        }
    }

    /// The same for a process that has no stack to show.
    pub fn add_bare(
        &mut self,
        view: &View,
        (workload, peer): (WorkloadId, Option<WorkloadId>),
        table: Table,
        process: Arc<str>,
        value: u64,
    ) {
        let stack = self.builder.stack_of(&[Frame::new(&table.marker(), FrameKind::Marker)]);
        let origin = Origin { view: view.clone(), workload, peer, resource: None, process, stack };
        self.builder.add_sample(Sample { slice: self.slice, origin, value });
    }

    fn add_samples(
        &mut self,
        view: &View,
        workload: WorkloadId,
        (peer, resource): (Option<WorkloadId>, Option<Resource>),
        parts: &[(Option<&Stack>, u64)],
    ) {
        for &(stack, value) in parts.iter().filter(|(_, value)| *value > 0) {
            if *view != View::Cpu {
                self.processes.note(workload, stack);
            }
            let (process, stack) = self.intern(stack);
            let origin = Origin { view: view.clone(), workload, peer, resource, process, stack };
            self.builder.add_sample(Sample { slice: self.slice, origin, value });
        }
    }

    fn intern(&mut self, stack: Option<&Stack>) -> (Arc<str>, StackId) {
        let Some(stack) = stack else {
            let marker = || [Frame::new("[not sampled]", FrameKind::Marker)];
            let make = || ("[unknown]".into(), self.builder.stack_of(&marker()));
            return self.no_stack.get_or_insert_with(make).clone();
        };
        let id =
            self.stack_ids.entry(stack).or_insert_with(|| self.builder.stack_of(&stack.frames));
        (stack.process.clone(), *id)
    }
}

/// The parts of the profile that need no attribution.
fn outline(window: &Window) -> Profile {
    let mut slices = window.slices.iter().map(|slice| &slice.coverage);
    let first = slices.next().cloned().unwrap_or_default();
    let Coverage { measured, probes } = slices.fold(first, Coverage::then);
    let mut profile = Profile {
        host: window.host.clone(),
        slices: window.slices.iter().map(|slice| slice.time).collect(),
        measured,
        probes,
        dropped: window.dropped.clone(),
        cost: window.cost.clone(),
        ..Profile::default()
    };
    for RawSlice { time, shed, resting, .. } in &window.slices {
        let (start_unix_ns, end_unix_ns) = (time.start_unix_ns, time.end_unix_ns());
        let gap =
            |probe: &Probe| Gap { start_unix_ns, end_unix_ns, probe: Some(probe.name().into()) };
        shed.iter().for_each(|probe| profile.add_gap(gap(probe)));
        resting.iter().for_each(|probe| profile.add_rest(gap(probe)));
    }
    profile
}
