//! Leaves isolated CPUs alone: no timer, no kprof thread, and no patching of the kernel's code, which
//! interrupts every CPU.

use std::collections::BTreeSet;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::Options;
use crate::probe::cpus;

/// Also takes this thread, and so those that it starts, off them.
pub fn spare(options: &Options, online: &[u32]) -> BTreeSet<u32> {
    let mut isolated = cpus::isolated();
    isolated.retain(|cpu| online.contains(cpu) && !options.isolated_cpus);
    if let (false, Ok(allowed)) = (isolated.is_empty(), sched_getaffinity(None)) {
        // This fails where it was given no other CPU.
        let _ = sched_setaffinity(None, &without(allowed, &isolated));
    }
    isolated
}

pub fn without(mut cpus: CpuSet, spared: &BTreeSet<u32>) -> CpuSet {
    let spared = spared.iter().map(|&cpu| cpu as usize);
    spared.filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| cpus.unset(cpu));
    cpus
}

pub fn note(spared: &BTreeSet<u32>) -> Option<String> {
    let (first, more) = (spared.first()?, spared.len() - 1);
    let which = if more == 0 {
        format!("CPU {first} is")
    } else {
        format!("CPU {first} and {more} more are")
    };
    Some(format!(
        "{which} isolated and not sampled, and no hook is attached on demand; --isolated-cpus changes that"
    ))
}
