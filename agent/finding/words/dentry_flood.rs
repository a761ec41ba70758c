//! `dentry-flood`: negative dentries fill the hash table that every path look-up on the host walks.

use super::brief::{self, Side};
use super::case::Case;
use super::names::{blamed, most_tallied, name, rate};
use crate::profile::counter::{NEGATIVE_DENTRIES, gauge, tally};
use crate::profile::*;
use crate::text::{bytes, count};

const FLOOD_FIX: &str = "Stop the look-ups of missing names, or give the workload a memory limit that \
    counts kernel memory. Removing the directory, or the container, frees what it has made.";
const BLOAT_FIX: &str = "Remove the directory or container that holds them, or reclaim its memory. \
    Dropping the kernel's caches frees them too, along with every useful dentry.";

pub fn describe(
    profile: &Profile,
    culprit: Option<WorkloadId>,
    case: Option<&Case>,
) -> Option<Finding> {
    let table = profile.host.dentry_table?;
    let made = culprit
        .and_then(|id| Some((id, profile.counter(id, NEGATIVE_DENTRIES).filter(|&it| it > 0)?)));
    let is_fast = |&(_, made): &(WorkloadId, u64)| profile.per_second(made) >= table.flood_rate();
    let finding = match made {
        Some(made) if is_fast(&made) || culprit != profile.dentry_holder() => {
            flood(profile, table, made.0, made.1)
        }
        _ => bloat(profile, table, culprit),
    };
    Some(case.into_iter().fold(finding, add_victims))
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
    Finding { evidence: finding.evidence, particulars: finding.particulars, ..harm }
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
        fix: FLOOD_FIX.into(),
        particulars: Particulars { object: directory.map(Into::into), ..Default::default() },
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
        severity: Severity::Info,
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
