//! Perf events that run a BPF program, and the CPUs that they belong to.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};

use anyhow::{Context, Result};
use libbpf_rs::{Link, PerfEventOpts, ProgramMut};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use super::event::Event;

pub fn online_cpus() -> Result<Vec<u32>> {
    read_cpu_list("/sys/devices/system/cpu/online")
}

/// One more than the highest number that a CPU can ever have.
pub fn possible_cpus() -> Result<u32> {
    Ok(read_cpu_list("/sys/devices/system/cpu/possible")?.last().map_or(1, |last| last + 1))
}

fn read_cpu_list(path: &str) -> Result<Vec<u32>> {
    let list = fs::read_to_string(path).ok().and_then(|text| parse_cpu_list(&text));
    list.with_context(|| format!("cannot read {path}; mount sysfs at /sys"))
}

/// Reads `0-11,13-15`.
fn parse_cpu_list(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()? as u32..=last.parse::<u16>().ok()? as u32);
    }
    Some(cpus)
}

fn open(mut attributes: perf_event_attr, cpu: u32) -> io::Result<OwnedFd> {
    attributes.size = size_of::<perf_event_attr>() as u32;
    attributes.set_disabled(1);
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the attributes are initialised, state their own size, and outlive the call.
    let fd =
        unsafe { perf_event_open_sys::perf_event_open(&mut attributes, -1, cpu as i32, -1, flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nobody else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The event sits on one CPU, but its program runs on all.
pub fn open_tracepoint(id: u64) -> Result<OwnedFd> {
    let attributes =
        perf_event_attr { type_: sys::PERF_TYPE_TRACEPOINT, config: id, ..Default::default() };
    open(attributes, online_cpus()?[0]).context("the kernel refused a tracepoint event")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_may_have_holes_and_lack_cpu_zero() {
        assert_eq!(parse_cpu_list("1-3,6,8-9\n"), Some(vec![1, 2, 3, 6, 8, 9]));
        assert_eq!(parse_cpu_list(""), None);
        assert_eq!(parse_cpu_list("0-4294967295"), None);
    }
}
