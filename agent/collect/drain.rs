//! Empties the programs' ledger into a slice's entries.

use super::samples::DepartureWeight;
use super::{Collector, crowd};
use crate::probe::decode::{Dropped, Meaning};
use crate::probe::ledger::Total;
use crate::raw::{Entry, Event, Party, Sighting};

impl Collector {
    /// Also acts on what the programs have to tell the collector itself.
    pub(super) fn drain_ledger(&mut self) -> (Vec<Entry>, Vec<DepartureWeight>) {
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
                Some(Meaning::Label { queue, text, is_suffix }) => {
                    self.queues.entry(queue).or_default()[usize::from(is_suffix)] = text
                }
                _ if key.has_overflowed() => {}
                Some(Meaning::Sign(sign)) => {
                    self.signals.sightings.push(Sighting { cgroup, sign, amount, count })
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
                Some(Meaning::Dropped(Dropped::Exchange)) => self.count_dropped("requests", count),
                Some(Meaning::Dropped(Dropped::Packet)) => {
                    self.count_dropped("packet_timings", count)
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

    pub(super) fn count_dropped(&mut self, cause: &str, count: u64) {
        *self.dropped.entry(cause.into()).or_default() += count;
    }

    pub(super) fn read_cgroup_changes(&mut self) {
        for (id, path) in self.cgroup_feed.take() {
            self.registry.update(id, path);
        }
    }
}
