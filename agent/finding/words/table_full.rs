//! `table-full`: a shared table refuses calls or packets, or soon will.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::brief::{self, Side};
use super::command::{self, Remedy, Setting};
use super::names::{blamed, is_host, name, names};
use crate::finding::thresholds::CRITICAL_REFUSALS;
use crate::profile::*;
use crate::text::{count, percent};

const MAX_LISTED_VICTIMS: usize = 3;

/// All that one holder's use of one limit led to.
#[derive(Default)]
struct Shortage {
    refused: BTreeMap<WorkloadId, u64>,
    figures: Figures,
    inferred: u64,
    object: Option<Arc<str>>,
}

type Key<'a> = (Limit, &'a Sharers, Option<WorkloadId>);

/// Of one culprit's shortages, the one that refused most.
pub fn describe(profile: &Profile, denials: &[&Denial]) -> Option<Finding> {
    let refusals = |it: &Shortage| total(it.refused.values().copied());
    let worst = shortages(denials.iter().copied()).into_iter().max_by_key(|(_, it)| refusals(it));
    worst
        .filter(|(_, it)| refusals(it) > 0 || it.figures.forecast.is_some())
        .map(|(key, it)| in_words(profile, key, &it))
}

/// The tables that have refused nobody yet.
pub fn nearly_full(profile: &Profile) -> Vec<Finding> {
    let all = shortages(profile.denials.iter().filter(|it| it.refusal.limit != Limit::Memory));
    let is_outdone = |(limit, sharers, culprit): Key| {
        all.iter().any(|(&(other, others, named), it)| {
            (other, others) == (limit, sharers)
                && (!it.refused.is_empty()
                    || it.figures.forecast.is_some()
                    || (culprit.is_none() && named.is_some()))
        })
    };
    all.iter()
        .filter(|&(&key, _)| !is_outdone(key))
        .map(|(&key, it)| in_words(profile, key, it))
        .collect()
}

fn shortages<'a>(denials: impl Iterator<Item = &'a Denial>) -> BTreeMap<Key<'a>, Shortage> {
    let mut shortages = BTreeMap::<_, Shortage>::new();
    for Denial { refusal, events, figures, .. } in denials {
        let shortage =
            shortages.entry((refusal.limit, &refusal.sharers, refusal.culprit)).or_default();
        if figures.held >= shortage.figures.held {
            shortage.object.clone_from(&refusal.object);
        }
        shortage.figures.add(figures);
        if let Some(victim) = refusal.victim {
            let refused = shortage.refused.entry(victim).or_default();
            *refused = refused.saturating_add(*events);
        }
        if refusal.basis == Basis::Inferred {
            shortage.inferred = shortage.inferred.saturating_add(*events.max(&1));
        }
    }
    shortages
}

fn in_words(profile: &Profile, (limit, sharers, culprit): Key, shortage: &Shortage) -> Finding {
    let mut refused: Vec<(WorkloadId, u64)> =
        shortage.refused.iter().map(|(&id, &events)| (id, events)).collect();
    if refused.iter().any(|&(id, _)| Some(id) != culprit) {
        refused.retain(|&(id, _)| Some(id) != culprit);
    }
    refused.sort_by_key(|&(_, events)| Reverse(events));
    let (victims, events): (Vec<WorkloadId>, Vec<u64>) = refused.iter().copied().unzip();
    let (events, about, figures) = (total(events), limit.about(), shortage.figures);
    let amount =
        |value: Option<u64>| value.map_or("an unknown number".into(), |it| limit.amount(it));
    let table = format!("{} {}{}", amount(figures.capacity), about.entries, whose(sharers));
    let holder = culprit.map(|id| blamed(profile, id, &View::Growth, None));
    let queue = if let Sharers::Queue(name) = sharers { Some(name) } else { None };
    let mount = if let Sharers::Mount(point) = sharers { Some(point) } else { None };
    let place = shortage.object.as_ref().map(|it| format!(", in {it}")).unwrap_or_default();
    let holding = match (&holder, figures.held) {
        (Some(holder), _) if limit == Limit::DiskQuota => {
            format!("{holder} is at its quota{}", whose(sharers))
        }
        (None, _) if figures.unowned.is_some() => {
            format!(
                "{} of the {table} were taken where kprof did not see it",
                amount(figures.unowned)
            )
        }
        _ if queue.is_some() && figures.capacity.is_none() => {
            let holder = holder.as_deref().unwrap_or("traffic of no known workload");
            format!("{holder} fills {}", queue.map_or("", |it| it))
        }
        (Some(holder), Some(held)) => {
            format!("{holder} holds {} of the {table}{place}", limit.amount(held))
        }
        (Some(holder), None) => format!("{holder} takes most of the {table}"),
        (None, _) => format!("no one known workload holds much of the {table}"),
    };
    let share = figures
        .used
        .zip(figures.capacity)
        .map(|(used, capacity)| percent(Level { used, capacity }.share()));
    let summary = match victims[..] {
        [] if let Some((mount, forecast)) = mount.zip(figures.forecast) => {
            foretold(mount, limit, forecast, holder.as_deref()) + &place
        }
        [] => format!("{} is {} full: {holding}", about.table.name(), share.unwrap_or_default()),
        [only] if Some(only) == culprit => {
            format!("{holding}, and was itself refused {}", times(events))
        }
        _ => format!(
            "{holding}, and {} {} refused {}",
            names(profile, &victims),
            if victims.len() > 1 { "were" } else { "was" },
            times(events)
        ),
    };

    let side = |view, workload, peer, verb| Side { view, workload, peer, resource: None, verb };
    let denied = victims.first().map(|&id| side(View::Denied, id, culprit, "is refused in"));
    let growth = culprit
        .filter(|id| !victims.contains(id))
        .map(|id| side(View::Growth, id, None, "takes more in"));
    let mut evidence =
        brief::marked_lines(profile, denied.into_iter().chain(growth), Some(about.table));
    evidence.extend(refused.iter().take(MAX_LISTED_VICTIMS).map(|&(id, events)| {
        let who = if is_host(profile, id) {
            "the host, or packets of no known workload,"
        } else {
            name(profile, id)
        };
        format!("{who} was refused {}: {}", times(events), about.symptom)
    }));
    evidence.extend(figures.used.map(|used| {
        format!(
            "{} of {} are in use, under {}",
            limit.amount(used),
            amount(figures.capacity),
            about.setting
        )
    }));
    let unowned =
        figures.unowned.filter(|&it| culprit.is_some() && it > figures.used.unwrap_or(0) / 10);
    evidence.extend(
        unowned.map(|it| format!("{} were taken before kprof began, or unseen", limit.amount(it))),
    );
    let growth = culprit.zip(figures.grew.filter(|&grew| grew > 0));
    evidence.extend(growth.map(|(id, grew)| {
        format!("{} is still growing, by {} so far", name(profile, id), limit.amount(grew))
    }));

    let path = |id: WorkloadId| profile.workload(id).identity.cgroup.clone();
    let is_alone = culprit.is_some_and(|id| victims == [id]);
    let raise = raising(limit, sharers, figures.capacity.unwrap_or(0));
    let mut finding = Finding {
        id: "table-full".into(),
        severity: match events {
            0 if figures.forecast.is_none() => Severity::Info,
            CRITICAL_REFUSALS.. if !is_alone => Severity::Critical,
            _ => Severity::Warning,
        },
        culprit: culprit.map(path),
        victims: victims.iter().copied().map(path).collect(),
        summary,
        evidence,
        fix: match holder {
            Some(holder) if mount.is_some() && !is_alone => {
                format!(
                    "Clear out what {holder} wrote, and give it {}; or {raise}.",
                    about.containment
                )
            }
            None if mount.is_some() => {
                format!("See what is large there with du -x and lsof +L1, or {raise}.")
            }
            Some(holder) if queue.is_some() => {
                format!("Give {holder} {}; or {raise}.", about.containment)
            }
            Some(holder) if is_alone => {
                format!("If {holder} does not leak, {raise}. No neighbour is at fault.")
            }
            Some(holder) => {
                format!("Give {holder} {}; or if it does not leak, {raise}.", about.containment)
            }
            None if queue.is_some() => format!("Find who sends so much, or {raise}."),
            None => format!("If nothing leaks, {raise}."),
        },
        resource: None,
        basis: if shortage.inferred > total(shortage.refused.values().copied()) / 2 {
            Basis::Inferred
        } else {
            Basis::Measured
        },
        lost_ns: None,
        particulars: Particulars {
            table: Some(about.table),
            object: Some(queue.or(mount).map_or(about.setting, |it| it).into()),
            denied: Some(events),
            ..Particulars::default()
        },
    };
    if let Some(from) = figures.capacity.filter(|_| events > 0) {
        let to = from.saturating_mul(2);
        match (limit, sharers) {
            (Limit::CgroupPids, Sharers::Cgroup(path)) if is_alone => {
                if let Some(id) = profile.workload_at(path) {
                    let price = "A leak will reach the new limit too.".into();
                    let change = [to, from].map(Setting::Tasks);
                    command::attach(
                        profile,
                        &mut finding,
                        Remedy::of(profile, id, change, None, price),
                    );
                }
            }
            (Limit::UserProcesses | Limit::TcpMemory | Limit::Ports | Limit::SnatPorts, _)
            | (_, Sharers::Cgroup(_) | Sharers::Queue(_) | Sharers::Mount(_)) => {}
            _ => command::attach_sysctl(&mut finding, about.setting, from, to),
        }
    }
    finding
}

/// Such as `/var is full in about 20 minutes, and logger wrote 92% of the growth`.
fn foretold(mount: &str, limit: Limit, forecast: Forecast, holder: Option<&str>) -> String {
    let fate = match (forecast.evicts, limit) {
        (true, _) => "makes the kubelet evict pods",
        (_, Limit::Inodes) => "is out of inodes",
        _ => "is full",
    };
    let time = match forecast.seconds {
        seconds @ ..120 => format!("{} seconds", seconds.max(2)),
        seconds => format!("{} minutes", (seconds + 30) / 60),
    };
    let who = holder.map_or("no one known workload wrote most".into(), |it| {
        format!("{it} wrote {}%", forecast.percent)
    });
    format!("{mount} {fate} in about {time}, and {who} of the growth")
}

fn times(events: u64) -> String {
    if events == 1 { "once".into() } else { format!("{} times", count(events)) }
}

fn whose(sharers: &Sharers) -> String {
    match sharers {
        Sharers::Host => " that the host may have".into(),
        Sharers::Cgroup(path) => format!(" that {path} may have"),
        Sharers::User(uid) => format!(" that user {uid} may have"),
        Sharers::Network(id) => format!(" that net:[{id}] may have"),
        Sharers::Queue(name) => format!(" that {name} may have"),
        Sharers::Mount(point) => format!(" on {point}"),
    }
}

fn raising(limit: Limit, sharers: &Sharers, capacity: u64) -> String {
    let (setting, doubled) = (limit.about().setting, capacity.saturating_mul(2));
    match (limit, sharers) {
        (_, Sharers::Cgroup(path)) => {
            format!("raise {setting} of {path}, for example to {doubled}")
        }
        (Limit::DiskQuota, _) => "raise that quota".into(),
        (_, Sharers::Mount(point)) => format!("make {point} larger"),
        (Limit::UserProcesses, _) => format!(
            "raise {setting}, for example with --ulimit nproc={doubled} or LimitNPROC={doubled}"
        ),
        (Limit::PacketQueue, Sharers::Queue(name)) => super::network_crowding::fairer(name),
        (Limit::SocketBuffer, _) => {
            format!("raise the server's SO_RCVBUF, or the sysctl {setting}")
        }
        (Limit::ListenQueue, _) => {
            format!("have the server accept faster, and raise its backlog and the sysctl {setting}")
        }
        (Limit::Ports, _) => {
            format!("widen the sysctl {setting} in that namespace, and set net.ipv4.tcp_tw_reuse=1")
        }
        (Limit::SnatPorts, _) => {
            "widen the ports of the SNAT rule, or give it more addresses".into()
        }
        (Limit::TcpMemory, _) => format!("double the three numbers of the sysctl {setting}"),
        _ => format!("raise the sysctl {setting}, for example to {doubled}"),
    }
}
