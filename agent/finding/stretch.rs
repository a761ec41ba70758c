//! One stretch of time as the judge reads it: a slice, or a whole profile.

use rustc_hash::FxHashMap;

use super::thresholds::{ALWAYS_BUSY, BRISK_BURST, FAR_HEAVIER, FEW_REQUESTS, SERVICE_RATE};
use crate::profile::counter::{self, tally};
use crate::profile::*;

/// Each nice level leaves a thread this share of its weight.
const NICE_STEP: f64 = 0.8;

pub struct Stretch<'a> {
    pub profile: &'a Profile,
    pub seconds: f64,
    /// By victim.
    pub lines: FxHashMap<WorkloadId, Vec<&'a Blame>>,
    pub activities: FxHashMap<WorkloadId, Activity>,
}

/// What one workload did. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    sampled: f64,
    in_waits: f64,
    pub own_io: f64,
    /// What its requests to daemons would take alone.
    pub asking: f64,
    pub bursts: f64,
    pub in_bursts: f64,
    /// Its waits for a CPU at a positive nice level, times the share of their weight that this costs.
    pub given_way: f64,
    /// Bytes, as is the next.
    pub dirtied: f64,
    pub written: f64,
    pub disk_bytes: f64,
    pub disk_requests: f64,
    pub small_fadvises: f64,
    pub negative_dentries: f64,
}

impl Activity {
    pub fn of(workload: &Workload) -> Activity {
        let mut activity = Activity::default();
        workload.counters.iter().for_each(|(name, &value)| activity.add(name, None, value));
        for (name, labels) in &workload.tallies {
            labels.iter().for_each(|(label, &value)| activity.add(name, Some(label), value));
        }
        activity
    }

    fn add(&mut self, name: &str, label: Option<&str>, value: u64) {
        let value = value as f64;
        match (name, label) {
            (counter::CPU_USER_NS | counter::CPU_KERNEL_NS, _) => self.sampled += value,
            (counter::CPU_IN_WAITS_NS, _) => self.in_waits += value,
            (counter::DISK_SERVICE_NS, None) => self.own_io += value,
            (counter::DAEMON_SERVICE_NS | counter::NETWORK_SERVICE_NS, _) => self.asking += value,
            (counter::BURSTS, _) => self.bursts += value,
            (counter::BURSTS_NS, _) => self.in_bursts += value,
            (counter::JOURNAL_BYTES, _) => self.dirtied += value,
            (counter::DISK_BYTES, None) => self.disk_bytes += value,
            (counter::DISK_REQUESTS, None) => self.disk_requests += value,
            (counter::FADVISE_SMALL, _) => self.small_fadvises += value,
            (counter::NEGATIVE_DENTRIES, _) => self.negative_dentries += value,
            (tally::DISK_TRAFFIC, Some(label)) if label.ends_with("wbps") => self.written += value,
            (tally::NICE_WAITS, Some(nice)) => {
                self.given_way += value * (1.0 - NICE_STEP.powi(nice.parse().unwrap_or(0)));
            }
            _ => {}
        }
    }

    /// Samples may miss a light service, and the scheduler's accounts miss what has exited.
    pub fn on_cpu(&self) -> f64 {
        self.sampled.max(self.in_bursts)
    }

    /// It sleeps between short bursts, where a job always has work. So may a busy service, but a
    /// job's threads run for longer, or come and go.
    pub fn is_service(&self, waited: f64, wall_clock: f64) -> bool {
        let has_leisure = self.on_cpu() + waited < ALWAYS_BUSY * wall_clock;
        let is_brisk = self.on_cpu() <= BRISK_BURST * 1e9 * self.bursts
            && self.in_bursts >= self.on_cpu() / 2.0;
        self.bursts * 1e9 >= SERVICE_RATE * wall_clock && (has_leisure || is_brisk)
    }

    /// Without the time on a CPU that timed waits have booked.
    pub fn running(&self) -> f64 {
        (self.on_cpu() - self.in_waits).max(0.0)
    }
}

impl<'a> Stretch<'a> {
    fn empty(profile: &'a Profile, duration_ns: u64) -> Self {
        let (lines, activities) = Default::default();
        Stretch { profile, seconds: duration_ns as f64 / 1e9, lines, activities }
    }

    /// Whether its few requests were only in a queue that someone far heavier had filled.
    pub fn is_light_on_disks(&self, id: WorkloadId) -> bool {
        let own = self.activity(id);
        own.disk_bytes > 0.0
            && own.disk_requests < FEW_REQUESTS * self.seconds
            && self.activities.values().any(|it| it.disk_bytes > FAR_HEAVIER * own.disk_bytes)
    }

    /// One for each slice.
    pub fn each(profile: &'a Profile) -> Vec<Self> {
        let mut all =
            Vec::from_iter(profile.slices.iter().map(|it| Self::empty(profile, it.duration_ns)));
        for line in &profile.blame {
            all[line.slice as usize].lines.entry(line.cause.victim).or_default().push(line);
        }
        for Count { slice, workload, measure, value } in &profile.counts {
            let activity = all[*slice as usize].activities.entry(*workload).or_default();
            activity.add(&measure.name, measure.label.as_deref(), *value);
        }
        all
    }

    pub fn whole(profile: &'a Profile) -> Self {
        let mut whole = Self::empty(profile, profile.duration_ns());
        for line in &profile.blame {
            whole.lines.entry(line.cause.victim).or_default().push(line);
        }
        whole.activities = (0..).zip(profile.workloads.iter().map(Activity::of)).collect();
        whole
    }

    pub fn activity(&self, id: WorkloadId) -> Activity {
        self.activities.get(&id).copied().unwrap_or_default()
    }

    /// In nanoseconds. In a sliver of time, a few milliseconds prove nothing.
    pub fn wall_clock(&self) -> f64 {
        self.seconds.max(0.5) * 1e9
    }
}
