//! Finds the episodes of workloads that are asked for by path or by name.

use std::collections::BTreeSet;

use axum::http::StatusCode;

use super::{Failure, unreadable};
use crate::export::Selection;
use crate::finding::Finding;
use crate::profile::{Identity, Profile, Workload, cgroup_path};
use crate::store::{Episodes, Range, Store};

/// Stands for a culprit that is not known.
const UNKNOWN: &str = "?";

/// Those that the selection's `cgroup`, `victim` and `culprit` pick.
pub fn episodes(store: &Store, range: Range, selection: &Selection) -> Result<Episodes, Failure> {
    let resolve = |typed: &String| paths(store, range, typed);
    let cgroups = selection.cgroup.as_ref().map(resolve).transpose()?;
    let culprits =
        selection.culprit.as_ref().filter(|it| *it != UNKNOWN).map(resolve).transpose()?;
    let victims = selection.victims.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;

    let ancestor = cgroups.as_ref().and_then(common_ancestor);
    let mut found = store.episodes(range, ancestor).map_err(unreadable)?;
    let holds = |paths: &BTreeSet<String>, cgroup: &String| {
        paths.iter().any(|path| cgroup_path::is_within(cgroup, path))
    };
    found.all.retain(|it| {
        let has_culprit = match (&culprits, it.accused.first()) {
            (Some(paths), culprit) => culprit.is_some_and(|it| holds(paths, it)),
            (None, culprit) => selection.culprit.is_none() || culprit.is_none(),
        };
        let has_victim = |paths| it.victims.iter().any(|it| holds(paths, it));
        has_culprit
            && cgroups.as_ref().is_none_or(|paths| it.cgroups().any(|it| holds(paths, it)))
            && (victims.is_empty() || victims.iter().any(has_victim))
    });
    Ok(found)
}

fn common_ancestor(paths: &BTreeSet<String>) -> Option<&str> {
    let mut above = std::path::Path::new(paths.first()?).ancestors().filter_map(|it| it.to_str());
    above.find(|above| paths.iter().all(|path| cgroup_path::is_within(path, above)))
}

/// Every cgroup that went by this name in the range. A container that restarts has a new one.
fn paths(store: &Store, range: Range, typed: &str) -> Result<BTreeSet<String>, Failure> {
    let selection = Selection { cgroup: Some(typed.into()), ..Selection::default() };
    // One at a time, as a selection takes a name that several have for none of them.
    let path_of = |workload: Workload| {
        let alone = Profile { workloads: vec![workload], ..Profile::default() };
        selection.path_in(&alone).filter(|path| alone.workloads_within(path)[0])
    };
    // A roll-up may have folded a workload that its episodes still name.
    let as_path = typed.starts_with('/').then(|| cgroup_path::normalize(typed));
    let episodes = store.episodes(range, as_path.as_deref()).map_err(unreadable)?.all;
    let episodes = Vec::from_iter(episodes.iter().filter_map(crate::finding::of_whole));
    let mut found: BTreeSet<String> =
        episodes.iter().flat_map(parties).filter_map(path_of).collect();
    let mut outline = store.outline(range).map_err(unreadable)?;
    while (as_path.is_none() || found.is_empty())
        && let Some(profile) = outline.next()
    {
        found.extend(profile.map_err(unreadable)?.workloads.into_iter().filter_map(path_of));
    }
    if found.is_empty() {
        let message = format!(
            "history has no cgroup or workload called {typed:?} in that range; /api/v1/report lists those that it has"
        );
        return Err(Failure::new(StatusCode::NOT_FOUND, message));
    }
    Ok(found)
}

fn parties(finding: &Finding) -> impl Iterator<Item = Workload> {
    let workload = |it: Identity| Workload { identity: it.into(), ..Workload::default() };
    finding.cgroups().map(|cgroup| crate::workload::identify_in(finding, cgroup)).map(workload)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::synthetic::spell;
    use crate::store::Limits;

    #[test]
    fn a_name_finds_all_who_had_it_in_the_range_and_a_wrong_one_is_an_error() {
        let directory = tempfile::tempdir().unwrap();
        let limits = Limits { age_ns: u64::MAX, disk_bytes: 1 << 30 };
        let store = Store::open(directory.path(), limits).unwrap();
        for at in (0..900).step_by(10) {
            let mut window = spell(1_700_002_800 + at, 10, |_| at == 20 || at == 120);
            // The culprit restarts under a new path, and is gone long before the end.
            let culprit = window.workloads[1].identity_mut();
            culprit.cgroup = format!("/batch/{}", at / 100);
            culprit.name = if at < 200 { "indexer" } else { "later" }.into();
            store.append(window).unwrap();
        }
        let ask = |parameter, name| {
            let mut selection = Selection::default();
            selection.set(parameter, name).unwrap();
            let all = Range { from_unix_ns: 0, to_unix_ns: u64::MAX, whole_windows: false };
            episodes(&store, all, &selection).ok().map(|it| it.all.len())
        };
        assert_eq!(
            ["indexer", "/batch/1", "batch", "hog", "/hog", "indexr", "/no/such"]
                .map(|it| ask("cgroup", it)),
            [Some(2), Some(1), Some(2), Some(0), Some(0), None, None]
        );
        assert_eq!(
            ["indexer", "api", "?", "x"].map(|it| ask("culprit", it)),
            [Some(2), Some(0), Some(0), None]
        );
        assert_eq!(["indexer", "api", "x"].map(|it| ask("victim", it)), [Some(0), Some(2), None]);
    }
}
