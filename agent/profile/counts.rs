//! Counters and tallies by slice, so that those of a range are a sum and no estimate.

use std::sync::Arc;

use compact_str::CompactString;
use rustc_hash::FxHashMap;

use super::counter::{self, tally};
use super::*;

/// What one counter, or one label of a tally, grew by in one slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Count {
    pub slice: SliceId,
    pub workload: WorkloadId,
    pub measure: Arc<Measure>,
    pub value: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Measure {
    pub name: CompactString,
    /// Only a tally has one.
    pub label: Option<CompactString>,
}

impl Workload {
    pub(super) fn add_to_totals(&mut self, Measure { name, label }: &Measure, value: u64) {
        match label {
            Some(label) => self.tally(name, label, value),
            None => self.count(name, value),
        }
    }
}

impl Profile {
    /// Makes each workload's totals those of the counts that are left.
    pub(super) fn add_up_counts(&mut self) {
        for workload in &mut self.workloads {
            workload.counters.clear();
            workload.tallies.retain(|name, _| tally::DESCRIPTIVE.contains(&name.as_str()));
        }
        for Count { workload, measure, value, .. } in &self.counts {
            self.workloads[*workload as usize].add_to_totals(measure, *value);
        }
        let tallies = self.workloads.iter_mut().flat_map(|it| it.tallies.iter_mut());
        tallies.for_each(|(_, labels)| super::merge::bound(labels));
    }

    /// For a file that has only totals. Each is shared out among the slices as the workload's
    /// samples of that kind are, or else as time is.
    pub(super) fn spread_totals(&mut self) {
        let mut sampled = FxHashMap::<(WorkloadId, &View), Vec<(SliceId, u64)>>::default();
        for Sample { slice, origin, value } in &self.samples {
            sampled.entry((origin.workload, &origin.view)).or_default().push((*slice, *value));
        }
        for weights in sampled.values_mut() {
            weights.sort_unstable();
            weights.dedup_by(|next, sum| {
                sum.1 = sum.1.saturating_add(if next.0 == sum.0 { next.1 } else { 0 });
                next.0 == sum.0
            });
            weights.retain(|&(_, weight)| weight > 0);
        }
        sampled.retain(|_, weights| !weights.is_empty());
        // A crafted file must not ask for its slices times its counters.
        let step = self.slices.len().div_ceil(MAX_SPREAD).max(1);
        let by_time = (0..).zip(&self.slices).step_by(step);
        let by_time: Vec<_> = by_time.map(|(id, it)| (id, it.duration_ns.max(1))).collect();
        let mut counts = Vec::new();
        for (id, workload) in (0..).zip(&self.workloads) {
            let counters = workload.counters.iter().map(|(name, value)| (name, None, value));
            let tallies = workload.tallies.iter();
            let tallies = tallies.filter(|(name, _)| !tally::DESCRIPTIVE.contains(&name.as_str()));
            let labels =
                tallies.flat_map(|(name, it)| it.iter().map(move |it| (name, Some(it.0), it.1)));
            for (name, label, &whole) in counters.chain(labels) {
                let measure = Arc::new(Measure { name: name.clone(), label: label.cloned() });
                let view = view_behind(name);
                let weights = sampled.get(&(id, &view)).unwrap_or(&by_time);
                let most = if counts.len() < MAX_SPREAD_COUNTS { usize::MAX } else { 1 };
                let parts = apportion(whole, weights.iter().copied().take(most));
                counts.extend(parts.into_iter().filter(|it| it.1 > 0).map(|(slice, value)| {
                    Count { slice, workload: id, measure: measure.clone(), value }
                }));
            }
        }
        self.counts = counts;
        self.counts_are_estimates = self.slices.len() > 1;
    }
}

const MAX_SPREAD: usize = 1000;
const MAX_SPREAD_COUNTS: usize = 4_000_000;

/// The view whose samples show when a counter or tally grew.
fn view_behind(name: &str) -> View {
    match name {
        counter::NEGATIVE_DENTRIES | tally::DENTRY_DIRECTORIES => View::Dentry,
        counter::LRU_DRAINS => View::Fadvise,
        _ if name.starts_with("fadvise") => View::Fadvise,
        _ => View::Cpu,
    }
}
