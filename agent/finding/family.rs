//! Makes one culprit of many small ones.

use std::borrow::Cow;
use std::sync::Arc;

use crate::profile::counter::tally;
use crate::profile::*;

/// The profile with one workload in place of all the culprits of these victims that `culprit`
/// includes, and that workload. Its tally of members says whom it stands for.
pub fn unite<'a>(
    profile: &'a Profile,
    culprit: &Culprit,
    victims: &[WorkloadId],
) -> (Cow<'a, Profile>, Option<WorkloadId>) {
    let cgroup = match culprit {
        Culprit::Unknown => return (Cow::Borrowed(profile), None),
        Culprit::Workload(path) => return (Cow::Borrowed(profile), profile.workload_at(path)),
        // The root is a workload in its own right.
        Culprit::Beneath(path) if path == "/" => Some(format!("/{}", reduce::OTHER)),
        Culprit::Beneath(path) => Some(path.clone()),
        Culprit::Owner { .. } => None,
    };
    let mut is_victim = vec![false; profile.workloads.len()];
    victims.iter().for_each(|&id| is_victim[id as usize] = true);
    let is_member =
        Vec::from_iter(profile.workloads.iter().map(|it| culprit.includes(&it.identity)));
    let wrongs = |one: WorkloadId, victim: WorkloadId| {
        one != victim && is_member[one as usize] && is_victim[victim as usize]
    };
    let mut took = vec![0u64; profile.workloads.len()];
    for Blame { cause, lost_ns, .. } in &profile.blame {
        if let Some(id) = cause.culprit.filter(|&it| wrongs(it, cause.victim)) {
            took[id as usize] = took[id as usize].saturating_add(*lost_ns);
        }
    }
    let members = || profile.workload_ids().filter(|&id| took[id as usize] > 0);
    let Some(chief) = members().max_by_key(|&id| took[id as usize]) else {
        return (Cow::Borrowed(profile), None);
    };

    let mut builder = Builder::resume(profile.clone());
    // A finding's culprit is a cgroup, so one of an owner's pods stands for them all.
    let chiefs = &*profile.workload(chief).identity;
    let stand_in = match cgroup {
        Some(cgroup) => Some(Identity { name: cgroup.clone(), cgroup, ..Identity::default() }),
        None => reduce::is_group(&chiefs.cgroup).then(|| Identity {
            cgroup: reduce::home_of_group(&chiefs.cgroup).into(),
            ..chiefs.clone()
        }),
    };
    let head = stand_in.map_or(chief, |it| builder.workload(&Arc::new(it)));
    for id in members() {
        let (member, whole) = (profile.workload(id), builder.workload_mut(head));
        if !member.tallies.contains_key(tally::MEMBERS) {
            whole.tally(tally::MEMBERS, &member.identity.name, took[id as usize]);
        }
        if id != head && !is_victim[id as usize] {
            whole.add_totals_of(member);
        }
    }
    let mut united = builder.finish();
    for Blame { cause, .. } in &mut united.blame {
        cause.culprit = cause.culprit.map(|it| if wrongs(it, cause.victim) { head } else { it });
    }
    for Sample { origin, .. } in &mut united.samples {
        match (&origin.view, origin.peer) {
            (View::Wait, Some(peer)) if wrongs(peer, origin.workload) => origin.peer = Some(head),
            (View::Cause, Some(peer)) if wrongs(origin.workload, peer) => origin.workload = head,
            _ => {}
        }
    }
    (Cow::Owned(united), Some(head))
}
