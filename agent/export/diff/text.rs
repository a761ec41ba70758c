//! A comparison for people.

use std::io::Write;

use anyhow::Result;

use super::Comparison;
use super::changes::{Changes, PathChange};
use crate::export::columns;
use crate::export::provenance;
use crate::profile::View;
use crate::text::{count, duration, printable};

const LINES: usize = 10;
/// Of a long path, this many user and kernel frames are shown.
const PATH_FRAMES: usize = 3;

pub fn write(changes: &Changes, comparison: &Comparison, out: &mut dyn Write) -> Result<()> {
    for line in super::verdicts::in_words(&changes.verdicts) {
        writeln!(out, "{}", printable(&line))?;
    }
    writeln!(out)?;
    for it in &changes.findings {
        let (severity, summary) = (it.finding.severity.name(), printable(&it.finding.summary));
        writeln!(out, "{:<6} {severity:<9} {summary} [{}]", it.change, it.finding.id)?;
        if let Some(before) = &it.before {
            writeln!(
                out,
                "{:<6} {:<9} {}",
                "  was",
                before.severity.name(),
                printable(&before.summary)
            )?;
        }
    }
    writeln!(out, "{}", if changes.findings.is_empty() { "No findings in either.\n" } else { "" })?;

    let view = comparison.view();
    let other_view = changes.finding_view.map(View::from_name).filter(|other| other != view);
    if let Some(other) = other_view.filter(|_| !changes.finding_paths.is_empty()) {
        call_paths(&changes.finding_paths, &other, out)?;
    }
    let amount = amount_in(view);
    let row = |before, after, rest: &[String]| [&figures(before, after, amount), rest].concat();
    let name = printable(view.name());
    if changes.functions.is_empty() {
        writeln!(out, "No stack changed in the {name} view.\n")?;
    } else {
        call_paths(&changes.paths, view, out)?;
        writeln!(out, "Functions that changed most, callees included")?;
        let functions = changes.functions.iter().take(LINES).map(|it| {
            let own = signed(it.self_before, it.self_after, amount);
            row(it.before, it.after, &[own, it.label.brief()])
        });
        let headings = [">CHANGE", ">BEFORE", ">AFTER", ">IN SELF", "FUNCTION"];
        columns::write(out, &headings, &functions.collect::<Vec<_>>())?;
        writeln!(out)?;
    }

    if !changes.denials.is_empty() {
        writeln!(out, "Denials that changed most (not scaled)")?;
        let lines = changes.denials.iter().take(LINES).map(|line| {
            let names = [line.victim, line.culprit.unwrap_or("(unknown)"), line.table.name()];
            [figures(line.before, line.after, count), names.map(str::to_owned)].concat()
        });
        let headings = [">CHANGE", ">BEFORE", ">AFTER", "VICTIM", "CULPRIT", "TABLE"];
        columns::write(out, &headings, &lines.collect::<Vec<_>>())?;
        writeln!(out)?;
    }
    if changes.blame.is_empty() {
        writeln!(out, "Time lost did not change.")?;
    } else {
        writeln!(out, "Time lost that changed most (- is not measured)")?;
        let lines = changes.blame.iter().take(LINES).map(|line| {
            let known = |ns: Option<u64>| ns.map_or("-".to_owned(), duration);
            let figures = match line.before_ns.zip(line.after_ns) {
                Some((before, after)) => figures(before, after, duration),
                None => [None, line.before_ns, line.after_ns].map(known),
            };
            let names = [line.victim, line.culprit.unwrap_or("(unknown)"), line.resource.name()];
            [figures, names.map(str::to_owned)].concat()
        });
        let headings = [">CHANGE", ">BEFORE", ">AFTER", "VICTIM", "CULPRIT", "RESOURCE"];
        columns::write(out, &headings, &lines.collect::<Vec<_>>())?;
    }
    let [before, after] = comparison.profiles;
    let length = duration(after.duration_ns());
    writeln!(out, "\nBefore: {}, scaled to {length}", provenance(before))?;
    Ok(writeln!(out, "After:  {}", provenance(after))?)
}

fn amount_in(view: &View) -> fn(u64) -> String {
    if matches!(view, View::Wait | View::Cause) { duration } else { count }
}

fn call_paths(paths: &[PathChange], view: &View, out: &mut dyn Write) -> Result<()> {
    writeln!(
        out,
        "Call paths that changed most ({} view, {})",
        printable(view.name()),
        view.unit()
    )?;
    let row = |it: &PathChange| {
        [&figures(it.before, it.after, amount_in(view))[..], &[path_text(it)]].concat()
    };
    let rows: Vec<_> = paths.iter().map(row).collect();
    columns::write(out, &[">CHANGE", ">BEFORE", ">AFTER", "PATH"], &rows)?;
    Ok(writeln!(out)?)
}

fn signed(before: u64, after: u64, amount: fn(u64) -> String) -> String {
    match after.cmp(&before) {
        std::cmp::Ordering::Less => format!("-{}", amount(before - after)),
        std::cmp::Ordering::Equal => "0".into(),
        std::cmp::Ordering::Greater => format!("+{}", amount(after - before)),
    }
}

fn figures(before: u64, after: u64, amount: fn(u64) -> String) -> [String; 3] {
    let plain = |value| if value == 0 { "0".into() } else { amount(value) };
    [signed(before, after, amount), plain(before), plain(after)]
}

/// The workload, then the frames on either side of the entry to the kernel, then the last.
fn path_text(change: &PathChange) -> String {
    // Every system call comes in through these, so they say nothing.
    let is_entry = |name: &str| name.starts_with("entry_SYSCALL") || name == "do_syscall_64";
    let frames: Vec<_> = change.path.iter().skip(2).filter(|label| !is_entry(label.name)).collect();
    let entry = frames.iter().position(|label| label.is_kernel).unwrap_or(frames.len());
    let near = entry.saturating_sub(PATH_FRAMES)..entry + PATH_FRAMES;
    let shown = frames.iter().enumerate().map(|(depth, label)| {
        if near.contains(&depth) || depth + 1 == frames.len() { label.name } else { "…" }
    });
    let mut shown: Vec<&str> = shown.collect();
    shown.dedup_by(|a, b| *a == "…" && *b == "…");
    let colon = if shown.is_empty() { "" } else { ": " };
    format!("{}{colon}{}", change.path[0].name, shown.join(" > "))
}
