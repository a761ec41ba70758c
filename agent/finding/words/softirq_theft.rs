//! `softirq-theft`: deferred interrupt work runs on a workload's time, and is billed to it.

use super::case::Case;
use crate::profile::Finding;

pub fn describe(case: &Case) -> Finding {
    let (victims, culprit, time) = (case.victim_names(), case.culprit_name(), case.time_lost());
    let (summary, fix) = match case.culprit {
        Some(_) => (
            format!("softirq work for {culprit} took {time} from {victims}"),
            format!("Limit the packet or I/O rate of {culprit}, or steer its interrupts (IRQ affinity, RPS) away from the CPUs of {victims}."),
        ),
        None => (
            format!("softirq work of no known workload took {time} from {victims}"),
            "See what [softirq] runs in the host's cpu view, and steer it (IRQ affinity, RPS) to other CPUs.".into(),
        ),
    };
    case.finding("softirq-theft", ("is interrupted in", "runs in"), summary, fix)
}
