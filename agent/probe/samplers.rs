//! The per-CPU perf events behind the `cpu` and `counters` probes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use anyhow::{Result, anyhow};
use libbpf_rs::Link;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::event::Event;
use super::object::Object;
use super::{cpus, perf, privileges};

/// One event on every CPU that is watched.
pub struct Sampler {
    pub event: Event,
    program: &'static str,
    frequency: u32,
    cookie: u64,
    cpus: BTreeMap<u32, Attached>,
}

struct Attached {
    _link: Link,
    /// Kept for hardware events, which may have to share a counter.
    hardware: Option<File>,
    times: (u64, u64),
}

impl Sampler {
    pub fn start(
        object: &Object,
        program: &'static str,
        event: &Event,
        frequency: u32,
        cookie: u64,
        spared: &BTreeSet<u32>,
    ) -> Result<Self> {
        let mut sampler =
            Sampler { event: event.clone(), program, frequency, cookie, cpus: BTreeMap::new() };
        for cpu in cpus::online()?.into_iter().filter(|cpu| !spared.contains(cpu)) {
            sampler.open(object, cpu)?;
        }
        Ok(sampler)
    }

    /// Replaces any earlier event on this CPU.
    pub fn open(&mut self, object: &Object, cpu: u32) -> Result<()> {
        self.cpus.remove(&cpu);
        let is_hardware = self.event.kind != PERF_TYPE_SOFTWARE;
        let event = match perf::open_sampler(&self.event, self.frequency, cpu) {
            Err(error) if !is_hardware && perf::is_offline(&error) => return Ok(()),
            Err(_) if !cpus::online()?.contains(&cpu) => return Ok(()),
            opened => opened.map_err(|error| explain(&self.event, &error))?,
        };
        let hardware = is_hardware.then(|| event.try_clone()).transpose()?.map(File::from);
        let _link = perf::attach(&object.program(self.program)?, event, self.cookie)?;
        self.cpus.insert(cpu, Attached { _link, hardware, times: (0, 0) });
        Ok(())
    }

    /// What to multiply counts by for the time since the last call that the event spent waiting
    /// for a hardware counter. `None` if it never got one.
    pub fn take_scale(&mut self) -> Option<f64> {
        let (mut enabled, mut running) = (0, 0);
        for attached in self.cpus.values_mut() {
            let Some(times) = attached.hardware.as_ref().and_then(perf::read_times) else {
                continue;
            };
            enabled += times.0.saturating_sub(attached.times.0);
            running += times.1.saturating_sub(attached.times.1);
            attached.times = times;
        }
        multiplexing_scale(enabled, running)
    }
}

fn multiplexing_scale(enabled_ns: u64, running_ns: u64) -> Option<f64> {
    match (enabled_ns, running_ns) {
        (0, _) => Some(1.0),
        (_, 0) => None,
        _ => Some(enabled_ns as f64 / running_ns as f64),
    }
}

fn explain(event: &Event, error: &io::Error) -> anyhow::Error {
    let name = &event.name;
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => anyhow!("{}", privileges::perf_refusal()),
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) if !has_pmu() => anyhow!(
            "{name} is a hardware event, and this machine has no PMU (a virtual machine needs one \
             passed through); software events such as page-faults work"
        ),
        Some(libc::ENOENT | libc::EOPNOTSUPP) => {
            anyhow!("this CPU cannot sample {name}; see perf list")
        }
        Some(libc::EINVAL) if event.kind != PERF_TYPE_SOFTWARE => {
            anyhow!("the kernel refused to sample {name}; see perf list, or lower -F")
        }
        _ => anyhow!("cannot open the perf event {name}: {error}"),
    }
}

/// Whether the kernel knows a performance monitoring unit for the CPU's cores.
pub fn has_pmu() -> bool {
    let sources = std::fs::read_dir(cpus::EVENT_SOURCES).into_iter().flatten().flatten();
    let is_core = |name: &str| name.starts_with("cpu") || name.starts_with("armv");
    sources.into_iter().any(|source| source.file_name().to_str().is_some_and(is_core))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_scaled_for_multiplexing() {
        assert_eq!(multiplexing_scale(1000, 250), Some(4.0));
        assert_eq!(multiplexing_scale(0, 0), Some(1.0));
        assert_eq!(multiplexing_scale(1000, 0), None);
    }
}
