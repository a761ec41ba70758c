//! Loads and attaches the probes, so that all begin together.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use libbpf_rs::{MapCore, MapFlags};

use super::filesystems::Filesystems;
use super::programs::Programs;
use super::*;
use crate::probe::object::Constants;
use crate::probe::{cpus, perf, privileges, trial};
use crate::stack;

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
        if !Probe::all().any(|it| attached.runs(it)) {
            bail!("no probe could attach; kprof doctor says why");
        }
        stacks.walk_scripts_with(scripts::walker(&attached.object)?);
        // After the cgroup hooks are attached, so that none falls between the two.
        registry.scan();
        let (cpus, spared) = (&constants.online_cpus, &constants.spared_cpus);
        let setup = Setup {
            policy: match options.policy {
                _ if !spared.is_empty() => Policy::Fixed,
                // The signals come from the sampler.
                _ if !attached.runs(Probe::Cpu) => Policy::Exact,
                policy => policy,
            },
            cpus: cpus.len() as u32,
            frequency: options.request.frequency,
            continuous: options.continuous,
            max_overhead: options.max_overhead,
        };
        let controller = Controller::new(setup);
        attached.follow(controller.plan());
        let mut collector = Collector {
            ledger: Ledger::map(&attached.object, &constants)?,
            sweep: Sweep::attach(&attached.object).ok(),
            cgroup_feed: CgroupFeed::open(&attached.object)?,
            meter: Meter::new(&mut attached.object, options.program_stats),
            coverage: Coverage::default(),
            covered: Coverage::default(),
            skipped_runs: 0,
            rested: Vec::new(),
            shed: Vec::new(),
            attached,
            memory,
            killed: Vec::new(),
            queues: BTreeMap::new(),
            chains: Chains::default(),
            filesystems: Filesystems::new(),
            programs: Programs::default(),
            stacks,
            registry,
            dentry_gauge: DentryGauge::new(),
            kernel_caches: KernelCaches::default(),
            devices: Devices::new(),
            settings: Settings::default(),
            interrupt_cost: InterruptCost::new(isolation::without(options.given.cpus, spared)),
            crowd: Crowd::default(),
            controller,
            setup,
            signals: Signals::default(),
            gauges: Gauges::default(),
            next_lock_census: Instant::now(),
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
        collector.focus_on_targets()?;
        let memory =
            collector.watches_memory().then(|| collector.memory.start(&collector.registry));
        let (attached, registry) = (&mut collector.attached, &collector.registry);
        let mut tight = collector.tables.survey(attached, registry, &mut Vec::new());
        tight.extend(collector.filesystems.survey(attached, registry, &mut []));
        collector.raise_conditions(memory.unwrap_or_default(), &tight);
        collector.gauges.read(1.0, false);
        let census = super::tables::Census::of_processes(&collector.attached);
        collector.chains.start(&census, &collector.attached);
        collector.programs.start(&census);
        collector.begin_slice()?;
        collector.restart_clock();
        collector.sweep(sweep::SWEEP_START.0)?;
        collector.listen()?;
        // What was booked while the probes were still attaching is left out, so all start together.
        collector.ledger.flip(&mut collector.attached.object);
        collector.slice_began = (Instant::now(), SystemTime::now());
        collector.drain_ledger();
        collector.dropped.clear();
        collector.killed.clear();
        collector.signals.sightings.clear();
        Ok(collector)
    }

    pub(super) fn focus_on_targets(&self) -> Result<()> {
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
}

fn constants(options: &Options, registry: &Registry) -> Result<Constants> {
    let online_cpus = cpus::online()?;
    // With more CPUs, each sees fewer workloads.
    let entries = ((1 << 17) / online_cpus.len().next_power_of_two() as u32).clamp(1024, 16384);
    let spared_cpus = isolation::spare(options, &online_cpus);
    let usable_cpus = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(Constants {
        possible_cpus: cpus::possible()?,
        spared_cpus,
        online_cpus,
        // Each costs memory, and nobody waits for an agent to start.
        loaders: if options.continuous { 1 } else { usable_cpus.min(4) },
        is_legacy: trial::needs_legacy_programs(),
        table_entries: options.ledger_entries.map_or(entries, u32::next_power_of_two),
        stack_growth_shift: if options.continuous { 2 } else { 4 },
        v1_controller: registry.layout.v1_controller_index(),
        prefer_v1: registry.layout.prefer_v1,
        sees_subtree: registry.layout.v2().is_some_and(|it| !it.shows_root),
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
