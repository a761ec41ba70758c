//! What the rules about lost time share: who harmed whom, and how badly.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::brief::{self, Side};
use super::{Finding, Severity};
use crate::profile::*;
use crate::text::{bytes, count, duration, percent};

pub const MAX_CASES: usize = 20;
const MAX_LISTED_VICTIMS: usize = 3;

/// What a loss must reach to be a warning. Two fifths of it is worth a mention, and four times it
/// is critical.
#[derive(Clone, Copy)]
pub struct Bar {
    /// As a share of the time that the victim ran or spent on its own I/O.
    pub of_running: f64,
    /// As a share of the recording, so that an idle workload's one wait raises nothing.
    pub of_recording: f64,
    /// In place of `of_running`, for a loss that is too slow a drip to reach `of_recording`.
    of_running_in_drip: f64,
}

impl Bar {
    pub const USUAL: Bar = Bar::new(0.25, 0.05);
    /// As high as any rule's: a loss that reaches this matters whatever it is.
    pub const LARGE: Bar = Bar::new(0.25, 0.15);

    /// Over minutes, short waits for a CPU add up to a quarter of the running on a host with room to
    /// spare. So there they must make the victim 1.5 times slower.
    pub const FOR_A_CPU: Bar = Bar { of_running_in_drip: 0.5, ..Bar::LARGE };

    pub const fn new(of_running: f64, of_recording: f64) -> Bar {
        Bar { of_running, of_recording, of_running_in_drip: of_running }
    }

    /// How many times over a loss reaches this bar.
    fn times(self, profile: &Profile, victim: WorkloadId, lost_ns: u64) -> f64 {
        // In a very short recording, a few milliseconds prove nothing.
        let recording = profile.duration_ns().max(1_000_000_000) as f64;
        // A loss that keeps up for minutes is no stray wait, and needs a fifth of the share.
        let shortened = recording.min(60e9).max(recording / 5.0);
        let own_io_ns = profile.counter(victim, counter::DISK_SERVICE_NS);
        let running = total([profile.cpu_ns(victim), own_io_ns].into_iter().flatten()) as f64;
        let steady = (running * self.of_running).max(recording * self.of_recording);
        let drip = (running * self.of_running_in_drip).max(shortened * self.of_recording);
        lost_ns as f64 / steady.min(drip)
    }

    pub fn is_reached(self, profile: &Profile, victim: WorkloadId, lost_ns: u64) -> bool {
        self.times(profile, victim, lost_ns) >= 1.0
    }

    pub fn severity(self, profile: &Profile, victim: WorkloadId, lost_ns: u64) -> Option<Severity> {
        let severity = match self.times(profile, victim, lost_ns) {
            4.0.. => Severity::Critical,
            1.0.. => Severity::Warning,
            0.4.. => Severity::Info,
            _ => return None,
        };
        Some(match victim {
            _ if is_host(profile, victim) => Severity::Info,
            // Its loss is the sum of many that were each too light to keep.
            _ if is_group(profile, victim) => severity.min(Severity::Warning),
            _ => severity,
        })
    }
}

pub struct Harm {
    pub victim: WorkloadId,
    pub severity: Severity,
    pub total: Blame,
    inferred_ns: u64,
}

/// One culprit's harm to all its victims through one thing.
pub struct Case<'a, L = ()> {
    pub profile: &'a Profile,
    pub resource: Resource,
    pub culprit: Option<WorkloadId>,
    culprit_name: String,
    /// What the rule grouped the ledger's lines by.
    pub label: L,
    /// Worst first, and never empty.
    pub harms: Vec<Harm>,
}

/// The culprit and the label of a case.
pub type Heading<L = ()> = (Option<WorkloadId>, L);

/// The cases on one resource, worst first. `sort` puts a line under a heading, or leaves it out.
/// A workload that harms itself is a case apart from the same workload harming others.
pub fn cases<'a, L: Clone + Ord + Hash>(
    profile: &'a Profile,
    resource: Resource,
    bar: Bar,
    sort: impl Fn(&'a Cause) -> Option<Heading<L>>,
) -> Vec<Case<'a, L>> {
    let mut totals: FxHashMap<(Heading<L>, WorkloadId), (Blame, u64)> = FxHashMap::default();
    for line in profile.blame.iter().filter(|line| line.cause.resource == resource) {
        let Some(heading) = sort(&line.cause) else { continue };
        let key = (heading, line.cause.victim);
        let (sum, inferred_ns) =
            totals.entry(key).or_insert_with(|| (Blame::new(0, line.cause.clone(), 0, 0), 0));
        sum.add(line);
        if line.cause.basis == Basis::Inferred {
            *inferred_ns = inferred_ns.saturating_add(line.lost_ns);
        }
    }

    // Threads that queue for a CPU behind each other would all wait behind the same neighbour, which
    // makes their workload no more of a victim.
    let mut own_queue = FxHashMap::<WorkloadId, f64>::default();
    for Blame { cause, lost_ns, .. } in profile.blame.iter().filter(|_| resource == Resource::Cpu) {
        if (cause.resource, cause.culprit) == (resource, Some(cause.victim)) {
            *own_queue.entry(cause.victim).or_default() += *lost_ns as f64;
        }
    }
    let plight = |id, lost_ns| {
        let queued = own_queue.get(&id).zip(profile.cpu_ns(id));
        bar.times(profile, id, lost_ns)
            / queued.map_or(1.0, |(ns, ran)| 1.0 + ns / ran.max(1) as f64)
    };
    let mut cases: BTreeMap<_, Vec<Harm>> = BTreeMap::new();
    for (&((culprit, ref label), victim), (total, inferred_ns)) in &totals {
        let Some(severity) = bar.severity(profile, victim, total.lost_ns) else { continue };
        // In a fight, the one who suffers far more is not also the other's culprit.
        let suffered = culprit.filter(|&it| it != victim).and_then(|culprit| {
            let (reverse, _) = totals.get(&((Some(victim), label.clone()), culprit))?;
            Some(plight(culprit, reverse.lost_ns))
        });
        if suffered.is_none_or(|suffered| suffered < 2.0 * plight(victim, total.lost_ns)) {
            let harm = Harm { victim, severity, total: total.clone(), inferred_ns: *inferred_ns };
            cases.entry((culprit, label, culprit == Some(victim))).or_default().push(harm);
        }
    }
    let mut cases: Vec<Case<L>> = (cases.into_iter())
        .map(|((culprit, label, _), mut harms)| {
            harms.sort_by_key(|&Harm { victim, severity, ref total, .. }| {
                (Reverse((severity, !is_group(profile, victim), total.lost_ns)), victim)
            });
            // A warning does not take in those who were barely touched.
            let least = harms[0].severity.min(Severity::Warning);
            harms.retain(|harm| harm.severity >= least);
            let culprit_name = culprit.map_or("an unknown culprit".into(), |id| {
                blamed(profile, id, &View::Cause, Some(resource))
            });
            Case { profile, resource, culprit, culprit_name, label: label.clone(), harms }
        })
        .collect();
    cases.sort_by_key(|case| Reverse((case.harms[0].severity, case.lost_ns())));
    cases.truncate(MAX_CASES);
    cases
}

/// For rules that make one case of each culprit's lines.
pub fn by_neighbour(cause: &Cause) -> Option<Heading> {
    cause.culprit.is_some_and(|culprit| culprit != cause.victim).then_some((cause.culprit, ()))
}

/// The same, with a case for the lines that have no culprit.
pub fn by_anyone_else(cause: &Cause) -> Option<Heading> {
    (cause.culprit != Some(cause.victim)).then_some((cause.culprit, ()))
}

/// The root cgroup is whatever belongs to no workload.
pub fn is_host(profile: &Profile, id: WorkloadId) -> bool {
    profile.workload(id).identity.cgroup == "/"
}

fn is_group(profile: &Profile, id: WorkloadId) -> bool {
    reduce::is_group(&profile.workload(id).identity.cgroup)
}

pub fn name(profile: &Profile, id: WorkloadId) -> &str {
    &profile.workload(id).identity.name
}

/// A culprit's name. Nobody can act on the host as a whole, so it goes by its process in that view.
/// So does kprof itself, wherever it was started.
pub fn blamed<'a>(
    profile: &'a Profile,
    id: WorkloadId,
    view: &View,
    resource: Option<Resource>,
) -> String {
    let is_its = |it: &&Sample| {
        (it.origin.workload, &it.origin.view) == (id, view)
            && resource.is_none_or(|_| it.origin.resource == resource)
    };
    let stacks = profile.samples.iter().filter(is_its);
    // Its helpers are called kprof-helper.
    let program = |process: &'a str| {
        process.strip_suffix("-helper").filter(|&it| it == "kprof").unwrap_or(process)
    };
    let process = most(stacks.map(|it| (program(&it.origin.process), it.value)));
    let name = name(profile, id);
    match process.filter(|it| !it.starts_with(['[', '('])) {
        Some(process) if is_host(profile, id) => format!("{process} on the host"),
        Some("kprof") if !name.contains("kprof") => format!("kprof in {name}"),
        _ => name.into(),
    }
}

/// The one that has over half of the weight.
fn most<K: Ord>(weighed: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = BTreeMap::<K, u64>::new();
    for (key, weight) in weighed {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    let half = total(sums.values().copied()) / 2;
    sums.into_iter().find(|&(_, sum)| sum > half).map(|(key, _)| key)
}

/// Such as `api`, or `api and 2 others`. How many a folded group stands for is not known.
pub fn names(profile: &Profile, ids: &[WorkloadId]) -> String {
    if ids.iter().any(|&id| is_group(profile, id)) {
        let first = ids.iter().find(|&&id| !is_group(profile, id));
        return first.map_or("some minor workloads".into(), |&id| {
            format!("{} and others", name(profile, id))
        });
    }
    match *ids {
        [] => "nobody".into(),
        [only] => name(profile, only).into(),
        [first, second] => format!("{} and {}", name(profile, first), name(profile, second)),
        [first, ..] => format!("{} and {} others", name(profile, first), ids.len() - 1),
    }
}

/// The label with the largest total in one of a workload's tallies.
pub fn most_tallied<'a>(profile: &'a Profile, id: WorkloadId, tally: &str) -> Option<&'a str> {
    let labels = profile.workload(id).tallies.get(tally)?;
    let named = labels.iter().filter(|(label, _)| *label != reduce::OTHER);
    named.max_by_key(|(_, total)| **total).map(|(label, _)| label.as_str())
}

/// Such as `its memory limit of 32.0 MiB`.
pub fn own_memory_limit(profile: &Profile, id: WorkloadId) -> String {
    let limit = profile.workload(id).gauges.get(counter::gauge::MEMORY_LIMIT_BYTES);
    limit.map_or("its memory limit".into(), |&size| format!("its memory limit of {}", bytes(size)))
}

/// A count over the whole profile, as so many a second.
pub fn rate(profile: &Profile, total: u64) -> String {
    count(profile.per_second(total).round() as u64)
}

/// Such as `3.2 s of 4.0 s`. Threads together can lose more than that.
pub fn time_lost(profile: &Profile, lost_ns: u64) -> String {
    let joint = if lost_ns <= profile.duration_ns() { "of" } else { "of thread time in" };
    format!("{} {joint} {}", duration(lost_ns), duration(profile.duration_ns()))
}

/// What a loss means to its victim.
pub fn harm_line(profile: &Profile, Blame { cause, lost_ns, events, .. }: &Blame) -> String {
    let mut line = format!("{} lost {}", name(profile, cause.victim), duration(*lost_ns));
    if *events > 0 {
        line += &format!(" in {} event{}", count(*events), if *events == 1 { "" } else { "s" });
    }
    if let Some(busy_ns) = Losses::of_victim(profile, cause.victim).busy_ns(profile, cause.victim) {
        let share = percent(*lost_ns as f64 / busy_ns.max(*lost_ns).max(1) as f64);
        line += &format!(": {share} of the time that it had work to do");
    }
    line
}

impl<L> Case<'_, L> {
    pub fn lost_ns(&self) -> u64 {
        total(self.harms.iter().map(|harm| harm.total.lost_ns))
    }

    pub fn events(&self) -> u64 {
        total(self.harms.iter().map(|harm| harm.total.events))
    }

    /// The ledger's lines on this resource between the culprit and the victims.
    pub fn lines(&self) -> impl Iterator<Item = &Blame> {
        let victims: FxHashSet<WorkloadId> = self.harms.iter().map(|harm| harm.victim).collect();
        self.profile.blame.iter().filter(move |Blame { cause, .. }| {
            (cause.resource, cause.culprit) == (self.resource, self.culprit)
                && victims.contains(&cause.victim)
        })
    }

    /// The one with the most time.
    pub fn chief_detail(&self) -> Option<&Detail> {
        let mut totals = BTreeMap::<&Detail, u64>::new();
        for line in self.lines() {
            let sum = totals.entry(&line.cause.detail).or_default();
            *sum = sum.saturating_add(line.lost_ns);
        }
        totals.remove(&Detail::Folded);
        totals.into_iter().max_by_key(|&(_, lost_ns)| lost_ns).map(|(detail, _)| detail)
    }

    /// Among some of its lines, where one object accounts for most of those that have any.
    pub fn chief_object(&self, keep: impl Fn(&Cause) -> bool) -> Option<String> {
        most(
            self.lines()
                .filter(|it| keep(&it.cause))
                .filter_map(|it| Some((it.cause.detail.object()?, it.lost_ns))),
        )
    }

    pub fn is_own_doing(&self) -> bool {
        self.culprit == Some(self.harms[0].victim)
    }

    pub fn culprit_name(&self) -> &str {
        &self.culprit_name
    }

    pub fn victim_names(&self) -> String {
        names(self.profile, &Vec::from_iter(self.harms.iter().map(|harm| harm.victim)))
    }

    pub fn time_lost(&self) -> String {
        time_lost(self.profile, self.lost_ns())
    }

    /// The evidence begins with both sides' heaviest stacks, under these verbs, and the losses.
    pub fn finding(
        &self,
        id: &'static str,
        verbs: (&str, &str),
        summary: String,
        fix: String,
    ) -> Finding {
        let (victim, resource) = (self.harms[0].victim, Some(self.resource));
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
        let mut evidence = brief::lines(self.profile, [waits].into_iter().chain(causes));
        let worst = self.harms.iter().take(MAX_LISTED_VICTIMS);
        evidence.extend(worst.map(|harm| harm_line(self.profile, &harm.total)));
        let path = |id: WorkloadId| self.profile.workload(id).identity.cgroup.clone();
        let inferred_ns = total(self.harms.iter().map(|harm| harm.inferred_ns));
        Finding {
            id: id.into(),
            severity: self.harms[0].severity,
            culprit: self.culprit.map(path),
            victims: self.harms.iter().map(|harm| path(harm.victim)).collect(),
            summary,
            evidence,
            fix,
            resource,
            basis: if inferred_ns > self.lost_ns() / 2 { Basis::Inferred } else { Basis::Measured },
            lost_ns: Some(self.lost_ns()),
            particulars: Particulars {
                object: self.chief_object(|_| true),
                ..Particulars::default()
            },
        }
    }
}
