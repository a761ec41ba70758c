//! Keeps a merged profile within a size. Detail goes, lightest first; totals stay.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{
    Builder, Frame, FrameKind, Identity, Profile, Slice, SliceId, Workload, WorkloadId,
};

/// Stands for the workloads, processes and details that were folded together.
const OTHER: &str = "(other)";
const OTHER_STACKS: &str = "[other stacks]";
/// Slices further apart than this have a gap or a clock step between them.
const MAX_DRIFT_NS: u64 = 500_000_000;

#[derive(Clone, Copy)]
pub struct Budget<'a> {
    /// Slices are joined up to this length, and beyond it if the rows are still too many.
    pub slice_ns: u64,
    pub workloads: usize,
    /// Distinct causes in the ledger, and distinct stacks by workload and view.
    pub lines: usize,
    /// A cgroup whose detail goes last.
    pub favoured: Option<&'a str>,
}

impl Budget<'_> {
    /// Blame and samples together, where a line has a row in each slice that it occurs in.
    fn rows(&self) -> usize {
        5 * self.lines
    }
}

/// Whether something that starts at `start_ns` follows straight on from `end_ns`.
pub fn follows(end_ns: u64, start_ns: u64) -> bool {
    end_ns.abs_diff(start_ns) <= MAX_DRIFT_NS
}

/// Adds up any number of profiles in bounded memory.
pub struct Merger<'a> {
    builder: Builder,
    budget: Budget<'a>,
    /// The rows left by the last fitting, which cannot always bring them within the budget.
    fitted_rows: usize,
}

impl<'a> Merger<'a> {
    pub fn new(budget: Budget<'a>) -> Self {
        Merger { builder: Builder::default(), budget, fitted_rows: 0 }
    }

    pub fn add(&mut self, profile: &Profile) {
        let held = &mut self.builder.profile;
        if profile.slices.is_empty() {
            // It says nothing of the host or the probes, only of what is missing.
            profile.dropped.iter().for_each(|(cause, &count)| count_dropped(held, cause, count));
            return;
        }
        if rows(held) > 2 * self.budget.rows().max(self.fitted_rows)
            || held.workloads.len() > 2 * self.budget.workloads
            || held.stacks.len() > 4 * self.budget.lines
        {
            let fitted = fit(std::mem::take(&mut self.builder).finish(), self.budget);
            self.fitted_rows = rows(&fitted);
            self.builder.absorb(&fitted);
        }
        self.builder.absorb(profile);
    }

    pub fn finish(self) -> Profile {
        fit(self.builder.finish(), self.budget)
    }
}

fn rows(profile: &Profile) -> usize {
    profile.blame.len() + profile.samples.len()
}

pub fn fit(mut profile: Profile, budget: Budget) -> Profile {
    let mut changed = fold_workloads(&mut profile, budget);
    changed |= fold_blame(&mut profile, budget);
    changed |= fold_samples(&mut profile, budget);
    let mut slice_ns = budget.slice_ns;
    loop {
        if join_slices(&mut profile, slice_ns) | std::mem::take(&mut changed) {
            // With no fewer slices, this only adds up repeats and drops unused stacks.
            profile = profile.coarsen(usize::MAX);
        }
        if rows(&profile) <= budget.rows() || slice_ns >= profile.duration_ns() {
            return profile;
        }
        let mean_ns = profile.duration_ns() / profile.slices.len() as u64;
        slice_ns = slice_ns.max(mean_ns).max(1).saturating_mul(2);
    }
}

/// Never across a gap, so that what happened stays at the time when it did.
fn join_slices(profile: &mut Profile, slice_ns: u64) -> bool {
    let mut joined: Vec<Slice> = Vec::new();
    let mut new_ids = Vec::with_capacity(profile.slices.len());
    for slice in &profile.slices {
        match joined.last_mut() {
            Some(last)
                if last.duration_ns.saturating_add(slice.duration_ns / 2) < slice_ns
                    && follows(end_of(last), slice.start_unix_ns) =>
            {
                last.duration_ns = last.duration_ns.saturating_add(slice.duration_ns);
            }
            _ => joined.push(*slice),
        }
        new_ids.push(joined.len() as SliceId - 1);
    }
    let slices = profile.blame.iter_mut().map(|row| &mut row.slice);
    for slice in slices.chain(profile.samples.iter_mut().map(|row| &mut row.slice)) {
        *slice = new_ids[*slice as usize];
    }
    std::mem::replace(&mut profile.slices, joined).len() != profile.slices.len()
}

pub fn end_of(slice: &Slice) -> u64 {
    slice.start_unix_ns.saturating_add(slice.duration_ns)
}

/// Raises the weight of whatever concerns the favoured cgroup above everything else.
struct Favour(Vec<bool>);

impl Favour {
    fn new(profile: &Profile, budget: Budget) -> Self {
        Favour(budget.favoured.map(|path| profile.workloads_within(path)).unwrap_or_default())
    }

    fn weigh(&self, one: WorkloadId, other: Option<WorkloadId>, weight: f64) -> f64 {
        let is_favoured = |id: WorkloadId| self.0.get(id as usize) == Some(&true);
        if is_favoured(one) || other.is_some_and(is_favoured) { weight * 1e18 } else { weight }
    }
}

/// For each row, whether its key is among the `keep` heaviest; and how many keys are not.
fn heaviest<K: Eq + Hash>(rows: impl Iterator<Item = (K, f64)>, keep: usize) -> (Vec<bool>, usize) {
    let mut indices: FxHashMap<K, usize> = FxHashMap::default();
    let mut weights: Vec<f64> = Vec::new();
    let keys: Vec<usize> = rows
        .map(|(key, weight)| {
            let index = *indices.entry(key).or_insert(weights.len());
            weights.resize(weights.len().max(index + 1), 0.0);
            weights[index] += weight;
            index
        })
        .collect();
    let mut ranked: Vec<usize> = (0..weights.len()).collect();
    let mut is_kept = vec![true; weights.len()];
    if keep < ranked.len() {
        ranked.select_nth_unstable_by(keep, |&a, &b| weights[b].total_cmp(&weights[a]));
        ranked[keep..].iter().for_each(|&index| is_kept[index] = false);
    }
    (keys.into_iter().map(|key| is_kept[key]).collect(), weights.len().saturating_sub(keep))
}

fn count_dropped(profile: &mut Profile, cause: &str, count: u64) {
    let total = profile.dropped.entry(cause.to_owned()).or_default();
    *total = total.saturating_add(count);
}

fn fold_workloads(profile: &mut Profile, budget: Budget) -> bool {
    if profile.workloads.len() <= budget.workloads {
        return false;
    }
    let favour = Favour::new(profile, budget);
    let used = profile
        .workload_ids()
        .map(|id| (id, favour.weigh(id, None, 1.0 + profile.cpu_ns(id).unwrap_or(0) as f64)));
    let blamed = profile.blame.iter().flat_map(|row| {
        let weight = favour.weigh(row.cause.victim, row.cause.culprit, row.lost_ns as f64);
        [row.cause.victim].into_iter().chain(row.cause.culprit).map(move |id| (id, weight))
    });
    let (is_kept, folded) = heaviest(used.chain(blamed), budget.workloads - 1);

    let identity = Identity { cgroup: OTHER.into(), name: OTHER.into(), ..Identity::default() };
    let mut other = Workload { identity, ..Workload::default() };
    let mut new_ids = Vec::new();
    for (workload, is_kept) in std::mem::take(&mut profile.workloads).into_iter().zip(is_kept) {
        let is_kept = is_kept && workload.identity.cgroup != OTHER;
        new_ids.push(is_kept.then_some(profile.workloads.len() as WorkloadId));
        if is_kept {
            profile.workloads.push(workload);
        } else {
            workload.counters.iter().for_each(|(name, &value)| other.count(name, value));
        }
    }
    let other_id = profile.workloads.len() as WorkloadId;
    profile.workloads.push(other);
    let causes =
        profile.blame.iter_mut().map(|row| (&mut row.cause.victim, &mut row.cause.culprit));
    let origins =
        profile.samples.iter_mut().map(|row| (&mut row.origin.workload, &mut row.origin.peer));
    for (one, peer) in causes.chain(origins) {
        *one = new_ids[*one as usize].unwrap_or(other_id);
        *peer = peer.and_then(|id| new_ids[id as usize]);
    }
    count_dropped(profile, "folded_workloads", folded as u64);
    true
}

/// A light line keeps its victim and resource. It loses its culprit, unless that is the victim.
fn fold_blame(profile: &mut Profile, budget: Budget) -> bool {
    if profile.blame.len() <= budget.lines {
        return false;
    }
    let favour = Favour::new(profile, budget);
    let weighed = profile.blame.iter().map(|row| {
        (&row.cause, favour.weigh(row.cause.victim, row.cause.culprit, row.lost_ns as f64))
    });
    let (is_kept, folded) = heaviest(weighed, budget.lines);
    if folded == 0 {
        return false;
    }
    let other: Arc<str> = OTHER.into();
    for (row, _) in profile.blame.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
        row.cause.culprit = row.cause.culprit.filter(|&culprit| culprit == row.cause.victim);
        row.cause.detail = Arc::clone(&other);
    }
    count_dropped(profile, "folded_blame", folded as u64);
    true
}

/// A light stack keeps its workload, view and resource.
fn fold_samples(profile: &mut Profile, budget: Budget) -> bool {
    if profile.samples.len() <= budget.lines {
        return false;
    }
    // Views have different units, so a stack counts by its share of its own.
    let mut totals = FxHashMap::default();
    for row in &profile.samples {
        *totals.entry(&row.origin.view).or_insert(1.0) += row.value as f64;
    }
    let favour = Favour::new(profile, budget);
    let weighed = profile.samples.iter().map(|row| {
        let share = row.value as f64 / totals[&row.origin.view];
        (&row.origin, favour.weigh(row.origin.workload, row.origin.peer, share))
    });
    let (is_kept, folded) = heaviest(weighed, budget.lines);
    if folded == 0 {
        return false;
    }
    let marker = position_or_push(&mut profile.frames, Frame::new(OTHER_STACKS, FrameKind::Marker));
    let marker = position_or_push(&mut profile.stacks, vec![marker]);
    let other: Arc<str> = OTHER.into();
    let mut lost_stacks = FxHashSet::default();
    for (row, _) in profile.samples.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
        lost_stacks.insert(std::mem::replace(&mut row.origin.stack, marker));
        row.origin.peer = None;
        row.origin.process = Arc::clone(&other);
    }
    count_dropped(profile, "folded_stacks", lost_stacks.len() as u64);
    true
}

fn position_or_push<T: PartialEq>(table: &mut Vec<T>, row: T) -> u32 {
    table.iter().position(|existing| *existing == row).unwrap_or_else(|| {
        table.push(row);
        table.len() - 1
    }) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::{any_profile, large, seeded};

    fn totals(profile: &Profile) -> [u64; 4] {
        [
            profile.duration_ns(),
            profile.blame.iter().map(|row| row.lost_ns).sum(),
            profile.samples.iter().map(|row| row.value).sum(),
            profile.workload_ids().filter_map(|id| profile.cpu_ns(id)).sum(),
        ]
    }

    /// What each named culprit took from each victim beneath `victim`.
    fn accusations(profile: &Profile, victim: &str) -> FxHashMap<(String, String), u64> {
        let path = |id| profile.workload(id).identity.cgroup.clone();
        let inside = profile.workloads_within(victim);
        let mut lost = FxHashMap::default();
        for row in profile.blame.iter().filter(|row| inside[row.cause.victim as usize]) {
            if let Some(culprit) = row.cause.culprit {
                *lost.entry((path(row.cause.victim), path(culprit))).or_default() += row.lost_ns;
            }
        }
        lost
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_budget_keeps_the_totals_and_accuses_no_one_of_more(
            profile in any_profile(), workloads in 1..6usize, lines in 1..30usize, seconds in 0..5u64,
        ) {
            let budget = Budget { slice_ns: seconds * 1_000_000_000, workloads, lines, favoured: None };
            let fitted = fit(profile.clone(), budget);
            prop_assert_eq!(totals(&fitted), totals(&profile));
            prop_assert!(fitted.workloads.len() <= workloads && fitted.stacks.len() <= lines + 1);
            let truth = accusations(&profile, "/");
            prop_assert!(accusations(&fitted, "/").iter().all(|(pair, lost)| *lost <= truth[pair]));
        }
    }

    #[test]
    fn a_long_merge_stays_small_and_keeps_the_favoured_cgroup_whole() {
        let budget = Budget { slice_ns: 0, workloads: 40, lines: 200, favoured: Some("/pods/7") };
        let (mut merger, mut exact) = (Merger::new(budget), Builder::default());
        for seed in 0..40 {
            let profile = large(100, 300, seed * 10);
            merger.add(&profile);
            exact.absorb(&profile);
            assert!(merger.builder.profile.stacks.len() <= 4 * 200 + 300);
        }
        let (merged, exact) = (merger.finish(), exact.finish());
        assert_eq!(totals(&merged), totals(&exact));
        assert_eq!(accusations(&merged, "/pods/7"), accusations(&exact, "/pods/7"));
        assert!(merged.dropped["folded_workloads"] > 0 && merged.dropped["folded_stacks"] > 0);
    }
}
