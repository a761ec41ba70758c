//! The JSON report. Its field names are a contract: add freely, rename nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::Excerpt;
use super::denials::{self, DenialLine, TableLine};
use super::suffering::{Sufferer, sufferers};
use crate::finding::{Finding, Outlook};
use crate::profile::*;

pub const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    start_unix_ns: u64,
    duration_ns: u64,
    host: HostReport<'a>,
    pub outlook: Outlook,
    sufferers: Vec<Sufferer<'a>>,
    findings: &'a [Finding],
    blame: Vec<BlameLine<'a>>,
    denials: Vec<DenialLine<'a>>,
    workloads: Vec<WorkloadReport<'a>>,
    estimated_counters: Vec<&'a str>,
    probes: &'a [ProbeState],
    gaps: Vec<Gap>,
    rests: &'a [Gap],
    dropped: BTreeMap<&'a str, u64>,
    cost: &'a Cost,
}

#[derive(Serialize)]
struct HostReport<'a> {
    name: &'a str,
    kernel: &'a str,
    cpus: u32,
    facts: &'a BTreeMap<String, String>,
    dentry_table: Option<DentryTable>,
    tables: Vec<TableLine>,
}

#[derive(Serialize)]
struct BlameLine<'a> {
    victim: &'a str,
    culprit: Option<&'a str>,
    resource: Resource,
    detail: String,
    object: Option<String>,
    via: Option<Arc<str>>,
    lost_ns: u64,
    events: u64,
    basis: Basis,
    holder_throttled_ns: u64,
    holder_preempted_ns: u64,
}

#[derive(Serialize)]
struct WorkloadReport<'a> {
    #[serde(flatten)]
    identity: &'a Identity,
    selected: bool,
    cpu_user_ns: Option<u64>,
    cpu_kernel_ns: Option<u64>,
    lost_ns: BTreeMap<&'static str, Option<u64>>,
    counters: BTreeMap<&'a str, Option<u64>>,
    response_times: Option<ResponseTimes>,
    branch_miss_rate: Option<f64>,
    ipc: Option<f64>,
    mitigation_kernel_share: Option<f64>,
    tallies: BTreeMap<&'a str, BTreeMap<&'a str, u64>>,
    gauges: BTreeMap<&'a str, u64>,
    stack_quality: StackQuality<'a>,
}

#[derive(Serialize)]
struct StackQuality<'a> {
    complete_stacks: Option<f64>,
    named_frames: Option<f64>,
    hints: &'a BTreeSet<Arc<str>>,
}

/// An empty `Named` would serialise itself as `[]`.
fn by_name(figures: &Named) -> BTreeMap<&str, u64> {
    figures.iter().map(|(name, &value)| (name.as_str(), value)).collect()
}

impl<'a> Report<'a> {
    pub fn without_ledger(excerpt: &'a Excerpt) -> Self {
        let profile = &*excerpt.profile;
        let Host { name, kernel, cpus, facts, dentry_table, .. } = &profile.host;
        let mitigations = MitigationSamples::of(excerpt.whole);
        let estimated = profile.measured.iter().filter(|(_, it)| **it == Precision::Estimate);
        let dropped = profile.dropped.iter().map(|(cause, &count)| (cause.as_str(), count));
        Report {
            schema: SCHEMA,
            start_unix_ns: profile.start_unix_ns(),
            duration_ns: profile.duration_ns(),
            host: HostReport {
                name,
                kernel,
                cpus: *cpus,
                facts,
                dentry_table: *dentry_table,
                tables: denials::tables(&profile.host),
            },
            outlook: excerpt.outlook(),
            sufferers: sufferers(excerpt),
            findings: &excerpt.findings,
            blame: Vec::new(),
            denials: denials::lines(profile),
            workloads: (0..)
                .zip(&excerpt.ids)
                .map(|(id, &in_whole)| {
                    workload(profile, id, excerpt.losses_of(id), &mitigations[in_whole as usize])
                })
                .collect(),
            estimated_counters: estimated.map(|(name, _)| name.as_str()).collect(),
            probes: &profile.probes,
            gaps: profile.all_gaps(),
            rests: &profile.rests,
            dropped: [("stacks", 0)].into_iter().chain(dropped).collect(),
            cost: &profile.cost,
        }
    }

    pub fn with_ledger(excerpt: &'a Excerpt) -> Self {
        let path = |id: WorkloadId| excerpt.profile.workload(id).identity.cgroup.as_str();
        let lines = excerpt.profile.ledger().into_iter().map(|line| BlameLine {
            victim: path(line.cause.victim),
            culprit: line.cause.culprit.map(path),
            resource: line.cause.resource,
            detail: line.cause.detail.to_string(),
            object: line.cause.detail.object(),
            via: line.cause.detail.via().cloned(),
            lost_ns: line.lost_ns,
            events: line.events,
            basis: line.cause.basis,
            holder_throttled_ns: line.holder_throttled_ns,
            holder_preempted_ns: line.holder_preempted_ns,
        });
        Report { blame: lines.collect(), ..Report::without_ledger(excerpt) }
    }
}

fn workload<'a>(
    profile: &'a Profile,
    id: WorkloadId,
    losses: &Losses,
    cpu: &MitigationSamples,
) -> WorkloadReport<'a> {
    let workload = profile.workload(id);
    // Far more than any host has counters; it bounds the report of a crafted file.
    let measured = profile.measured.keys().take(256).map(String::as_str);
    let names = counter::ALWAYS_REPORTED.into_iter().chain(measured);
    let names =
        names.filter(|&name| ![counter::CPU_USER_NS, counter::CPU_KERNEL_NS].contains(&name));
    WorkloadReport {
        identity: &workload.identity,
        selected: workload.selected,
        cpu_user_ns: profile.counter(id, counter::CPU_USER_NS),
        cpu_kernel_ns: profile.counter(id, counter::CPU_KERNEL_NS),
        lost_ns: Resource::ALL.iter().map(|&it| (it.name(), losses.on(profile, id, it))).collect(),
        counters: names.map(|name| (name, profile.counter(id, name))).collect(),
        response_times: workload.response_times(),
        branch_miss_rate: profile.ratio(id, counter::BRANCH_MISSES, counter::BRANCHES),
        ipc: profile.ratio(id, counter::INSTRUCTIONS, counter::CYCLES),
        mitigation_kernel_share: cpu.share_of_kernel(),
        tallies: workload.tallies.iter().map(|(name, it)| (name.as_str(), by_name(it))).collect(),
        gauges: by_name(&workload.gauges),
        stack_quality: StackQuality {
            complete_stacks: profile.ratio(id, counter::STACKS_COMPLETE, counter::STACKS),
            named_frames: profile.ratio(id, counter::FRAMES_NAMED, counter::FRAMES),
            hints: &workload.stack_hints,
        },
    }
}

// Both build the text first: that is faster than many small writes through `dyn Write`, and a
// closed pipe stays an `io::Error`.

pub fn write(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?)
}

pub fn write_compact(value: &impl Serialize, out: &mut dyn Write) -> Result<()> {
    Ok(out.write_all(&serde_json::to_vec(value)?)?)
}
