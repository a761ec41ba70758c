//! The processes, the code and the object of a finding, as they concern one of its victims.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::profile::*;

#[derive(Default)]
pub struct Side {
    pub process: Option<String>,
    pub code: Option<String>,
}

#[derive(Default)]
pub struct Details {
    pub object: Option<String>,
    pub culprit: Side,
    pub victim: Side,
}

/// A finding's own particulars are the heaviest over all its victims, and so fit a sole one only.
pub fn of(window: &Profile, finding: &Finding, victim: Option<&String>) -> Details {
    let [culprit_side, victim_side] = [Role::Culprit, Role::Victim].map(|role| {
        let process = finding.processes(role).next();
        Side { process: process.map(|it| it.name.clone()), code: process.and_then(Process::place) }
    });
    let object = finding.particulars.object.clone();
    if finding.victims.len() < 2 {
        return Details { object, culprit: culprit_side, victim: victim_side };
    }
    let Some(victim) = victim.and_then(|it| window.workload_at(it)) else {
        return Details::default();
    };
    let culprit = finding.culprit.as_ref().and_then(|it| window.workload_at(it));
    let is_of_finding = |resource, other: Option<WorkloadId>| {
        resource == finding.resource && (culprit.is_none() || other == culprit)
    };
    let object = match finding.resource {
        // A table's setting, or what the culprit floods: the same for every victim.
        None | Some(Resource::Dentry | Resource::PageCache) => object,
        Some(_) => heaviest(window.blame.iter().filter_map(|Blame { cause, lost_ns, .. }| {
            let is_its =
                cause.victim == victim && is_of_finding(Some(cause.resource), cause.culprit);
            Some((is_its.then(|| cause.detail.object())??, *lost_ns))
        })),
    };
    // Only the `cause` view has stacks for each victim.
    let culprit_side = match finding.resource.map(|it| View::from_name(it.about().culprit_view)) {
        Some(View::Cause) => side(window, |it| {
            (it.view == View::Cause && Some(it.workload) == culprit)
                && (it.peer, it.resource) == (Some(victim), finding.resource)
        }),
        _ => culprit_side,
    };
    let marker = finding.particulars.table.map(Table::marker);
    let victim_side = side(window, |it| {
        let leaf = || window.frames_of(it.stack).next_back();
        (it.workload == victim && matches!(it.view, View::Wait | View::Denied))
            && is_of_finding(it.resource, it.peer)
            && marker.as_ref().is_none_or(|marker| leaf().is_some_and(|it| *it.name == **marker))
    });
    Details { object, culprit: culprit_side, victim: victim_side }
}

fn side(window: &Profile, keep: impl Fn(&Origin) -> bool) -> Side {
    let is_known = |it: &Origin| ![reduce::OTHER, "[unknown]"].contains(&&*it.process);
    let samples: Vec<&Sample> =
        window.samples.iter().filter(|it| keep(&it.origin) && is_known(&it.origin)).collect();
    let process = heaviest(samples.iter().map(|it| (&*it.origin.process, it.value)));
    let own = samples.iter().filter(|it| Some(&*it.origin.process) == process);
    let code = heaviest(own.filter_map(|it| Some((place(window, it.origin.stack)?, it.value))));
    Side { process: process.map(Into::into), code }
}

/// The application's innermost frame, a script's before a native one.
fn place(window: &Profile, stack: StackId) -> Option<String> {
    let own = window.frames_of(stack).filter(|frame| frame.is_applications());
    let frame = own.max_by_key(|frame| frame.kind == FrameKind::Interpreted)?;
    Some(match frame.file.as_deref().and_then(|it| it.rsplit('/').next()).zip(frame.line) {
        Some((file, line)) => format!("{} ({file}:{line})", frame.name),
        None => frame.name.to_string(),
    })
}

fn heaviest<K: Ord + Hash>(weighed: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = FxHashMap::<K, u64>::default();
    for (key, weight) in weighed {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums.into_iter().map(|(key, sum)| (sum, key)).max().map(|(_, key)| key)
}
