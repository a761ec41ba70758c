//! `dentry-flood`: negative dentries fill the hash table that every path look-up on the host walks.

use super::brief::{self, Side};
use super::case::{Bar, Case, blamed, by_anyone_else, cases, most_tallied, name, rate};
use super::{Finding, Severity};
use crate::profile::counter::{gauge, tally};
use crate::profile::{Basis, DentryTable, Profile, Resource, View, WorkloadId};
use crate::text::{bytes, count};

const FLOOD_FIX: &str = "Stop the look-ups of missing names, or give the workload a memory limit that \
    counts kernel memory. Removing the directory, or the container, frees what it has made.";
const BLOAT_FIX: &str = "Remove the directory or container that holds them, or reclaim its memory. \
    Dropping the kernel's caches frees them too, along with every useful dentry.";

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let Some(table) = profile.host.dentry_table else { return Vec::new() };
    let bar = Bar::new(0.1, 0.02);
    let cases = cases(profile, Resource::Dentry, bar, by_anyone_else);
    let flooders = profile.dentry_flooders();
    let mut findings: Vec<_> =
        flooders.iter().map(|&(id, made)| (Some(id), flood(profile, table, id, made))).collect();
    let holder = profile.dentry_holder();
    let is_unexplained = flooders.is_empty()
        || holder.is_some_and(|holder| flooders.iter().all(|(id, _)| *id != holder));
    if table.is_bloated() && is_unexplained {
        findings.push((holder, bloat(profile, table, holder)));
    }
    let with_victims = |(culprit, finding)| match cases.iter().find(|case| case.culprit == culprit)
    {
        Some(case) => add_victims(finding, case),
        None => finding,
    };
    findings.into_iter().map(with_victims).collect()
}

fn add_victims(mut finding: Finding, case: &Case) -> Finding {
    let summary = format!(
        "{}, which cost {} about {}",
        finding.summary,
        case.victim_names(),
        case.time_lost()
    );
    let mut harm = case.finding("dentry-flood", ("is slow in", ""), summary, finding.fix);
    finding.evidence.append(&mut harm.evidence);
    Finding { severity: harm.severity.max(finding.severity), evidence: finding.evidence, ..harm }
}

fn flood(profile: &Profile, table: DentryTable, id: WorkloadId, made: u64) -> Finding {
    let side =
        Side { view: View::Dentry, workload: id, peer: None, resource: None, verb: "misses in" };
    let mut evidence = brief::lines(profile, [side]);
    let directory = most_tallied(profile, id, tally::DENTRY_DIRECTORIES);
    evidence.push(format!(
        "about {} new missing names{}",
        count(made),
        directory.map(|path| format!(", mostly in {path}")).unwrap_or_default()
    ));
    let summary = format!(
        "{} adds {} negative dentries a second to the host's table",
        blamed(profile, id, &View::Dentry, None),
        rate(profile, made)
    );
    Finding {
        severity: Severity::Warning,
        fix: FLOOD_FIX.into(),
        particulars: super::Particulars { object: directory.map(Into::into), ..Default::default() },
        ..about_table(profile, table, Some(id), summary, evidence)
    }
}

fn bloat(profile: &Profile, table: DentryTable, holder: Option<WorkloadId>) -> Finding {
    let negative = count(table.negative);
    let (summary, evidence) = match holder {
        Some(id) => {
            let charged =
                profile.workload(id).gauges.get(gauge::KERNEL_CACHE_BYTES).copied().unwrap_or(0);
            let name = name(profile, id);
            (
                format!(
                    "{name} holds most of the {negative} negative dentries that bloat the host's table"
                ),
                format!(
                    "it is charged for {} of kernel caches, more than all real files explain",
                    bytes(charged)
                ),
            )
        }
        None => (
            format!("{negative} negative dentries bloat the host's table"),
            "nobody adds to them fast now, and the memory controller shows no single holder".into(),
        ),
    };
    about_table(profile, table, holder, summary, vec![evidence])
}

fn about_table(
    profile: &Profile,
    table: DentryTable,
    culprit: Option<WorkloadId>,
    summary: String,
    mut evidence: Vec<String>,
) -> Finding {
    evidence.push(format!(
        "the table holds {:.2} dentries a bucket: {} in {}{} buckets, {} of them negative",
        table.load(),
        count(table.dentries),
        if table.buckets_estimated { "about " } else { "" },
        count(table.buckets),
        count(table.negative),
    ));
    Finding {
        id: "dentry-flood".into(),
        severity: if table.negative >= table.buckets { Severity::Warning } else { Severity::Info },
        culprit: culprit.map(|id| profile.workload(id).identity.cgroup.clone()),
        victims: Vec::new(),
        summary,
        evidence,
        fix: BLOAT_FIX.into(),
        resource: Some(Resource::Dentry),
        basis: Basis::Inferred,
        lost_ns: None,
        particulars: Default::default(),
    }
}
