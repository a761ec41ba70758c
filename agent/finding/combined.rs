//! A neighbour that takes a little through each of several resources may take much in all.

use super::case::{Bar, name};
use super::{Finding, Severity};
use crate::profile::{Basis, Losses, Profile, Resource, total};
use crate::text::duration;

/// Makes a warning of the heaviest measured mention of each such pair.
pub fn raise(profile: &Profile, findings: &mut [Finding]) {
    super::worst_first(findings);
    for index in 0..findings.len() {
        let (heavier, [finding, ..]) = findings.split_at_mut(index) else { continue };
        let is_same_pair = |it: &Finding| {
            it.culprit == finding.culprit
                && finding.victims.iter().all(|victim| it.victims.contains(victim))
        };
        let is_warned = heavier.iter().any(|it| it.severity > Severity::Info && is_same_pair(it));
        if let Some(line) = (!is_warned).then(|| sum_in_words(profile, finding)).flatten() {
            finding.severity = Severity::Warning;
            finding.evidence.push(line);
        }
    }
}

fn sum_in_words(profile: &Profile, finding: &Finding) -> Option<String> {
    let ([victim], Severity::Info, Basis::Measured) =
        (&finding.victims[..], finding.severity, finding.basis)
    else {
        return None;
    };
    let victim = profile.workload_at(victim)?;
    let culprit = profile.workload_at(finding.culprit.as_ref()?).filter(|&it| it != victim)?;
    let mut parts = Losses::of_victim(profile, victim).suffered;
    parts.retain(|&(_, by), _| by == Some(culprit));
    let (own_ns, sum_ns) = (finding.lost_ns?, total(parts.values().copied()));
    let bar = if finding.resource == Some(Resource::Cpu) { Bar::FOR_A_CPU } else { Bar::LARGE };
    // A rule that has excused this loss by itself is not overruled by a trifle more.
    let adds_up = own_ns >= sum_ns / 3
        && !bar.is_reached(profile, victim, own_ns)
        && bar.severity(profile, victim, sum_ns) > Some(Severity::Info);
    parts.retain(|_, lost_ns| *lost_ns >= sum_ns / 20);
    let resources: Vec<&str> = parts.keys().map(|(resource, _)| resource.name()).collect();
    adds_up.then(|| {
        let (victim, culprit) = (name(profile, victim), name(profile, culprit));
        format!(
            "in all {victim} lost {} to {culprit}, through {}",
            duration(sum_ns),
            resources.join(", ")
        )
    })
}
