//! `ipi-storm`: another CPU keeps interrupting a workload with calls and TLB shootdowns.

use super::case::Case;
use super::names::rate;
use crate::profile::Finding;

pub fn describe(case: &Case) -> Finding {
    let (victims, rate) = (case.victim_names(), rate(case.profile, case.events()));
    let summary = format!(
        "{} interrupted {victims} with {rate} cross-CPU calls a second, for at least {}",
        case.culprit_name(),
        case.time_lost()
    );
    let fix = "Have the sender do this less often: unmapping shared or kernel memory, membarrier, and \
               reading other CPUs' counters all interrupt other CPUs.";
    case.finding("ipi-storm", ("is interrupted in", "sends in"), summary, fix.into())
}
