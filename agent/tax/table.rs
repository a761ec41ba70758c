//! Results as text.

use std::collections::BTreeSet;

use super::ratio::{Ratio, median};
use super::results::{Comparison, Host, Results, Variant};
use crate::text::{duration, printable};

const LEGEND: &str = "In brackets: the 98% interval of the ratio. \"none\": within 15% of plain. \"unclear\": too noisy to tell; give more --rounds.";

pub fn results_text(results: &Results) -> String {
    let mut lines = vec![describe(&results.host)];
    lines.extend(results.command.iter().map(|words| format!("command: {}", words.join(" "))));
    lines.push(String::new());

    let measured: Vec<&Variant> =
        results.variants.iter().filter(|it| it.unavailable.is_none()).collect();
    let header = ["load"].into_iter().chain(measured.iter().map(|variant| &*variant.name));
    let mut rows: Vec<Vec<String>> = vec![header.map(String::from).collect()];
    for name in measured.iter().flat_map(|variant| &variant.loads).map(|series| &series.name) {
        let cells = measured.iter().map(|variant| match variant.series(name) {
            Some(series) => series.ratio.map_or_else(|| time(median(&series.ns)), ratio),
            None => "-".into(),
        });
        if rows.iter().all(|row| row[0] != *name) {
            rows.push([name.clone()].into_iter().chain(cells).collect());
        }
    }
    lines.extend(aligned(&rows));
    lines.extend([
        String::new(),
        "Times are for one operation; ratios are times over plain.".into(),
        LEGEND.into(),
    ]);

    for variant in &results.variants {
        if let Some(reason) = &variant.unavailable {
            lines.push(format!("{}: not available here: {reason}", variant.name));
        } else if variant.name == "seccomp" {
            lines.push(side_effects(variant, measured[0]));
        }
    }
    joined(&lines)
}

fn side_effects(seccomp: &Variant, plain: &Variant) -> String {
    let changed = seccomp.state.iter().filter(|(name, value)| {
        name.starts_with("Speculation") && plain.state.get(*name) != Some(value)
    });
    let changed: Vec<String> = changed.map(|(name, value)| format!("{name}: {value}")).collect();
    if !changed.is_empty() {
        format!("seccomp: a filter forces mitigations on here ({})", changed.join(", "))
    } else if plain.state.get("Seccomp").is_some_and(|mode| mode != "0") {
        "seccomp: kprof itself runs under a filter, so plain has one too".into()
    } else {
        "seccomp: a filter forces no mitigation on here".into()
    }
}

pub fn comparison_text(comparison: &Comparison) -> String {
    let Comparison { before, after, .. } = comparison;
    let mut lines =
        vec![format!("before: {}", describe(before)), format!("after:  {}", describe(after))];
    for name in before.facts.keys().chain(after.facts.keys()).collect::<BTreeSet<_>>() {
        let [old, new] =
            [before, after].map(|host| host.facts.get(name).map_or("unknown", String::as_str));
        if old != new {
            lines.push(format!("{name}: \"{old}\" became \"{new}\""));
        }
    }
    lines.push(String::new());
    let mut rows =
        vec![["variant", "load", "before", "after", "after / before"].map(String::from).to_vec()];
    rows.extend(comparison.rows.iter().map(|row| {
        vec![
            row.variant.clone(),
            row.load.clone(),
            time(row.before_ns),
            time(row.after_ns),
            ratio(row.ratio),
        ]
    }));
    lines.extend(aligned(&rows));
    lines.extend([String::new(), LEGEND.into()]);
    joined(&lines)
}

fn describe(host: &Host) -> String {
    format!(
        "{}, Linux {}, {}",
        host.name,
        host.kernel,
        host.cpu.as_deref().unwrap_or("unknown CPU")
    )
}

fn time(ns: f64) -> String {
    duration(ns.round() as u64)
}

fn ratio(Ratio { median, low, high, differs, conclusive }: Ratio) -> String {
    let digits = if median < 9.995 { 2 } else { 0 };
    let verdict = if differs {
        format!("{median:.digits$}x")
    } else {
        if conclusive { "none" } else { "unclear" }.into()
    };
    format!("{verdict} ({low:.digits$}-{high:.digits$})")
}

fn aligned(rows: &[Vec<String>]) -> impl Iterator<Item = String> {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    rows.iter().map(move |row| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect()
    })
}

fn joined(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", printable(line.trim_end()))).collect()
}
