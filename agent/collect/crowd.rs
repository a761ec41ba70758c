//! Among n busy workloads there are n² pairs of who waited for a CPU behind whom. Only the heaviest
//! are kept, and the others are summed up by their owner or parent.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::raw::{Cgroup, CgroupId, Entry, Event, Party};

/// In a slice.
pub const RECORDING_PAIRS: usize = 2048;
pub const CONTINUOUS_PAIRS: usize = 128;

/// What is known of the cgroups of one window.
#[derive(Default)]
pub struct Crowd {
    /// Whether it is a target, and the first that was seen of its kin.
    members: FxHashMap<CgroupId, (bool, CgroupId)>,
    firsts: FxHashMap<(Option<String>, String), CgroupId>,
}

impl Crowd {
    /// Returns how many of the pairs that it summed up had a target as the victim.
    pub fn fold(
        &mut self,
        entries: &mut Vec<Entry>,
        most: usize,
        resolve: impl Fn(CgroupId) -> Cgroup,
    ) -> u64 {
        let mut look_up = |id| {
            *self.members.entry(id).or_insert_with(|| {
                let Cgroup { identity, selected, .. } = resolve(id);
                let parent = || identity.cgroup.rsplit_once('/').unwrap_or_default().0.into();
                let namespace = identity.owner.as_ref().and(identity.namespace.clone());
                let kin = (namespace, identity.owner.clone().unwrap_or_else(parent));
                (selected, *self.firsts.entry(kin).or_insert(id))
            })
        };
        let is_pair = |victim, behind| matches!(behind, Party::Task(other) if other != victim);
        let folded = sum_up_lightest(entries, most, is_pair, |victim, other| {
            (look_up(victim).0, Party::KinOf(look_up(other).1))
        });
        // There is room for every victim's kin, unless they too are many.
        let is_kin = |_, behind| matches!(behind, Party::KinOf(_));
        sum_up_lightest(entries, 8 * most, is_kin, |victim, _| (look_up(victim).0, Party::Crowd));
        folded
    }
}

/// `place` says of a victim and a culprit whether the first is a target, and whom to lay it on instead.
fn sum_up_lightest(
    entries: &mut Vec<Entry>,
    most: usize,
    counts: impl Fn(CgroupId, Party) -> bool,
    mut place: impl FnMut(CgroupId, CgroupId) -> (bool, Party),
) -> u64 {
    let counts = |it: &Entry| matches!(it.event, Event::RunQueue { behind, .. } if counts(it.cgroup, behind));
    if entries.iter().filter(|it| counts(it)).count() <= most {
        return 0;
    }
    let placed = |it: Entry| (place(it.cgroup, it.event.other_side().unwrap_or(it.cgroup)), it);
    let mut pairs = Vec::from_iter(entries.extract_if(.., |it| counts(it)).map(placed));
    let (_, _, minor) = pairs.select_nth_unstable_by_key(most - 1, |((is_target, _), it)| {
        Reverse((*is_target, it.amount))
    });
    let folded = minor.iter().filter(|((is_target, _), _)| *is_target).count();
    let mut sums = FxHashMap::default();
    for &((_, behind), Entry { cgroup, event, amount, count }) in &*minor {
        let Event::RunQueue { manner, inferred, .. } = event else { continue };
        let event = Event::RunQueue { behind, inferred, manner };
        let sum =
            sums.entry((cgroup, event)).or_insert(Entry { cgroup, event, amount: 0, count: 0 });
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
        let resolve = |CgroupId(id)| {
            let cgroup = format!("/{}/{id}", id > 2);
            let identity = crate::profile::Identity { cgroup, ..Default::default() }.into();
            Cgroup { path: None, identity, selected: id == 1 }
        };
        assert_eq!(Crowd::default().fold(&mut entries, 8, resolve), 0);
        assert_eq!(Crowd::default().fold(&mut entries, 2, resolve), 2);
        entries.sort_by_key(|it| it.amount);
        let expected = [
            waited(1, task(1), 1),
            waited(1, Party::Kswapd, 2),
            waited(1, task(5), 5),
            waited(1, task(6), 6),
            waited(1, Party::KinOf(CgroupId(3)), 7),
            waited(2, Party::KinOf(CgroupId(3)), 400),
        ];
        let line = |it: &Entry| (it.cgroup, it.event, it.amount);
        assert_eq!(Vec::from_iter(entries.iter().map(line)), expected.each_ref().map(line));
    }
}
