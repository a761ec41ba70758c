//! What a profile that is saved for some workloads may show of the others.

use rustc_hash::FxHashSet;

use super::counter::tally;
use super::*;

impl Profile {
    /// The first `subjects` workloads stay whole. The others keep their names and totals, and the
    /// stacks that one of the findings rests on, or `of_every_line` those of any line of the ledger.
    pub fn keep_only_evidence(
        &mut self,
        subjects: usize,
        findings: &[Finding],
        of_every_line: bool,
    ) {
        let mut evidence = FxHashSet::default();
        for finding in findings {
            for id in self.workloads_at(finding.cgroups()) {
                evidence.extend(finding.resources().map(|it| (id, Some(it))));
                evidence.extend(finding.particulars.table.map(|_| (id, None)));
            }
            let via = finding.particulars.via.as_ref().and_then(|it| self.workload_at(it));
            evidence.extend(via.map(|id| (id, Some(Resource::Daemon))));
        }
        let resource_of = |origin: &Origin| match &origin.view {
            View::Wait | View::Cause | View::Via => Some(origin.resource),
            View::Denied | View::Growth => Some(None),
            view => Resource::ALL
                .iter()
                .find(|it| it.about().culprit_view == view.name())
                .map(|&it| Some(it)),
        };
        self.samples.retain(|Sample { origin, .. }| {
            (origin.workload as usize) < subjects
                || of_every_line && origin.resource.is_some()
                || resource_of(origin).is_some_and(|it| evidence.contains(&(origin.workload, it)))
        });
        let parties: FxHashSet<WorkloadId> = evidence.iter().map(|&(id, _)| id).collect();
        for (id, workload) in (0..).zip(&mut self.workloads).skip(subjects) {
            let is_party = parties.contains(&id);
            workload
                .tallies
                .retain(|name, _| is_party && tally::DESCRIPTIVE.contains(&name.as_str()));
            workload.stack_hints.clear();
        }
        self.counts.retain(|it| (it.workload as usize) < subjects || it.measure.label.is_none());
        // What a neighbour waited for is its own business, unless a finding says so.
        for Blame { cause, .. } in &mut self.blame {
            let is_told = evidence.contains(&(cause.victim, Some(cause.resource)));
            if cause.victim as usize >= subjects && !is_told {
                cause.detail = Detail::Folded;
            }
        }
        *self = std::mem::take(self).without_unused_stacks();
    }
}
