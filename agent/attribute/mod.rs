//! Turns raw windows into blame. It reads no clock, file or kernel, so any window can be replayed.
//!
//! A slice's ledger follows from that slice and those before it, wherever the windows end.

mod allowances;
mod books;
mod daemons;
mod denials;
mod evidence;
mod floods;
mod holding;
mod lock_names;
mod memory;
mod pools;
mod processes;
mod resource;
mod routing;
mod sampled;
mod shares;
mod stalls;
mod storage;
#[cfg(test)]
mod tests;
mod usage;
mod volumes;
mod wait;

use std::collections::BTreeMap;

use crate::profile::Profile;
use crate::raw::{Cgroup, CgroupId, Window};
use books::Books;
use daemons::Daemons;
use evidence::{Evidence, Recent};
use pools::Pools;
use storage::Traffic;

/// What earlier windows leave for later ones.
#[derive(Default)]
pub struct Attribution {
    slices_seen: u64,
    pools: Pools,
    recent: Recent,
    /// The cgroups in `recent`, which may be gone by the time that they are blamed.
    remembered: BTreeMap<CgroupId, Cgroup>,
}

impl Attribution {
    /// The profile of the window that follows those given so far.
    pub fn profile(&mut self, window: &Window) -> Profile {
        self.pools.gather(&window.slices, self.slices_seen);
        let mut books = Books::new(window, &self.remembered, &self.pools, self.slices_seen);
        resource::dentry::note_holders(&mut books);
        for (id, slice) in (0..).zip(&window.slices) {
            books.begin_slice(id);
            self.recent.shares.advance(&slice.entries);
            self.recent.memory.advance(&books, slice);
            let mut kernel_time = sampled::kernel_time(&mut books, slice);
            resource::programs::book(&mut books, slice, &mut kernel_time);
            let waits = routing::by_resource(&mut books, &self.recent, slice);
            let traffic = Traffic::of(&books, slice, &self.recent.shares);
            self.recent.usual.learn(&traffic);
            let (recent, daemons) = (&mut self.recent, Daemons::of(slice));
            let mut evidence = Evidence { slice, recent, kernel_time, traffic, daemons };
            resource::book_all(&mut books, &mut evidence, waits);
            self.recent.takers.advance(&slice.entries);
            denials::book(&mut books, &self.recent.takers, slice);
            memory::kills::book(&mut books, &self.recent.memory, slice);
        }
        // Last, so that it knows which workloads outside the targets are culprits.
        usage::book(&mut books);
        allowances::book(&mut books);

        let in_use = self
            .recent
            .shares
            .cgroups()
            .chain(self.recent.dentries.cgroups())
            .chain(self.recent.takers.cgroups())
            .chain(self.recent.memory.cgroups())
            .chain(window.chains.iter().filter_map(|it| it.loader))
            .chain(window.programs.iter().filter_map(|it| it.holder).chain(window.auditor))
            .chain(
                window
                    .slices
                    .iter()
                    .flat_map(|it| &it.tight_tables)
                    .flat_map(|it| &it.holders)
                    .map(|it| it.cgroup),
            );
        let remembered = in_use.filter_map(|id| Some((id, books.cgroup(id)?.clone()))).collect();
        let profile = books.finish();
        self.remembered = remembered;
        self.slices_seen += window.slices.len() as u64;
        self.pools.keep_recent(self.slices_seen, |id| self.remembered.contains_key(&id));
        profile
    }
}
