//! `hook-tax`: a workload's packets go through a long chain of firewall rules.

use super::case::Case;
use crate::profile::{Detail, Finding};
use crate::text::count;

pub fn describe(case: &Case) -> Finding {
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
