//! The metrics that are labelled by workload, and so have to be bounded.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use strum::VariantArray;

use super::exposition::Exposition;
use super::responses::Responses;
use super::series::{Labels, Series};
use crate::export::offenders::{self, Offender};
use crate::finding::{Finding, Sides};
use crate::profile::{
    Basis, Identity, Process, Profile, Resource, Role, Severity, Table, View, WorkloadId, counter,
};

const MAX_LOST_SERIES: usize = 1000;
const MAX_COUNTER_SERIES: usize = 500;
const MAX_FINDING_SERIES: usize = 200;
const MAX_INFO_SERIES: usize = 1000;
const MAX_OWNER_SERIES: usize = 200;
const LEAST_RECENT_LOSS_NS: u64 = 100_000_000;
const MAX_EVENTS: usize = 32;
const MAX_LABEL_BYTES: usize = 512;
const OTHER: &str = "(other)";

/// A workload's counter, its metric, and the help text.
const COUNTERS: [(&str, &str, &str); 12] = [
    (counter::CPU_USER_NS, "cpu_user_seconds", "CPU time in user space."),
    (counter::CPU_KERNEL_NS, "cpu_kernel_seconds", "CPU time in the kernel."),
    (counter::FADVISE_CALLS, "fadvise_calls", "Calls of posix_fadvise."),
    (counter::FADVISE_REDUNDANT, "fadvise_redundant_calls", "Calls that covered nothing new."),
    (counter::LRU_DRAINS, "lru_drains", "Drains of every CPU's LRU lists."),
    (counter::D_LOOKUPS, "dentry_lookups", "Look-ups in the dentry hash table."),
    (counter::NEGATIVE_DENTRIES, "negative_dentries", "Negative dentries created."),
    (
        counter::REFAULT_BYTES,
        "refault_bytes",
        "Bytes read back into the page cache after eviction.",
    ),
    (counter::DISK_REQUESTS, "disk_requests", "Block requests, whoever sent them for it."),
    (counter::DISK_BYTES, "disk_bytes", "Bytes of those requests."),
    (counter::DISK_LATE_NS, "disk_late_seconds", "What they took beyond their time alone."),
    (counter::DISK_SERVICE_NS, "disk_service_seconds", "Waits for its own I/O that are no loss."),
];
const HARDWARE_EVENTS: [&str; 4] =
    [counter::CYCLES, counter::INSTRUCTIONS, counter::BRANCHES, counter::BRANCH_MISSES];

pub struct Workloads {
    lost: Series,
    counters: [Series; COUNTERS.len()],
    events: Series,
    denied: Series,
    caused: Series,
    caused_denials: Series,
    responses: Responses,
    particulars: Lingering,
    findings: Lingering,
    /// Of the latest window.
    identities: Vec<Labels>,
}

/// Label sets that stay for some windows after their last, so that no scrape falls between.
struct Lingering {
    windows_left: BTreeMap<Labels, u32>,
    windows: u32,
}

impl Lingering {
    fn new(windows: u32) -> Self {
        Lingering { windows_left: BTreeMap::new(), windows }
    }

    fn add_window(&mut self, latest: impl Iterator<Item = Labels>) {
        let fresh = latest.take(MAX_FINDING_SERIES).map(|labels| (labels, self.windows)).collect();
        let mut earlier = Vec::from_iter(std::mem::replace(&mut self.windows_left, fresh));
        earlier.sort_by_key(|&(_, left)| std::cmp::Reverse(left));
        for (labels, left) in earlier {
            if left > 1 && self.windows_left.len() < MAX_FINDING_SERIES {
                self.windows_left.entry(labels).or_insert(left - 1);
            }
        }
    }

    fn ones(&self) -> impl Iterator<Item = (Labels, f64)> {
        self.windows_left.keys().map(|labels| (labels.clone(), 1.0))
    }
}

/// A workload's cgroup and name, as label values.
type Who = [Arc<str>; 2];

impl Workloads {
    pub fn new(expiry_windows: u32, finding_windows: u32) -> Self {
        Workloads {
            // One for each resource, basis and source.
            lost: Series::new((MAX_LOST_SERIES, Resource::ALL.len() * 6), expiry_windows).sliding(),
            counters: COUNTERS.map(|_| Series::new((MAX_COUNTER_SERIES, 1), expiry_windows)),
            events: Series::new((MAX_LOST_SERIES, MAX_EVENTS), expiry_windows),
            denied: Series::new((MAX_FINDING_SERIES, Table::VARIANTS.len()), expiry_windows)
                .sliding(),
            caused: Series::new((MAX_OWNER_SERIES, 1), expiry_windows).sliding(),
            caused_denials: Series::new((MAX_OWNER_SERIES, 1), expiry_windows).sliding(),
            responses: Responses::new(expiry_windows),
            particulars: Lingering::new(finding_windows),
            findings: Lingering::new(finding_windows),
            identities: Vec::new(),
        }
    }

    pub fn observe(&mut self, window: &Profile, findings: &[Finding]) {
        let identities = || window.workloads.iter().map(|workload| &*workload.identity);
        let who: Vec<Who> = identities().map(|it| [value(&it.cgroup), value(&it.name)]).collect();
        add_lost(&mut self.lost, window, &who);
        let denied = window.denials.iter().filter_map(|denial| {
            let party = |id: WorkloadId| &who[id as usize];
            let mut labels =
                parties(Some(party(denial.refusal.victim?)), denial.refusal.culprit.map(party));
            labels.push(("table", denial.refusal.limit.table().name().into()));
            Some((labels, denial.events))
        });
        self.denied.add_window(denied, without_workloads);
        let offenders = offenders::harm(window);
        let by_owner = |figure: fn(&Offender) -> u64| {
            offenders
                .iter()
                .filter(move |it| figure(it) > 0)
                .map(move |it| (owner_labels(it), figure(it)))
        };
        self.caused.add_window(by_owner(Offender::total_caused_ns), without_workloads);
        self.caused_denials.add_window(by_owner(|it| it.denials), without_workloads);

        let counted = |name: &str| -> Vec<(Labels, u64)> {
            let amounts = window.workload_ids().zip(&who).filter_map(|(id, [cgroup, label])| {
                let amount = window.counter(id, name).filter(|&amount| amount > 0)?;
                Some((vec![("cgroup", cgroup.clone()), ("name", label.clone())], amount))
            });
            amounts.collect()
        };
        for (series, (name, ..)) in self.counters.iter_mut().zip(COUNTERS) {
            series.add_window(counted(name), without_workloads);
            let is_whole = is_counted_throughout(window, name, probe_of(name));
            series.retain(|_| is_whole);
        }
        let events = perf_events(window).into_iter().take(MAX_EVENTS).flat_map(|event| {
            let mut amounts = counted(event);
            amounts.iter_mut().for_each(|(labels, _)| labels.push(("event", value(event))));
            amounts
        });
        self.events.add_window(events, without_workloads);
        self.events.retain(|labels| {
            let event = labels.last().map_or("", |(_, event)| event);
            is_counted_throughout(window, event, Some("counters"))
        });

        self.responses
            .observe(window, |id| ["cgroup", "name"].into_iter().zip(who[id].clone()).collect());

        let cases = cases(findings);
        let by_cgroup = FxHashMap::from_iter(identities().map(|it| &it.cgroup).zip(&who));
        self.findings.add_window(cases.iter().map(|&case| finding_labels(case, &by_cgroup)));
        let mut sides = FxHashMap::default();
        let warnings = cases.iter().filter(|(finding, _)| finding.severity > Severity::Info);
        self.particulars.add_window(warnings.map(|&case @ (finding, _)| {
            let sides = sides
                .entry(std::ptr::from_ref(finding))
                .or_insert_with(|| Sides::of(window, finding));
            particular_labels(case, sides)
        }));
        let named = identities().filter(|it| it.pod.is_some() || it.container_id.is_some());
        self.identities = named.take(MAX_INFO_SERIES).map(identity_labels).collect();
    }

    pub fn expose(&self, out: &mut Exposition) {
        let totals = |series: &Series, per_unit: f64| -> Vec<(Labels, f64)> {
            series
                .totals()
                .map(|(labels, total)| (labels.clone(), total as f64 / per_unit))
                .collect()
        };
        let help = "Thread time that a victim lost on a resource to a culprit.";
        out.counter("lost_seconds", help, totals(&self.lost, 1e9));
        for (series, (counter, metric, help)) in self.counters.iter().zip(COUNTERS) {
            out.counter(
                metric,
                help,
                totals(series, if counter.ends_with("_ns") { 1e9 } else { 1.0 }),
            );
        }
        let help =
            "Calls refused, packets dropped and processes killed for want of a table's entries.";
        out.counter("denials", help, totals(&self.denied, 1.0));
        let recent = |series: &Series, least: u64, per_unit: f64| -> Vec<(Labels, f64)> {
            series
                .recent()
                .filter(|&(_, sum)| sum >= least)
                .map(|(labels, sum)| (labels.clone(), sum as f64 / per_unit))
                .collect()
        };
        out.gauge(
            "recent_denials",
            "Denials in the last five minutes.",
            recent(&self.denied, 1, 1.0),
        );
        out.gauge(
            "recent_lost_seconds",
            "Thread time lost in the last five minutes.",
            recent(&self.lost, LEAST_RECENT_LOSS_NS, 1e9),
        );
        let help = "Thread time that others lost to an owner's pods in the last five minutes.";
        out.gauge("recent_caused_seconds", help, recent(&self.caused, LEAST_RECENT_LOSS_NS, 1e9));
        let help = "Denials that others suffered from an owner's pods in the last five minutes.";
        out.gauge("recent_caused_denials", help, recent(&self.caused_denials, 1, 1.0));
        self.responses.expose(out);
        out.counter("perf_events", "Events of a perf counter.", totals(&self.events, 1.0));
        out.gauge("finding", "1 for each finding of the last minute.", self.findings.ones());
        let help = "The names of each container and pod in the latest window.";
        out.gauge(
            "workload_info",
            help,
            self.identities.iter().map(|labels| (labels.clone(), 1.0)),
        );
    }

    pub fn expose_particulars(&self, out: &mut Exposition) {
        let help = "The processes, the code and the object of each warning of the last minute.";
        out.gauge("finding_info", help, self.particulars.ones());
    }
}

/// The probe without whose costly hooks a counter stands still.
fn probe_of(name: &str) -> Option<&'static str> {
    use counter::*;
    match name {
        FADVISE_CALLS | FADVISE_REDUNDANT => Some("fadvise"),
        D_LOOKUPS | NEGATIVE_DENTRIES => Some("dentry"),
        DISK_REQUESTS | DISK_BYTES | DISK_LATE_NS | DISK_SERVICE_NS => Some("disk"),
        _ => None,
    }
}

fn is_counted_throughout(window: &Profile, name: &str, probe: Option<&str>) -> bool {
    let mut pauses = window.rests.iter().chain(&window.gaps);
    // Where look-ups cannot be counted, negative dentries are counted only during a flood.
    let awaits_flood = name == counter::NEGATIVE_DENTRIES
        && !window.measured.contains_key(counter::D_LOOKUPS)
        && !window.workload_ids().any(|id| window.counter(id, name) > Some(0));
    window.measured.contains_key(name)
        && !awaits_flood
        && !pauses.any(|it| probe.is_some() && it.probe.as_deref() == probe)
}

/// Of a long text it keeps the end, and a hash, so that those which differ stay apart.
fn value(text: &str) -> Arc<str> {
    let start = text.len().saturating_sub(MAX_LABEL_BYTES);
    let start = if start > 0 { start + 9 } else { 0 };
    let kept = (start..).find_map(|start| text.get(start..)).unwrap_or_default();
    let hash = if start > 0 {
        format!("{:08x}~", FxBuildHasher.hash_one(text) as u32)
    } else {
        String::new()
    };
    (hash + &kept.replace(char::is_control, "\u{fffd}")).into()
}

fn without_workloads(mut labels: Labels) -> Labels {
    for (name, value) in &mut labels {
        if !matches!(*name, "resource" | "basis" | "source" | "event" | "table") {
            *value = OTHER.into();
        }
    }
    labels
}

fn parties(victim: Option<&Who>, culprit: Option<&Who>) -> Labels {
    let values = [victim, culprit].map(|who| who.cloned().unwrap_or_default());
    let names = ["victim", "victim_name", "culprit", "culprit_name"];
    names.into_iter().zip(values.into_iter().flatten()).collect()
}

fn add_lost(series: &mut Series, window: &Profile, who: &[Who]) {
    let mut totals: FxHashMap<(WorkloadId, Option<WorkloadId>, Resource, Basis), u64> =
        FxHashMap::default();
    for row in &window.blame {
        let key = (row.cause.victim, row.cause.culprit, row.cause.resource, row.cause.basis);
        let total = totals.entry(key).or_default();
        *total = total.saturating_add(row.lost_ns);
    }
    let mut lines: Vec<_> = totals.into_iter().collect();
    lines.sort_unstable_by_key(|&(_, lost_ns)| std::cmp::Reverse(lost_ns));
    // A crowded CPU gives a line for nearly every pair. Most are too small to earn a series.
    let mut small: FxHashMap<[&str; 3], u64> = FxHashMap::default();
    let mut amounts = Vec::new();
    let labelled = |mut labels: Labels, kind: [&str; 3]| {
        labels.extend(["resource", "basis", "source"].into_iter().zip(kind.map(Arc::from)));
        labels
    };
    for ((victim, culprit, resource, basis), lost_ns) in lines {
        let source =
            culprit.map_or("unknown", |id| if id == victim { "self" } else { "neighbour" });
        let kind = [resource.name(), basis.name(), source];
        if amounts.len() < 2 * MAX_LOST_SERIES {
            let parties = parties(Some(&who[victim as usize]), culprit.map(|id| &who[id as usize]));
            amounts.push((labelled(parties, kind), lost_ns));
        } else {
            let total = small.entry(kind).or_default();
            *total = total.saturating_add(lost_ns);
        }
    }
    series.add_window(amounts, without_workloads);
    for (kind, lost_ns) in small {
        series.add_overflow(without_workloads(labelled(parties(None, None), kind)), lost_ns);
    }
}

fn perf_events(window: &Profile) -> FxHashSet<&str> {
    let sampled = window.samples.iter().filter_map(|sample| match &sample.origin.view {
        View::Counter(name) => Some(&**name),
        _ => None,
    });
    sampled.chain(HARDWARE_EVENTS).collect()
}

/// A finding, and one of its victims if it has any.
type Case<'a> = (&'a Finding, Option<&'a String>);

/// Warnings first, and every finding's first victim before any second one, since only so many fit.
fn cases(findings: &[Finding]) -> Vec<Case<'_>> {
    let mut ranked = Vec::new();
    for finding in findings {
        let no_victim = finding.victims.is_empty().then_some(None);
        let victims = finding.victims.iter().map(Some).chain(no_victim);
        ranked.extend(victims.map(|victim| (finding, victim)).enumerate());
    }
    ranked.sort_by_key(|(rank, (finding, _))| (finding.severity == Severity::Info, *rank));
    ranked.into_iter().map(|(_, case)| case).collect()
}

fn finding_labels((finding, victim): Case, who: &FxHashMap<&String, &Who>) -> Labels {
    let find = |cgroup: &String| who.get(cgroup).copied();
    let mut labels = parties(victim.and_then(find), finding.culprit.as_ref().and_then(find));
    labels.extend([("id", (*finding.id).into()), ("severity", finding.severity.name().into())]);
    labels
}

fn particular_labels((finding, cgroup): Case, sides: &Sides) -> Labels {
    // A finding's own particulars are the heaviest over all its victims, and so fit a sole one only.
    let one = cgroup.filter(|_| finding.victims.len() > 1);
    let object = one.map_or(finding.particulars.object.clone(), |it| sides.object(it));
    let [culprit, victim] = [Role::Culprit, Role::Victim].map(|role| {
        one.map_or(finding.processes(role).next().cloned(), |it| sides.process(role, it))
    });
    let labels = [
        ("id", Some(finding.id.to_string())),
        ("culprit", finding.culprit.clone()),
        ("victim", cgroup.cloned()),
        ("resource", finding.resource.map(|it| it.name().into())),
        ("table", finding.particulars.table.map(|it| it.name().into())),
        ("object", object),
        ("via", finding.particulars.via.clone()),
        ("culprit_process", culprit.as_ref().map(|it| it.name.clone())),
        ("culprit_code", culprit.as_ref().and_then(Process::place)),
        ("victim_process", victim.as_ref().map(|it| it.name.clone())),
        ("victim_code", victim.as_ref().and_then(Process::place)),
    ];
    labels.into_iter().map(|(name, text)| (name, value(&text.unwrap_or_default()))).collect()
}

fn owner_labels(Offender { owner, .. }: &Offender) -> Labels {
    vec![
        ("workload_namespace", value(owner.namespace.as_deref().unwrap_or_default())),
        ("workload_owner", value(&owner.name)),
    ]
}

/// Prefixed, since Prometheus gives every series the `namespace` and `pod` of the agent itself.
fn identity_labels(identity: &Identity) -> Labels {
    let optional = [
        ("workload_namespace", &identity.namespace),
        ("workload_pod", &identity.pod),
        ("workload_container", &identity.container),
        ("workload_owner", &identity.owner),
    ];
    let optional = optional.map(|(name, text)| (name, value(text.as_deref().unwrap_or_default())));
    let known = [("cgroup", value(&identity.cgroup)), ("name", value(&identity.name))];
    known.into_iter().chain(optional).collect()
}
