//! `hook-tax`: a workload runs code that another put on its way through the kernel.

use super::case::Case;
use crate::profile::{Detail, Finding, Hook};
use crate::text::count;

pub fn describe(case: &Case) -> Finding {
    let Some(Detail::Hook(hook)) = case.chief_detail() else { return of_rules(case) };
    let holder = case.culprit_name();
    let (whose, fix) = match (hook, case.culprit) {
        (Hook::Kprof, _) => (String::new(), "Run kprof without --exact, or with fewer --probes or a lower --max-overhead.".into()),
        (Hook::Seccomp, _) => (String::new(), "No neighbour is at fault. The kernel skips the filter for calls that are allowed whatever their arguments, so test fewer arguments, or make fewer calls.".into()),
        (Hook::Audit, culprit) => (
            culprit.map_or(", whose loader was not seen".into(), |_| format!(", which {holder} loaded")),
            "List them with auditctl -l. Name the system calls in each rule in place of -S all, and put a never rule for this workload's user first.".into(),
        ),
        (Hook::Bpf { .. }, Some(_)) => (
            format!(", which {holder} holds"),
            format!("Have {holder} return early for the cgroups that it need not watch, or hook fewer events. A limit on it does not help: its program runs in the victim."),
        ),
        (Hook::Bpf { .. }, None) => (", whose holder is not known".into(), "Find its holder with bpftool prog show, and detach or narrow it.".into()),
    };
    let summary = format!("{} lost {} in {hook}{whose}", case.victim_names(), case.time_lost());
    let verb = if matches!(hook, Hook::Kprof | Hook::Seccomp) { "" } else { "runs in" };
    case.finding("hook-tax", ("meets it in", verb), summary, fix)
}

fn of_rules(case: &Case) -> Finding {
    let chain =
        case.chief(|it| if let Detail::Rules { chain, .. } = it { chain.as_ref() } else { None });
    let rules = chain.map_or("firewall rules that kprof cannot list".into(), |it| {
        format!("the {} firewall rules of the chain {}", count(it.rules.into()), it.name)
    });
    let loader = match case.culprit {
        Some(_) => format!("which {} loaded", case.culprit_name()),
        None => "whose loader was not seen".into(),
    };
    let summary = format!("{} lost {} in {rules}, {loader}", case.victim_names(), case.time_lost());
    let fix = "Match with one set or verdict map in place of a rule for each address, or accept established connections in the chain's first rule.";
    case.finding("hook-tax", ("sends from", "loaded them in"), summary, fix.into())
}
