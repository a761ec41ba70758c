//! How many times slower a victim is by its own clock: a job's time for its work, or a service's p99.

use super::stretch::Activity;
use super::thresholds::STALL_SHARE;
use super::toll::{Standing, Time};
use crate::profile::counter::tally;
use crate::profile::*;

/// An undisturbed service's p99: this many of its mean bursts, and the way there and back.
const BURSTS_AT_P99: f64 = 1.5;
const ROUND_TRIP_NS: f64 = 50_000.0;
/// Timed replies that show this many times less than the stalls do have missed them.
pub const MISSED_STALLS: f64 = 3.0;

/// For what one culprit took, and what nobody known did. `None` where it did no work to compare with.
pub fn of(profile: &Profile, victim: WorkloadId, culprit: Option<WorkloadId>) -> Option<f64> {
    let workload = profile.workload(victim);
    let usual_p99 = workload.gauges.get(counter::gauge::USUAL_P99_NS).filter(|&&it| it > 0);
    let timed =
        workload.response_times().zip(usual_p99).filter(|(now, usual)| now.p99_ns > **usual);
    let timed = timed.map(|(now, &usual)| now.p99_ns as f64 / usual as f64);
    // The kernel cannot time the requests that a client holds back during a stall.
    let ratio = match (timed, from_ledger(profile, victim, culprit)) {
        (Some(timed), Some(modelled)) if modelled > MISSED_STALLS * timed => modelled,
        (timed, modelled) => timed.or(modelled)?,
    };
    Some((100.0 * ratio).round() / 100.0)
}

fn from_ledger(profile: &Profile, victim: WorkloadId, culprit: Option<WorkloadId>) -> Option<f64> {
    let (workload, wall_clock) = (profile.workload(victim), profile.duration_ns().max(1) as f64);
    let activity = Activity::of(workload);
    let lines = profile.blame.iter().filter(|it| it.cause.victim == victim);
    let alone = Time::of(&activity, lines.clone()).alone;
    let losses = lines.clone().filter(|Blame { cause, .. }| {
        Standing::of(cause) == Standing::Wrong
            && (cause.culprit == culprit || cause.culprit.is_none())
    });
    let lost: f64 = losses.clone().map(|it| it.lost_ns as f64).sum();
    let throughput = (alone > 0.0).then(|| 1.0 + lost / alone)?;

    let is_service = activity.is_service(lost, wall_clock);
    // The scheduler's accounts are exact, but miss the threads that have come and gone.
    let is_whole = activity.in_bursts >= activity.on_cpu() / 2.0;
    let ran = if is_whole { activity.in_bursts } else { activity.on_cpu() };
    let p99_alone =
        BURSTS_AT_P99 * (ran + activity.own_io + activity.asking) / activity.bursts + ROUND_TRIP_NS;
    // The histogram has all its stalls. Those behind its own threads follow from the others.
    let foreign = lines.filter(|it| Standing::of(&it.cause) == Standing::Wrong);
    let share = total(losses.clone().map(|it| it.stall_ns)) as f64
        / total(foreign.map(|it| it.stall_ns)).max(1) as f64;
    let longest = losses.map(|it| it.longest_ns).max().unwrap_or(0) as f64;
    let tail = || {
        let delay = p99_delay(workload, activity.bursts, wall_clock.max(activity.on_cpu()), share);
        1.0 + delay.min(2.0 * longest) / p99_alone
    };
    Some(if is_service { tail().max(throughput) } else { throughput })
}

/// The request that a stall begins with waits for all of it, and one that falls due meanwhile for
/// what is left.
fn p99_delay(workload: &Workload, bursts: f64, wall_clock: f64, share: f64) -> f64 {
    let histogram = workload.tallies.get(tally::STALLS).into_iter().flatten();
    let stalls: Vec<(f64, f64)> = histogram
        .filter_map(|(micros, &ns)| {
            Some((micros.parse::<u32>().ok()?.max(1) as f64 * 1e3, share * ns as f64))
        })
        .collect();
    let share_delayed_by = |delay: f64| {
        let longer = stalls.iter().filter(|(length, _)| *length > delay);
        longer
            .map(|(length, ns)| ns / length * (1.0 / bursts + (length - delay) / wall_clock))
            .sum::<f64>()
    };
    let (mut least, mut most) = (0.0, stalls.iter().map(|it| it.0).fold(0.0, f64::max));
    for _ in 0..30 {
        let delay = f64::midpoint(least, most);
        if share_delayed_by(delay) > STALL_SHARE { least = delay } else { most = delay }
    }
    least
}
