//! Makes a window of the closed slices, with the stacks, cgroups and devices that they mention.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::crowd::Crowd;
use super::{Collector, caps, dying};
use crate::probe::{host_mitigations, privileges};
use crate::profile::Probe;
use crate::profile::counter::fact;
use crate::raw::{CgroupId, RawSlice, Window};

const NO_SWEEP: &str =
    "the kernel refused the pass over all tasks, so stalls and open waits are missed";

impl Collector {
    pub(super) fn window(&mut self, is_final: bool) -> Window {
        let batch = self.stacks.take(is_final);
        let mut slices = self.samples.place(batch.captures, std::mem::take(&mut self.slices));
        let notes: Vec<String> = batch
            .kernel_names_missing
            .clone()
            .into_iter()
            .chain(self.sweep.is_none().then(|| NO_SWEEP.into()))
            .chain(self.controller.note())
            .chain(self.isolation_note())
            .collect();
        let probes = slices.iter_mut().flat_map(|slice| &mut slice.coverage.probes);
        for sampling in probes.filter(|probe| probe.name == Probe::Cpu.name() && !notes.is_empty())
        {
            let reasons: Vec<_> = sampling.reason.take().into_iter().chain(notes.clone()).collect();
            sampling.reason = Some(reasons.join("; "));
        }
        self.count_dropped("stacks", 0);
        batch.dropped.iter().for_each(|(cause, &count)| self.count_dropped(cause, count));

        if let incomplete @ 1.. = std::mem::take(&mut self.tables.incomplete) {
            self.count_dropped("incomplete_censuses", incomplete);
        }

        if let missed @ 1.. = std::mem::take(&mut self.filesystems.missed) {
            self.count_dropped("filesystem_readings", missed);
        }

        let earlier =
            std::mem::replace(&mut self.skipped_runs, self.attached.object.skipped_runs());
        if let skipped @ 1.. = self.skipped_runs.saturating_sub(earlier) {
            self.count_dropped("skipped_hooks", skipped);
        }

        let mut host = self.host.clone();
        host.facts.extend(batch.kernel_names_missing.map(|it| (fact::NO_KERNEL_NAMES.into(), it)));
        host.tables = self.tables.fullest.clone();
        host.tables.extend(self.filesystems.fullest());
        host.dentry_table = self.dentry_gauge.read().filter(|_| self.attached.runs(Probe::Dentry));
        if self.attached.runs(Probe::Mitigation) {
            host.facts.extend(host_mitigations::facts());
        }
        let kernel_caches = self.kernel_caches.read(host.dentry_table, &self.registry.layout);
        let dying_cgroups =
            if self.watches_memory() { dying::find(&self.registry) } else { Vec::new() };
        let mut ids: FxHashSet<CgroupId> =
            kernel_caches.iter().chain(&dying_cgroups).map(|&(id, _)| id).collect();
        ids.extend(slices.iter().flat_map(RawSlice::cgroups));
        let period_ns = 1_000_000_000 / u64::from(self.options.request.frequency);
        let chains = self.chains.of_window(&slices, period_ns, &self.attached);
        ids.extend(chains.iter().filter_map(|it| it.loader));
        let programs = self.programs.of_window(&slices);
        let (auditor, own_cgroup) = (self.programs.auditor(), self.programs.own_cgroup);
        ids.extend(programs.iter().filter_map(|it| it.holder).chain(auditor).chain(own_cgroup));
        let cgroups = ids.into_iter().map(|id| (id, self.registry.resolve(id))).collect();
        self.registry.expire();
        self.crowd = Crowd::default();
        let entries = slices.iter().flat_map(|slice| &slice.entries);
        let mut devices: BTreeSet<_> = entries.filter_map(|it| it.event.device()).collect();
        let (layout, is_agent) = (&self.registry.layout, self.options.continuous);
        let controls = self.settings.of_window((&slices, &cgroups), layout, is_agent);
        let io = layout.with_controller("blkio");
        let caps = io.filter(|_| self.attached.runs(Probe::Disk));
        let caps = caps.map(|io| caps::of_waiters(&slices, &cgroups, io)).unwrap_or_default();
        devices.extend(caps.iter().map(|cap| cap.device));
        let storage = self.devices.describe(devices);
        host.facts.extend(io.map(|io| {
            (fact::IO_CONTROLLER.into(), if io.number == 0 { "v2" } else { "v1" }.into())
        }));
        let duration_ns = slices.iter().map(|slice| slice.time.duration_ns).sum();
        Window {
            host,
            setup: Some(self.setup),
            slices,
            cgroups,
            kernel_caches,
            dying_cgroups,
            storage,
            caps,
            controls,
            chains,
            chains_are_hidden: !privileges::has(rustix::thread::CapabilitySet::NET_ADMIN),
            programs,
            auditor,
            own_cgroup,
            is_agents_own: self.options.continuous && self.programs.is_alone_there,
            sample_period_ns: period_ns,
            interrupt_ns: self.interrupt_cost.ns(),
            continuous: self.options.continuous,
            dropped: std::mem::take(&mut self.dropped),
            cost: self.meter.take(&self.attached.object, duration_ns, self.ledger.mapped_bytes()),
        }
    }
}
