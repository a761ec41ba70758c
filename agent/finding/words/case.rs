//! The lines of the ledger that one verdict about lost time rests on.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::discriminant;

use rustc_hash::FxHashSet;

use super::brief::{self, Side};
use super::names::{added_up, blamed, harm_line, is_group, most, name, names, time_lost};
use crate::finding::slowdown;
use crate::finding::toll::Standing;
use crate::profile::counter::tally;
use crate::profile::*;
use crate::text::{duration, percent};

const MAX_LISTED: usize = 3;
/// Where one leads to the next, the first says most about the cause. It leads a finding from this
/// share of the time that the heaviest has.
const CAUSE_FIRST: [[Resource; 2]; 5] = [
    [Resource::Daemon, Resource::Cpu],
    [Resource::Daemon, Resource::Throttle],
    [Resource::Journal, Resource::Disk],
    [Resource::Writeback, Resource::Disk],
    [Resource::Throttle, Resource::Cpu],
];
const LEADING_SHARE: f64 = 0.33;

/// One culprit's harm to all its victims.
pub struct Case<'a> {
    pub profile: &'a Profile,
    pub culprit: Option<WorkloadId>,
    pub severity: Severity,
    /// The one that the finding is named after.
    pub resource: Resource,
    /// What each victim lost on that: worst first, and never empty.
    pub harms: Vec<Blame>,
    /// On every resource.
    lines: Vec<&'a Blame>,
    /// What the culprit lost to itself meanwhile, where it has other victims.
    own_lines: Vec<&'a Blame>,
    culprit_name: String,
}

impl<'a> Case<'a> {
    pub fn of(
        profile: &'a Profile,
        (culprit, harm): (Option<WorkloadId>, Harm),
        victims: &[WorkloadId],
        severity: Severity,
    ) -> Option<Case<'a>> {
        let victims = FxHashSet::from_iter(victims.iter().copied());
        let bears_on_it = |Blame { cause, lost_ns, .. }: &&Blame| {
            let standing = Standing::of(cause);
            (cause.culprit, *lost_ns > 0) == (culprit, true)
                && victims.contains(&cause.victim)
                && Harm::of_loss(cause.resource, culprit.is_some()) == harm
                && (standing == Standing::Wrong
                    || standing == Standing::Remark && severity == Severity::Info)
        };
        let (mut own_lines, mut lines): (Vec<&Blame>, Vec<&Blame>) = profile
            .blame
            .iter()
            .filter(bears_on_it)
            .partition(|it| Some(it.cause.victim) == culprit);
        if lines.is_empty() {
            lines = std::mem::take(&mut own_lines);
        }
        let resource = leading(&lines)?;
        let mut harms = BTreeMap::<WorkloadId, Blame>::new();
        for line in lines.iter().filter(|it| it.cause.resource == resource) {
            harms
                .entry(line.cause.victim)
                .or_insert_with(|| Blame::new(0, line.cause.clone(), 0, 0))
                .add(line);
        }
        let mut harms = Vec::from_iter(harms.into_values());
        harms.sort_by_key(|it| Reverse((!is_group(profile, it.cause.victim), it.lost_ns)));
        let culprit_name = culprit.map_or("an unknown culprit".into(), |id| {
            blamed(profile, id, &View::Cause, Some(resource))
        });
        Some(Case { profile, culprit, severity, resource, harms, lines, own_lines, culprit_name })
    }

    /// The worst.
    pub fn victim(&self) -> WorkloadId {
        self.harms[0].cause.victim
    }

    pub fn lost_ns(&self) -> u64 {
        total(self.harms.iter().map(|harm| harm.lost_ns))
    }

    pub fn events(&self) -> u64 {
        total(self.harms.iter().map(|harm| harm.events))
    }

    /// Those on its own resource.
    pub fn lines(&self) -> impl Iterator<Item = &'a Blame> + Clone {
        self.lines.iter().copied().filter(|it| it.cause.resource == self.resource)
    }

    /// The value that has the most time, among the lines that have one.
    pub fn chief<K: Ord>(&self, value_of: impl Fn(&'a Detail) -> Option<K>) -> Option<K> {
        let weighed = self.lines().filter_map(|it| Some((value_of(&it.cause.detail)?, it.lost_ns)));
        added_up(weighed).into_iter().max_by_key(|&(_, lost_ns)| lost_ns).map(|(value, _)| value)
    }

    pub fn chief_detail(&self) -> Option<&'a Detail> {
        self.chief(|detail| (*detail != Detail::Folded).then_some(detail))
    }

    /// Among some of its lines, where one object accounts for most of those that have any.
    pub fn chief_object(&self, keep: impl Fn(&Detail) -> bool) -> Option<String> {
        let lines = self.lines().filter(|it| keep(&it.cause.detail));
        most(lines.filter_map(|it| Some((it.cause.detail.object()?, it.lost_ns))))
    }

    pub fn is_own_doing(&self) -> bool {
        self.culprit == Some(self.victim())
    }

    pub fn culprit_name(&self) -> &str {
        &self.culprit_name
    }

    pub fn victim_names(&self) -> String {
        names(self.profile, &Vec::from_iter(self.harms.iter().map(|harm| harm.cause.victim)))
    }

    pub fn time_lost(&self) -> String {
        time_lost(self.profile, self.lost_ns())
    }

    /// Each side's heaviest stack, with a third between them.
    pub fn stack_lines(&self, verbs: (&str, &str), between: Option<Side>) -> Vec<String> {
        let (victim, resource) = (self.victim(), Some(self.resource));
        let waits = Side {
            view: View::Wait,
            workload: victim,
            peer: self.culprit,
            resource,
            verb: verbs.0,
        };
        let causes = self.culprit.filter(|_| !verbs.1.is_empty());
        let causes = causes.map(|workload| Side {
            view: View::Cause,
            workload,
            peer: Some(victim),
            resource,
            verb: verbs.1,
        });
        brief::lines(self.profile, [waits].into_iter().chain(between).chain(causes))
    }

    /// The evidence begins with both sides' heaviest stacks, under these verbs, and the losses.
    pub fn finding(
        &self,
        id: &'static str,
        verbs: (&str, &str),
        summary: String,
        fix: String,
    ) -> Finding {
        let (resource, mut evidence) = (Some(self.resource), self.stack_lines(verbs, None));
        evidence
            .extend(self.harms.iter().take(MAX_LISTED).map(|harm| harm_line(self.profile, harm)));

        let path = |id: WorkloadId| self.profile.workload(id).identity.cgroup.clone();
        let on_any = self.harms.iter().chain(self.lines.iter().copied()).map(|it| it.cause.victim);
        let mut listed = FxHashSet::default();
        let inferred = self.lines().filter(|it| it.cause.basis == Basis::Inferred);
        let is_inferred = total(inferred.map(|it| it.lost_ns)) > self.lost_ns() / 2;
        // A minor line of another kind must not lend its object to the whole.
        let kind = self.chief_detail().map(discriminant);
        Finding {
            id: id.into(),
            severity: self.severity,
            culprit: self.culprit.map(path),
            victims: on_any.filter(|&id| listed.insert(id)).map(path).collect(),
            summary,
            evidence,
            fix,
            resource,
            basis: if is_inferred { Basis::Inferred } else { Basis::Measured },
            lost_ns: Some(self.lost_ns()),
            particulars: Particulars {
                object: self.chief_object(|it| Some(discriminant(it)) == kind),
                ..Particulars::default()
            },
        }
    }

    /// Adds what is the same for every resource: the rest of the incident, and what the victim felt.
    pub fn complete(&self, finding: &mut Finding) {
        let mut resources = Vec::from_iter(by_resource(&self.lines));
        resources.sort_by_key(|&(resource, lost_ns)| (resource != self.resource, Reverse(lost_ns)));
        for &(resource, lost_ns) in resources[1..].iter().filter(|it| it.1 >= self.lost_ns() / 10) {
            finding.evidence.push(format!(
                "another {} went on {}",
                duration(lost_ns),
                resource.about().words
            ));
        }
        let own = by_resource(&self.own_lines).into_iter().max_by_key(|it| it.1);
        finding.evidence.extend(own.zip(self.culprit).map(|((resource, lost_ns), id)| {
            format!(
                "{} was itself {} for {}, at a limit of its own",
                name(self.profile, id),
                resource.about().words,
                duration(lost_ns)
            )
        }));
        finding.evidence.extend(self.culprit.and_then(|id| members(self.profile.workload(id))));

        let listed = self.harms.iter().take(MAX_LISTED);
        finding.evidence.extend(listed.filter_map(|it| self.p99_line(it.cause.victim)));

        let it = &mut finding.particulars;
        let daemons =
            added_up(self.lines.iter().filter_map(|it| Some((it.cause.detail.via()?, it.lost_ns))));
        let chief =
            daemons.into_iter().max_by_key(|it| it.1).filter(|it| it.1 >= self.lost_ns() / 10);
        it.via = chief.map(|(cgroup, _)| cgroup.to_string());
        it.resources = resources
            .into_iter()
            .map(|(resource, lost_ns)| Through { resource, lost_ns })
            .collect();
        // A wait that outlasts its slice is booked in pieces, and counted as it ends.
        let mean = self.harms.iter().filter_map(|it| it.lost_ns.checked_div(it.events));
        let mean = mean
            .filter(|_| self.resource != Resource::Cpu)
            .map(|it| it.min(self.profile.duration_ns()));
        it.longest_stall_ns =
            self.lines.iter().map(|it| it.longest_ns).chain(mean).max().filter(|&it| it > 0);
    }

    fn p99_line(&self, id: WorkloadId) -> Option<String> {
        let service = self.profile.workload(id);
        let (name, now) = (&service.identity.name, service.response_times()?.p99_ns);
        let Some(&usual) = service.gauges.get(counter::gauge::USUAL_P99_NS) else {
            return Some(format!("the p99 of {name} was {}", duration(now)));
        };
        let felt = slowdown::of(self.profile, id, self.culprit).unwrap_or(1.0);
        (felt * usual as f64 <= slowdown::MISSED_STALLS * now as f64).then(|| {
            format!("the p99 of {name} went from {} to {}", duration(usual), duration(now))
        })
    }
}

fn by_resource(lines: &[&Blame]) -> BTreeMap<Resource, u64> {
    added_up(lines.iter().map(|it| (it.cause.resource, it.lost_ns)))
}

fn leading(lines: &[&Blame]) -> Option<Resource> {
    let sums = by_resource(lines);
    // At its own limit, to fill pages on a CPU is the other half of reclaiming them.
    let resource_of = |Cause { victim, culprit, resource, detail, .. }: &Cause| match detail {
        Detail::Eviction { on_cpu: true, .. }
            if *culprit == Some(*victim) && sums.contains_key(&Resource::Reclaim) =>
        {
            Resource::Reclaim
        }
        _ => *resource,
    };
    let sums = added_up(lines.iter().map(|it| (resource_of(&it.cause), it.lost_ns)));
    let (&heaviest, &most_ns) = sums.iter().max_by_key(|it| it.1)?;
    let causes = CAUSE_FIRST.iter().filter(|[_, effect]| *effect == heaviest);
    let causes = causes.filter_map(|[cause, _]| Some((*sums.get(cause)?, *cause)));
    let cause = causes.filter(|it| it.0 as f64 >= LEADING_SHARE * most_ns as f64).max();
    Some(cause.map_or(heaviest, |it| it.1))
}

/// Such as `the heaviest of them: job-3 (12%), job-7 (9.0%)`.
fn members(culprit: &Workload) -> Option<String> {
    let members = culprit.tallies.get(tally::MEMBERS).filter(|it| it.len() > 1)?;
    let whole = total(members.values().copied()).max(1) as f64;
    let mut named = Vec::from_iter(members.iter().filter(|(name, _)| *name != reduce::OTHER));
    named.sort_by_key(|&(_, ns)| Reverse(ns));
    let heaviest = named
        .iter()
        .take(MAX_LISTED)
        .map(|&(name, &ns)| format!("{name} ({})", percent(ns as f64 / whole)));
    Some(format!("the heaviest of them: {}", Vec::from_iter(heaviest).join(", ")))
}
