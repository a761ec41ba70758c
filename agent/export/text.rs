//! The report for people: the verdict on one screen, and on request all that lies behind it.

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::selection::provenance;
use super::{Excerpt, Selection, columns, denials, functions, suffering};
use crate::finding::{Finding, Outlook};
use crate::profile::*;
use crate::text::{bytes, count, counted, duration, percent, printable};
use crate::time::{moment, moment_after};

const FIRST_FINDINGS: usize = 3;
const LEDGER_LINES: usize = 12;
const WORKLOAD_LINES: usize = 15;
const FUNCTION_LINES: usize = 10;
const UNKNOWN: &str = "-";

pub fn write(excerpt: &Excerpt, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let profile = &*excerpt.profile;
    let untold = head(excerpt, selection.full, out)?;
    // With no warning to read, where the time went is the next question.
    let has_functions =
        selection.full || selection.view != View::Cpu || excerpt.outlook() != Outlook::Trouble;
    if selection.full {
        denials::write(profile, out)?;
        ledger(profile, out)?;
        workloads(excerpt, out)?;
        response_times(profile, out)?;
    }
    if has_functions {
        top_functions(profile, selection, out)?;
    }
    if !selection.full {
        let rest = [
            (untold, "more finding"),
            (FxHashSet::from_iter(profile.blame.iter().map(|it| &it.cause)).len(), "ledger line"),
            (profile.workloads.len(), "workload"),
        ];
        let rest = rest.iter().filter(|it| it.0 > 0).map(|&(number, what)| counted(number, what));
        let rest = Vec::from_iter(rest.chain(["each probe's state".into()])).join(", ");
        writeln!(out, "--full adds {rest}.")?;
    }
    recording(profile, selection.full, out)
}

/// The report up to who suffered.
pub fn verdict(profile: &Profile, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    head(&Excerpt::of(profile, selection), true, out).map(drop)
}

/// Returns how many findings it left out.
fn head(excerpt: &Excerpt, is_full: bool, out: &mut dyn Write) -> Result<usize> {
    let outlook = excerpt.outlook();
    let words = outlook.in_words(excerpt.whole);
    if !words.is_empty() {
        writeln!(out, "{}\n", words.join("\n"))?;
    }
    let is_shown = |&(rank, it): &(usize, &Finding)| {
        is_full
            || rank < FIRST_FINDINGS
                && (it.severity > Severity::Info || outlook != Outlook::Trouble)
    };
    let shown = excerpt.findings.iter().enumerate().filter(is_shown);
    shown.clone().try_for_each(|(_, it)| finding(it, out))?;
    suffering::write(&suffering::sufferers(excerpt), is_full, out)?;
    Ok(excerpt.findings.len() - shown.count())
}

pub fn finding(finding: &Finding, out: &mut dyn Write) -> Result<()> {
    let basis = format!("({})", finding.basis.name());
    let basis = if finding.summary.contains(&basis) { String::new() } else { format!(" {basis}") };
    writeln!(out, "{:<9} {}{basis}", finding.severity.name(), printable(&finding.summary))?;
    for line in [when(finding)].iter().chain(&parties(finding)).chain(&finding.evidence) {
        writeln!(out, "{:<9} {}", "", printable(line))?;
    }
    writeln!(out, "{:<9} Fix: {}", "", printable(&finding.fix))?;
    if let Some(command) = &finding.particulars.command {
        writeln!(out, "{:<9} $ {}", "", printable(command))?;
    }
    for line in finding.particulars.outcome().iter().chain(&finding.particulars.placement) {
        writeln!(out, "{:<9} {}", "", printable(line))?;
    }
    if let Some(undo) = &finding.particulars.undo {
        writeln!(out, "{:<9} Undo: {}", "", printable(undo))?;
    }
    Ok(writeln!(out)?)
}

/// Such as `from 2026-01-31 03:12:05 UTC to 03:12:10 UTC, worst at 03:12:07 UTC`.
pub fn when(finding: &Finding) -> String {
    let Particulars {
        start_unix_ns: start,
        end_unix_ns,
        worst_unix_ns,
        began_earlier,
        goes_on,
        ..
    } = finding.particulars;
    let [end, worst] = [end_unix_ns, worst_unix_ns].map(|it| moment_after(it, start));
    let beyond = match (began_earlier, goes_on) {
        (true, true) => "; it began earlier, and goes on",
        (true, false) => "; it began earlier",
        (false, true) => "; it goes on",
        (false, false) => "",
    };
    format!("from {} to {end}, worst at {worst}{beyond}", moment(start))
}

/// A line for what the worst victim felt, one for the processes of each side, and one for the object.
pub fn parties(finding: &Finding) -> Vec<String> {
    let side =
        |role| finding.processes(role).map(Process::to_string).collect::<Vec<_>>().join(", ");
    let object = finding.particulars.object.clone().unwrap_or_default();
    let Particulars { slowdown, longest_stall_ns, .. } = finding.particulars;
    let felt = [
        slowdown.map(|it| format!("{it:.1} times slower")),
        longest_stall_ns
            .filter(|&it| it >= 1_000_000)
            .map(|it| format!("stalls of up to {}", duration(it))),
    ];
    let felt = Vec::from_iter(felt.into_iter().flatten()).join(", ");
    let lines = [
        ("harm", felt),
        ("culprit", side(Role::Culprit)),
        ("victim", side(Role::Victim)),
        ("object", object),
    ];
    lines
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(title, text)| format!("{title}: {text}"))
        .collect()
}

fn ledger(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let lines = profile.ledger();
    if lines.is_empty() {
        return Ok(writeln!(out, "Time lost: none was recorded.\n")?);
    }
    let (shown, rest) = lines.split_at(lines.len().min(LEDGER_LINES));
    let rows = shown.iter().map(|Blame { cause, lost_ns, events, .. }| {
        vec![
            duration(*lost_ns),
            profile.workload(cause.victim).identity.name.clone(),
            profile.culprit_name(cause.victim, cause.culprit).into(),
            cause.resource.name().into(),
            count(*events),
            cause.basis.name().into(),
            cause.detail.in_full(),
        ]
    });
    writeln!(out, "Time lost")?;
    let headings = [">LOST", "VICTIM", "CULPRIT", "RESOURCE", ">EVENTS", "BASIS", "DETAIL"];
    columns::write(out, &headings, &rows.collect::<Vec<_>>())?;
    if !rest.is_empty() {
        let lost = duration(total(rest.iter().map(|line| line.lost_ns)));
        writeln!(out, "  and {lost} in {} more (--format json has all)", count(rest.len() as u64))?;
    }
    Ok(writeln!(out)?)
}

fn workloads(excerpt: &Excerpt, out: &mut dyn Write) -> Result<()> {
    let profile = &*excerpt.profile;
    let mut ids: Vec<WorkloadId> = profile.workload_ids().collect();
    ids.retain(|&id| profile.workload(id).selected || excerpt.losses_of(id).is_culprit());
    ids.sort_by_cached_key(|&id| {
        let losses = excerpt.losses_of(id);
        let weight = total([profile.cpu_ns(id).unwrap_or(0), losses.lost_ns(), losses.caused_ns]);
        std::cmp::Reverse((profile.workload(id).selected, weight))
    });
    if ids.is_empty() {
        return Ok(writeln!(out, "Workloads: none ran.\n")?);
    }
    let (shown, rest) = ids.split_at(ids.len().min(WORKLOAD_LINES));
    let mut cells: Vec<_> =
        shown.iter().map(|&id| workload_cells(profile, id, excerpt.losses_of(id))).collect();
    // A column that is unknown for all stays empty, and so is left out.
    for column in 0..cells[0].len() {
        if cells.iter().any(|row| row[column].is_some()) {
            cells.iter_mut().for_each(|row| _ = row[column].get_or_insert(UNKNOWN.into()));
        }
    }
    let rows = cells.into_iter().map(|row| row.map(Option::unwrap_or_default).into());
    writeln!(out, "Workloads ({UNKNOWN} is not measured, ~ an estimate)")?;
    let headings = [
        "WORKLOAD",
        ">USER",
        ">KERNEL",
        ">LOST",
        "MOSTLY ON",
        ">CAUSED",
        ">FADVISE/S",
        ">NEG DENTRY/S",
        ">BRANCH MISS",
        ">IPC",
        ">FULL STACKS",
        ">NAMED",
    ];
    columns::write(out, &headings, &rows.collect::<Vec<_>>())?;
    if !rest.is_empty() {
        writeln!(out, "  and {} more (--format json has all)", count(rest.len() as u64))?;
    }
    for workload in shown.iter().map(|&id| profile.workload(id)) {
        for hint in workload.stack_hints.iter().take(2) {
            writeln!(
                out,
                "  Stacks of {}: {}",
                printable(&workload.identity.name),
                printable(hint)
            )?;
        }
    }
    Ok(writeln!(out)?)
}

fn workload_cells(profile: &Profile, id: WorkloadId, losses: &Losses) -> [Option<String>; 12] {
    let mark = |name: &str| match profile.measured.get(name) {
        Some(Precision::Estimate) => "~",
        _ => "",
    };
    let time = |ns: u64| if ns == 0 { "0".to_owned() } else { duration(ns) };
    let rate = |name: &str| {
        let rate = profile.per_second(profile.counter(id, name).filter(|&calls| calls > 0)?);
        Some(if rate < 1.0 { "<1".into() } else { format!("{}{}", mark(name), count(rate as u64)) })
    };
    let rate = |name: &str| {
        let is_used = profile.workloads.iter().any(|it| it.counters.get(name) > Some(&0));
        rate(name).or_else(|| profile.counter(id, name).filter(|_| is_used).map(|_| "0".into()))
    };
    let is_watched = Resource::ALL.iter().any(|&it| losses.on(profile, id, it).is_some());
    let is_watched = is_watched && profile.workload(id).selected;
    let worst = losses.by_resource.iter().max_by_key(|&(_, lost)| lost);
    let miss_rate = profile.ratio(id, counter::BRANCH_MISSES, counter::BRANCHES);
    let ipc = profile.ratio(id, counter::INSTRUCTIONS, counter::CYCLES);
    [
        Some(profile.workload(id).identity.name.clone()),
        profile.counter(id, counter::CPU_USER_NS).map(time),
        profile.counter(id, counter::CPU_KERNEL_NS).map(time),
        is_watched.then(|| time(losses.lost_ns())),
        is_watched.then(|| worst.map_or("", |(resource, _)| resource.name()).into()),
        (!profile.blame.is_empty()).then(|| time(losses.caused_ns)),
        rate(counter::FADVISE_CALLS),
        rate(counter::NEGATIVE_DENTRIES),
        miss_rate.map(|rate| format!("{}{:.2}%", mark(counter::BRANCH_MISSES), rate * 100.0)),
        ipc.map(|ipc| format!("{}{ipc:.2}", mark(counter::CYCLES))),
        profile.ratio(id, counter::STACKS_COMPLETE, counter::STACKS).map(percent),
        profile.ratio(id, counter::FRAMES_NAMED, counter::FRAMES).map(percent),
    ]
}

fn response_times(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let services = profile.workloads.iter().filter_map(|it| Some((it.response_times()?, it)));
    let mut services = Vec::from_iter(services);
    if services.is_empty() {
        return Ok(());
    }
    services.sort_by_key(|(times, it)| std::cmp::Reverse((it.selected, times.replies)));
    let rows = services.iter().take(WORKLOAD_LINES).map(|(times, it)| {
        let quantiles = [times.p50_ns, times.p99_ns, times.longest_ns].map(duration);
        [it.identity.name.clone(), count(times.replies)].into_iter().chain(quantiles).collect()
    });
    writeln!(out, "Response times, from a request's arrival to its reply")?;
    columns::write(
        out,
        &["SERVICE", ">REPLIES", ">P50", ">P99", ">LONGEST"],
        &Vec::from_iter(rows),
    )?;
    Ok(writeln!(out)?)
}

fn top_functions(profile: &Profile, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let view = printable(selection.view.name());
    let all = total(selection.samples(profile).map(|sample| sample.value));
    if all == 0 {
        return Ok(writeln!(out, "Top functions: the {view} view has no stacks.\n")?);
    }
    let weighed = functions::weigh(profile, selection.samples(profile));
    let share = |value: u64| percent(value as f64 / all as f64);
    let top = functions::heaviest(&weighed, FUNCTION_LINES).into_iter();
    let rows = top.map(|it| vec![share(it.own), share(it.total), it.label.brief()]);
    writeln!(out, "Top functions by self ({view} view, {})", selection.view.amount(all))?;
    columns::write(out, &[">SELF", ">TOTAL", "FUNCTION"], &rows.collect::<Vec<_>>())?;
    Ok(writeln!(out)?)
}

fn recording(profile: &Profile, is_full: bool, out: &mut dyn Write) -> Result<()> {
    let Host { kernel, cpus, .. } = &profile.host;
    writeln!(out, "Recorded {} (Linux {}, {cpus} CPUs)", provenance(profile), printable(kernel))?;
    for probe in profile.probes.iter().filter(|_| is_full) {
        let state = match probe.mode {
            Mode::Off => "is off".to_owned(),
            _ if probe.reason.is_none() => continue,
            mode => format!("is limited ({})", mode.name()),
        };
        let reason = printable(probe.reason.as_deref().unwrap_or("no reason was recorded"));
        writeln!(out, "  Probe {} {state}: {reason}", printable(&probe.name))?;
    }
    super::rests::in_words(profile)
        .iter()
        .filter(|_| is_full)
        .try_for_each(|line| writeln!(out, "  {line}"))?;
    let dropped = profile.dropped.iter().filter(|&(_, &lost)| lost > 0);
    let dropped: Vec<String> =
        dropped.map(|(cause, &lost)| format!("{} {}", count(lost), printable(cause))).collect();
    let dropped = if dropped.is_empty() { "nothing".to_owned() } else { dropped.join(", ") };
    writeln!(out, "  Dropped: {dropped}")?;
    let cost = &profile.cost;
    let of_a_core = |ns: u64| percent(profile.per_second(ns) / 1e9);
    let in_bpf = cost.bpf_ns.map_or("BPF time not measured".to_owned(), |ns| {
        format!("{} in BPF programs", of_a_core(ns))
    });
    let (cpu, memory) = (of_a_core(cost.cpu_ns), bytes(cost.memory_bytes));
    Ok(writeln!(out, "  kprof's own cost: {cpu} of a core, {in_bpf}, {memory} of memory")?)
}
