//! Finds where cgroups linger after their removal.

use std::fs;
use std::os::unix::fs::DirEntryExt;

use crate::profile::counter::gauge::MANY_DYING_CGROUPS;
use crate::raw::CgroupId;
use crate::workload::{Hierarchy, Registry};

pub fn find(registry: &Registry) -> Vec<(CgroupId, u64)> {
    match registry.layout.with_controller("memory") {
        Some(v2) if v2.number == 0 => deepest(v2, "", CgroupId::ROOT),
        // It has only a count for the whole hierarchy.
        Some(v1) => {
            let counts = fs::read_to_string("/proc/cgroups").unwrap_or_default();
            let all = counts
                .lines()
                .find_map(|line| line.strip_prefix("memory\t")?.split('\t').nth(1)?.parse().ok());
            let dying = all.unwrap_or(0u64).saturating_sub(registry.live_in(v1) as u64);
            Vec::from_iter((dying >= MANY_DYING_CGROUPS).then_some((CgroupId::ROOT, dying)))
        }
        None => Vec::new(),
    }
}

/// The parents of many, each with those that no deeper one has.
fn deepest(hierarchy: &Hierarchy, path: &str, id: CgroupId) -> Vec<(CgroupId, u64)> {
    let statistics =
        fs::read_to_string(hierarchy.directory(path).join("cgroup.stat")).unwrap_or_default();
    let dying = statistics
        .lines()
        .find_map(|line| line.strip_prefix("nr_dying_descendants ")?.parse::<u64>().ok());
    let Some(dying @ MANY_DYING_CGROUPS..) = dying else { return Vec::new() };
    let children = fs::read_dir(hierarchy.directory(path)).into_iter().flatten().flatten();
    let children = children.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let beneath = |entry: fs::DirEntry| {
        deepest(
            hierarchy,
            &format!("{path}/{}", entry.file_name().display()),
            CgroupId(entry.ino()),
        )
    };
    let mut found: Vec<_> = children.flat_map(beneath).collect();
    let own = dying.saturating_sub(found.iter().map(|(_, dying)| dying).sum());
    found.extend((own >= MANY_DYING_CGROUPS).then_some((id, own)));
    found
}
