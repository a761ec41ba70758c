//! `ipi-storm`: another CPU keeps interrupting a workload with calls and TLB shootdowns.

use super::case::{Bar, Case, Harm, by_anyone_else, cases, is_host, rate};
use super::{Finding, Severity};
use crate::profile::{CALL_STORM_RATE, Profile, Resource};

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    // Outside a storm only the handlers are booked. The interrupt costs several times as much.
    let bar = Bar::new(0.02, 0.01);
    cases(profile, Resource::Ipi, bar, by_anyone_else).iter().map(describe).collect()
}

fn describe(case: &Case) -> Finding {
    let (victims, rate) = (case.victim_names(), rate(case.profile, case.events()));
    let summary = format!(
        "{} interrupted {victims} with {rate} cross-CPU calls a second, for at least {}",
        case.culprit_name(),
        case.time_lost()
    );
    let fix = "Have the sender do this less often: unmapping shared or kernel memory, membarrier, and \
               reading other CPUs' counters all interrupt other CPUs.";
    let mut finding =
        case.finding("ipi-storm", ("is interrupted in", "sends in"), summary, fix.into());
    let worst = &case.harms[0];
    if case.culprit.is_none() {
        // It may well be the victim's own threads.
        finding.severity = Severity::Info;
    } else if is_storm(case.profile, worst) {
        let is_large = Bar::LARGE.is_reached(case.profile, worst.victim, worst.total.lost_ns);
        finding.severity = if is_large { Severity::Critical } else { Severity::Warning };
    }
    finding
}

fn is_storm(profile: &Profile, Harm { victim, total, .. }: &Harm) -> bool {
    let ran_ns = profile.cpu_ns(*victim).filter(|_| !is_host(profile, *victim));
    ran_ns.is_some_and(|ran_ns| total.events as f64 >= CALL_STORM_RATE * ran_ns as f64 / 1e9)
}
