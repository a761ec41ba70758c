//! Kernel time by stack, for the losses in which nobody waits, so that only CPU samples show them.

use super::books::Books;
use super::pools::Pool;
use super::wait::{Place, Wait};
use crate::raw::{CpuMode, Entry, Event, RawSlice, Stack};

/// A target's own time in the kernel, on one stack, that no timed wait has booked.
pub struct KernelTime<'a> {
    pub stack: &'a Stack,
    /// All of that time, as if it were lost.
    pub wait: Wait<'a>,
}

pub fn kernel_time<'a>(books: &mut Books<'a>, slice: &RawSlice) -> Vec<KernelTime<'a>> {
    let mut times = Vec::new();
    for &Entry { cgroup, event, count, .. } in &slice.entries {
        let Event::CpuSample { mode: CpuMode::Kernel | CpuMode::KernelInPause, .. } = event else {
            continue;
        };
        let Some(victim) = books.victim(cgroup) else { continue };
        for (stack, samples) in books.spread_count(&[Pool::Exact(cgroup, event)], count) {
            let (lost_ns, place) = (samples * books.window.sample_period_ns, Place::At(stack));
            let wait = Wait { cgroup, victim, event, lost_ns, events: 0, place };
            times.extend(stack.map(|stack| KernelTime { stack, wait }));
        }
    }
    times
}
