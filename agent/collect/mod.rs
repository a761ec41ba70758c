//! Runs the probes and turns what they saw into profiles.

mod assemble;
mod budget;
pub mod checkup;
mod cost;
mod demand;
mod kernel_caches;
mod measured;

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use libbpf_rs::{MapCore, MapFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::probe::dentry_table::DentryGauge;
use crate::probe::feeds::{CgroupFeed, Sweep};
use crate::probe::ladder::{Ladder, Request};
use crate::probe::ledger::{Entry, Ledger};
use crate::probe::object::Constants;
use crate::probe::types::{drop_cause, kind, sweep};
use crate::probe::{host_mitigations, perf, privileges};
use crate::profile::{Host, Mode, Precision, ProbeState, Profile, Slice};
use crate::stack::{self, Stacks};
use crate::workload::{Registry, Target};
use assemble::{Memory, RawSlice, Window};
use budget::Budget;
use cost::Meter;
use demand::Demand;
use kernel_caches::KernelCaches;

const SLICE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    pub request: Request,
    /// Always-on use: fewer stacks, and a target that does not exist yet is waited for.
    pub continuous: bool,
    /// The share of all CPUs' time past which kprof sheds work.
    pub max_overhead: f64,
    /// Keeps the kernel's run-time statistics on throughout, not just now and then.
    pub program_stats: bool,
    /// Overrides the size of each CPU's ledger.
    pub ledger_entries: Option<u32>,
}

pub struct Collector {
    // The programs are detached first, as fields drop in order.
    ladder: Ladder,
    ledger: Ledger,
    sweep: Sweep,
    cgroup_feed: CgroupFeed,
    stacks: Stacks,
    registry: Registry,
    dentry_gauge: DentryGauge,
    kernel_caches: KernelCaches,
    demand: Demand,
    meter: Meter,
    budget: Budget,
    memory: Memory,
    options: Options,
    host: Host,
    slices: Vec<RawSlice>,
    slice_began: (Instant, SystemTime),
    measured: BTreeMap<String, Precision>,
}

impl Collector {
    pub fn start(options: &Options) -> Result<Collector> {
        privileges::check()?;
        privileges::raise_file_limit();
        let mut registry = Registry::new(&options.targets, options.continuous)?;
        let constants = constants(options, &registry)?;
        let stacks = Stacks::start(&stack::Config { continuous: options.continuous })?;
        let ladder = Ladder::climb(&options.request, &constants)?;
        if ladder.states.iter().all(|probe| probe.mode == Mode::Off) {
            bail!("no probe could attach; kprof doctor says why");
        }
        // After the cgroup hooks are attached, so that none falls between the two.
        registry.scan();
        let cpus = perf::online_cpus()?;
        let mut collector = Collector {
            ledger: Ledger::map(&ladder.object, &constants)?,
            sweep: Sweep::attach(&ladder.object)?,
            cgroup_feed: CgroupFeed::open(&ladder.object)?,
            meter: Meter::new(&ladder.object, options.program_stats),
            budget: Budget::new(options, cpus.len() as u32),
            ladder,
            stacks,
            registry,
            dentry_gauge: DentryGauge::new(),
            kernel_caches: KernelCaches::default(),
            demand: Demand::default(),
            memory: Memory::default(),
            options: options.clone(),
            host: describe_host(cpus.len() as u32),
            slices: Vec::new(),
            slice_began: (Instant::now(), SystemTime::now()),
            measured: BTreeMap::new(),
        };
        for cpu in cpus {
            collector.open_stack_buffer(cpu).with_context(privileges::perf_refusal)?;
        }
        collector.budget.apply(&mut collector.ladder);
        collector.focus_on_targets();
        collector.demand.before_slice(&mut collector.ladder);
        collector.start_afresh()?;
        // What was booked while the probes were still attaching is left out, so all start together.
        collector.ledger.flip(&mut collector.ladder.object);
        collector.slice_began = (Instant::now(), SystemTime::now());
        collector.ledger.drain();
        Ok(collector)
    }

    pub fn probes(&self) -> &[ProbeState] {
        &self.ladder.states
    }

    /// Call about ten times a second.
    pub fn poll(&mut self) -> Result<()> {
        self.read_cgroup_changes();
        self.demand.watch_dentries(&mut self.ladder, &self.dentry_gauge);
        if let Some(load) = self.meter.poll()
            && self.budget.enforce(&load, &mut self.ladder)
        {
            self.start_afresh()?;
        }
        if self.slice_began.0.elapsed() >= SLICE {
            self.close_slice()?;
        }
        Ok(())
    }

    /// Everything since the last call, with no gap.
    pub fn take(&mut self) -> Result<Profile> {
        self.sweep(self.sightings())?;
        // A caller's window of whole seconds would otherwise end in a sliver.
        let is_sliver = self.slice_began.0.elapsed() < SLICE / 5 && !self.slices.is_empty();
        if !is_sliver {
            self.close_slice()?;
        }
        let profile = self.assemble(false);
        self.focus_on_targets();
        Ok(profile)
    }

    /// The rest, with the waits that are still open.
    pub fn finish(mut self) -> Result<Profile> {
        self.sweep(sweep::SWEEP_ALL_WAITS.0 | self.sightings())?;
        // This sweeps again, which reaches the lock holders that come before their waiters.
        self.close_slice()?;
        Ok(self.assemble(true))
    }

    fn sightings(&self) -> u32 {
        self.ladder.rung("mitigation").map_or(0, |_| sweep::SWEEP_SIGHTINGS.0)
    }

    fn start_afresh(&mut self) -> Result<()> {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        self.ladder.object.update_control(|control| control.started_at = now);
        self.sweep(sweep::SWEEP_START.0)
    }

    fn sweep(&mut self, flags: u32) -> Result<()> {
        for (tag, addresses) in self.sweep.run(&mut self.ladder.object, flags)? {
            self.stacks.submit_kernel_stack(tag, addresses);
        }
        Ok(())
    }

    fn close_slice(&mut self) -> Result<()> {
        self.sweep(0)?;
        let epoch = self.ledger.flip(&mut self.ladder.object);
        let now = (Instant::now(), SystemTime::now());
        let (began, began_on_wall) = std::mem::replace(&mut self.slice_began, now);
        let slice = Slice {
            start_unix_ns: began_on_wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
                as u64,
            duration_ns: (now.0 - began).as_nanos() as u64,
        };
        let entries = self.ledger.drain();
        let counter_scales: Vec<_> =
            self.ladder.counters.iter_mut().map(|it| it.take_scale()).collect();
        self.measured.extend(measured::counters(&self.ladder, &counter_scales));
        self.follow_up(&entries);
        self.demand.after_slice(&entries);
        self.demand.before_slice(&mut self.ladder);
        let counters = self.ladder.counters.iter().map(|it| it.event.name.as_str().into());
        let counters = counters.zip(counter_scales).collect();
        self.slices.push(RawSlice { slice, epoch, entries, counters });
        Ok(())
    }

    fn follow_up(&mut self, entries: &[Entry]) {
        self.read_cgroup_changes();
        for Entry { key, .. } in entries {
            match key.kind() {
                kind::KIND_HOTPLUG => self.reopen_cpu(key.detail()),
                kind::KIND_DROPPED if key.detail() == drop_cause::DROP_CGROUP_NAME.0 => {
                    self.registry.rescan()
                }
                _ => {}
            }
        }
    }

    /// Fails quietly for a CPU that has gone; stacks lost on one that is back are counted.
    fn reopen_cpu(&mut self, cpu: u32) {
        let _ = self.open_stack_buffer(cpu);
        let Ladder { cpu_sampler, counters, object, .. } = &mut self.ladder;
        for sampler in cpu_sampler.iter_mut().chain(counters) {
            let _ = sampler.open(object, cpu);
        }
        self.host.cpus = perf::online_cpus().map_or(self.host.cpus, |cpus| cpus.len() as u32);
    }

    fn open_stack_buffer(&mut self, cpu: u32) -> Result<()> {
        let event = self.stacks.open_cpu(cpu)?.as_raw_fd();
        let slots = &self.ladder.object.skeleton().maps.kprof_stacks;
        Ok(slots.update(&cpu.to_ne_bytes(), &event.to_ne_bytes(), MapFlags::ANY)?)
    }

    fn read_cgroup_changes(&mut self) {
        for (party, path) in self.cgroup_feed.take() {
            self.registry.update(party, path);
        }
    }

    fn focus_on_targets(&self) {
        let focus = &self.ladder.object.skeleton().maps.kprof_focus;
        for key in focus.keys().collect::<Vec<_>>() {
            let _ = focus.delete(&key);
        }
        let targeted = self.registry.targeted();
        // Favouring some of many would gain nothing.
        if targeted.len() <= focus.max_entries() as usize {
            for party in targeted {
                let _ = focus.update(&party.0.to_ne_bytes(), &[1], MapFlags::ANY);
            }
        }
    }

    fn assemble(&mut self, is_final: bool) -> Profile {
        let batch = self.stacks.take(is_final);
        let mut probes = self.ladder.states.clone();
        let sampling = probes.iter_mut().find(|probe| probe.name == "cpu");
        for (probe, note) in
            sampling.into_iter().zip(self.sampling_note(batch.kernel_names_missing))
        {
            probe.reason =
                Some(probe.reason.iter().fold(note, |note, reason| format!("{reason}; {note}")));
        }
        let mut host = self.host.clone();
        host.dentry_table = self.ladder.rung("dentry").and_then(|_| self.dentry_gauge.read());
        if self.ladder.rung("mitigation").is_some() {
            host.facts.extend(host_mitigations::facts());
        }
        let kernel_caches = self.kernel_caches.read(host.dentry_table, &self.registry.layout);
        let window = Window {
            base: Profile {
                host,
                probes,
                measured: std::mem::take(&mut self.measured),
                dropped: batch.dropped,
                ..Profile::default()
            },
            slices: std::mem::take(&mut self.slices),
            captures: batch.captures,
            kernel_caches,
            sample_period_ns: 1_000_000_000 / u64::from(self.options.request.frequency),
            continuous: self.options.continuous,
        };
        let mut profile = assemble::profile(window, &self.registry, &mut self.memory);
        profile.cost = self.meter.take(profile.duration_ns(), self.ledger.mapped_bytes());
        self.registry.expire();
        profile
    }

    fn sampling_note(&self, kernel_names_missing: Option<String>) -> Option<String> {
        let notes: Vec<String> =
            kernel_names_missing.into_iter().chain(self.budget.note()).collect();
        (!notes.is_empty()).then(|| notes.join("; "))
    }
}

fn constants(options: &Options, registry: &Registry) -> Result<Constants> {
    let possible_cpus = perf::possible_cpus()?;
    // With more CPUs, each sees fewer workloads.
    let entries = ((1 << 17) / possible_cpus.next_power_of_two()).clamp(1024, 16384);
    Ok(Constants {
        possible_cpus,
        table_entries: options.ledger_entries.map_or(entries, u32::next_power_of_two),
        stack_growth_shift: if options.continuous { 2 } else { 4 },
        v1_controller: registry.layout.v1_controller_index(),
        prefer_v1: registry.layout.prefer_v1,
    })
}

fn describe_host(cpus: u32) -> Host {
    let system = rustix::system::uname();
    Host {
        name: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        cpus,
        ..Host::default()
    }
}
