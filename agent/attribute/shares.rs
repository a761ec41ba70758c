//! Who has lately done how much of what, for the losses whose culprit no hook shows.

use std::collections::BTreeMap;

use crate::profile::{DeviceNumber, Lock};
use crate::raw::{Blocked, CgroupId, Entry, Event, Party};

/// Smaller contributors are passed over: they did not make the difference.
const LEAST_SHARE: f64 = 0.1;
/// Less than a page, or a few microseconds, is forgotten.
const LEAST_AMOUNT: u64 = 4096;
/// An open wait keeps what led to it for this many slices. A task can be stuck for days.
const LONGEST_HOLD: u32 = 600;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Bytes, on one filesystem.
    Dirtying(DeviceNumber),
    /// Nanoseconds for which kernel workers waited long for a CPU behind it.
    Starving,
    /// Calls of `posix_fadvise`, weighed so that one is remembered for ten slices.
    Advising,
    /// Nanoseconds for which a victim slept behind each holder of an rwsem.
    Holding { victim: CgroupId, lock: Lock },
    /// Nanoseconds for which samples found it holding one spinlock.
    HoldingSpinlock(std::num::NonZeroU32),
}

/// Each slice keeps three quarters of the earlier ones' weight, since a commit or a shortage follows
/// its cause by a few seconds.
#[derive(Default)]
pub struct Shares {
    amounts: BTreeMap<Activity, BTreeMap<Option<CgroupId>, Amount>>,
    /// For how many slices in a row someone has been waiting for each.
    awaited: BTreeMap<Activity, u32>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    value: u64,
    /// What it was as an open wait began, and does not fade below.
    kept: u64,
}

impl Shares {
    pub fn advance(&mut self, entries: &[Entry]) {
        // What led to a wait does not fade while that wait lasts.
        let awaited = entries.iter().filter_map(|entry| match entry.event {
            Event::Blocked(Blocked { device, still_open: true, .. }) => {
                Some(Activity::Dirtying(device))
            }
            Event::Lock(wait) if wait.still_open => Some(Activity::Advising),
            _ => None,
        });
        let age = |it: &Activity| self.awaited.get(it).map_or(1, |age| age.saturating_add(1));
        self.awaited = awaited.map(|it| (age(&it), it)).map(|(age, it)| (it, age)).collect();
        self.amounts.retain(|activity, amounts| {
            let age = self.awaited.get(activity);
            amounts.retain(|_, amount| {
                amount.kept = match age {
                    Some(1) => amount.value,
                    Some(2..=LONGEST_HOLD) => amount.kept,
                    _ => 0,
                };
                amount.value = amount.kept.max(amount.value - amount.value / 4);
                amount.value >= LEAST_AMOUNT
            });
            !amounts.is_empty()
        });
        for &Entry { cgroup, event, amount, count } in entries {
            match event {
                Event::Dirtied { filesystem } => {
                    self.add(Activity::Dirtying(filesystem), Some(cgroup), amount)
                }
                Event::WorkerStarved { behind: Party::Task(hog) } => {
                    self.add(Activity::Starving, Some(hog), amount)
                }
                Event::Fadvise { .. } => {
                    self.add(Activity::Advising, Some(cgroup), 16 * count * LEAST_AMOUNT)
                }
                _ => {}
            }
        }
    }

    pub fn add(&mut self, activity: Activity, doer: Option<CgroupId>, amount: u64) {
        let total = self.amounts.entry(activity).or_default().entry(doer).or_default();
        total.value = total.value.saturating_add(amount);
    }

    pub fn amount(&self, activity: &Activity, doer: CgroupId) -> u64 {
        self.amounts
            .get(activity)
            .and_then(|amounts| amounts.get(&Some(doer)))
            .map_or(0, |it| it.value)
    }

    pub fn includes(&self, activity: &Activity, doer: CgroupId) -> bool {
        self.amounts.get(activity).is_some_and(|amounts| amounts.contains_key(&Some(doer)))
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.amounts.values().flat_map(|amounts| amounts.keys().flatten().copied())
    }

    pub fn of(&self, activity: &Activity) -> Vec<(Option<CgroupId>, u64)> {
        self.among(activity, |_| true)
    }

    /// The main contributors among those that `counts` accepts.
    pub fn among(
        &self,
        activity: &Activity,
        counts: impl Fn(CgroupId) -> bool,
    ) -> Vec<(Option<CgroupId>, u64)> {
        let all = self
            .amounts
            .get(activity)
            .into_iter()
            .flatten()
            .map(|(&doer, amount)| (doer, amount.value));
        main_contributors(all.filter(|(doer, _)| doer.is_none_or(&counts)).collect())
    }
}

/// The same for weights of any scale.
pub fn main_shares<T>(parts: Vec<(Option<T>, f64)>) -> Vec<(Option<T>, u64)> {
    let whole: f64 = parts.iter().map(|(_, weight)| weight).sum();
    main_contributors(
        parts.into_iter().map(|(doer, weight)| (doer, (1e6 * weight / whole) as u64)).collect(),
    )
}

/// Never empty, and never all zero: `None` takes what has no main contributor.
pub fn main_contributors<T>(mut parts: Vec<(Option<T>, u64)>) -> Vec<(Option<T>, u64)> {
    let sum = |parts: &[(_, u64)]| crate::profile::total(parts.iter().map(|&(_, amount)| amount));
    let whole = sum(&parts);
    let least = (LEAST_SHARE * whole as f64).max(1.0);
    parts.retain(|(doer, amount)| doer.is_some() && *amount as f64 >= least);
    // Where the small ones add up, their part stays unexplained and is not laid on the large.
    let rest = whole - sum(&parts);
    if rest as f64 >= least || parts.is_empty() {
        parts.insert(0, (None, rest.max(1)));
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_is_stuck_for_good_keeps_no_writer_for_good() {
        let (filesystem, mut shares) = (DeviceNumber(1), Shares::default());
        let (kind, length) = (crate::raw::WaitKind::Io, crate::raw::Length(30));
        let stuck = Event::Blocked(Blocked { kind, device: filesystem, length, still_open: true });
        let entry = |id, event| Entry { cgroup: CgroupId(id), event, amount: 1 << 20, count: 0 };
        for job in 2..2000 {
            shares.advance(&[entry(1, stuck), entry(job, Event::Dirtied { filesystem })]);
        }
        assert!(shares.cgroups().count() < 60);
        assert!(shares.includes(&Activity::Dirtying(filesystem), CgroupId(1990)));
    }

    #[test]
    fn small_contributors_are_not_named() {
        let shares = |amounts: &[u64]| {
            main_contributors(
                (1..).map(|id| Some(CgroupId(id))).zip(amounts.iter().copied()).collect(),
            )
        };
        assert_eq!(shares(&[]), [(None, 1)]);
        assert_eq!(shares(&[95, 5]), [(Some(CgroupId(1)), 95)]);
        assert_eq!(shares(&[76, 8, 8, 8]), [(None, 24), (Some(CgroupId(1)), 76)]);
    }
}
