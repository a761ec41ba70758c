//! Workloads, amounts and losses in words.

use std::collections::BTreeMap;

use crate::profile::*;
use crate::text::{bytes, count, duration, percent};

/// The root cgroup is whatever belongs to no workload.
pub fn is_host(profile: &Profile, id: WorkloadId) -> bool {
    profile.workload(id).identity.cgroup == "/"
}

pub fn is_group(profile: &Profile, id: WorkloadId) -> bool {
    reduce::is_group(&profile.workload(id).identity.cgroup)
}

pub fn name(profile: &Profile, id: WorkloadId) -> &str {
    &profile.workload(id).identity.name
}

/// A culprit's name. Nobody can act on the host as a whole, so it goes by its process in that view.
/// So does kprof itself, wherever it was started.
pub fn blamed<'a>(
    profile: &'a Profile,
    id: WorkloadId,
    view: &View,
    resource: Option<Resource>,
) -> String {
    if let Some(family) = family_name(profile.workload(id)) {
        return family;
    }
    let is_its = |it: &&Sample| {
        (it.origin.workload, &it.origin.view) == (id, view)
            && resource.is_none_or(|_| it.origin.resource == resource)
    };
    let stacks = profile.samples.iter().filter(is_its);
    // Its helpers are called kprof-helper.
    let program = |process: &'a str| {
        process.strip_suffix("-helper").filter(|&it| it == "kprof").unwrap_or(process)
    };
    let process = most(stacks.map(|it| (program(&it.origin.process), it.value)));
    let name = name(profile, id);
    match process.filter(|it| !it.starts_with(['[', '('])) {
        Some(process) if is_host(profile, id) => format!("{process} on the host"),
        Some("kprof") if !name.contains("kprof") => format!("kprof in {name}"),
        _ => name.into(),
    }
}

/// The one that has over half of the weight.
pub fn most<K: Ord>(weighed: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let sums = added_up(weighed);
    let half = total(sums.values().copied()) / 2;
    sums.into_iter().find(|&(_, sum)| sum > half).map(|(key, _)| key)
}

/// Such as `api`, or `api and 2 others`. How many a folded group stands for is not known.
pub fn names(profile: &Profile, ids: &[WorkloadId]) -> String {
    if ids.iter().any(|&id| is_group(profile, id)) {
        let first = ids.iter().find(|&&id| !is_group(profile, id));
        return first.map_or("some minor workloads".into(), |&id| {
            format!("{} and others", name(profile, id))
        });
    }
    match *ids {
        [] => "nobody".into(),
        [only] => name(profile, only).into(),
        [first, second] => format!("{} and {}", name(profile, first), name(profile, second)),
        [first, ..] => format!("{} and {} others", name(profile, first), ids.len() - 1),
    }
}

/// The label with the largest total in one of a workload's tallies.
pub fn most_tallied<'a>(profile: &'a Profile, id: WorkloadId, tally: &str) -> Option<&'a str> {
    let labels = profile.workload(id).tallies.get(tally)?;
    let named = labels.iter().filter(|(label, _)| *label != reduce::OTHER);
    named.max_by_key(|(_, total)| **total).map(|(label, _)| label.as_str())
}

/// Such as `its memory limit of 32.0 MiB`.
pub fn own_memory_limit(profile: &Profile, id: WorkloadId) -> String {
    let limit = profile.workload(id).gauges.get(counter::gauge::MEMORY_LIMIT_BYTES);
    limit.map_or("its memory limit".into(), |&size| format!("its memory limit of {}", bytes(size)))
}

/// A count over the whole profile, as so many a second.
pub fn rate(profile: &Profile, total: u64) -> String {
    count(profile.per_second(total).round() as u64)
}

/// Such as `3.2 s of 4.0 s`. Threads together can lose more than that.
pub fn time_lost(profile: &Profile, lost_ns: u64) -> String {
    let joint = if lost_ns <= profile.duration_ns() { "of" } else { "of thread time in" };
    format!("{} {joint} {}", duration(lost_ns), duration(profile.duration_ns()))
}

/// What a loss means to its victim.
pub fn harm_line(profile: &Profile, Blame { cause, lost_ns, events, .. }: &Blame) -> String {
    let mut line = format!("{} lost {}", name(profile, cause.victim), duration(*lost_ns));
    if *events > 0 {
        line += &format!(" in {} event{}", count(*events), if *events == 1 { "" } else { "s" });
    }
    if let Some(busy_ns) = Losses::of_victim(profile, cause.victim).busy_ns(profile, cause.victim) {
        let share = percent(*lost_ns as f64 / busy_ns.max(*lost_ns).max(1) as f64);
        line += &format!(": {share} of the time that it had work to do");
    }
    line
}

/// Such as `12 workloads under /jobs`, where it stands for several.
fn family_name(Workload { identity, tallies, .. }: &Workload) -> Option<String> {
    let members = tallies.get(counter::tally::MEMBERS)?;
    // Its identity is that of the heaviest.
    let is_mostly_one = members.get(identity.name.as_str()).is_some_and(|&ns| {
        identity.name != reduce::OTHER && ns >= total(members.values().copied()) / 4 * 3
    });
    if identity.owner.is_some() && is_mostly_one {
        return None;
    }
    let number = match (members.len() as u64, members.contains_key(reduce::OTHER)) {
        (1, true) => "many".into(),
        (listed, true) => format!("over {}", count(listed - 1)),
        (1, false) => return members.keys().next().map(ToString::to_string),
        (listed, false) => count(listed),
    };
    Some(match (&identity.namespace, &identity.owner) {
        (Some(namespace), Some(owner)) => format!("{number} containers of {namespace}/{owner}"),
        _ if reduce::is_group(&identity.cgroup) => format!("{number} workloads"),
        _ => format!("{number} workloads under {}", identity.cgroup),
    })
}

pub fn added_up<K: Ord>(weighed: impl Iterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::<K, u64>::new();
    for (key, weight) in weighed {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums
}
