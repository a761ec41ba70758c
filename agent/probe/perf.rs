//! Perf events that run a BPF program, or only count.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use libbpf_rs::{Link, PerfEventOpts, ProgramMut};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::cpus;
use super::event::Event;

fn open(mut attributes: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attributes.set_disabled(1);
    open_in(None, attributes, cpu)
}

fn open_in(
    cgroup: Option<&File>,
    mut attributes: perf_event_attr,
    cpu: u32,
) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    let (scope, flag) = cgroup.map_or((-1, 0), |it| (it.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP));
    let flags = (sys::PERF_FLAG_FD_CLOEXEC | flag).into();
    // SAFETY: the attributes are initialised, state their own size, and outlive the call.
    let fd = unsafe {
        perf_event_open_sys::perf_event_open(&mut attributes, scope, cpu as i32, -1, flags)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nobody else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// What a software event gets on a CPU that is on its way out, even while that is listed as online.
pub fn is_offline(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENODEV)
}

/// The event sits on one CPU, but its program runs on all.
pub fn open_tracepoint(id: u64) -> Result<OwnedFd> {
    let (online, isolated) = (cpus::online()?, cpus::isolated());
    let cpu = *online.iter().find(|cpu| !isolated.contains(cpu)).unwrap_or(&online[0]);
    let attributes =
        perf_event_attr { type_: sys::PERF_TYPE_TRACEPOINT, config: id, ..Default::default() };
    open(attributes, cpu).context("the kernel refused a tracepoint event")
}

/// An event that overflows about `frequency` times a second. Software events that count things
/// overflow every time instead, which is cheap for them and makes their totals exact.
pub fn open_sampler(event: &Event, frequency: u32, cpu: u32) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        type_: event.kind,
        config: event.config,
        sample_type: sys::PERF_SAMPLE_PERIOD.into(),
        read_format: (sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING)
            .into(),
        ..Default::default()
    };
    if is_counted_exactly(event) {
        attributes.__bindgen_anon_1.sample_period = 1;
    } else if event.kind == sys::PERF_TYPE_SOFTWARE {
        attributes.__bindgen_anon_1.sample_period = 1_000_000_000 / u64::from(frequency);
    } else {
        attributes.__bindgen_anon_1.sample_freq = frequency.into();
        attributes.set_freq(1);
        // Older kernels do not know this way to name a PMU, and choose one by the CPU.
        if let Some(pmu) = cpus::hybrid_pmu(cpus::EVENT_SOURCES.as_ref(), cpu) {
            let config = event.config | u64::from(pmu) << sys::PERF_PMU_TYPE_SHIFT;
            return open(perf_event_attr { config, ..attributes }, cpu)
                .or_else(|_| open(attributes, cpu));
        }
    }
    open(attributes, cpu)
}

pub fn is_counted_exactly(event: &Event) -> bool {
    let clocks = [sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
    event.kind == sys::PERF_TYPE_SOFTWARE && !clocks.contains(&event.config)
}

/// Attaches and enables. The link owns the event from then on.
pub fn attach(program: &ProgramMut, event: OwnedFd, cookie: u64) -> Result<Link> {
    let options = PerfEventOpts { cookie, ..Default::default() };
    let link = program.attach_perf_event_with_opts(event.as_raw_fd(), options)?;
    let _closed_by_the_link = event.into_raw_fd();
    Ok(link)
}

/// For how long an event has been enabled, and for how long it really had a hardware counter.
pub fn read_times(mut event: &File) -> Option<(u64, u64)> {
    let mut words = [0u64; 3];
    event.read_exact(bytemuck::cast_slice_mut(&mut words)).ok()?;
    Some((words[1], words[2]))
}

/// Counts one event for a cgroup and those beneath it, on every CPU.
pub struct CgroupCounter(Vec<File>);

impl CgroupCounter {
    pub fn open(cgroup: &Path, (kind, config): (u32, u64)) -> Result<Self> {
        let cgroup = File::open(cgroup)?;
        let mut attributes = perf_event_attr { type_: kind, config, ..Default::default() };
        // Spinning for a kernel lock is no progress.
        attributes.set_exclude_kernel((kind == sys::PERF_TYPE_HARDWARE).into());
        let on_cpu = |cpu| Ok(open_in(Some(&cgroup), attributes, cpu)?.into());
        Ok(CgroupCounter(cpus::online()?.into_iter().map(on_cpu).collect::<Result<_>>()?))
    }

    pub fn read(&self) -> io::Result<u64> {
        let on_cpu = |mut event: &File| {
            let mut count = [0; 8];
            event.read_exact(&mut count).map(|()| u64::from_ne_bytes(count))
        };
        self.0.iter().map(on_cpu).sum()
    }
}
