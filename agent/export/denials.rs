//! Denials, for programs and for people.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::columns;
use crate::profile::*;
use crate::text::count;

const PRINTED_LINES: usize = 10;

#[derive(Serialize)]
pub struct DenialLine<'a> {
    victim: &'a str,
    culprit: Option<&'a str>,
    table: Table,
    setting: &'static str,
    events: u64,
    used: Option<u64>,
    limit: Option<u64>,
    held_by_culprit: Option<u64>,
    culprit_grew_by: Option<u64>,
    basis: Basis,
}

#[derive(Serialize)]
pub struct TableLine {
    table: Table,
    setting: &'static str,
    used: u64,
    limit: u64,
}

/// One for each victim, culprit and limit, most events first.
fn refused(profile: &Profile) -> Vec<(WorkloadId, Denial)> {
    let mut lines: Vec<(WorkloadId, Denial)> = Vec::new();
    let mut places = rustc_hash::FxHashMap::default();
    for denial in profile.denial_totals() {
        let Refusal { victim: Some(victim), culprit, limit, .. } = denial.refusal else { continue };
        let place = *places.entry((victim, culprit, limit)).or_insert(lines.len());
        match lines.get_mut(place) {
            Some((_, line)) => line.add(&denial),
            None => lines.push((victim, denial)),
        }
    }
    lines.sort_by_key(|(_, line)| std::cmp::Reverse(line.events));
    lines
}

pub fn lines(profile: &Profile) -> Vec<DenialLine<'_>> {
    let path = |id: WorkloadId| profile.workload(id).identity.cgroup.as_str();
    let line = |(victim, Denial { refusal, events, figures, .. })| DenialLine {
        victim: path(victim),
        culprit: refusal.culprit.map(path),
        table: refusal.limit.table(),
        setting: refusal.limit.about().setting,
        events,
        used: figures.used,
        limit: figures.capacity,
        held_by_culprit: figures.held,
        culprit_grew_by: figures.grew,
        basis: refusal.basis,
    };
    refused(profile).into_iter().map(line).collect()
}

pub fn tables(host: &Host) -> Vec<TableLine> {
    let line = |(limit, level): (&Limit, &Level)| TableLine {
        table: limit.table(),
        setting: limit.about().setting,
        used: level.used,
        limit: level.capacity,
    };
    host.tables.iter().map(line).collect()
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let lines = refused(profile);
    if lines.is_empty() {
        return Ok(());
    }
    let rows = lines.iter().take(PRINTED_LINES).map(
        |(victim, Denial { refusal, events, figures, .. })| {
            let amount =
                |value: Option<u64>| value.map_or("-".into(), |it| refusal.limit.amount(it));
            vec![
                count(*events),
                profile.workload(*victim).identity.name.clone(),
                profile.culprit_name(*victim, refusal.culprit).into(),
                refusal.limit.table().name().into(),
                amount(figures.held),
                amount(figures.capacity),
                refusal.basis.name().into(),
            ]
        },
    );
    writeln!(out, "Refused, dropped or killed")?;
    let headings = [">EVENTS", "VICTIM", "CULPRIT", "TABLE", ">IT HOLDS", ">LIMIT", "BASIS"];
    columns::write(out, &headings, &rows.collect::<Vec<_>>())?;
    if lines.len() > PRINTED_LINES {
        writeln!(
            out,
            "  and {} more (--format json has all)",
            count((lines.len() - PRINTED_LINES) as u64)
        )?;
    }
    Ok(writeln!(out)?)
}
