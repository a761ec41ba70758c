//! Runs the probes, and hands over what they saw as raw windows.

mod caps;
mod chains;
pub mod checkup;
mod cost;
mod coverage;
mod crowd;
mod devices;
mod diskstats;
mod drain;
mod dying;
mod filesystems;
mod gauges;
mod hooks;
mod hotplug;
mod interrupts;
pub mod isolation;
mod kernel_caches;
mod memory;
mod multipath;
mod namespaces;
mod netlink;
mod programs;
mod samples;
mod scripts;
mod settings;
mod start;
mod tables;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use crate::control::Controller;
use crate::probe::attached::Attached;
use crate::probe::dentry_table::DentryGauge;
use crate::probe::feeds::{CgroupFeed, Sweep};
use crate::probe::ledger::Ledger;
use crate::probe::request::Request;
use crate::probe::types::sweep;
use crate::profile::{Coverage, Host, Probe, ProbeState, Slice};
use crate::raw::{Policy, QueueKey, RawSlice, Setup, Signals, Window};
use crate::stack::Stacks;
use crate::workload::{Registry, Target};
use chains::Chains;
use cost::Meter;
use crowd::Crowd;
use devices::Devices;
use filesystems::Filesystems;
use gauges::Gauges;
use interrupts::InterruptCost;
use kernel_caches::KernelCaches;
use memory::Memory;
use programs::Programs;
use samples::{ClosedSlice, Samples};
use settings::Settings;
use tables::Tables;

const SLICE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    pub request: Request,
    /// Always-on use: fewer stacks, and a target that does not exist yet is waited for.
    pub continuous: bool,
    /// When costly hooks rest, where the host allows it.
    pub policy: Policy,
    /// The share of all CPUs' time past which kprof sheds work.
    pub max_overhead: Option<f64>,
    /// Watches isolated CPUs like any other.
    pub isolated_cpus: bool,
    /// What kprof was started with, before it gave up any of it.
    pub given: isolation::Inheritance,
    /// The programs time themselves throughout, and not just now and then.
    pub program_stats: bool,
    /// Records command lines, which may hold secrets.
    pub arguments: bool,
    /// Overrides the size of each CPU's ledger.
    pub ledger_entries: Option<u32>,
}

pub struct Collector {
    // The programs are detached first, as fields drop in order.
    attached: Attached,
    ledger: Ledger,
    /// `None` where the kernel refuses its program.
    sweep: Option<Sweep>,
    cgroup_feed: CgroupFeed,
    stacks: Stacks,
    registry: Registry,
    dentry_gauge: DentryGauge,
    kernel_caches: KernelCaches,
    devices: Devices,
    settings: Settings,
    interrupt_cost: InterruptCost,
    crowd: Crowd,
    controller: Controller,
    setup: Setup,
    /// Of this slice so far.
    signals: Signals,
    gauges: Gauges,
    next_lock_census: Instant,
    tables: Tables,
    filesystems: Filesystems,
    programs: Programs,
    memory: Memory,
    killed: Vec<(u32, Arc<str>)>,
    /// The two parts of each name, in this slice.
    queues: BTreeMap<QueueKey, [String; 2]>,
    chains: Chains,
    meter: Meter,
    samples: Samples,
    options: Options,
    host: Host,
    slices: Vec<ClosedSlice>,
    slice_began: (Instant, SystemTime),
    /// As it stands now, and as it was in this slice so far.
    coverage: Coverage,
    covered: Coverage,
    /// The probes that were at rest when the slice began, and those that were shed in it.
    rested: Vec<Probe>,
    shed: Vec<Probe>,
    dropped: BTreeMap<String, u64>,
    /// The kernel's total when the last window ended.
    skipped_runs: u64,
}

impl Collector {
    pub fn probes(&self) -> &[ProbeState] {
        &self.coverage.probes
    }

    pub fn isolation_note(&self) -> Option<String> {
        isolation::note(&self.attached.spared_cpus)
    }

    pub fn is_legacy(&self) -> bool {
        self.attached.object.is_legacy
    }

    /// Call about ten times a second.
    pub fn poll(&mut self) -> Result<()> {
        self.read_cgroup_changes();
        self.listen()?;
        if self.slice_began.0.elapsed() >= SLICE {
            self.close_slice()?;
        }
        Ok(())
    }

    /// Everything since the last call, with no gap.
    pub fn take(&mut self) -> Result<Window> {
        self.sweep(self.settings_flag())?;
        // A caller's window of whole seconds would otherwise end in a sliver.
        let is_sliver = self.slice_began.0.elapsed() < SLICE / 5 && !self.slices.is_empty();
        if !is_sliver {
            self.close_slice()?;
        }
        let window = self.window(false);
        self.focus_on_targets()?;
        Ok(window)
    }

    /// Ends the slice now, with the waits that are still open. Returns its time.
    pub fn cut(&mut self) -> Result<Slice> {
        self.sweep(sweep::SWEEP_ALL_WAITS.0)?;
        self.close_slice()?;
        Ok(self.slices.last().map(|it| it.raw.time).unwrap_or_default())
    }

    /// The rest, with the waits that are still open.
    pub fn finish(mut self) -> Result<Window> {
        self.sweep(sweep::SWEEP_ALL_WAITS.0 | self.settings_flag())?;
        // This sweeps again, which reaches the lock holders that come before their waiters.
        self.close_slice()?;
        Ok(self.window(true))
    }

    fn watches_memory(&self) -> bool {
        [Probe::Reclaim, Probe::Eviction, Probe::Oom].iter().any(|&it| self.attached.runs(it))
    }

    fn settings_flag(&self) -> u32 {
        if self.attached.runs(Probe::Mitigation) { sweep::SWEEP_SETTINGS.0 } else { 0 }
    }

    fn sweep(&mut self, flags: u32) -> Result<()> {
        let Some(pass) = &self.sweep else {
            self.count_dropped("sweeps", 1);
            return Ok(());
        };
        for (tag, addresses) in pass.run(&mut self.attached.object, flags)? {
            self.stacks.submit_kernel_stack(tag, addresses);
        }
        Ok(())
    }

    fn close_slice(&mut self) -> Result<()> {
        self.sweep(sweep::SWEEP_SURVEY.0)?;
        let epoch = self.ledger.flip(&mut self.attached.object);
        let now = (Instant::now(), SystemTime::now());
        let (began, began_on_wall) = std::mem::replace(&mut self.slice_began, now);
        let time = Slice {
            start_unix_ns: began_on_wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
                as u64,
            duration_ns: (now.0 - began).as_nanos() as u64,
        };
        let (mut entries, departures) = self.drain_ledger();
        let mut tight_tables =
            self.filesystems.survey(&mut self.attached, &self.registry, &mut entries);
        tight_tables.extend(self.tables.survey(&mut self.attached, &self.registry, &mut entries));
        let scales: Vec<_> = self.attached.counters.iter_mut().map(|it| it.take_scale()).collect();
        let at_end = coverage::now(&self.attached, |counter| scales[counter].is_some());
        let coverage = std::mem::take(&mut self.covered).then(&at_end);
        let memory = self.watches_memory().then(|| self.memory.read(&self.registry, &mut entries));
        let (mut memory, signs) = memory.unwrap_or_default();
        memory.killed = std::mem::take(&mut self.killed);
        self.raise_conditions(signs, &tight_tables);
        let seconds = (time.duration_ns as f64 / 1e9).max(0.5);
        self.signals.levels = self.gauges.read(seconds, signs.pages_come_back);
        let counters = self.attached.counters.iter().map(|it| it.event.name.as_str().into());
        let mut raw = RawSlice {
            time,
            coverage,
            entries,
            samples: Vec::new(),
            counters: counters.zip(scales).collect(),
            tight_tables,
            queues: std::mem::take(&mut self.queues)
                .into_iter()
                .map(|(key, parts)| (key, parts.concat().into()))
                .collect(),
            memory,
            shed: std::mem::take(&mut self.shed),
            resting: std::mem::take(&mut self.rested),
            signals: std::mem::take(&mut self.signals),
        };
        self.interrupt_cost.after_slice(&raw);
        self.programs.after_slice(&raw, &mut self.attached, self.setup.policy != Policy::Fixed);
        let late = self.controller.after_slice(&raw);
        self.slices.last_mut().map_or(&mut raw, |it| &mut it.raw).entries.extend(late);
        self.slices.push(ClosedSlice { raw, epoch, departures });
        self.begin_slice()
    }
}
