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

/// A finding's stacks and lines, sorted out in one pass over the profile.
pub struct Sides<'a> {
    profile: &'a Profile,
    finding: &'a Finding,
    culprit: Option<WorkloadId>,
    victims: Vec<WorkloadId>,
    ids: FxHashMap<&'a str, WorkloadId>,
    /// By the victim that they concern. `None` is every one.
    samples: FxHashMap<(Role, Option<WorkloadId>), Vec<&'a Sample>>,
    lines: FxHashMap<WorkloadId, Vec<&'a Blame>>,
}

impl<'a> Sides<'a> {
    pub fn of(profile: &'a Profile, finding: &'a Finding) -> Self {
        let culprit = finding.culprit.as_ref().and_then(|path| profile.workload_at(path));
        let victims = profile.workloads_at(&finding.victims);
        let is_victim = FxHashSet::from_iter(victims.iter().copied());
        let (resource, marker) = (finding.resource, finding.particulars.table.map(Table::marker));
        let culprit_view =
            resource.map_or(View::Growth, |it| View::from_name(it.about().culprit_view));
        let place_of = |origin: &Origin| match origin.view {
            View::Wait | View::Denied if is_victim.contains(&origin.workload) => {
                (origin.resource == resource && (culprit.is_none() || origin.peer == culprit))
                    .then_some((Role::Victim, Some(origin.workload)))
            }
            _ if origin.view != culprit_view || Some(origin.workload) != culprit => None,
            _ if origin.resource.is_none() => Some((Role::Culprit, None)),
            _ => (origin.resource == resource
                && origin.peer.is_some_and(|it| is_victim.contains(&it)))
            .then_some((Role::Culprit, origin.peer)),
        };
        let is_shown = |origin: &Origin| {
            let leaf = profile.frames_of(origin.stack).next_back();
            is_taken(origin)
                && marker.as_ref().is_none_or(|marker| leaf.is_some_and(|it| *it.name == **marker))
        };
        let (mut samples, mut lines) = <(FxHashMap<_, Vec<_>>, FxHashMap<_, Vec<_>>)>::default();
        for sample in &profile.samples {
            if let Some(place) = place_of(&sample.origin).filter(|_| is_shown(&sample.origin)) {
                samples.entry(place).or_default().push(sample);
            }
        }
        for line @ Blame { cause, .. } in &profile.blame {
            if Some(cause.resource) == resource && (culprit.is_none() || cause.culprit == culprit) {
                lines.entry(cause.victim).or_default().push(line);
            }
        }
        let ids = victims.iter().map(|&id| (&*profile.workload(id).identity.cgroup, id)).collect();
        Sides { profile, finding, culprit, victims, ids, samples, lines }
    }

    fn side(&self, role: Role, victims: &[WorkloadId]) -> Vec<&'a Sample> {
        let concerned = victims.iter().copied().map(Some).chain([None]);
        concerned.filter_map(|it| self.samples.get(&(role, it))).flatten().copied().collect()
    }

    /// The chief process of one side, as far as it concerns this victim.
    pub fn process(&self, role: Role, victim: &str) -> Option<Process> {
        let side = self.side(role, self.ids.get(victim).copied().as_slice());
        processes_of(self.profile, role, &side).into_iter().next()
    }

    pub fn object(&self, victim: &str) -> Option<String> {
        // A table's setting, or what the culprit floods, is the same for every victim.
        if matches!(self.finding.resource, None | Some(Resource::Dentry | Resource::PageCache)) {
            return self.finding.particulars.object.clone();
        }
        let lines = self.lines.get(self.ids.get(victim)?)?.iter();
        let objects = ranked(lines.filter_map(|it| Some((it.cause.detail.object()?, it.lost_ns))));
        objects.into_iter().next().map(|(object, _)| object)
    }
}

pub fn describe(profile: &Profile, finding: &mut Finding) {
    let sides = Sides::of(profile, finding);
    let [(culprit_stack, mut processes), (victim_stack, more)] =
        [Role::Culprit, Role::Victim].map(|role| {
            let side = sides.side(role, &sides.victims);
            let heaviest = ranked(side.iter().map(|it| (it.origin.stack, it.value)));
            let stack = heaviest.first().map(|&(id, _)| frame_names(profile, id));
            (stack.unwrap_or_default(), processes_of(profile, role, &side))
        });
    processes.extend(more);
    let other = sides.culprit.filter(|it| !sides.victims.contains(it));
    let parties = sides.victims.iter().chain(&other);
    let pods = parties.filter_map(|&id| InPod::of(&profile.workload(id).identity)).collect();
    let via = finding.particulars.via.as_ref().and_then(|it| profile.workload_at(it));
    let is_its = |it: &&Sample| {
        (&it.origin.view, Some(it.origin.workload)) == (&View::Via, via) && is_taken(&it.origin)
    };
    let stacks = ranked(
        profile
            .samples
            .iter()
            .filter(|_| via.is_some())
            .filter(is_its)
            .map(|it| (it.origin.stack, it.value)),
    );
    let via_stack = stacks.first().map(|&(id, _)| frame_names(profile, id)).unwrap_or_default();
    let rest = std::mem::take(&mut finding.particulars);
    finding.particulars =
        Particulars { processes, victim_stack, culprit_stack, via_stack, pods, ..rest };
    super::remedy::finish(profile, finding);
}

/// False for what stands for stacks that were not taken or not kept.
fn is_taken(origin: &Origin) -> bool {
    ![reduce::OTHER, "[unknown]"].contains(&&*origin.process)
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
        let stacks = ranked(own.map(|it| (it.origin.stack, it.value))).into_iter();
        let frames = stacks.filter_map(|(stack, value)| {
            own_frame(profile, stack).map(|frame| ((&frame.name, &frame.file, frame.line), value))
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
