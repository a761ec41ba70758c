//! Finds the cgroups that are charged for a bloated dentry table.

use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::{Duration, Instant};

use crate::profile::DentryTable;
use crate::raw::CgroupId;
use crate::workload::{Hierarchy, Layout};

/// Reading `memory.stat` takes a lock that the whole host shares.
const INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct KernelCaches {
    latest: Option<(Instant, Vec<(CgroupId, u64)>)>,
}

impl KernelCaches {
    /// The deepest cgroups with kernel memory enough for the negative dentries, and how much.
    pub fn read(&mut self, table: Option<DentryTable>, layout: &Layout) -> Vec<(CgroupId, u64)> {
        let (Some(table), Some(hierarchy)) =
            (table.filter(DentryTable::is_bloated), layout.with_controller("memory"))
        else {
            self.latest = None;
            return Vec::new();
        };
        self.latest.take_if(|(at, _)| at.elapsed() >= INTERVAL);
        let search =
            || (Instant::now(), deepest_holders(hierarchy, "", table.least_holder_bytes()));
        self.latest.get_or_insert_with(search).1.clone()
    }
}

fn deepest_holders(hierarchy: &Hierarchy, parent: &str, least: u64) -> Vec<(CgroupId, u64)> {
    let mut holders = Vec::new();
    for entry in fs::read_dir(hierarchy.directory(parent)).into_iter().flatten().flatten() {
        let path = format!("{parent}/{}", entry.file_name().to_string_lossy());
        let is_cgroup = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if let Some(bytes) =
            is_cgroup.then(|| cache_bytes(hierarchy, &path)).flatten().filter(|&it| it >= least)
        {
            let deeper = deepest_holders(hierarchy, &path, least);
            let id = CgroupId::new(hierarchy.number, entry.ino());
            holders.extend(if deeper.is_empty() { vec![(id, bytes)] } else { deeper });
        }
    }
    holders
}

fn cache_bytes(hierarchy: &Hierarchy, path: &str) -> Option<u64> {
    let read = |name: &str| fs::read_to_string(hierarchy.directory(path).join(name)).ok();
    if hierarchy.number != 0 {
        return read("memory.kmem.usage_in_bytes")?.trim().parse().ok();
    }
    read("memory.stat")?
        .lines()
        .find_map(|line| line.strip_prefix("slab_reclaimable "))?
        .parse()
        .ok()
}
