//! Who has lately made negative dentries, and fast enough to be a flood.

use std::collections::{BTreeMap, VecDeque};

use crate::profile::{DentryTable, total};
use crate::raw::{CgroupId, Event, RawSlice};

/// Over this many slices a flood is told from a burst.
const RECENT_SLICES: usize = 10;

/// The length of each of the latest slices, and who made how many negative dentries in it.
#[derive(Default)]
pub struct RecentDentries(VecDeque<(u64, Vec<(CgroupId, u64)>)>);

impl RecentDentries {
    pub fn advance(&mut self, slice: &RawSlice) {
        let made = slice.entries.iter().filter(|entry| entry.event == Event::NegativeDentry);
        let made = made.map(|entry| (entry.cgroup, entry.count)).collect();
        self.0.push_front((slice.time.duration_ns, made));
        self.0.truncate(RECENT_SLICES);
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.0.iter().flat_map(|(_, made)| made).map(|&(cgroup, _)| cgroup)
    }

    pub fn flooders(&self, table: DentryTable) -> Vec<(Option<CgroupId>, u64)> {
        let duration_ns = total(self.0.iter().map(|&(duration_ns, _)| duration_ns));
        let mut totals: BTreeMap<Option<CgroupId>, u64> = BTreeMap::new();
        for &(cgroup, made) in self.0.iter().flat_map(|(_, made)| made) {
            *totals.entry(Some(cgroup)).or_default() += made;
        }
        totals.into_iter().filter(|&(_, made)| table.is_flooded_by(made, duration_ns)).collect()
    }
}
