//! Which counters the attached probes measure. The others are unknown, not zero.

use std::collections::BTreeMap;

use crate::probe::attached::Attached;
use crate::probe::catalog::{self, While};
use crate::probe::perf;
use crate::profile::Precision::{Estimate, Exact};
use crate::profile::counter::*;
use crate::profile::{Coverage, Probe};

/// `is_counted` is false for a perf event that never got a hardware counter.
pub fn now(attached: &Attached, is_counted: impl Fn(usize) -> bool) -> Coverage {
    let always = [BURSTS, BURSTS_NS, STACKS, STACKS_COMPLETE, FRAMES, FRAMES_NAMED];
    let mut measured = BTreeMap::from(always.map(|name| (name.into(), Exact)));
    for probe in Probe::all().filter(|&it| attached.runs(it)) {
        for &(when, precision, names) in catalog::about(probe).counts {
            let counts = match when {
                While::Running => true,
                While::Awake => attached.is_awake(probe),
                While::OnDemand => attached.spared_cpus.is_empty(),
                While::Attached(programs) => programs.iter().any(|it| attached.is_attached(it)),
            };
            measured.extend(names.iter().filter(|_| counts).map(|&name| (name.into(), precision)));
        }
    }
    for (_, sampler) in attached.counters.iter().enumerate().filter(|it| is_counted(it.0)) {
        let precision = if perf::is_counted_exactly(&sampler.event) { Exact } else { Estimate };
        measured.insert(sampler.event.name.clone(), precision);
    }
    Coverage { measured, probes: attached.states() }
}
