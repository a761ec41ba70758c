//! The processes and the heaviest stack on each side of a finding.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use super::brief::own_frame;
use crate::profile::counter::tally;
use crate::profile::*;

const MAX_PROCESSES: usize = 3;
const LEAST_SHARE: f64 = 0.05;
const MAX_FRAMES: usize = 48;
const MAX_FRAME_CHARS: usize = 160;

pub fn describe(profile: &Profile, finding: &mut Finding) {
    let culprit = finding.culprit.as_ref().and_then(|path| profile.workload_at(path));
    let parties = profile.workloads_at(&finding.victims);
    let victims = FxHashSet::from_iter(parties.iter().copied());
    let (resource, marker) = (finding.resource, finding.particulars.table.map(Table::marker));
    let culprit_view = resource.map_or(View::Growth, |it| View::from_name(it.about().culprit_view));
    let is_of_table = |stack| {
        marker.as_ref().is_none_or(|marker| {
            profile.frames_of(stack).next_back().is_some_and(|it| *it.name == **marker)
        })
    };
    let role_of = |origin: &Origin| match origin.view {
        View::Wait | View::Denied if victims.contains(&origin.workload) => {
            (origin.resource == resource && (culprit.is_none() || origin.peer == culprit))
                .then_some(Role::Victim)
        }
        _ if origin.view == culprit_view && Some(origin.workload) == culprit => {
            (origin.resource.is_none()
                || (origin.resource == resource
                    && origin.peer.is_some_and(|it| victims.contains(&it))))
            .then_some(Role::Culprit)
        }
        _ => None,
    };
    let Particulars { processes, victim_stack, culprit_stack, .. } = &mut finding.particulars;
    processes.clear();
    for (role, stack) in [(Role::Culprit, culprit_stack), (Role::Victim, victim_stack)] {
        let side = profile
            .samples
            .iter()
            .filter(|it| role_of(&it.origin) == Some(role) && is_of_table(it.origin.stack));
        // Leaves out what stands for stacks that were not taken or not kept.
        let is_known = |it: &&Sample| ![reduce::OTHER, "[unknown]"].contains(&&*it.origin.process);
        let side: Vec<&Sample> = side.filter(is_known).collect();
        let heaviest =
            ranked(side.iter().map(|it| (it.origin.stack, it.value))).first().map(|&(id, _)| id);
        *stack = heaviest.map(|id| frame_names(profile, id)).unwrap_or_default();
        processes.extend(processes_of(profile, role, &side));
    }
    let parties = parties.iter().chain(culprit.iter().filter(|it| !victims.contains(it)));
    finding.particulars.pods =
        parties.filter_map(|&id| InPod::of(&profile.workload(id).identity)).collect();
    super::remedy::finish(profile, finding);
}

/// The finding with the processes, code and object that `profile` has for this victim alone.
pub fn for_one_victim(profile: &Profile, finding: &Finding, victim: &str) -> Finding {
    let mut narrowed = Finding { victims: vec![victim.into()], ..finding.clone() };
    describe(profile, &mut narrowed);
    // A table's setting, or what the culprit floods, is the same for every victim.
    if let Some(resource) =
        finding.resource.filter(|it| !matches!(it, Resource::Dentry | Resource::PageCache))
    {
        let [victim, culprit] =
            [Some(victim), finding.culprit.as_deref()].map(|it| profile.workload_at(it?));
        let lines = profile.blame.iter().filter(|Blame { cause, .. }| {
            (Some(cause.victim), cause.resource) == (victim, resource)
                && (culprit.is_none() || cause.culprit == culprit)
        });
        let objects = ranked(lines.filter_map(|it| Some((it.cause.detail.object()?, it.lost_ns))));
        narrowed.particulars.object = objects.into_iter().next().map(|(object, _)| object);
    }
    narrowed
}

/// Adds up the weights, and puts the heaviest first.
fn ranked<K: Ord + Hash>(weighed: impl Iterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = FxHashMap::<K, u64>::default();
    for (key, weight) in weighed {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    sums
}

fn frame_names(profile: &Profile, stack: StackId) -> Vec<String> {
    let innermost = profile.frames_of(stack).rev().take(MAX_FRAMES);
    let mut names: Vec<String> =
        innermost.map(|frame| frame.name.chars().take(MAX_FRAME_CHARS).collect()).collect();
    names.reverse();
    names
}

fn processes_of(profile: &Profile, role: Role, side: &[&Sample]) -> Vec<Process> {
    let whole = total(side.iter().map(|it| it.value)).max(1) as f64;
    let by_name =
        ranked(side.iter().map(|it| ((&*it.origin.process, it.origin.workload), it.value)));
    let main = by_name
        .into_iter()
        .take(MAX_PROCESSES)
        .filter(|&(_, value)| value as f64 >= LEAST_SHARE * whole);
    let describe = |((name, workload), value): ((&str, WorkloadId), u64)| {
        let own =
            side.iter().filter(|it| (&*it.origin.process, it.origin.workload) == (name, workload));
        let frames = own.filter_map(|it| {
            own_frame(profile, it.origin.stack)
                .map(|frame| ((&frame.name, &frame.file, frame.line), it.value))
        });
        let frame = ranked(frames).first().map(|&(frame, _)| frame);
        let (workload, pid) =
            (profile.workload(workload), chief_pid(profile.workload(workload), name));
        let parent = most_under(workload, tally::PARENTS, name).and_then(|it| it.split_once(' '));
        Process {
            role,
            name: name.into(),
            pid,
            container_pid: pid.and_then(|pid| {
                most_under(workload, tally::INNER_PIDS, &pid.to_string())?.parse().ok()
            }),
            parent: parent.map(|(_, name)| name.into()),
            parent_pid: parent.and_then(|(pid, _)| pid.parse().ok()),
            arguments: most_under(workload, tally::ARGUMENTS, name).map(Into::into),
            share: (value as f64 / whole * 1e3).round() / 1e3,
            function: frame.map(|(function, ..)| function.to_string()),
            file: frame.and_then(|(_, file, _)| file.as_deref().map(Into::into)),
            line: frame.and_then(|(.., line)| line),
        }
    };
    main.map(describe).collect()
}

/// What follows `key` and a tab in the heaviest such label.
fn most_under<'a>(workload: &'a Workload, tally: &str, key: &str) -> Option<&'a str> {
    let labels = workload.tallies.get(tally)?.iter();
    labels
        .filter_map(|(label, stacks)| Some((stacks, label.strip_prefix(key)?.strip_prefix('\t')?)))
        .max()
        .map(|(_, rest)| rest)
}

/// The one with most of the stacks of that name.
fn chief_pid(workload: &Workload, name: &str) -> Option<u32> {
    let labels = workload.tallies.get(tally::PROCESSES)?;
    let named = labels.iter().filter_map(|(label, &stacks)| {
        Some((stacks, label.split_once(' ').filter(|it| it.1 == name)?.0))
    });
    let (most, pid) = named.clone().max()?;
    let others = labels.get(reduce::OTHER).copied().unwrap_or(0);
    (most > total(named.map(|(stacks, _)| stacks).chain([others])) / 2).then(|| pid.parse().ok())?
}
