//! The part of a profile that concerns a range of time, or a cgroup.

use std::mem::take;

use super::*;

impl Profile {
    /// The slices that overlap a range.
    pub fn between(&self, from_unix_ns: u64, to_unix_ns: u64) -> Profile {
        let overlaps = |_, slice: &Slice| {
            slice.start_unix_ns < to_unix_ns
                && slice.start_unix_ns.saturating_add(slice.duration_ns.max(1)) > from_unix_ns
        };
        self.keep_slices(overlaps).clipped(from_unix_ns, to_unix_ns)
    }

    /// The slices whose middles lie in a range, or failing any, those that overlap it. With
    /// `outside`, the rest.
    pub fn around(&self, (from_unix_ns, to_unix_ns): (u64, u64), outside: bool) -> Profile {
        let holds = |slice: &Slice| (from_unix_ns..=to_unix_ns).contains(&slice.middle_unix_ns());
        let overlaps =
            |slice: &Slice| slice.start_unix_ns < to_unix_ns && slice.end_unix_ns() > from_unix_ns;
        let has_any = self.slices.iter().any(holds);
        let cut = self.keep_slices(|_, slice| {
            outside != if has_any { holds(slice) } else { overlaps(slice) }
        });
        let (first, last) = cut.extent();
        if outside { Profile { episodes: None, ..cut } } else { cut.clipped(first, last) }
    }

    fn clipped(self, from_unix_ns: u64, to_unix_ns: u64) -> Profile {
        let mut cut = self;
        for gaps in [&mut cut.gaps, &mut cut.rests] {
            for gap in gaps.iter_mut() {
                (gap.start_unix_ns, gap.end_unix_ns) =
                    (gap.start_unix_ns.max(from_unix_ns), gap.end_unix_ns.min(to_unix_ns));
            }
            gaps.retain(|gap| gap.start_unix_ns < gap.end_unix_ns);
        }
        cut.episodes
            .iter_mut()
            .for_each(|all| all.retain(|it| it.overlaps(from_unix_ns, to_unix_ns)));
        cut
    }

    /// The same by position.
    pub fn part(&self, slices: std::ops::Range<usize>) -> Profile {
        self.keep_slices(|index, _| slices.contains(&index))
    }

    /// It saves the copy.
    pub fn into_part(mut self, slices: std::ops::Range<usize>) -> Profile {
        if slices == (0..self.slices.len()) {
            return self;
        }
        let cut = Cut::of(&self, |index, _| slices.contains(&index));
        self.blame.retain(|row| cut.keeps(row.slice));
        self.denials.retain(|row| cut.keeps(row.slice));
        self.samples.retain(|row| cut.keeps(row.slice));
        self.counts.retain(|row| cut.keeps(row.slice));
        self.close_up(&cut).without_unused_stacks()
    }

    /// As `between`, to the end and in place. Its episodes are left to be looked up anew.
    pub fn into_later(self, from_unix_ns: u64) -> Profile {
        let first = self.slices.iter().take_while(|it| it.end_unix_ns() <= from_unix_ns).count();
        let slices = first..self.slices.len();
        Profile { episodes: None, ..self.into_part(slices).clipped(from_unix_ns, u64::MAX) }
    }

    pub fn without_unused_stacks(mut self) -> Profile {
        let (stacks, frames) = (take(&mut self.stacks), take(&mut self.frames));
        self.with_stacks_of(&Profile { stacks, frames, ..Profile::default() })
    }

    fn keep_slices(&self, is_kept: impl Fn(usize, &Slice) -> bool) -> Profile {
        let cut = Cut::of(self, is_kept);
        let copy = Profile {
            workloads: self.workloads.clone(),
            blame: copies(&self.blame, |row| cut.keeps(row.slice)),
            denials: copies(&self.denials, |row| cut.keeps(row.slice)),
            samples: copies(&self.samples, |row| cut.keeps(row.slice)),
            counts: copies(&self.counts, |row| cut.keeps(row.slice)),
            ..self.without_workloads()
        };
        copy.close_up(&cut).with_stacks_of(self)
    }

    /// Drops the slices whose rows are gone.
    fn close_up(mut self, cut: &Cut) -> Profile {
        let whole_ns = self.duration_ns();
        let slices = take(&mut self.slices).into_iter().zip(&cut.new_ids);
        self.slices = slices.filter_map(|(slice, id)| id.and(Some(slice))).collect();
        self.renumber_slices(|id| cut.new_ids[id as usize].unwrap_or_default());
        if self.slices.len() < cut.new_ids.len() {
            self.add_up_counts();
            self.share_cost(whole_ns);
            if self.counts_are_estimates {
                self.measured.values_mut().for_each(|precision| *precision = Precision::Estimate);
            }
        }
        self
    }

    pub(super) fn renumber_slices(&mut self, new_id: impl Fn(SliceId) -> SliceId) {
        self.blame.iter_mut().for_each(|row| row.slice = new_id(row.slice));
        self.denials.iter_mut().for_each(|row| row.slice = new_id(row.slice));
        self.samples.iter_mut().for_each(|row| row.slice = new_id(row.slice));
        self.counts.iter_mut().for_each(|row| row.slice = new_id(row.slice));
    }

    /// kprof measures its own cost once in a window.
    fn share_cost(&mut self, whole_ns: u64) {
        let by_time = self.duration_ns() as f64 / whole_ns.max(1) as f64;
        let cost = &mut self.cost;
        let programs = cost.programs.values_mut().flat_map(|it| [&mut it.runs, &mut it.run_ns]);
        for value in programs.chain([&mut cost.cpu_ns]).chain(&mut cost.bpf_ns) {
            *value = (*value as f64 * by_time).round() as u64;
        }
    }

    /// What concerns one cgroup and its descendants: the blame that they take or give, and the
    /// workloads on its other side, which are no longer `selected`.
    pub fn focus(&self, cgroup: &str) -> Profile {
        let mut cut = self.focus_on(&self.workloads_within(cgroup));
        cut.episodes.iter_mut().for_each(|all| all.retain(|it| it.involves(cgroup)));
        cut
    }

    /// The same for any workloads. They come first.
    pub fn focus_on(&self, inside: &[bool]) -> Profile {
        let touches = |one: WorkloadId, other: Option<WorkloadId>| {
            inside[one as usize] || other.is_some_and(|id| inside[id as usize])
        };
        let mut cut = self.without_workloads();
        cut.blame = copies(&self.blame, |row| touches(row.cause.victim, row.cause.culprit));
        cut.denials =
            copies(&self.denials, |row| row.refusal.workloads().any(|id| inside[id as usize]));
        let mut is_culprit = vec![false; inside.len()];
        let holders = cut.denials.iter().map(|row| row.refusal.culprit);
        for culprit in cut.blame.iter().map(|row| row.cause.culprit).chain(holders).flatten() {
            is_culprit[culprit as usize] = true;
        }
        // What a culprit was busy with is the evidence against it.
        cut.samples = copies(&self.samples, |Sample { origin, .. }| {
            touches(origin.workload, origin.peer)
                || is_culprit[origin.workload as usize] && origin.resource.is_none()
        });

        let mut workloads = Renumbering::of(&self.workloads);
        for id in self.workload_ids().filter(|&id| inside[id as usize]) {
            workloads.keep(id);
        }
        let inside_count = workloads.kept.len();
        cut.renumber_workloads(|id| workloads.keep(id));
        let counts = self.counts.iter().filter_map(|row| {
            Some(Count { workload: workloads.new_ids[row.workload as usize]?, ..row.clone() })
        });
        cut.counts = counts.collect();
        cut.workloads = workloads.kept;
        cut.workloads[inside_count..].iter_mut().for_each(|workload| workload.selected = false);
        cut.with_stacks_of(self)
    }

    /// Drops the workloads that no row mentions, but for those that are `wanted`.
    pub fn drop_unmentioned(&mut self, wanted: &[WorkloadId]) {
        let mut is_kept = vec![false; self.workloads.len()];
        wanted.iter().for_each(|&id| is_kept[id as usize] = true);
        self.renumber_workloads(|id| {
            is_kept[id as usize] = true;
            id
        });
        let (all, mut new_ids) = (take(&mut self.workloads), Vec::new());
        for (workload, &is_kept) in all.into_iter().zip(&is_kept) {
            new_ids.push(self.workloads.len() as WorkloadId);
            self.workloads.extend(is_kept.then_some(workload));
        }
        self.renumber_workloads(|id| new_ids[id as usize]);
        self.counts.retain(|row| is_kept[row.workload as usize]);
        self.counts.iter_mut().for_each(|row| row.workload = new_ids[row.workload as usize]);
    }

    fn renumber_workloads(&mut self, mut new_id: impl FnMut(WorkloadId) -> WorkloadId) {
        let causes =
            self.blame.iter_mut().map(|row| (&mut row.cause.victim, &mut row.cause.culprit));
        let origins =
            self.samples.iter_mut().map(|row| (&mut row.origin.workload, &mut row.origin.peer));
        for (one, other) in causes.chain(origins) {
            *one = new_id(*one);
            *other = other.map(&mut new_id);
        }
        self.denials.iter_mut().for_each(|row| row.refusal.renumber(&mut new_id));
    }

    /// For each workload, whether it is this cgroup or lies beneath it.
    pub fn workloads_within(&self, cgroup: &str) -> Vec<bool> {
        let paths = self.workloads.iter().map(|workload| &workload.identity.cgroup);
        paths.map(|path| cgroup_path::is_within(path, cgroup)).collect()
    }

    /// A copy with no workloads, rows, stacks or frames.
    pub(super) fn without_workloads(&self) -> Profile {
        Profile {
            host: self.host.clone(),
            slices: self.slices.clone(),
            measured: self.measured.clone(),
            probes: self.probes.clone(),
            dropped: self.dropped.clone(),
            cost: self.cost.clone(),
            gaps: self.gaps.clone(),
            rests: self.rests.clone(),
            episodes: self.episodes.clone(),
            counts_are_estimates: self.counts_are_estimates,
            ..Profile::default()
        }
    }

    /// Copies in just the stacks and frames of `source` that the samples refer to.
    pub(super) fn with_stacks_of(mut self, source: &Profile) -> Profile {
        let mut stacks = Renumbering::of(&source.stacks);
        self.samples.iter_mut().for_each(|row| row.origin.stack = stacks.keep(row.origin.stack));
        let mut frames = Renumbering::of(&source.frames);
        stacks.kept.iter_mut().flatten().for_each(|frame| *frame = frames.keep(*frame));
        Profile { stacks: stacks.kept, frames: frames.kept, ..self }
    }
}

/// Which slices stay.
struct Cut {
    new_ids: Vec<Option<SliceId>>,
}

impl Cut {
    fn of(whole: &Profile, is_kept: impl Fn(usize, &Slice) -> bool) -> Cut {
        let mut ids = 0..;
        let slices = whole.slices.iter().enumerate();
        let new_ids = slices.map(|(index, it)| is_kept(index, it).then(|| ids.next())?).collect();
        Cut { new_ids }
    }

    fn keeps(&self, slice: SliceId) -> bool {
        self.new_ids[slice as usize].is_some()
    }
}

/// They are counted first, as a table that grows leaves its smaller selves behind in the heap.
fn copies<T: Clone>(rows: &[T], is_kept: impl Fn(&&T) -> bool) -> Vec<T> {
    let mut kept = Vec::with_capacity(rows.iter().filter(&is_kept).count());
    kept.extend(rows.iter().filter(is_kept).cloned());
    kept
}

/// Gives new, dense indices to the rows of a table that are still in use.
struct Renumbering<'a, T> {
    table: &'a [T],
    new_ids: Vec<Option<u32>>,
    kept: Vec<T>,
}

impl<'a, T: Clone> Renumbering<'a, T> {
    fn of(table: &'a [T]) -> Self {
        Renumbering { table, new_ids: vec![None; table.len()], kept: Vec::new() }
    }

    fn keep(&mut self, id: u32) -> u32 {
        *self.new_ids[id as usize].get_or_insert_with(|| {
            self.kept.push(self.table[id as usize].clone());
            self.kept.len() as u32 - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::synthetic::{any_profile, incident, seeded, weights};
    use super::*;

    fn sample_total(profile: &Profile) -> u64 {
        total(profile.samples.iter().map(|row| row.value))
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn two_ranges_make_the_whole(profile in any_profile(), at in any::<prop::sample::Index>()) {
            let cut = at.get(&profile.slices).start_unix_ns;
            let (early, late) = (profile.between(0, cut), profile.between(cut, u64::MAX));
            prop_assert_eq!(sample_total(&early) + sample_total(&late), sample_total(&profile));
            prop_assert_eq!(early.blame.len() + late.blame.len(), profile.blame.len());
        }

        #[test]
        fn a_part_is_the_same_cut_in_place(profile in any_profile(), at in any::<prop::sample::Index>()) {
            let slices = at.index(profile.slices.len()).max(1)..profile.slices.len();
            prop_assert_eq!(profile.part(slices.clone()), profile.into_part(slices));
        }

        #[test]
        fn dropping_the_unmentioned_changes_no_row(profile in any_profile()) {
            let mut first = profile.part(0..1);
            first.workloads.iter_mut().for_each(|it| it.counters.clear());
            first.counts.clear();
            let before = weights(&first);
            first.drop_unmentioned(&[]);
            prop_assert_eq!(weights(&first), before);
        }

        #[test]
        fn a_focus_changes_no_line_of_the_ledger(profile in any_profile()) {
            let all = weights(&profile);
            let focused = profile.focus(&profile.workloads[0].identity.cgroup);
            prop_assert!(weights(&focused).iter().all(|(line, weight)| all[line] == *weight));
        }
    }

    #[test]
    fn a_focus_keeps_the_culprit_and_drops_the_bystander() {
        let focused = incident().focus("/shop");
        let kept: Vec<_> =
            focused.workloads.iter().map(|it| (it.identity.name.as_str(), it.selected)).collect();
        assert_eq!(kept, [("api", true), ("indexer", false)]);
        assert!(focused.frames.iter().all(|frame| &*frame.name != "spin"));
        assert!(incident().focus("/sho").workloads.is_empty());
    }

    #[test]
    fn the_counters_of_a_range_are_the_sum_of_its_slices() {
        let mut builder = Builder::resume(incident());
        builder.count(3, 2, counter::FADVISE_CALLS, 7);
        let whole = builder.finish();
        let halves = [whole.part(0..2), whole.part(2..4)];
        assert_eq!(
            halves.each_ref().map(|it| it.counter(2, counter::FADVISE_CALLS)),
            [Some(0), Some(7)]
        );
        assert_eq!(halves[0].cpu_ns(2).unwrap() * 2, whole.cpu_ns(2).unwrap());
        assert_eq!(halves[0].measured, whole.measured);
    }
}
