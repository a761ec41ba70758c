//! Keeps a profile within a size. Detail goes, lightest first; totals stay.

use std::hash::Hash;
use std::mem::take;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::*;

/// Stands for the workloads, processes and labels that were folded together.
pub const OTHER: &str = "(other)";
const OTHER_STACKS: &str = "[other stacks]";
const SECOND: u64 = 1_000_000_000;
/// Slices further apart than this have a gap or a clock step between them.
const MAX_DRIFT_NS: u64 = 500_000_000;

#[derive(Clone, Copy)]
pub struct SizeLimit<'a> {
    /// Slices are joined up to this length, and beyond it if they or the rows are still too many.
    pub slice_ns: u64,
    /// Gaps in time can keep more than this apart.
    pub slices: usize,
    pub workloads: usize,
    /// Distinct causes in the ledger, and distinct stacks by workload and view.
    pub lines: usize,
    /// A lower limit for the latter.
    pub stacks: usize,
    /// A cgroup whose detail goes last.
    pub favoured: Option<&'a str>,
}

impl SizeLimit<'_> {
    pub const NONE: Self = SizeLimit {
        slice_ns: 0,
        slices: usize::MAX,
        workloads: usize::MAX,
        lines: usize::MAX,
        stacks: usize::MAX,
        favoured: None,
    };

    /// Blame and samples together, where a line has a row in each slice that it occurs in.
    fn rows(&self) -> usize {
        self.lines.saturating_mul(5)
    }
}

/// Whether this path stands for workloads that were folded together.
pub fn is_group(cgroup: &str) -> bool {
    cgroup.ends_with(OTHER)
}

/// The cgroup that all of a group lie beneath.
pub fn home_of_group(cgroup: &str) -> &str {
    cgroup.rsplit_once('/').map(|it| it.0).filter(|it| !it.is_empty()).unwrap_or("/")
}

/// Whether something that starts at `start_ns` follows straight on from `end_ns`.
pub fn follows(end_ns: u64, start_ns: u64) -> bool {
    end_ns.abs_diff(start_ns) <= MAX_DRIFT_NS
}

/// Adds up any number of profiles in bounded memory.
pub struct Merger<'a> {
    builder: Builder,
    limit: SizeLimit<'a>,
    /// The rows left by the last fitting, which cannot always bring them within the limit.
    fitted_rows: usize,
}

impl<'a> Merger<'a> {
    pub fn new(limit: SizeLimit<'a>) -> Self {
        Merger { builder: Builder::default(), limit, fitted_rows: 0 }
    }

    pub fn resume(profile: Profile, limit: SizeLimit<'a>) -> Self {
        Merger { builder: Builder::resume(profile), limit, fitted_rows: 0 }
    }

    pub fn add(&mut self, profile: &Profile) {
        if profile.slices.is_empty() {
            let held = &mut self.builder.profile;
            // It says nothing of the host or the probes, only of what is missing.
            profile.dropped.iter().for_each(|(cause, &count)| count_dropped(held, cause, count));
            return;
        }
        self.builder.absorb(profile);
        let held = &self.builder.profile;
        if rows(held) / 2 > self.limit.rows().max(self.fitted_rows)
            || held.slices.len() / 2 > self.limit.slices
            || held.workloads.len() / 2 > self.limit.workloads
            || held.stacks.len() / 3 > self.limit.lines
        {
            self.refit();
        }
    }

    fn refit(&mut self) {
        // What comes later is joined to the same length, so that slices stay even.
        let fitted = fit_raising(take(&mut self.builder).finish(), &mut self.limit);
        self.fitted_rows = rows(&fitted);
        self.builder = Builder::resume(fitted);
    }

    pub fn finish(self) -> Profile {
        fit(self.builder.finish(), self.limit)
    }
}

fn rows(profile: &Profile) -> usize {
    // A count takes a fraction of the room of any other row.
    profile.blame.len() + profile.denials.len() + profile.samples.len() + profile.counts.len() / 8
}

pub fn fit(profile: Profile, mut limit: SizeLimit) -> Profile {
    fit_raising(profile, &mut limit)
}

/// Leaves in `raised` the length of slice that it took.
fn fit_raising(profile: Profile, raised: &mut SizeLimit) -> Profile {
    let limit = *raised;
    // First, as it leaves fewer rows to weigh.
    let mut profile = coarsened(profile, limit.slice_ns);
    let mut changed = fold_workloads(&mut profile, limit);
    changed |= fold_blame(&mut profile, limit);
    changed |= fold_denials(&mut profile, limit);
    changed |= fold_samples(&mut profile, limit);
    changed |= fold_labels(&mut profile, limit);
    if changed {
        profile = without_repeats(profile);
    }
    let fits = |it: &Profile| rows(it) <= limit.rows() && it.slices.len() <= limit.slices;
    while !fits(&profile) && raised.slice_ns < profile.duration_ns() {
        // Every length is a multiple of those before it, so slices that were joined earlier pair
        // up to the same length that new ones are filled to.
        raised.slice_ns = raised.slice_ns.saturating_mul(2).max(SECOND);
        profile = coarsened(profile, raised.slice_ns);
    }
    profile
}

fn coarsened(mut profile: Profile, slice_ns: u64) -> Profile {
    if join_slices(&mut profile, slice_ns) { without_repeats(profile) } else { profile }
}

/// Adds up the rows that have become alike, and drops the stacks that none refers to.
fn without_repeats(mut profile: Profile) -> Profile {
    let mut builder = Builder::default();
    let workloads = take(&mut profile.workloads);
    builder.profile = Profile { workloads, ..profile.without_workloads() };
    take(&mut profile.blame).into_iter().for_each(|row| builder.add_blame(row));
    take(&mut profile.denials).into_iter().for_each(|row| builder.add_denial(row));
    take(&mut profile.samples).into_iter().for_each(|row| builder.add_sample(row));
    take(&mut profile.counts).into_iter().for_each(|row| builder.add_count(row));
    builder.finish().with_stacks_of(&profile)
}

/// Never across a gap, so that what happened stays at the time when it did.
fn join_slices(profile: &mut Profile, slice_ns: u64) -> bool {
    let mut joined: Vec<Slice> = Vec::new();
    let mut new_ids = Vec::with_capacity(profile.slices.len());
    for slice in &profile.slices {
        match joined.last_mut() {
            Some(last)
                if last.duration_ns.saturating_add(slice.duration_ns / 2) < slice_ns
                    && follows(last.end_unix_ns(), slice.start_unix_ns) =>
            {
                last.duration_ns = last.duration_ns.saturating_add(slice.duration_ns);
            }
            _ => joined.push(*slice),
        }
        new_ids.push(joined.len() as SliceId - 1);
    }
    profile.renumber_slices(|id| new_ids[id as usize]);
    std::mem::replace(&mut profile.slices, joined).len() != profile.slices.len()
}

/// Raises the weight of whatever concerns the favoured cgroup above everything else.
struct Favour(Vec<bool>);

impl Favour {
    fn new(profile: &Profile, limit: SizeLimit) -> Self {
        Favour(limit.favoured.map(|path| profile.workloads_within(path)).unwrap_or_default())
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

fn fold_workloads(profile: &mut Profile, limit: SizeLimit) -> bool {
    if profile.workloads.len() <= limit.workloads {
        return false;
    }
    let favour = Favour::new(profile, limit);
    let used = profile
        .workload_ids()
        .map(|id| (id, favour.weigh(id, None, 1.0 + profile.cpu_ns(id).unwrap_or(0) as f64)));
    let blamed = profile.blame.iter().flat_map(|row| {
        let weight = favour.weigh(row.cause.victim, row.cause.culprit, row.lost_ns as f64);
        [row.cause.victim].into_iter().chain(row.cause.culprit).map(move |id| (id, weight))
    });
    // A denial outweighs any ordinary use of a CPU.
    let denied =
        profile.denials.iter().flat_map(|row| row.refusal.workloads()).map(|id| (id, 1e13));
    let most_groups = (limit.workloads / 8).max(1);
    let (mut is_kept, folded) =
        heaviest(used.chain(blamed).chain(denied), limit.workloads - most_groups);
    let all = take(&mut profile.workloads);
    is_kept.truncate(all.len());
    is_kept
        .iter_mut()
        .zip(&all)
        .for_each(|(is_kept, it)| *is_kept &= !is_group(&it.identity.cgroup));
    let gone = all.iter().zip(&is_kept).filter(|(_, is_kept)| !**is_kept);
    let homes = homes_for(gone.map(|(it, _)| it.identity.cgroup.as_str()), most_groups);
    let group_in =
        |home: &str| if home.is_empty() { OTHER.into() } else { format!("{home}/{OTHER}") };
    let mut groups = Vec::from_iter(homes.into_iter().map(group_in)).into_iter();
    let mut builder = Builder::default();
    let place = |(workload, &is_kept): (Workload, &bool)| {
        if is_kept {
            let id = builder.workload(&workload.identity);
            *builder.workload_mut(id) = workload;
            return id;
        }
        let cgroup = groups.next().unwrap_or_default();
        let group = Identity { cgroup, name: OTHER.into(), ..Identity::default() };
        let id = builder.workload(&group.into());
        workload
            .counters
            .iter()
            .for_each(|(name, &value)| builder.workload_mut(id).count(name, value));
        id
    };
    let places: Vec<WorkloadId> = all.into_iter().zip(&is_kept).map(place).collect();
    profile.workloads = builder.finish().workloads;
    // A group is accused of nothing.
    let kept = |id: WorkloadId| is_kept[id as usize].then_some(places[id as usize]);
    let causes =
        profile.blame.iter_mut().map(|row| (&mut row.cause.victim, &mut row.cause.culprit));
    let origins =
        profile.samples.iter_mut().map(|row| (&mut row.origin.workload, &mut row.origin.peer));
    for (one, peer) in causes.chain(origins) {
        *one = places[*one as usize];
        *peer = peer.and_then(kept);
    }
    profile.counts.retain(|row| is_kept[row.workload as usize] || row.measure.label.is_none());
    profile.counts.iter_mut().for_each(|row| row.workload = places[row.workload as usize]);
    for Denial { refusal, .. } in &mut profile.denials {
        refusal.victim = refusal.victim.map(|id| places[id as usize]);
        refusal.culprit = refusal.culprit.and_then(kept);
    }
    count_dropped(profile, "folded_workloads", folded as u64);
    true
}

/// For each path, its nearest ancestor among at most so many. The smallest groups move up first.
fn homes_for<'a>(paths: impl Iterator<Item = &'a str>, most: usize) -> Vec<&'a str> {
    let parent = |path: &'a str| path.rsplit_once('/').map_or("", |(parent, _)| parent);
    let mut homes: Vec<&str> = paths.map(parent).collect();
    loop {
        let mut sizes: FxHashMap<&str, usize> = FxHashMap::default();
        homes.iter().for_each(|home| *sizes.entry(home).or_default() += 1);
        if sizes.len() <= most {
            return homes;
        }
        let mut groups: Vec<_> = sizes.iter().filter(|(home, _)| !home.is_empty()).collect();
        groups.sort_unstable_by_key(|&(home, size)| (size, std::cmp::Reverse(home.len()), home));
        let moving: FxHashSet<&str> =
            groups.iter().take(sizes.len() - most).map(|&(&home, _)| home).collect();
        homes
            .iter_mut()
            .filter(|home| moving.contains(**home))
            .for_each(|home| *home = parent(home));
    }
}

/// A light line keeps its victim and resource. It loses its culprit, unless that is the victim.
fn fold_blame(profile: &mut Profile, limit: SizeLimit) -> bool {
    if profile.blame.len() <= limit.lines {
        return false;
    }
    let favour = Favour::new(profile, limit);
    let weighed = profile.blame.iter().map(|row| {
        (&row.cause, favour.weigh(row.cause.victim, row.cause.culprit, row.lost_ns as f64))
    });
    let (is_kept, folded) = heaviest(weighed, limit.lines);
    if folded == 0 {
        return false;
    }
    for (row, _) in profile.blame.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
        row.cause.culprit = row.cause.culprit.filter(|&culprit| culprit == row.cause.victim);
        row.cause.detail = Detail::Folded;
    }
    count_dropped(profile, "folded_blame", folded as u64);
    true
}

/// A light denial keeps its victim and limit.
fn fold_denials(profile: &mut Profile, limit: SizeLimit) -> bool {
    let weighed = profile.denials.iter().map(|row| (&row.refusal, row.events as f64));
    let (is_kept, folded) = heaviest(weighed, limit.lines);
    if folded == 0 {
        return false;
    }
    for (row, _) in profile.denials.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
        (row.refusal.culprit, row.refusal.killed) = (None, None);
        (row.figures.held, row.figures.grew) = (None, None);
    }
    count_dropped(profile, "folded_denials", folded as u64);
    true
}

/// A light stack keeps its workload, view and resource.
fn fold_samples(profile: &mut Profile, limit: SizeLimit) -> bool {
    let limit = SizeLimit { lines: limit.lines.min(limit.stacks), ..limit };
    if profile.samples.len() <= limit.lines {
        return false;
    }
    // Views have different units, so a stack counts by its share of its own.
    let mut totals = FxHashMap::default();
    for row in &profile.samples {
        *totals.entry(&row.origin.view).or_insert(1.0) += row.value as f64;
    }
    let favour = Favour::new(profile, limit);
    let weighed = profile.samples.iter().map(|row| {
        let share = row.value as f64 / totals[&row.origin.view];
        (&row.origin, favour.weigh(row.origin.workload, row.origin.peer, share))
    });
    let (is_kept, folded) = heaviest(weighed, limit.lines);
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

/// A label that a workload's totals have folded is folded in each slice too.
fn fold_labels(profile: &mut Profile, limit: SizeLimit) -> bool {
    if profile.counts.len() <= limit.lines {
        return false;
    }
    let mut changed = false;
    for Count { workload, measure, .. } in &mut profile.counts {
        let labels = profile.workloads[*workload as usize].tallies.get(&measure.name);
        if measure
            .label
            .as_ref()
            .zip(labels)
            .is_some_and(|(label, known)| !known.contains_key(label))
        {
            *measure = Arc::new(Measure { name: measure.name.clone(), label: Some(OTHER.into()) });
            changed = true;
        }
    }
    changed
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
    use crate::profile::synthetic::{any_profile, incident, large, seeded, weights};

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
            if let Some(culprit) =
                row.cause.culprit.filter(|_| !path(row.cause.victim).ends_with(OTHER))
            {
                *lost.entry((path(row.cause.victim), path(culprit))).or_default() += row.lost_ns;
            }
        }
        lost
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_limit_keeps_the_totals_and_accuses_no_one_of_more(
            profile in any_profile(), workloads in 1..6usize, lines in 1..30usize, seconds in 0..5u64,
        ) {
            let limit = SizeLimit { slice_ns: seconds * 1_000_000_000, workloads, lines, ..SizeLimit::NONE };
            let fitted = fit(profile.clone(), limit);
            prop_assert_eq!(totals(&fitted), totals(&profile));
            prop_assert!(fitted.workloads.len() <= workloads && fitted.stacks.len() <= lines + 1);
            let truth = accusations(&profile, "/");
            prop_assert!(accusations(&fitted, "/").iter().all(|(pair, lost)| *lost <= truth[pair]));
        }

        #[test]
        fn joining_slices_keeps_every_weight(profile in any_profile(), slices in 1..6usize) {
            let coarse = fit(profile.clone(), SizeLimit { slices, ..SizeLimit::NONE });
            prop_assert!(coarse.slices.len() <= slices);
            prop_assert_eq!(coarse.duration_ns(), profile.duration_ns());
            prop_assert_eq!(weights(&coarse), weights(&profile));
        }
    }

    #[test]
    fn what_is_folded_stays_under_its_nearest_ancestor() {
        let mut merger = Merger::new(SizeLimit { workloads: 200, ..SizeLimit::NONE });
        let mut truth = [0; 2];
        for window in 0..40 {
            let mut profile = large(400, 0, 0);
            for (n, workload) in profile.workloads.iter_mut().enumerate() {
                workload.identity_mut().cgroup = format!("/jobs/{}/{window}-{n}/step", n % 2);
                truth[n % 2] += workload.counters.get(counter::CPU_USER_NS).unwrap();
            }
            merger.add(&profile);
        }
        let merged = merger.finish();
        assert_eq!(["/jobs/0", "/jobs/1"].map(|parent| totals(&merged.focus(parent))[3]), truth);
    }

    #[test]
    fn the_slices_of_an_hour_are_even() {
        let mut merger = Merger::new(SizeLimit { slices: 240, ..SizeLimit::NONE });
        let (mut window, mut now) = (incident(), 0);
        while now < 3600 * SECOND {
            for slice in &mut window.slices {
                // A slice ends at the first poll after its second.
                *slice = Slice { start_unix_ns: now, duration_ns: SECOND + now % 97 * 1_000_003 };
                now = slice.end_unix_ns();
            }
            merger.add(&window);
        }
        let slices = merger.finish().slices;
        assert!((100..=240).contains(&slices.len()), "{}", slices.len());
        let mean = now / slices.len() as u64;
        let whole = &slices[..slices.len() - 1];
        assert!(whole.iter().all(|it| it.duration_ns.abs_diff(mean) < mean / 4), "{slices:?}");
    }

    #[test]
    fn a_long_merge_stays_small_and_keeps_the_favoured_cgroup_whole() {
        let limit =
            SizeLimit { workloads: 40, lines: 200, favoured: Some("/pods/7"), ..SizeLimit::NONE };
        let (mut merger, mut exact) = (Merger::new(limit), Builder::default());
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
