//! What differs between two profiles, largest change first. This is also the JSON of `kprof diff`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Comparison;
use super::verdicts::{self, Verdict};
use crate::export::json::SCHEMA;
use crate::export::paths::{Label, Path, Paths};
use crate::finding::{Finding, Severity};
use crate::profile::{Profile, Resource, Table, View, WorkloadId, total};

const MAX_PATHS: usize = 5;
const MAX_FUNCTIONS: usize = 200;

#[derive(Serialize)]
pub struct Changes<'a> {
    schema: u32,
    view: &'a str,
    unit: &'a str,
    before_duration_ns: u64,
    /// Every value below is for this length of time.
    duration_ns: u64,
    pub verdicts: Vec<Verdict<'a>>,
    pub findings: Vec<FindingChange>,
    /// The view that shows the cause of the worst finding that came or went, and its paths.
    pub finding_view: Option<&'static str>,
    pub finding_paths: Vec<PathChange<'a>>,
    pub paths: Vec<PathChange<'a>>,
    pub functions: Vec<FunctionChange<'a>>,
    pub blame: Vec<BlameChange<'a>>,
    pub denials: Vec<DenialChange<'a>>,
}

#[derive(Serialize)]
pub struct DenialChange<'a> {
    pub victim: &'a str,
    pub culprit: Option<&'a str>,
    pub table: Table,
    /// Not scaled, as a kill is no rate.
    pub before: u64,
    pub after: u64,
}

#[derive(Serialize)]
pub struct FindingChange {
    /// `new`, `gone` or `still`.
    pub change: &'static str,
    /// The same finding as it was, where it is still there.
    pub before: Option<Earlier>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Serialize)]
pub struct Earlier {
    pub severity: Severity,
    pub summary: String,
    pub lost_ns: Option<u64>,
}

#[derive(Serialize)]
pub struct PathChange<'a> {
    /// The workload, the process, then the frames from the root.
    pub path: Vec<Label<'a>>,
    pub before: u64,
    pub after: u64,
}

#[derive(Serialize)]
pub struct FunctionChange<'a> {
    #[serde(flatten)]
    pub label: Label<'a>,
    pub before: u64,
    pub after: u64,
    pub self_before: u64,
    pub self_after: u64,
}

#[derive(Serialize)]
pub struct BlameChange<'a> {
    pub victim: &'a str,
    pub culprit: Option<&'a str>,
    pub resource: Resource,
    /// `None` where that profile did not measure the resource.
    pub before_ns: Option<u64>,
    pub after_ns: Option<u64>,
}

impl<'a> Changes<'a> {
    pub fn of(comparison: &'a Comparison) -> Self {
        let sides = comparison.excerpts().map(|excerpt| excerpt.findings);
        let verdicts = verdicts::of(comparison, &sides);
        let (paths, findings) = (comparison.paths(), findings(comparison, sides));
        let changed =
            findings.iter().find(|it| it.change != "still" && it.finding.culprit.is_some());
        let finding_view =
            changed.and_then(|it| it.finding.resource).map(|it| it.about().culprit_view);
        let finding_paths =
            finding_view.map(|view| call_paths(&comparison.paths_in(&View::from_name(view))));
        Changes {
            schema: SCHEMA,
            view: comparison.view().name(),
            unit: comparison.view().unit(),
            before_duration_ns: comparison.profiles[0].duration_ns(),
            duration_ns: comparison.profiles[1].duration_ns(),
            verdicts,
            findings,
            finding_view,
            finding_paths: finding_paths.unwrap_or_default(),
            paths: call_paths(&paths),
            functions: functions(&paths),
            blame: blame(comparison),
            denials: denials(comparison),
        }
    }
}

fn findings(comparison: &Comparison, [before, after]: [Vec<Finding>; 2]) -> Vec<FindingChange> {
    let key = |side: usize, finding: &Finding| {
        let cgroup = finding.culprit.as_ref().or(finding.victims.first());
        let mut workloads = comparison.profiles[side].workloads.iter();
        let id = workloads.position(|workload| Some(&workload.identity.cgroup) == cgroup);
        (finding.id.clone(), finding.particulars.table, id.map(|id| &comparison.names[side][id]))
    };
    let early: Vec<_> = before.iter().map(|finding| key(0, finding)).collect();
    let late: Vec<_> = after.iter().map(|finding| key(1, finding)).collect();
    let earlier = |key| {
        let (Finding { severity, summary, lost_ns, .. }, _) =
            before.iter().zip(&early).find(|(_, it)| *it == key)?;
        Some(Earlier { severity: *severity, summary: summary.clone(), lost_ns: *lost_ns })
    };
    let present = after.into_iter().zip(&late).map(|(finding, key)| {
        let before = earlier(key);
        FindingChange { change: if before.is_some() { "still" } else { "new" }, before, finding }
    });
    let gone = before.iter().zip(&early).filter(|(_, key)| !late.contains(key));
    let mut changes: Vec<_> = present
        .chain(gone.map(|(it, _)| FindingChange {
            change: "gone",
            before: None,
            finding: it.clone(),
        }))
        .collect();
    changes.sort_by_key(|it| (it.change == "still", std::cmp::Reverse(it.finding.severity)));
    changes
}

/// How much a change stands out: its size, discounted where it is a small part of the whole, so
/// that a path which vanished outranks the `main` above it.
fn salience([before, after]: [u64; 2]) -> f64 {
    let change = before.abs_diff(after) as f64;
    change * change / before.max(after).max(1) as f64
}

/// What all but came or went, and is a twentieth of `largest`, goes before what only grew or shrank:
/// when a call vanishes, its neighbours get its time.
fn by_rank(largest: u64, a: [u64; 2], b: [u64; 2]) -> std::cmp::Ordering {
    let came_or_went = |[before, after]: [u64; 2]| {
        before.min(after) <= before.abs_diff(after) / 20 && before.abs_diff(after) >= largest / 20
    };
    came_or_went(b).cmp(&came_or_went(a)).then(salience(b).total_cmp(&salience(a)))
}

fn largest_side(paths: &Paths) -> u64 {
    [0, 1]
        .map(|side| total(paths.rows.iter().map(|row| row.values[side])))
        .into_iter()
        .max()
        .unwrap_or(0)
}

fn add(sums: &mut [u64; 2], values: [u64; 2]) {
    *sums = [0, 1].map(|side| sums[side].saturating_add(values[side]));
}

/// A few paths that share no stack. Each follows the change down until it scatters.
fn call_paths<'a>(paths: &Paths<'a>) -> Vec<PathChange<'a>> {
    let mut remaining: Vec<&Path> = paths.rows.iter().collect();
    let mut found: Vec<PathChange> = Vec::new();
    for _ in 0..MAX_PATHS {
        let (mut rows, mut prefix) = (remaining.clone(), Vec::new());
        let (mut values, mut peak) = ([0; 2], 0.0f64);
        loop {
            let mut children: BTreeMap<u32, [u64; 2]> = BTreeMap::new();
            for row in &rows {
                if let Some(&label) = row.labels.get(prefix.len()) {
                    add(children.entry(label).or_default(), row.values);
                }
            }
            // Changes in opposite directions cancel in a caller, so look through to the stacks.
            let mut beneath: FxHashMap<u32, f64> = FxHashMap::default();
            for row in rows.iter().filter(|row| row.labels.len() > prefix.len()) {
                *beneath.entry(row.labels[prefix.len()]).or_default() += salience(row.values);
            }
            let promise =
                |&(label, sums): &(u32, [u64; 2])| salience(sums).max(beneath[&label] / 4.0);
            let best = children.into_iter().max_by(|a, b| promise(a).total_cmp(&promise(b)));
            let Some((label, sums)) = best.filter(|best| promise(best) > peak / 2.0) else { break };
            (values, peak) = (sums, peak.max(salience(sums)));
            rows.retain(|row| row.labels.get(prefix.len()) == Some(&label));
            prefix.push(label);
        }
        remaining.retain(|row| !row.labels.starts_with(&prefix));
        // What is left of a caller once its callee's path is taken out would mislead.
        let path: Vec<Label> = prefix.iter().map(|&label| paths.label(label)).collect();
        if values[0] != values[1] && !found.iter().any(|it| it.path.starts_with(&path)) {
            found.push(PathChange { path, before: values[0], after: values[1] });
        }
    }
    let largest = largest_side(paths);
    found.sort_by(|a, b| by_rank(largest, [a.before, a.after], [b.before, b.after]));
    found
}

fn functions<'a>(paths: &Paths<'a>) -> Vec<FunctionChange<'a>> {
    let mut sums = vec![([0; 2], [0; 2], usize::MAX); paths.labels.list.len()];
    for (index, row) in paths.rows.iter().enumerate() {
        let frames = &row.labels[2..];
        for &label in frames {
            let (_, totals, counted) = &mut sums[label as usize];
            if std::mem::replace(counted, index) != index {
                add(totals, row.values);
            }
        }
        if let Some(&leaf) = frames.last() {
            add(&mut sums[leaf as usize].0, row.values);
        }
    }
    let mut changed: Vec<_> = paths.labels.list.iter().zip(sums).collect();
    changed.retain(|(_, (own, totals, _))| totals[0] != totals[1] || own[0] != own[1]);
    // Callers that changed just as much as their callee come after it.
    changed.reverse();
    let largest = largest_side(paths);
    changed.sort_by(|(_, a), (_, b)| by_rank(largest, a.1, b.1));
    let changed = changed.into_iter().take(MAX_FUNCTIONS);
    changed
        .map(|(&label, ([self_before, self_after], [before, after], _))| FunctionChange {
            label,
            before,
            after,
            self_before,
            self_after,
        })
        .collect()
}

fn blame<'a>(comparison: &'a Comparison) -> Vec<BlameChange<'a>> {
    let mut lines: BTreeMap<_, [u64; 2]> = BTreeMap::new();
    for (side, profile) in comparison.profiles.into_iter().enumerate() {
        let inside = comparison.selected(side);
        let is_inside = |id: WorkloadId| inside[id as usize];
        let name = |id: WorkloadId| comparison.names[side][id as usize].as_str();
        for row in &profile.blame {
            let (victim, culprit) = (row.cause.victim, row.cause.culprit);
            let is_wanted =
                comparison.selections[side].resource.is_none_or(|it| it == row.cause.resource);
            if is_wanted && (is_inside(victim) || culprit.is_some_and(is_inside)) {
                let line = lines.entry((name(victim), culprit.map(name), row.cause.resource));
                let lost = &mut line.or_default()[side];
                *lost = total([*lost, row.lost_ns]);
            }
        }
    }
    let [early, late] = comparison.profiles;
    let scale = comparison.time_scale();
    let changes = lines.into_iter().map(|((victim, culprit, resource), [before, after])| {
        let known = |profile: &Profile, ns| (ns > 0 || profile.measures(resource)).then_some(ns);
        let before_ns = known(early, (before as f64 * scale).round() as u64);
        BlameChange { victim, culprit, resource, before_ns, after_ns: known(late, after) }
    });
    let mut changes: Vec<_> = changes.filter(|line| line.before_ns != line.after_ns).collect();
    changes.sort_by_key(|line| {
        std::cmp::Reverse(line.before_ns.zip(line.after_ns).map(|(a, b)| a.abs_diff(b)))
    });
    changes
}

fn denials<'a>(comparison: &'a Comparison) -> Vec<DenialChange<'a>> {
    let mut lines: BTreeMap<_, [u64; 2]> = BTreeMap::new();
    for (side, profile) in comparison.profiles.into_iter().enumerate() {
        let inside = comparison.selected(side);
        let name = |id: WorkloadId| comparison.names[side][id as usize].as_str();
        for row in
            profile.denials.iter().filter(|it| it.refusal.workloads().any(|id| inside[id as usize]))
        {
            let Some(victim) = row.refusal.victim else { continue };
            let line = lines.entry((
                name(victim),
                row.refusal.culprit.map(name),
                row.refusal.limit.table(),
            ));
            let events = &mut line.or_default()[side];
            *events = total([*events, row.events]);
        }
    }
    let change = |((victim, culprit, table), [before, after]): (_, [u64; 2])| DenialChange {
        victim,
        culprit,
        table,
        before,
        after,
    };
    let mut changes: Vec<_> =
        lines.into_iter().map(change).filter(|it| it.before != it.after).collect();
    changes.sort_by_key(|it| std::cmp::Reverse(it.before.abs_diff(it.after)));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_vanished_outranks_one_that_took_its_time() {
        let mut changes = [[100, 700], [3, 0], [300, 1], [1000, 990]];
        changes.sort_by(|&a, &b| by_rank(1000, a, b));
        assert_eq!(changes, [[300, 1], [100, 700], [3, 0], [1000, 990]]);
    }
}
