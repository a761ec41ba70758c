//! Kernel time by stack, for the losses in which nobody waits, so that only CPU samples show them.

use std::collections::BTreeMap;

use super::books::Books;
use super::pools::Pool;
use super::wait::{Place, Wait};
use crate::raw::{CgroupId, CpuMode, Entry, Event, RawSlice, Stack};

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

/// Each cgroup's CPU time, by the scheduler's accounts, in which no sample could be taken.
pub fn unsampled(slice: &RawSlice, period_ns: u64) -> Vec<(CgroupId, u64)> {
    let mut left = slice.skipped_samples().saturating_mul(period_ns);
    let mut times = BTreeMap::<CgroupId, (u64, u64)>::new();
    for entry in slice.entries.iter().filter(|_| left > 0) {
        match entry.event {
            Event::Ran => times.entry(entry.cgroup).or_default().0 += entry.amount,
            Event::CpuSample { .. } => {
                times.entry(entry.cgroup).or_default().1 += entry.count * period_ns
            }
            _ => {}
        }
    }
    // Chance alone leaves a light workload a sample or two short.
    let lacks =
        times.into_iter().map(|(cgroup, (ran, sampled))| (cgroup, ran.saturating_sub(sampled)));
    let mut lacks = Vec::from_iter(lacks.filter(|it| it.1 > 3 * period_ns));
    lacks.sort_by_key(|it| std::cmp::Reverse(it.1));
    for (_, lack) in &mut lacks {
        *lack = left.min(*lack);
        left -= *lack;
    }
    lacks.retain(|it| it.1 > 0);
    lacks
}
