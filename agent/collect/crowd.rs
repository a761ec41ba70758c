//! Among n busy workloads there are n² pairs of who waited for a CPU behind whom. Only the heaviest
//! are kept.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::raw::{CgroupId, Entry, Event, Party};

/// In a slice.
pub const RECORDING_PAIRS: usize = 2048;
pub const CONTINUOUS_PAIRS: usize = 128;

/// Sums up the lightest pairs for each victim. Returns how many of them had a target as the victim.
pub fn fold(entries: &mut Vec<Entry>, most: usize, is_target: impl Fn(CgroupId) -> bool) -> u64 {
    let is_pair = |it: &Entry| matches!(it.event, Event::RunQueue { behind: Party::Task(other), .. } if other != it.cgroup);
    if entries.iter().filter(|it| is_pair(it)).count() <= most {
        return 0;
    }
    let mut targets = FxHashMap::default();
    let mut pairs: Vec<(bool, Entry)> = (entries.extract_if(.., |it| is_pair(it)))
        .map(|it| (*targets.entry(it.cgroup).or_insert_with(|| is_target(it.cgroup)), it))
        .collect();
    let (_, _, minor) = pairs
        .select_nth_unstable_by_key(most - 1, |(is_target, it)| Reverse((*is_target, it.amount)));
    let folded = minor.iter().filter(|(is_target, _)| *is_target).count();
    let mut sums = FxHashMap::default();
    for &(_, Entry { cgroup, event, amount, count }) in &*minor {
        let Event::RunQueue { manner, .. } = event else { continue };
        let event = Event::RunQueue { behind: Party::Crowd, inferred: false, manner };
        let sum =
            sums.entry((cgroup, manner)).or_insert(Entry { cgroup, event, amount: 0, count: 0 });
        sum.amount = sum.amount.saturating_add(amount);
        sum.count += count;
    }
    entries.extend(pairs[..most].iter().map(|&(_, it)| it).chain(sums.into_values()));
    entries.shrink_to_fit();
    folded as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_keeps_its_heaviest_culprits_and_every_victim_its_total() {
        let waited = |victim, behind, amount| Entry {
            cgroup: CgroupId(victim),
            event: Event::RunQueue { behind, inferred: false, manner: Default::default() },
            amount,
            count: 1,
        };
        let task = |id| Party::Task(CgroupId(id));
        let mut entries = vec![waited(1, task(1), 1), waited(1, Party::Kswapd, 2)];
        entries.extend((3..7).flat_map(|it| [waited(1, task(it), it), waited(2, task(it), 100)]));
        assert_eq!(fold(&mut entries, 8, |_| true), 0);
        assert_eq!(fold(&mut entries, 2, |id| id == CgroupId(1)), 2);
        entries.sort_by_key(|it| it.amount);
        let expected = [
            waited(1, task(1), 1),
            waited(1, Party::Kswapd, 2),
            waited(1, task(5), 5),
            waited(1, task(6), 6),
            waited(1, Party::Crowd, 7),
            waited(2, Party::Crowd, 400),
        ];
        let line = |it: &Entry| (it.cgroup, it.event, it.amount);
        assert_eq!(Vec::from_iter(entries.iter().map(line)), expected.each_ref().map(line));
    }
}
