//! Runs the probes, and hands over what they saw as raw windows.

mod caps;
pub mod checkup;
mod cost;
mod coverage;
mod crowd;
mod demand;
mod devices;
mod dying;
mod interrupts;
pub mod isolation;
mod kernel_caches;
mod memory;
mod multipath;
mod overhead;
mod rest;
mod samples;
mod scripts;
mod settings;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::FxHashSet;
use rustix::time::{ClockId, clock_gettime};

use crate::probe::attached::{Attached, Request};
use crate::probe::decode::{Dropped, Meaning};
use crate::probe::dentry_table::DentryGauge;
use crate::probe::feeds::{CgroupFeed, Sweep};
use crate::probe::ledger::{Ledger, Total};
use crate::probe::object::Constants;
use crate::probe::types::{feature, sweep};
use crate::probe::{cpus, host_mitigations, perf, privileges, trial};
use crate::profile::counter::fact;
use crate::profile::{Coverage, Host, Mode, ProbeState, Slice};
use crate::raw::{CgroupId, Entry, Event, Party, RawSlice, Window};
use crate::stack::{self, Stacks};
use crate::workload::{Registry, Target};
use cost::Meter;
use crowd::Crowd;
use demand::Demand;
use devices::Devices;
use interrupts::InterruptCost;
use kernel_caches::KernelCaches;
use memory::Memory;
use overhead::OverheadLimit;
use rest::{Rest, Sighting};
use samples::{ClosedSlice, DepartureWeight, Samples};
use settings::Settings;
use tables::Tables;

const SLICE: Duration = Duration::from_secs(1);
const NO_SWEEP: &str =
    "the kernel refused the pass over all tasks, so stalls and open waits are missed";

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    pub request: Request,
    /// Always-on use: fewer stacks, and a target that does not exist yet is waited for.
    pub continuous: bool,
    /// Costly hooks are attached only while a cheap signal shows a loss.
    pub may_rest: bool,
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
    demand: Demand,
    rest: Option<Rest>,
    signs: Vec<Sighting>,
    tables: Tables,
    memory: Memory,
    killed: Vec<(u32, Arc<str>)>,
    meter: Meter,
    overhead: OverheadLimit,
    samples: Samples,
    options: Options,
    host: Host,
    slices: Vec<ClosedSlice>,
    slice_began: (Instant, SystemTime),
    /// As it stood when the slice began.
    coverage: Coverage,
    dropped: BTreeMap<String, u64>,
}

impl Collector {
    pub fn start(options: &Options) -> Result<Collector> {
        privileges::check()?;
        privileges::reserve_descriptors(options.request.programs().len())?;
        let mut registry = Registry::new(&options.targets, options.continuous)?;
        let constants = constants(options, &registry)?;
        // Before the long loading, over which it sees whether memory is short already.
        let memory = Memory::new(options.continuous);
        let stacks = Stacks::start(&stack::Config {
            continuous: options.continuous,
            arguments: options.arguments,
        })?;
        let mut attached = Attached::start_all(&options.request, &constants)?;
        if attached.states.iter().all(|probe| probe.mode == Mode::Off) {
            bail!("no probe could attach; kprof doctor says why");
        }
        stacks.walk_scripts_with(scripts::walker(&attached.object)?);
        // After the cgroup hooks are attached, so that none falls between the two.
        registry.scan();
        let (cpus, spared) = (&constants.online_cpus, &constants.spared_cpus);
        let mut collector = Collector {
            ledger: Ledger::map(&attached.object, &constants)?,
            sweep: Sweep::attach(&attached.object).ok(),
            cgroup_feed: CgroupFeed::open(&attached.object)?,
            meter: Meter::new(&mut attached.object, options.program_stats),
            overhead: OverheadLimit::new(options, cpus.len() as u32),
            coverage: coverage::now(&attached, &vec![Some(1.0); attached.counters.len()]),
            attached,
            memory,
            killed: Vec::new(),
            stacks,
            registry,
            dentry_gauge: DentryGauge::new(),
            kernel_caches: KernelCaches::default(),
            devices: Devices::default(),
            settings: Settings::default(),
            interrupt_cost: InterruptCost::new(isolation::without(options.given.cpus, spared)),
            crowd: Crowd::default(),
            demand: Demand::default(),
            rest: None,
            signs: Vec::new(),
            tables: Tables::new(options.continuous),
            samples: Samples::default(),
            options: options.clone(),
            host: describe_host(cpus.len() as u32),
            slices: Vec::new(),
            slice_began: (Instant::now(), SystemTime::now()),
            dropped: BTreeMap::new(),
        };
        for &cpu in cpus.iter().filter(|cpu| !spared.contains(cpu)) {
            match collector.open_stack_buffer(cpu) {
                Err(error) if error.downcast_ref().is_some_and(perf::is_offline) => {}
                opened => opened.with_context(privileges::perf_refusal)?,
            }
        }
        collector.overhead.apply(&mut collector.attached);
        collector.focus_on_targets()?;
        if collector.watches_memory() {
            collector.demand.after_slice(&[], collector.memory.start(&collector.registry));
        }
        collector.demand.before_slice(&mut collector.attached);
        collector.tables.survey(&mut collector.attached, &collector.registry, &mut Vec::new());
        collector.start_afresh()?;
        collector.answer_alarms();
        // The signals come from the sampler.
        if constants.may_rest && collector.attached.hooks_of("cpu").is_some() {
            collector.rest = Some(Rest::begin(options.request.frequency, &mut collector.attached));
            collector.follow_rest(false)?;
        }
        // What was booked while the probes were still attaching is left out, so all start together.
        collector.ledger.flip(&mut collector.attached.object);
        collector.slice_began = (Instant::now(), SystemTime::now());
        collector.drain_ledger();
        collector.dropped.clear();
        collector.killed.clear();
        collector.signs.clear();
        Ok(collector)
    }

    pub fn probes(&self) -> &[ProbeState] {
        &self.attached.states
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
        self.answer_alarms();
        self.demand.watch_dentries(&mut self.attached, &self.dentry_gauge, self.rest.is_some());
        if let Some(load) = self.meter.poll(&mut self.attached.object)
            && self.overhead.enforce(&load, &mut self.attached)
        {
            self.start_afresh()?;
        }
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
        ["reclaim", "eviction", "oom"].iter().any(|probe| self.attached.hooks_of(probe).is_some())
    }

    fn answer_alarms(&mut self) {
        let alarms = self.attached.object.take_alarms();
        self.demand.answer(alarms, &mut self.attached);
    }

    fn settings_flag(&self) -> u32 {
        self.attached.hooks_of("mitigation").map_or(0, |_| sweep::SWEEP_SETTINGS.0)
    }

    fn start_afresh(&mut self) -> Result<()> {
        self.restart_clock();
        self.sweep(sweep::SWEEP_START.0)
    }

    /// No wait is booked from before this moment.
    fn restart_clock(&mut self) {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        self.attached.object.update_control(|control| control.started_at = now);
    }

    /// Hands the scheduler's waits from its hooks to the sampler, or back.
    fn follow_rest(&mut self, waits_were_sampled: bool) -> Result<()> {
        let is_resting = self.attached.resting().contains("sched");
        self.attached.object.set_feature(feature::FEATURE_SAMPLED_WAITS, is_resting);
        self.coverage =
            coverage::now(&self.attached, &vec![Some(1.0); self.attached.counters.len()]);
        if waits_were_sampled && !is_resting {
            self.sweep(sweep::SWEEP_WAKE.0)?;
        }
        Ok(())
    }

    fn rest_or_wake(&mut self, slice: &mut RawSlice, pages_come_back: bool) -> Result<()> {
        let signs = std::mem::take(&mut self.signs);
        let were_resting = self.attached.resting().clone();
        if were_resting.contains("sched") {
            // Before the hooks are back, as they would book all the delay that they have missed.
            self.restart_clock();
        }
        let Some(rest) = &mut self.rest else { return Ok(()) };
        let late = rest.after_slice(slice, (&signs, pages_come_back), &mut self.attached);
        self.slices.last_mut().map_or(slice, |it| &mut it.raw).entries.extend(late);
        if *self.attached.resting() == were_resting {
            return Ok(());
        }
        self.follow_rest(were_resting.contains("sched"))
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
        let tight_tables = self.tables.survey(&mut self.attached, &self.registry, &mut entries);
        let scales: Vec<_> = self.attached.counters.iter_mut().map(|it| it.take_scale()).collect();
        // A probe may have been shed, or have come back, in the middle of the slice.
        let at_end = coverage::now(&self.attached, &scales);
        let coverage = std::mem::replace(&mut self.coverage, at_end).then(&self.coverage);
        self.attached.follow_modules();
        let memory = self.watches_memory().then(|| self.memory.read(&self.registry, &mut entries));
        let (mut memory, signs) = memory.unwrap_or_default();
        memory.killed = std::mem::take(&mut self.killed);
        self.demand.after_slice(&entries, signs);
        self.demand.before_slice(&mut self.attached);
        let counters = self.attached.counters.iter().map(|it| it.event.name.as_str().into());
        let counters = counters.zip(scales).collect();
        let mut raw = RawSlice {
            time,
            coverage,
            entries,
            samples: Vec::new(),
            counters,
            tight_tables,
            memory,
            shed: self.overhead.shed(),
            resting: self.attached.resting().iter().map(|&probe| probe.into()).collect(),
        };
        self.interrupt_cost.after_slice(&raw);
        self.rest_or_wake(&mut raw, signs.pages_come_back)?;
        self.slices.push(ClosedSlice { raw, epoch, departures });
        Ok(())
    }

    /// Also acts on what the programs have to tell the collector itself.
    fn drain_ledger(&mut self) -> (Vec<Entry>, Vec<DepartureWeight>) {
        let totals = self.ledger.drain();
        self.read_cgroup_changes();
        let (mut entries, mut departures) = (Vec::with_capacity(totals.len()), Vec::new());
        for (key, Total { amount, count }) in totals {
            let (cgroup, amount) = (key.cgroup(), amount.saturating_mul(key.unit()));
            if key.has_overflowed() {
                self.count_dropped("ledger_overflow", count.max(1));
            }
            match key.meaning() {
                Some(Meaning::Event(mut event)) => {
                    if let Some(disk) = event.disk_mut() {
                        *disk = self.devices.paths.namespace_of(*disk);
                    }
                    entries.push(self.in_naming_hierarchy(Entry { cgroup, event, amount, count }))
                }
                Some(Meaning::Departure { id, wait }) => {
                    departures.push(DepartureWeight { id, cgroup, wait, weight: amount });
                }
                Some(Meaning::KilledName { pid, name }) => self.killed.push((pid, name.into())),
                _ if key.has_overflowed() => {}
                Some(Meaning::Sign(sign)) => {
                    self.signs.push((cgroup, sign, Total { amount, count }))
                }
                Some(Meaning::Hotplug { cpu }) => self.reopen_cpu(cpu),
                Some(Meaning::Isolated { cpu }) => {
                    let is_target =
                        !self.options.targets.is_empty() && self.registry.is_selected(cgroup);
                    if is_target && self.attached.spared_cpus.remove(&cpu) {
                        self.reopen_cpu(cpu);
                    }
                }
                Some(Meaning::Dropped(Dropped::LockHistory)) => {
                    self.count_dropped("lock_histories", count)
                }
                Some(Meaning::Dropped(Dropped::Stack)) => self.count_dropped("stacks", count),
                Some(Meaning::Dropped(Dropped::TaskState)) => {
                    self.count_dropped("untracked_waits", count)
                }
                Some(Meaning::Dropped(Dropped::CgroupName)) => {
                    self.count_dropped("cgroup_names", count);
                    self.registry.rescan();
                }
                None => {}
            }
        }
        let most =
            if self.options.continuous { crowd::CONTINUOUS_PAIRS } else { crowd::RECORDING_PAIRS };
        if let folded @ 1.. = self.crowd.fold(&mut entries, most, |id| self.registry.resolve(id)) {
            self.count_dropped("minor_cpu_culprits", folded);
        }
        (entries, departures)
    }

    /// Under cgroup v1, a request that a limit held back is known only by its `blkio` cgroup.
    fn in_naming_hierarchy(&self, mut entry: Entry) -> Entry {
        if let Event::Submitted(requests) | Event::Completed(requests) | Event::Queued(requests) =
            &mut entry.event
            && let Party::KernelThread(Some(owner)) = &mut requests.owner
        {
            *owner = self.registry.namesake(*owner);
            entry.cgroup = *owner;
        }
        entry
    }

    fn count_dropped(&mut self, cause: &str, count: u64) {
        *self.dropped.entry(cause.into()).or_default() += count;
    }

    /// Fails quietly for a CPU that has gone; stacks lost on one that is back are counted.
    fn reopen_cpu(&mut self, cpu: u32) {
        if self.attached.spared_cpus.contains(&cpu) {
            return;
        }
        let _ = self.open_stack_buffer(cpu);
        let Attached { cpu_sampler, counters, object, .. } = &mut self.attached;
        for sampler in cpu_sampler.iter_mut().chain(counters) {
            let _ = sampler.open(object, cpu);
        }
        self.host.cpus = cpus::online().map_or(self.host.cpus, |cpus| cpus.len() as u32);
        self.overhead.cpus = self.host.cpus;
        self.overhead.apply(&mut self.attached);
    }

    fn open_stack_buffer(&mut self, cpu: u32) -> Result<()> {
        for (map, event) in ["kprof_stacks", "kprof_exiting"].iter().zip(self.stacks.open_cpu(cpu)?)
        {
            let slots = self.attached.object.map(map)?;
            slots.update(&cpu.to_ne_bytes(), &event.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(())
    }

    fn read_cgroup_changes(&mut self) {
        for (id, path) in self.cgroup_feed.take() {
            self.registry.update(id, path);
        }
    }

    fn focus_on_targets(&self) -> Result<()> {
        let focus = self.attached.object.map("kprof_focus")?;
        for key in focus.keys().collect::<Vec<_>>() {
            let _ = focus.delete(&key);
        }
        let targeted = self.registry.targeted();
        // Favouring some of many would gain nothing.
        if targeted.len() <= focus.max_entries() as usize {
            for id in targeted {
                let _ = focus.update(&id.0.to_ne_bytes(), &[1], MapFlags::ANY);
            }
        }
        Ok(())
    }

    fn window(&mut self, is_final: bool) -> Window {
        let batch = self.stacks.take(is_final);
        let mut slices = self.samples.place(batch.captures, std::mem::take(&mut self.slices));
        let notes: Vec<String> = batch
            .kernel_names_missing
            .clone()
            .into_iter()
            .chain(self.sweep.is_none().then(|| NO_SWEEP.into()))
            .chain(self.overhead.note())
            .chain(self.isolation_note())
            .collect();
        let probes = slices.iter_mut().flat_map(|slice| &mut slice.coverage.probes);
        for sampling in probes.filter(|probe| probe.name == "cpu" && !notes.is_empty()) {
            let reasons: Vec<_> = sampling.reason.take().into_iter().chain(notes.clone()).collect();
            sampling.reason = Some(reasons.join("; "));
        }
        self.count_dropped("stacks", 0);
        batch.dropped.iter().for_each(|(cause, &count)| self.count_dropped(cause, count));

        if let incomplete @ 1.. = std::mem::take(&mut self.tables.incomplete) {
            self.count_dropped("incomplete_censuses", incomplete);
        }

        let mut host = self.host.clone();
        host.facts.extend(batch.kernel_names_missing.map(|it| (fact::NO_KERNEL_NAMES.into(), it)));
        host.tables = self.tables.fullest.clone();
        host.dentry_table = self.attached.hooks_of("dentry").and_then(|_| self.dentry_gauge.read());
        if self.attached.hooks_of("mitigation").is_some() {
            host.facts.extend(host_mitigations::facts());
        }
        let kernel_caches = self.kernel_caches.read(host.dentry_table, &self.registry.layout);
        let dying_cgroups =
            if self.watches_memory() { dying::find(&self.registry) } else { Vec::new() };
        let mut ids: FxHashSet<CgroupId> =
            kernel_caches.iter().chain(&dying_cgroups).map(|&(id, _)| id).collect();
        ids.extend(slices.iter().flat_map(RawSlice::cgroups));
        let cgroups = ids.into_iter().map(|id| (id, self.registry.resolve(id))).collect();
        self.registry.expire();
        self.crowd = Crowd::default();
        let entries = slices.iter().flat_map(|slice| &slice.entries);
        let mut devices: BTreeSet<_> = entries.filter_map(|it| it.event.device()).collect();
        let (layout, is_agent) = (&self.registry.layout, self.options.continuous);
        let controls = self.settings.of_window((&slices, &cgroups), layout, is_agent);
        let io = layout.with_controller("blkio");
        let caps = io.filter(|_| self.attached.hooks_of("disk").is_some());
        let caps = caps.map(|io| caps::of_waiters(&slices, &cgroups, io)).unwrap_or_default();
        devices.extend(caps.iter().map(|cap| cap.device));
        let storage = self.devices.describe(devices);
        host.facts.extend(io.map(|io| {
            (fact::IO_CONTROLLER.into(), if io.number == 0 { "v2" } else { "v1" }.into())
        }));
        let duration_ns = slices.iter().map(|slice| slice.time.duration_ns).sum();
        Window {
            host,
            slices,
            cgroups,
            kernel_caches,
            dying_cgroups,
            storage,
            caps,
            controls,
            sample_period_ns: 1_000_000_000 / u64::from(self.options.request.frequency),
            interrupt_ns: self.interrupt_cost.ns(),
            continuous: self.options.continuous,
            dropped: std::mem::take(&mut self.dropped),
            cost: self.meter.take(&self.attached.object, duration_ns, self.ledger.mapped_bytes()),
        }
    }
}

fn constants(options: &Options, registry: &Registry) -> Result<Constants> {
    let online_cpus = cpus::online()?;
    // With more CPUs, each sees fewer workloads.
    let entries = ((1 << 17) / online_cpus.len().next_power_of_two() as u32).clamp(1024, 16384);
    let spared_cpus = isolation::spare(options, &online_cpus);
    let usable_cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Constants {
        possible_cpus: cpus::possible()?,
        // Attaching a hook would interrupt the CPUs that are spared.
        may_rest: options.may_rest && spared_cpus.is_empty(),
        spared_cpus,
        online_cpus,
        // Each costs memory, and nobody waits for an agent to start.
        loaders: if options.continuous { 1 } else { usable_cpus.min(4) },
        is_legacy: trial::needs_legacy_programs(),
        table_entries: options.ledger_entries.map_or(entries, u32::next_power_of_two),
        stack_growth_shift: if options.continuous { 2 } else { 4 },
        v1_controller: registry.layout.v1_controller_index(),
        prefer_v1: registry.layout.prefer_v1,
    })
}

fn describe_host(cpus: u32) -> Host {
    let system = rustix::system::uname();
    Host {
        name: crate::cluster::host_name()
            .unwrap_or_else(|| system.nodename().to_string_lossy().into_owned()),
        kernel: system.release().to_string_lossy().into_owned(),
        cpus,
        ..Host::default()
    }
}
