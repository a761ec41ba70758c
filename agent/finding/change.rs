//! Whether a victim is better off in one profile than in another.
//!
//! Its loss is held against what its work takes alone, so neither the lengths nor the load matter. A
//! change counts if it is both large, and beyond how much the slices of each profile differ.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::stretch::{Activity, Stretch};
use super::thresholds::{LEAST_SHARE, SLOWDOWN, STALL_SHARE};
use super::toll::{Standing, Time};
use crate::profile::*;

const STANDARD_ERRORS: f64 = 3.0;
/// The factors that a change must reach: of a tail or a rate of refusals, and of anything with too
/// few slices to tell its spread.
const CLEAR_FACTOR: f64 = 3.0;
const LEAST_SLICES: usize = 3;
const LEAST_REPLIES: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Worse,
    Better,
    NoClearChange,
    /// It did not run in one of the two.
    Unknown,
}

/// One victim in one profile.
#[derive(Clone, Default, Serialize)]
pub struct Plight {
    pub lost_ns: u64,
    /// Of its throughput.
    pub slowdown: f64,
    pub p99_ns: Option<u64>,
    pub denied: u64,
    #[serde(skip)]
    seconds: f64,
    #[serde(skip)]
    stall_ns: u64,
    /// For each slice: what it lost, what its work took, and its stalls' share of the time.
    #[serde(skip)]
    slices: Vec<[f64; 3]>,
}

/// Of each workload that did or lost anything.
pub fn plights(profile: &Profile) -> FxHashMap<WorkloadId, Plight> {
    let mut all = FxHashMap::<WorkloadId, Plight>::default();
    let in_stretch = |activity: &Activity, lines: &[&Blame]| {
        let wrongs = lines.iter().filter(|it| Standing::of(&it.cause) == Standing::Wrong);
        let alone = Time::of(activity, lines.iter().copied()).alone;
        (total(wrongs.clone().map(|it| it.lost_ns)), alone, total(wrongs.map(|it| it.stall_ns)))
    };
    let whole = Stretch::whole(profile);
    for id in profile.workload_ids() {
        let (activity, workload) = (whole.activity(id), profile.workload(id));
        let (lost_ns, alone, stall_ns) =
            in_stretch(&activity, whole.lines.get(&id).map_or(&[], |it| it));
        if alone > 0.0 || lost_ns > 0 {
            let p99_ns = workload
                .response_times()
                .filter(|it| it.replies >= LEAST_REPLIES)
                .map(|it| it.p99_ns);
            let slowdown = 1.0 + lost_ns as f64 / alone.max(1e6);
            let stall_ns =
                if activity.is_service(lost_ns as f64, whole.wall_clock()) { stall_ns } else { 0 };
            all.insert(
                id,
                Plight {
                    lost_ns,
                    slowdown,
                    p99_ns,
                    seconds: whole.seconds,
                    stall_ns,
                    ..Plight::default()
                },
            );
        }
    }
    for stretch in Stretch::each(profile).iter().filter(|it| it.seconds >= 0.5) {
        for (&id, plight) in &mut all {
            let (lost, alone, stalls) =
                in_stretch(&stretch.activity(id), stretch.lines.get(&id).map_or(&[], |it| it));
            plight.slices.push([lost as f64, alone, stalls as f64 / stretch.wall_clock()]);
        }
    }
    for Denial { refusal, events, .. } in &profile.denials {
        let Some(victim) = refusal.victim else { continue };
        let plight = all.entry(victim).or_insert(Plight {
            slowdown: 1.0,
            seconds: whole.seconds,
            ..Plight::default()
        });
        plight.denied = plight.denied.saturating_add(*events);
    }
    all
}

impl Plight {
    fn share(&self, ns: u64) -> f64 {
        ns as f64 / 1e9 / self.seconds.max(0.5)
    }

    /// The standard error of a mean, from each slice's distance to it.
    fn error(&self, distance: impl Fn(&[f64; 3]) -> f64) -> Option<f64> {
        let number = Some(self.slices.len()).filter(|&it| it >= LEAST_SLICES)? as f64;
        Some(
            (self.slices.iter().map(|it| distance(it).powi(2)).sum::<f64>()
                / (number * (number - 1.0)))
                .sqrt(),
        )
    }

    /// The share of its busy time that it lost, and the error of that.
    fn lost_share(&self) -> (f64, Option<f64>) {
        let share = 1.0 - 1.0 / self.slowdown;
        let busy = self.slices.iter().map(|[lost, alone, _]| lost + alone).sum::<f64>()
            / self.slices.len().max(1) as f64;
        (share, self.error(|[lost, alone, _]| (lost - share * (lost + alone)) / busy.max(1.0)))
    }

    fn stall_share(&self) -> (f64, Option<f64>) {
        let share = self.share(self.stall_ns);
        (share, self.error(|[.., stalls]| if share > 0.0 { stalls - share } else { 0.0 }))
    }
}

pub fn direction(before: Option<&Plight>, after: Option<&Plight>) -> Direction {
    let Some((before, after)) = before.zip(after) else { return Direction::Unknown };
    let both = |figure: &dyn Fn(&Plight) -> f64| [figure(before), figure(after)];
    let by_factor = |[early, late]: [f64; 2], factor: f64| {
        (early.max(late) > factor * early.min(late)).then_some(late < early)
    };
    let is_sure = |figure: fn(&Plight) -> (f64, Option<f64>)| {
        let [(early, one), (late, other)] = [before, after].map(figure);
        one.zip(other).map_or(by_factor([early, late], CLEAR_FACTOR).is_some(), |(one, other)| {
            (early - late).abs() > STANDARD_ERRORS * one.hypot(other)
        })
    };
    let reaches =
        |figure: &dyn Fn(&Plight) -> f64, least: f64| both(figure).iter().any(|&it| it >= least);
    let throughput = by_factor(both(&|it| it.slowdown), 1.0 + SLOWDOWN).filter(|_| {
        reaches(&|it| it.share(it.lost_ns), LEAST_SHARE) && is_sure(Plight::lost_share)
    });
    let stalls = by_factor(both(&|it| it.stall_share().0), CLEAR_FACTOR)
        .filter(|_| reaches(&|it| it.stall_share().0, STALL_SHARE) && is_sure(Plight::stall_share));
    let p99 =
        before.p99_ns.zip(after.p99_ns).filter(|(early, late)| early.abs_diff(*late) >= 1_000_000);
    let p99 = p99.and_then(|(early, late)| by_factor([early as f64, late as f64], CLEAR_FACTOR));
    let denials = by_factor(both(&|it| it.denied as f64 / it.seconds.max(0.5)), CLEAR_FACTOR);
    let signs = Vec::from_iter([throughput, stalls, p99, denials].into_iter().flatten());
    match (signs.contains(&true), signs.contains(&false)) {
        (true, false) => Direction::Better,
        (false, true) => Direction::Worse,
        _ => Direction::NoClearChange,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A job that works for `load` of each second, and is so many times slower in each.
    fn plight(load: f64, slowdowns: &[f64]) -> Plight {
        let slices = Vec::from_iter(
            slowdowns.iter().map(|it| [load * 1e9 * (1.0 - 1.0 / it), load * 1e9 / it, 0.0]),
        );
        let sum = |part: usize| slices.iter().map(|it| it[part]).sum::<f64>();
        Plight {
            lost_ns: sum(0) as u64,
            slowdown: 1.0 + sum(0) / sum(1),
            seconds: slices.len() as f64,
            slices,
            ..Plight::default()
        }
    }

    proptest! {
        #![proptest_config(synthetic::seeded(200))]

        #[test]
        fn length_and_load_are_no_change_and_a_cure_is(
            early in prop::collection::vec(3.0..5.0, 5..30),
            late in prop::collection::vec(3.0..5.0, 5..30),
            cured in prop::collection::vec(1.0..1.5, 5..30),
            load in 0.2..1.0,
        ) {
            let [early, late, cured] = [plight(1.0, &early), plight(load, &late), plight(load, &cured)];
            prop_assert_eq!(direction(Some(&early), Some(&late)), Direction::NoClearChange);
            prop_assert_eq!(direction(Some(&early), Some(&cured)), Direction::Better);
            prop_assert_eq!(direction(Some(&cured), Some(&late)), Direction::Worse);
        }
    }
}
