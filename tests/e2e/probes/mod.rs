//! Each probe against ground truth from the kernel's own accounts or from the workload itself.
//! These run on the host and in every guest.

mod counters;
mod cpu;
mod dentry;
mod fadvise;
mod file_locks;
mod holders;
mod locks;
mod missed;
mod sched;
mod stalls;

use crate::support::*;

/// The `--tier` values and their modes that must work here.
fn tiers() -> Vec<(&'static str, &'static str)> {
    let mut tiers = vec![("tracepoint", "tracepoint"), ("sys-enter", "tracepoint")];
    tiers.extend(expects_fentry().then_some(("fentry", "fentry")));
    tiers.extend(guest().map(|_| ("kprobe", "kprobe")));
    tiers
}
