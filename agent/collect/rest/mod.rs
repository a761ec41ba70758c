//! Lets the agent's costly hooks rest, and wakes them when a cheap signal shows a loss.

mod gauges;
mod looks;
mod signal;

use std::collections::{BTreeMap, BTreeSet};

use crate::probe::attached::Attached;
use crate::probe::decode::Sign;
use crate::probe::ledger::Total;
use crate::probe::types::feature;
use crate::profile::Softirq;
use crate::raw::{CgroupId, Entry, Event, RawSlice};
use gauges::Gauges;
use looks::Looks;
use signal::{Group, Levels, Signal};

/// How often a sign was seen in a cgroup.
pub type Sighting = (CgroupId, Sign, Total);

pub struct Rest {
    sample_seconds: f64,
    gauges: Gauges,
    looks: Looks,
    /// How many threads the latest sweeps found blocked. Each weighs as much as all before it.
    blocked: BTreeMap<CgroupId, f64>,
    /// Time that the last slice's samples found in interrupts, which may have been the task's own.
    interrupted: BTreeMap<CgroupId, u64>,
}

impl Rest {
    pub fn begin(frequency: u32, attached: &mut Attached) -> Self {
        let (gauges, looks, blocked, interrupted) = Default::default();
        let sample_seconds = 1.0 / f64::from(frequency);
        let mut rest = Rest { sample_seconds, gauges, looks, blocked, interrupted };
        rest.gauges.read(1.0, &mut Levels::new());
        attach(&BTreeSet::new(), attached);
        rest
    }

    /// Attaches what the next slice needs. Returns the losses of the slice before this one that
    /// have now turned out to be losses.
    pub fn after_slice(
        &mut self,
        slice: &RawSlice,
        (signs, pages_come_back): (&[Sighting], bool),
        attached: &mut Attached,
    ) -> Vec<Entry> {
        // A sliver at the end of a window says little.
        let seconds = (slice.time.duration_ns as f64 / 1e9).max(0.5);
        let totals = signal::totals(slice, signs, self.sample_seconds);
        let late = self.settle_interrupts(&totals, attached.resting().contains("softirq"));
        let mut levels: Levels = totals.into_iter().map(|(it, sum)| (it, sum / seconds)).collect();
        levels.extend(self.seen_blocked(signs));
        self.gauges.read(seconds, &mut levels);
        if pages_come_back {
            let disks = levels.iter().filter(|(it, _)| matches!(it, Signal::DiskInUse(_)));
            levels.insert(Signal::Refaults, disks.map(|(_, level)| level).sum());
        }
        attach(&self.looks.advance(&levels), attached);
        late
    }

    fn seen_blocked(&mut self, signs: &[Sighting]) -> Levels {
        self.blocked.values_mut().for_each(|threads| *threads /= 2.0);
        self.blocked.retain(|_, threads| *threads > 0.1);
        let sighted = signs.iter().filter(|(_, sign, _)| *sign == Sign::Blocked);
        let level = |&(cgroup, _, threads): &Sighting| {
            let level = self.blocked.entry(cgroup).or_default();
            *level += threads.count as f64 / 2.0;
            (Signal::Blocked(cgroup), *level)
        };
        sighted.map(level).collect()
    }

    fn settle_interrupts(&mut self, totals: &Levels, hooks_rested: bool) -> Vec<Entry> {
        let event = Event::Softirq { vector: Softirq::Unknown, owner: None };
        // No more than the hooks have since seen others take.
        let robbed = |(cgroup, sampled): (CgroupId, u64)| {
            let signal = Signal::ForeignSoftirqs(cgroup);
            let lost = totals.get(&signal).filter(|&&lost| lost >= signal.rule().threshold)?;
            Some(Entry { cgroup, event, amount: sampled.min((lost * 1e9) as u64), count: 0 })
        };
        let late = std::mem::take(&mut self.interrupted).into_iter().filter_map(robbed).collect();
        for (signal, seconds) in totals.iter().filter(|_| hooks_rested) {
            if let Signal::Interrupted(cgroup) = signal {
                self.interrupted.insert(*cgroup, (seconds * 1e9) as u64);
            }
        }
        late
    }
}

fn attach(wanted: &BTreeSet<Group>, attached: &mut Attached) {
    for group in Group::ALL {
        attached.set_resting(group.probes(), !wanted.contains(&group));
    }
    attached.object.set_feature(feature::FEATURE_SAMPLED_SPINS, !wanted.contains(&Group::Spins));
}
