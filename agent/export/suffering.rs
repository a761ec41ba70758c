//! Who suffered: each badly hit workload's time, split into running and each kind of loss.

use std::cmp::Reverse;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use super::{Excerpt, columns};
use crate::finding::is_large_loss;
use crate::profile::*;
use crate::text::{count, duration, percent};

/// Targets that are not badly hit fill the list up to this length.
const USUAL_WORKLOADS: usize = 5;
const FIRST_PRINTED: usize = 3;
const MAX_PRINTED: usize = 10;
const MAX_PARTS: usize = 4;
/// A smaller part of a workload's time is not printed.
const LEAST_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub struct Sufferer<'a> {
    cgroup: &'a str,
    name: &'a str,
    badly_hit: bool,
    running_ns: Option<u64>,
    /// Waits for its own I/O that would be as long on an idle host.
    own_io_ns: Option<u64>,
    lost_ns: u64,
    /// Of all three times together, as in `parts`.
    lost_share: Option<f64>,
    /// Largest first.
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
struct Part<'a> {
    resource: Resource,
    culprit: Option<&'a str>,
    culprit_name: &'a str,
    lost_ns: u64,
    share: Option<f64>,
}

/// Worst first.
pub fn sufferers<'a>(excerpt: &Excerpt<'a>) -> Vec<Sufferer<'a>> {
    let profile = excerpt.whole;
    let is_watched = Resource::ALL.iter().any(|&resource| profile.measures(resource));
    let targets = excerpt.targets().map(|id| (id, &excerpt.losses[id as usize]));
    let mut ranked: Vec<_> = targets
        .map(|(id, losses)| (is_large_loss(profile, id, losses.suffered_ns()), id, losses))
        .filter(|&(_, id, losses)| {
            is_watched && losses.busy_ns(profile, id).unwrap_or(losses.suffered_ns()) > 0
        })
        .collect();
    ranked.sort_by_cached_key(|&(badly_hit, _, losses)| Reverse((badly_hit, losses.suffered_ns())));
    ranked.truncate(ranked.partition_point(|&(badly_hit, ..)| badly_hit).max(USUAL_WORKLOADS));
    ranked
        .into_iter()
        .map(|(badly_hit, id, losses)| sufferer(profile, id, losses, badly_hit))
        .collect()
}

fn sufferer<'a>(
    profile: &'a Profile,
    id: WorkloadId,
    losses: &Losses,
    badly_hit: bool,
) -> Sufferer<'a> {
    let busy_ns = losses.busy_ns(profile, id);
    let share = |ns: u64| busy_ns.map(|busy_ns| ns as f64 / busy_ns.max(1) as f64);
    let parts = losses.suffered.iter().map(|(&(resource, culprit), &lost_ns)| Part {
        resource,
        culprit: culprit.map(|it| profile.workload(it).identity.cgroup.as_str()),
        culprit_name: profile.culprit_name(id, culprit),
        lost_ns,
        share: share(lost_ns),
    });
    let mut parts: Vec<Part> = parts.collect();
    parts.sort_by_key(|part| Reverse(part.lost_ns));
    let (Identity { cgroup, name, .. }, lost_ns) =
        (&*profile.workload(id).identity, losses.suffered_ns());
    let own_io_ns = losses.own_io_ns(profile, id);
    let running_ns = losses.running_ns(profile, id);
    Sufferer {
        cgroup,
        name,
        badly_hit,
        running_ns,
        own_io_ns,
        lost_ns,
        lost_share: share(lost_ns),
        parts,
    }
}

pub fn write(sufferers: &[Sufferer], is_full: bool, out: &mut dyn Write) -> Result<()> {
    if sufferers.is_empty() {
        return Ok(());
    }
    let (shown, rest) =
        sufferers.split_at(sufferers.len().min(if is_full { MAX_PRINTED } else { FIRST_PRINTED }));
    writeln!(out, "Who suffered (100% is the time that a workload had work to do)")?;
    let rows: Vec<Vec<String>> = shown.iter().flat_map(rows).collect();
    columns::write(out, &["WORKLOAD", ">SHARE", ">TIME", "SPENT", "CULPRIT"], &rows)?;
    if !rest.is_empty() {
        writeln!(out, "  and {} more (--format json has all)", count(rest.len() as u64))?;
    }
    Ok(writeln!(out)?)
}

fn rows(sufferer: &Sufferer) -> Vec<Vec<String>> {
    let own_io_ns = sufferer.own_io_ns.unwrap_or(0);
    let busy_ns = sufferer.running_ns.map(|ns| total([ns, own_io_ns, sufferer.lost_ns]) as f64);
    let row = |ns: u64, spent: &str, culprit: &str| {
        let share = busy_ns.map_or("-".into(), |busy_ns| percent(ns as f64 / busy_ns));
        vec![String::new(), share, duration(ns), spent.into(), culprit.into()]
    };
    let least_ns = LEAST_SHARE * busy_ns.unwrap_or(sufferer.lost_ns as f64);
    let parts = sufferer.parts.iter().take(MAX_PARTS).filter(|it| it.lost_ns as f64 >= least_ns);
    let rest_ns = sufferer.lost_ns.saturating_sub(total(parts.clone().map(|part| part.lost_ns)));
    let mut rows: Vec<_> =
        parts.map(|it| row(it.lost_ns, it.resource.about().words, it.culprit_name)).collect();
    rows.extend((rest_ns as f64 >= least_ns).then(|| row(rest_ns, "in smaller losses", "")));
    rows.extend((own_io_ns as f64 >= least_ns).then(|| row(own_io_ns, "on its own I/O", "")));
    rows.extend(sufferer.running_ns.map(|ns| row(ns, "running", "")));
    if let Some(first) = rows.first_mut() {
        first[0] = sufferer.name.into();
    }
    rows
}
