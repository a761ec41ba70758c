//! How strong a finding's trouble was in each slice, which places it more closely than a span does.

use rustc_hash::FxHashSet;

use crate::profile::*;

/// A slice with a smaller part of the peak's rate is outside the episode.
const LEAST_PART: f64 = 0.1;

pub struct Signal(Vec<u64>);

/// In Unix nanoseconds.
#[derive(Clone, Copy)]
pub struct Times {
    pub start: u64,
    pub end: u64,
    pub worst: u64,
    /// The signal's rate then.
    pub peak: f64,
}

impl Signal {
    pub fn of(profile: &Profile, finding: &Finding) -> Signal {
        let culprit = finding.culprit.as_ref().and_then(|path| profile.workload_at(path));
        let victims = FxHashSet::from_iter(profile.workloads_at(&finding.victims));
        let mut values = vec![0u64; profile.slices.len()];
        let mut add = |slice: SliceId, value: u64| {
            values[slice as usize] = values[slice as usize].saturating_add(value)
        };
        let is_between = |victim, named| {
            victims.contains(&victim)
                && (finding.culprit.is_none() || (culprit.is_some() && named == culprit))
        };
        if let Some(table) = finding.particulars.table {
            let denials = profile.denials.iter().filter(|it| it.refusal.limit.table() == table);
            let own = denials.filter(|it| {
                it.refusal.victim.is_some_and(|victim| is_between(victim, it.refusal.culprit))
            });
            // One refusal is as much a part of it as a thousand.
            own.for_each(|it| add(it.slice, 100 + u64::from(it.events.max(1).ilog2())));
        } else if finding.lost_ns.is_some() {
            let lines =
                profile.blame.iter().filter(|it| Some(it.cause.resource) == finding.resource);
            lines
                .filter(|it| is_between(it.cause.victim, it.cause.culprit))
                .for_each(|it| add(it.slice, it.lost_ns));
        } else if let Some(view) =
            finding.resource.map(|it| View::from_name(it.about().culprit_view))
        {
            let own = profile
                .samples
                .iter()
                .filter(|it| it.origin.view == view && Some(it.origin.workload) == culprit);
            own.for_each(|it| add(it.slice, it.value));
        }
        Signal(values)
    }

    pub fn total(&self) -> u64 {
        total(self.0.iter().copied())
    }

    pub fn is_silent(&self) -> bool {
        self.total() == 0
    }

    /// `peak` is the strongest that the same episode has been before. A silent signal is everywhere.
    pub fn times(&self, profile: &Profile, peak: f64) -> Option<Times> {
        let rates = || {
            profile
                .slices
                .iter()
                .zip(&self.0)
                .map(|(slice, &value)| (slice, value as f64 / slice.duration_ns.max(1) as f64))
        };
        let (worst, own_peak) = rates().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let least = LEAST_PART * own_peak.max(if self.is_silent() { 0.0 } else { peak });
        let strong = || rates().filter(|&(_, rate)| rate >= least).map(|(slice, _)| slice);
        Some(Times {
            start: strong().map(|it| it.start_unix_ns).min()?,
            end: strong().map(Slice::end_unix_ns).max()?,
            worst: worst.start_unix_ns.saturating_add(worst.duration_ns / 2),
            peak: own_peak,
        })
    }

    pub fn place(&self, profile: &Profile, finding: &mut Finding) {
        self.times(profile, 0.0).into_iter().for_each(|times| times.stamp(finding));
    }
}

impl Times {
    pub fn join(self, other: Times) -> Times {
        let worst = if other.peak > self.peak { other } else { self };
        Times { start: self.start.min(other.start), end: self.end.max(other.end), ..worst }
    }

    pub fn stamp(self, finding: &mut Finding) {
        let it = &mut finding.particulars;
        (it.start_unix_ns, it.end_unix_ns, it.worst_unix_ns, it.occurrences) =
            (self.start, self.end, self.worst, 1);
    }
}
