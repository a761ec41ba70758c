//! Turns raw windows into blame. It reads no clock, file or kernel, so any window can be replayed.
//!
//! A slice's ledger follows from that slice and those before it, wherever the windows end.

mod books;
mod denials;
mod lock_names;
mod memory;
mod pools;
mod processes;
mod resource;
mod sampled;
mod shares;
mod storage;
#[cfg(test)]
mod tests;
mod usage;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::profile::{Coverage, Gap, Profile};
use crate::raw::{Cgroup, CgroupId, RawSlice, Window};
use books::Books;
use denials::Takers;
use memory::Memory;
use pools::Pools;
use resource::dentry::RecentDentries;
use sampled::KernelTime;
use shares::Shares;
use storage::{Traffic, Usual};

/// What earlier windows leave for later ones.
#[derive(Default)]
pub struct Attribution {
    slices_seen: u64,
    pools: Pools,
    recent: Recent,
    /// The cgroups in `recent`, which may be gone by the time that they are blamed.
    remembered: BTreeMap<CgroupId, Cgroup>,
}

#[derive(Default)]
struct Recent {
    shares: Shares,
    dentries: RecentDentries,
    usual: Usual,
    takers: Takers,
    memory: Memory,
}

/// What the resources have to go by in one slice.
struct Evidence<'a, 'b> {
    slice: &'a RawSlice,
    recent: &'b mut Recent,
    kernel_time: Vec<KernelTime<'a>>,
    traffic: Traffic<'a>,
}

impl Attribution {
    /// The profile of the window that follows those given so far.
    pub fn profile(&mut self, window: &Window) -> Profile {
        self.pools.gather(&window.slices, self.slices_seen);
        let mut books = Books::new(window, &self.remembered, &self.pools, self.slices_seen);
        resource::dentry::note_holders(&mut books);
        for (id, slice) in (0..).zip(&window.slices) {
            books.slice = id;
            self.recent.shares.advance(&slice.entries);
            self.recent.memory.advance(&books, slice);
            let kernel_time = sampled::kernel_time(&mut books, slice);
            let waits = waits::by_resource(&mut books, &self.recent, slice);
            let traffic = Traffic::of(&books, slice, &self.recent.shares);
            self.recent.usual.learn(&traffic);
            let mut evidence = Evidence { slice, recent: &mut self.recent, kernel_time, traffic };
            resource::book_all(&mut books, &mut evidence, waits);
            self.recent.takers.advance(&slice.entries);
            denials::book(&mut books, &self.recent.takers, slice);
            memory::kills::book(&mut books, &self.recent.memory, slice);
        }
        // Last, so that it knows which workloads outside the targets are culprits.
        usage::book(&mut books);

        let in_use = self
            .recent
            .shares
            .cgroups()
            .chain(self.recent.dentries.cgroups())
            .chain(self.recent.takers.cgroups())
            .chain(self.recent.memory.cgroups());
        let remembered = in_use.filter_map(|id| Some((id, books.cgroup(id)?.clone()))).collect();
        let profile = books.finish();
        self.remembered = remembered;
        self.slices_seen += window.slices.len() as u64;
        self.pools.keep_recent(self.slices_seen, |id| self.remembered.contains_key(&id));
        profile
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
        let gap = |probe: &_| Gap { start_unix_ns, end_unix_ns, probe: Some(Arc::clone(probe)) };
        shed.iter().for_each(|probe| profile.add_gap(gap(probe)));
        resting.iter().for_each(|probe| profile.add_rest(gap(probe)));
    }
    profile
}

/// Splits `total` in proportion to the weights, with nothing lost to rounding.
pub fn apportion<T>(total: u64, weighted: impl IntoIterator<Item = (T, u64)>) -> Vec<(T, u64)> {
    let mut parts: Vec<(T, u64)> = weighted.into_iter().collect();
    let whole: u128 = parts.iter().map(|(_, weight)| u128::from(*weight)).sum();
    let (mut weight_so_far, mut given) = (0, 0);
    for (_, weight) in &mut parts {
        weight_so_far += u128::from(*weight);
        let due =
            (u128::from(total) * weight_so_far + whole / 2).checked_div(whole).unwrap_or(0) as u64;
        *weight = due - given;
        given = due;
    }
    parts
}
