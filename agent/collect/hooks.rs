//! Tells the controller what the host shows, and has the hooks follow its plan.

use std::time::Instant;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::memory::Signs;
use super::{Collector, coverage, tables};
use crate::probe::types::{alarm, feature, sweep};
use crate::profile::Probe;
use crate::raw::{Alert, Load, Signal, Tight};

/// A census for the holders of file locks waits this many times as long as the last one took.
const CENSUS_REST: u32 = 100;

impl Collector {
    /// Acts on what cannot wait for the end of the slice.
    pub(super) fn listen(&mut self) -> Result<()> {
        let before = self.controller.plan().clone();
        let (alarms, now) = (self.attached.object.take_alarms(), Instant::now());
        // A holder that no census finds keeps the alarm going.
        if alarms & alarm::ALARM_UNKNOWN_HOLDER.0 != 0 && self.next_lock_census <= now {
            tables::find_lock_holders(&mut self.attached);
            self.next_lock_census = now + CENSUS_REST * now.elapsed();
        }
        self.raise(Signal::Shortage, alarms & alarm::ALARM_SHARED_SHORTAGE.0 != 0);
        self.raise(Signal::Evictions, alarms & alarm::ALARM_RECLAIM.0 != 0);
        self.raise(Signal::Backlog, alarms & alarm::ALARM_BACKLOG.0 != 0);
        let is_flood =
            self.attached.runs(Probe::Dentry) && self.gauges.dentries_multiply(&self.dentry_gauge);
        self.raise(Signal::DentryFlood, is_flood);
        if let Some(reading) = self.meter.poll(&mut self.attached.object) {
            let mut load = Load { process: reading.process, ..Load::default() };
            for (program, cpus) in reading.programs {
                *load.probes.entry(self.attached.payer_of(&program)).or_default() += cpus;
            }
            self.tell(Alert::Load(load));
        }
        if *self.controller.plan() != before { self.follow_plan() } else { Ok(()) }
    }

    pub(super) fn raise_conditions(&mut self, memory: Signs, tight: &[Tight]) {
        self.raise(Signal::Shortage, memory.filling);
        self.raise(Signal::Evictions, memory.pages_are_evicted);
        tight.iter().for_each(|it| self.raise(Signal::Tight(it.limit.table()), true));
    }

    fn raise(&mut self, signal: Signal, is_there: bool) {
        if is_there && !self.signals.alerts.contains(&Alert::Raised(signal)) {
            self.tell(Alert::Raised(signal));
        }
    }

    pub(super) fn tell(&mut self, alert: Alert) {
        self.controller.hear(&alert);
        self.signals.alerts.push(alert);
    }

    pub(super) fn begin_slice(&mut self) -> Result<()> {
        if !self.attached.is_awake(Probe::Sched) {
            self.restart_clock();
        }
        self.follow_plan()?;
        (self.rested, self.shed) = (self.attached.resting(), self.attached.shed());
        self.covered = self.coverage.clone();
        Ok(())
    }

    fn follow_plan(&mut self) -> Result<()> {
        let (began, before, rested) = (Instant::now(), self.features(), self.attached.resting());
        let plan = self.controller.plan().clone();
        if plan.wakes(Probe::Sched) && before & feature::FEATURE_SAMPLED_WAITS.0 != 0 {
            // Before the hooks are back, as they would book all the delay that they have missed.
            self.restart_clock();
        }
        if before & feature::FEATURE_EXCHANGES.0 == 0 {
            self.attached.object.update_control(|control| control.exchanges_since = monotonic_ns());
        }
        if before & feature::FEATURE_PACKETS.0 == 0 {
            self.attached.object.update_control(|control| control.packets_since = monotonic_ns());
        }
        self.attached.follow(&plan);
        if self.attached.resting() != rested {
            self.tell(Alert::Switched(began.elapsed().as_secs_f64()));
            self.meter.read_soon();
        }
        self.coverage = coverage::now(&self.attached, |_| true);
        let shed = self.attached.shed().into_iter();
        self.shed.extend(Vec::from_iter(shed.filter(|it| !self.shed.contains(it))));
        let resumed = feature::FEATURE_SCHED.0
            | feature::FEATURE_SLEEPS.0
            | feature::FEATURE_FILE_LOCK.0
            | feature::FEATURE_EXCHANGES.0;
        let woken = self.features() & !before & resumed;
        if woken == 0 {
            return Ok(());
        }
        self.attached.object.update_control(|control| control.woken = woken);
        self.sweep(sweep::SWEEP_WAKE.0)
    }

    fn features(&mut self) -> u32 {
        let mut features = 0;
        self.attached.object.update_control(|control| features = control.features);
        features
    }

    /// No wait for a CPU is booked from before this moment.
    pub(super) fn restart_clock(&mut self) {
        self.attached.object.update_control(|control| control.started_at = monotonic_ns());
    }
}

fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
