//! How large a change of a setting must be, from what was measured. Fixes and `kprof limits` share it.

use super::stretch::Activity;
use super::toll::Time;
use crate::profile::counter::{REFAULT_BYTES, gauge};
use crate::profile::*;

/// The share of a loss that a change is sized to give back. Three quarters must, so this has room for error.
pub const GAIN: f64 = 0.87;

/// A new value, and the share of the loss that it should give back if that can be told.
pub struct Sized {
    pub to: u64,
    pub gain: Option<f64>,
}

/// What one victim's work takes alone, and what it lost in some of its lines.
pub struct Loss {
    pub alone: f64,
    pub lost: f64,
    pub is_service: bool,
    time: Time,
    running: f64,
    events: f64,
}

impl Loss {
    pub fn of(profile: &Profile, victim: WorkloadId, counts: impl Fn(&Cause) -> bool) -> Loss {
        let lines = Vec::from_iter(profile.blame.iter().filter(|it| it.cause.victim == victim));
        Loss::among(profile, victim, &lines, counts)
    }

    /// `lines` are all of the victim's.
    pub fn among(
        profile: &Profile,
        victim: WorkloadId,
        lines: &[&Blame],
        counts: impl Fn(&Cause) -> bool,
    ) -> Loss {
        let activity = Activity::of(profile.workload(victim));
        let time = Time::of(&activity, lines.iter().copied());
        let counted = lines.iter().filter(|it| counts(&it.cause));
        let lost = total(counted.clone().map(|it| it.lost_ns)) as f64;
        Loss {
            alone: time.alone.max(1.0),
            lost,
            is_service: activity.is_service(lost / time.depth, profile.duration_ns() as f64),
            running: activity.running().max(1.0),
            events: total(counted.map(|it| it.events)) as f64,
            time,
        }
    }

    /// The share of its lost throughput that comes back if it waits this many times less.
    pub fn gain_at(&self, factor: f64) -> f64 {
        1.0 - (self.alone + self.lost) / (factor * self.alone + self.lost)
    }

    pub fn factor_for_gain(&self) -> f64 {
        ((self.alone + self.lost) / (1.0 - GAIN) - self.lost) / self.alone
    }

    /// For a limit on a rate, which its throughput follows.
    pub fn raised_rate(&self, from: u64) -> Sized {
        let factor = 1.0 + GAIN * self.lost / self.alone;
        Sized {
            to: round_up(from as f64 * factor.min(100.0)),
            gain: (factor <= 100.0).then_some(GAIN),
        }
    }

    /// In each period in which it was held, it wanted its quota and the time that it then waited.
    pub fn raised_quota(&self, quota_us: u64, period_us: u64, cpus: u32) -> Sized {
        let (quota, depth) = (quota_us as f64, self.time.depth);
        let in_held_periods = match self.events {
            0.0 => self.running,
            events => self.running.min(events * quota * 1e3 / depth),
        };
        let wanted = quota * (1.0 + self.lost / depth / in_held_periods.max(1.0));
        let wanted = wanted.min(period_us as f64 * f64::from(cpus.max(1))).max(1.25 * quota);
        // One stall is as bad for a request as for the next, so a service gets all that it wants.
        let share = if self.is_service { 1.0 } else { GAIN };
        Sized { to: round_up(quota + share * (wanted - quota)), gain: Some(share.min(0.9)) }
    }
}

/// The files that it has had to read back, as far as it did read them. `None` if it read none.
pub fn reread_bytes(profile: &Profile, id: WorkloadId) -> Option<u64> {
    let read = profile.workload(id).counters.get(REFAULT_BYTES).copied()?;
    Some(profile.workload(id).gauge(gauge::PEAK_REREAD_BYTES)?.min(read))
}

/// What it has now goes on holding all that is no file. A killed process never showed what it wanted.
pub fn raised_memory(profile: &Profile, id: WorkloadId, from: u64) -> Sized {
    let reread = reread_bytes(profile, id);
    let to = from.saturating_add(reread.unwrap_or(from).max(from / 4));
    Sized { to: to.checked_next_multiple_of(1 << 20).unwrap_or(to), gain: reread.map(|_| 0.95) }
}

/// To two digits.
pub fn round_up(value: f64) -> u64 {
    let step = 10u64.pow((value as u64).max(10).ilog10() - 1);
    (value.ceil() as u64).div_ceil(step).saturating_mul(step)
}
