//! Did it help? A verdict for each workload that was a victim on either side, or that was asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Comparison;
use crate::finding::change::{Direction, Plight, direction, plights};
use crate::finding::{Finding, Severity};
use crate::text::{count, duration};

const MAX_IN_WORDS: usize = 5;

#[derive(Serialize)]
pub struct Verdict<'a> {
    pub victim: &'a str,
    pub verdict: Direction,
    /// Its `lost_ns` is scaled to the later length.
    before: Option<Plight>,
    after: Option<Plight>,
}

pub fn of<'a>(comparison: &'a Comparison, findings: &[Vec<Finding>; 2]) -> Vec<Verdict<'a>> {
    let (mut sides, mut wanted) = (BTreeMap::<&str, [Option<Plight>; 2]>::new(), BTreeSet::new());
    for (side, profile) in comparison.profiles.into_iter().enumerate() {
        let name = |id: u32| comparison.names[side][id as usize].as_str();
        let warnings = findings[side].iter().filter(|it| it.severity > Severity::Info);
        wanted.extend(
            profile.workloads_at(warnings.flat_map(|it| &it.victims)).into_iter().map(name),
        );
        let (inside, is_narrowed) =
            (comparison.selected(side), comparison.selections[side].cgroup.is_some());
        for (id, plight) in
            plights(profile).into_iter().filter(|it| profile.workload(it.0).selected)
        {
            wanted.extend((is_narrowed && inside[id as usize]).then(|| name(id)));
            sides.entry(name(id)).or_default()[side] = Some(plight);
        }
    }
    let judge = |victim: &'a str| {
        let [mut before, after] = sides.remove(victim)?;
        let verdict = direction(before.as_ref(), after.as_ref());
        before
            .iter_mut()
            .for_each(|it| it.lost_ns = (it.lost_ns as f64 * comparison.time_scale()) as u64);
        Some(Verdict { victim, verdict, before, after })
    };
    let mut all = Vec::from_iter(wanted.into_iter().filter_map(judge));
    let lost = |it: &Verdict| it.before.iter().chain(&it.after).map(|it| it.lost_ns).max();
    all.sort_by_key(|it| (it.verdict, std::cmp::Reverse(lost(it))));
    all
}

/// Such as `web is better: lost 3.0 s -> 120 ms, 4.0 -> 1.1 times slower.`
impl std::fmt::Display for Verdict<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Verdict { victim, verdict, before, after } = self;
        let Some((before, after)) = before.as_ref().zip(after.as_ref()) else {
            return write!(
                out,
                "{victim} did not run {}, so there is no verdict on it.",
                if after.is_none() { "after" } else { "before" }
            );
        };
        let time = |ns: u64| if ns == 0 { "0".into() } else { duration(ns) };
        let figures = [
            Some(format!("lost {} -> {}", time(before.lost_ns), time(after.lost_ns))),
            Some(format!("{:.1} -> {:.1} times slower", before.slowdown, after.slowdown)),
            before
                .p99_ns
                .zip(after.p99_ns)
                .map(|(early, late)| format!("p99 {} -> {}", time(early), time(late))),
            (before.denied.max(after.denied) > 0)
                .then(|| format!("denials {} -> {}", count(before.denied), count(after.denied))),
        ];
        let words = match verdict {
            Direction::Better => "is better",
            Direction::Worse => "is worse",
            _ => "shows no clear change",
        };
        write!(
            out,
            "{victim} {words}: {}.",
            Vec::from_iter(figures.into_iter().flatten()).join(", ")
        )
    }
}

pub fn in_words(verdicts: &[Verdict]) -> Vec<String> {
    let mut lines = Vec::from_iter(verdicts.iter().take(MAX_IN_WORDS).map(Verdict::to_string));
    match verdicts.len() {
        0 => lines.push("There is no clear change: nobody is a victim in either.".into()),
        all if all > MAX_IN_WORDS => {
            lines.push(format!("{} more are in --format json.", all - MAX_IN_WORDS))
        }
        _ => {}
    }
    lines
}
