//! The limits of each workload, for people.

use std::io::Write;

use anyhow::Result;

use super::columns;
use crate::finding::limits::{Limits, Row, Verdict};
use crate::text::{counted, duration};

pub const HEADINGS: [&str; 11] = [
    "WORKLOAD",
    "RESOURCE",
    ">REQUEST",
    ">LIMIT",
    ">MEAN",
    ">PEAK",
    ">LOST",
    ">CAUSED",
    "VERDICT",
    ">SUGGESTED",
    "WHY",
];
const PRINTED_ROWS: usize = 40;

pub fn cells(row: &Row) -> Vec<String> {
    let word = |it| serde_json::from_value::<String>(it).unwrap_or_default();
    let amount = |value: Option<u64>| value.map_or("-".into(), |it| row.amount(it));
    let time = |ns: u64| if ns == 0 { "0".into() } else { duration(ns) };
    let resource = word(serde_json::json!(row.resource));
    vec![
        row.name.clone(),
        row.setting.as_ref().map_or(resource.clone(), |it| format!("{resource} {it}")),
        amount(row.request),
        row.limit.map_or("none".into(), |it| row.amount(it)),
        amount(row.mean),
        amount(row.peak),
        row.lost_ns.map_or("-".into(), time),
        time(row.caused_ns),
        word(serde_json::json!(row.verdict)),
        amount(row.suggested),
        row.reason.clone(),
    ]
}

pub fn write(Limits { recorded_ns, limits }: &Limits, out: &mut dyn Write) -> Result<()> {
    let number = |verdict| limits.iter().filter(|it| it.verdict == verdict).count();
    let (low, high) = (counted(number(Verdict::TooLow), "limit"), number(Verdict::TooHigh));
    writeln!(out, "In {}: {low} too low, and {high} too high.\n", duration(*recorded_ns))?;
    columns::write(out, &HEADINGS, &Vec::from_iter(limits.iter().take(PRINTED_ROWS).map(cells)))?;
    if limits.len() > PRINTED_ROWS {
        writeln!(out, "  and {} more (--format json has all)", limits.len() - PRINTED_ROWS)?;
    }
    Ok(writeln!(
        out,
        "LOST is to its own limit, and CAUSED is what others lost to it. - is not known."
    )?)
}
