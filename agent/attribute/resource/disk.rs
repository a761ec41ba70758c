//! `disk`: what waits for block requests took beyond their time alone, laid on who kept the disk busy.

use std::collections::{BTreeMap, BTreeSet};

use super::other;
use crate::attribute::books::{Books, Charge};
use crate::attribute::evidence::Evidence;
use crate::attribute::lock_names::is_called_from;
use crate::attribute::pools::Pool;
use crate::attribute::shares::main_shares;
use crate::attribute::storage::{Crowd, Doer};
use crate::attribute::wait::Wait;
use crate::profile::counter::{self, tally};
use crate::profile::{Detail, DeviceNumber, Late, Resource, Writeback};
use crate::raw::*;

/// How the functions begin that wait for a request without calling that iowait.
const WAITING: &[&str] = &["xfs_buf_iowait", "xfs_buf_submit", "submit_bio_wait", "blk_wait_io"];
/// Those that wait for a tag, or for the block layer's leave to send a request.
const ADMITTING: &[&str] = &["blk_mq_get_tag", "rq_qos_wait"];

pub fn is_awaited_in(stack: &Stack) -> bool {
    is_called_from(stack, WAITING)
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &Evidence<'a, '_>, waits: Vec<Wait<'a>>) {
    count_lateness(books, evidence);
    let mut waited_ns = BTreeMap::<CgroupId, u64>::new();
    let is_certain = |wait: &Wait| wait.blocked().is_some_and(|it| it.kind != WaitKind::HeldBack);
    for wait in waits.iter().filter(|wait| is_certain(wait)) {
        *waited_ns.entry(wait.cgroup).or_default() += wait.lost_ns;
    }
    for mut wait in waits {
        let crowd = crowd_of(books, evidence, &wait);
        // A limit holds a request before the disk sees it.
        let at_disk_ns = crowd.as_ref().filter(|_| is_certain(&wait)).map_or(0.0, |it| it.took_ns);
        let held =
            1.0 - at_disk_ns / waited_ns.get(&wait.cgroup).map_or(1.0, |&ns| ns.max(1) as f64);
        book_held(books, evidence, &mut wait, held.max(0.0));
        match crowd {
            _ if !is_certain(&wait) => {}
            Some(crowd) => {
                book_late(books, &crowd, &mut wait, None);
                book_service(books, &crowd, wait);
            }
            // A hung disk, or none at all, as with a network filesystem.
            None => other::book(books, &[wait]),
        }
    }
}

pub fn crowd_of(books: &Books, evidence: &Evidence, wait: &Wait) -> Option<Crowd> {
    let victim = (wait.cgroup, books.workload_path(wait.cgroup)?);
    evidence.traffic.crowd(wait.blocked()?.device, victim, &evidence.recent.usual)
}

/// Takes `share` out of a wait if an I/O limit holds the victim, and lays it on those who use that up.
fn book_held<'a>(
    books: &mut Books<'a>,
    evidence: &Evidence<'a, '_>,
    wait: &mut Wait<'a>,
    share: f64,
) {
    let Some((path, blocked)) = books.path(wait.cgroup).zip(wait.blocked()) else { return };
    let Some((cap, uses)) = evidence.traffic.cap_on(path, blocked) else { return };
    let detail = Detail::Disk { disk: books.device(cap.device), late: Late::AtLimit(cap.limit) };
    let is_shared =
        uses.iter().any(|(user, _)| user.is_some_and(|it| !books.are_one(it, wait.cgroup)));
    if is_shared {
        return books.add_shared(
            &wait.take(share),
            (Resource::Disk, detail),
            main_shares(uses),
            EventKind::Submitted,
        );
    }
    let pools =
        [Pool::Any(wait.cgroup, EventKind::Submitted), Pool::Departure(wait.cgroup, blocked.kind)];
    books.add(
        &wait.take(share),
        Charge::measured(Resource::Disk, detail, Some(wait.cgroup)),
        &pools,
    );
}

/// Takes out of a wait what the others at the disk caused, and returns that share. The part of those
/// who dirtied pages may be booked as something else.
pub fn book_late<'a>(
    books: &mut Books<'a>,
    crowd: &Crowd,
    wait: &mut Wait<'a>,
    of_dirtiers: Option<(Resource, Detail)>,
) -> f64 {
    let is_open = wait.blocked().is_some_and(|it| it.still_open) && crowd.took_ns == 0.0;
    let is_shut_out = is_open || wait.stack().is_some_and(|it| is_called_from(it, ADMITTING));
    let share = if is_shut_out { crowd.shut_out } else { crowd.late };
    let crowded =
        (Resource::Disk, Detail::Disk { disk: books.device(crowd.disk), late: Late::BehindOthers });
    for (doer, part) in wait.take(share).split(crowd.doers.clone()) {
        let what = of_dirtiers.as_ref().filter(|_| matches!(doer, Some(Doer::Dirtier(_))));
        book_against(books, doer, &part, what.unwrap_or(&crowded).clone(), crowd.disk);
    }
    share
}

/// As `what`, unless the doer forced a flush.
pub fn book_against<'a>(
    books: &mut Books<'a>,
    doer: Option<Doer>,
    wait: &Wait<'a>,
    mut what: (Resource, Detail),
    device: DeviceNumber,
) {
    let (culprit, doing) = match doer {
        None => return books.add(wait, Charge::measured(what.0, what.1, None), &[]),
        Some(Doer::Submitter(culprit)) => (culprit, [EventKind::Submitted, EventKind::Dirtied]),
        Some(Doer::Dirtier(culprit)) => (culprit, [EventKind::Dirtied, EventKind::Submitted]),
        Some(Doer::Flusher(culprit)) => {
            let detail =
                Detail::Writeback { device: books.device(device), wait: Writeback::BehindFlush };
            what = (Resource::Writeback, detail);
            (culprit, [EventKind::Flush; 2])
        }
    };
    // A long flush may have begun before the recording.
    let [best, next] = doing.map(|kind| Pool::Any(culprit, kind));
    let pools = [
        best,
        next,
        Pool::Departure(culprit, WaitKind::Other),
        Pool::Departure(culprit, WaitKind::Disk),
    ];
    books.add(wait, Charge::inferred(what.0, what.1, Some(culprit)), &pools);
}

/// The rest of a wait is the device's own time, which is no loss unless the device is sick.
pub fn book_service<'a>(books: &mut Books<'a>, crowd: &Crowd, mut wait: Wait<'a>) {
    // It hangs on something other than its requests, while the disk serves others.
    if wait.blocked().is_some_and(|it| it.still_open) && crowd.took_ns < wait.lost_ns as f64 / 2.0 {
        return other::book(books, &[wait]);
    }
    let disk = books.device(crowd.disk);
    let slow = Detail::Disk { disk: disk.clone(), late: Late::SlowDevice };
    books.add(&wait.take(crowd.slow), Charge::measured(Resource::Disk, slow, None), &[]);
    books.count(wait.victim, counter::DISK_SERVICE_NS, wait.lost_ns);
    books.tally(wait.victim, tally::DISK_SERVICE, &disk.to_string(), wait.lost_ns);
}

/// Requests are late whether or not a thread waits for them.
fn count_lateness(books: &mut Books, evidence: &Evidence) {
    let ended = evidence.slice.entries.iter().filter_map(|entry| match entry.event {
        Event::Completed(like) => Some((like.owner.cgroup()?, like.disk)),
        _ => None,
    });
    let mut counted = BTreeSet::new();
    for (owner, disk) in ended {
        let Some((id, path)) = books.victim(owner).zip(books.workload_path(owner)) else {
            continue;
        };
        if counted.insert((id, disk)) {
            let crowd = evidence.traffic.crowd_at(disk, (owner, path), &evidence.recent.usual);
            books.count(id, counter::DISK_LATE_NS, (crowd.late * crowd.took_ns) as u64);
        }
    }
}
