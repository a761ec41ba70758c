//! Which counters the attached probes measure. The others are unknown, not zero.

use std::collections::BTreeMap;

use crate::probe::attached::Attached;
use crate::probe::{catalog, perf};
use crate::profile::Precision::{Estimate, Exact};
use crate::profile::counter::*;
use crate::profile::{Coverage, Mode, Precision};

/// `counter_scales` has `None` for a perf event that never got a hardware counter.
pub fn now(attached: &Attached, counter_scales: &[Option<f64>]) -> Coverage {
    let mut measured = BTreeMap::new();
    let runs = |probe| attached.hooks_of(probe).is_some();
    let counts = |probe| runs(probe) && !attached.resting().contains(probe);
    let counts_lookups = counts("dentry")
        && attached.hooks_of("dentry").is_some_and(|hooks| hooks.mode != Mode::Tracepoint);
    let may_attach = attached.spared_cpus.is_empty();
    let counts_drains = catalog::DRAIN_COUNTERS.iter().any(|it| attached.is_attached(it));
    let fadvise = [FADVISE_CALLS, FADVISE_BYTES, FADVISE_NS, FADVISE_REDUNDANT, FADVISE_SMALL];
    let groups: [(bool, Precision, &[&str]); 11] = [
        (runs("cpu"), Exact, &[CPU_USER_NS, CPU_KERNEL_NS, CPU_IN_WAITS_NS]),
        (runs("cpu") && runs("mitigation"), Exact, &[SECCOMP_CPU_NS, SSBD_CPU_NS, STIBP_CPU_NS]),
        (counts("fadvise"), Exact, &fadvise),
        (counts_drains, Exact, &[LRU_DRAINS]),
        (counts_lookups, Exact, &[D_LOOKUPS]),
        (counts_lookups || (runs("dentry") && may_attach), Estimate, &[NEGATIVE_DENTRIES]),
        (counts("journal") || counts("writeback"), Exact, &[JOURNAL_BYTES]),
        (counts("disk"), Exact, &[DISK_REQUESTS, DISK_BYTES]),
        (counts("disk"), Estimate, &[DISK_LATE_NS, DISK_SERVICE_NS]),
        (runs("eviction") && may_attach, Estimate, &[REFAULT_BYTES]),
        (true, Exact, &[BURSTS, BURSTS_NS, STACKS, STACKS_COMPLETE, FRAMES, FRAMES_NAMED]),
    ];
    for (_, precision, names) in groups.into_iter().filter(|(runs, ..)| *runs) {
        measured.extend(names.iter().map(|&name| (name.into(), precision)));
    }
    for (sampler, _) in attached.counters.iter().zip(counter_scales).filter(|(_, it)| it.is_some())
    {
        let precision = if perf::is_counted_exactly(&sampler.event) { Exact } else { Estimate };
        measured.insert(sampler.event.name.clone(), precision);
    }
    Coverage { measured, probes: attached.states.clone() }
}
