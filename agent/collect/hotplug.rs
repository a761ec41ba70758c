//! Opens each CPU's perf events, which die when it goes offline.

use std::os::fd::AsRawFd;

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags};

use super::Collector;
use crate::probe::attached::Attached;
use crate::probe::cpus;
use crate::raw::Alert;

impl Collector {
    /// Fails quietly for a CPU that has gone; stacks lost on one that is back are counted.
    pub(super) fn reopen_cpu(&mut self, cpu: u32) {
        if self.attached.spared_cpus.contains(&cpu) {
            return;
        }
        let _ = self.open_stack_buffer(cpu);
        let Attached { cpu_sampler, counters, object, .. } = &mut self.attached;
        for sampler in cpu_sampler.iter_mut().chain(counters) {
            let _ = sampler.open(object, cpu);
        }
        self.host.cpus = cpus::online().map_or(self.host.cpus, |cpus| cpus.len() as u32);
        self.tell(Alert::Cpus(self.host.cpus));
    }

    pub(super) fn open_stack_buffer(&mut self, cpu: u32) -> Result<()> {
        for (map, event) in ["kprof_stacks", "kprof_exiting"].iter().zip(self.stacks.open_cpu(cpu)?)
        {
            let slots = self.attached.object.map(map)?;
            slots.update(&cpu.to_ne_bytes(), &event.as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(())
    }
}
