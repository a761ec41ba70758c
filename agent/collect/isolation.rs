//! Leaves isolated CPUs alone: no timer, no kprof thread, and no patching of the kernel's code or
//! merging of huge pages, which interrupt every CPU.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{
    CpuSet, disable_transparent_huge_pages, sched_getaffinity, sched_setaffinity,
    transparent_huge_pages_are_disabled,
};

use super::Options;
use crate::probe::cpus;

/// Also takes this thread, and so those that it starts, off them.
pub fn spare(options: &Options, online: &[u32]) -> BTreeSet<u32> {
    let mut isolated = cpus::isolated();
    isolated.retain(|cpu| online.contains(cpu) && !options.isolated_cpus);
    if let (false, Ok(allowed)) = (isolated.is_empty(), sched_getaffinity(None)) {
        // This fails where it was given no other CPU.
        let _ = sched_setaffinity(None, &without(allowed, &isolated));
        let _ = disable_transparent_huge_pages(true);
    }
    isolated
}

/// What `spare` changes, and a child would inherit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Inheritance {
    pub cpus: CpuSet,
    has_huge_pages: bool,
}

impl Inheritance {
    pub fn current() -> Self {
        let has_huge_pages = transparent_huge_pages_are_disabled() == Ok(false);
        Inheritance { cpus: sched_getaffinity(None).unwrap_or_default(), has_huge_pages }
    }

    pub fn pass_to(self, command: &mut Command) {
        let restore = move || {
            if self.has_huge_pages {
                disable_transparent_huge_pages(false)?;
            }
            Ok(sched_setaffinity(None, &self.cpus)?)
        };
        if self != Self::current() {
            // SAFETY: the closure makes only system calls, which is safe between fork and exec.
            unsafe { command.pre_exec(restore) };
        }
    }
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
