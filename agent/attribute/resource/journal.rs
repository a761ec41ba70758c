//! `journal`: waits for a filesystem's journal, laid on who filled it.

use std::collections::BTreeMap;

use super::disk;
use crate::attribute::books::Books;
use crate::attribute::evidence::Evidence;
use crate::attribute::lock_names::is_called_from;
use crate::attribute::shares::{Activity, main_shares};
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Resource};
use crate::raw::{Blocked, CgroupId, EventKind, Length, Stack};

const SLOW_COMMIT_NS: u64 = 5_000_000;

/// How the functions that wait for a journal begin.
const WAITING: &[&str] = &[
    "jbd2_log_wait_",
    "jbd2_complete_transaction",
    "wait_transaction_",
    "add_transaction_credits",
    "start_this_handle",
    "jbd2_journal_stop",
    "xlog_",
    "xfs_log_force",
    "xfs_log_reserve",
    "xfs_log_regrant",
    "btrfs_commit_transaction",
    "btrfs_sync_log",
    "btrfs_wait_for_commit",
    "wait_current_trans",
    "wait_for_commit",
    "wait_log_commit",
];

pub fn is_awaited_in(stack: &Stack) -> bool {
    is_called_from(stack, WAITING)
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &Evidence<'a, '_>, waits: Vec<Wait<'a>>) {
    let mut lengths = BTreeMap::<_, BTreeMap<Length, u64>>::new();
    for (wait, blocked) in waits.iter().filter_map(|wait| Some((wait, wait.blocked()?))) {
        *lengths
            .entry((wait.cgroup, blocked.device))
            .or_default()
            .entry(blocked.length)
            .or_default() += wait.events;
    }
    for mut wait in waits {
        let Some(Blocked { device, length, still_open, .. }) = wait.blocked() else { continue };
        let slow = length.middle() >= SLOW_COMMIT_NS;
        let what = (Resource::Journal, Detail::Commit { filesystem: books.device(device), slow });
        let mut fillers = evidence.recent.shares.of(&Activity::Dirtying(device));
        let is_own = |books: &Books, filler: Option<CgroupId>| {
            filler.is_some_and(|it| books.are_one(it, wait.cgroup))
        };
        let own: Vec<bool> = fillers.iter().map(|&(filler, _)| is_own(books, filler)).collect();
        let Some(crowd) = disk::crowd_of(books, evidence, &wait) else {
            // The disk is hung or not watched. The waiter's own few blocks do not explain a hang.
            fillers
                .iter_mut()
                .zip(own)
                .filter(|(_, own)| *own && still_open)
                .for_each(|(it, _)| it.0 = None);
            books.add_shared(&wait, what, fillers, EventKind::Dirtied);
            continue;
        };
        let by_disk = disk::book_late(books, &crowd, &mut wait, Some(what.clone()));
        // A commit also takes longer for having more to write.
        let late = 1.0 - usual_ns(&lengths[&(wait.cgroup, device)]) as f64 / length.middle() as f64;
        let further = ((late - by_disk) / (1.0 - by_disk)).max(0.0);
        let whole: u64 = fillers.iter().map(|(_, bytes)| bytes).sum();
        let foreign = fillers
            .into_iter()
            .zip(own)
            .filter_map(|((filler, bytes), own)| Some((filler.filter(|_| !own)?, bytes)));
        let doers = foreign.flat_map(|(filler, bytes)| {
            evidence.traffic.with_flushers(filler, bytes as f64, device, wait.cgroup)
        });
        let doers: Vec<_> = doers.map(|(doer, bytes)| (Some(doer), bytes)).collect();
        let share = doers.iter().map(|(_, bytes)| bytes).sum::<f64>() / whole as f64;
        for (doer, part) in wait.take(further * share).split(main_shares(doers)) {
            disk::book_against(books, doer, &part, what.clone(), device);
        }
        disk::book_service(books, &crowd, wait);
    }
}

/// What a commit takes alone, by the quickest quarter of a victim's waits.
fn usual_ns(waits: &BTreeMap<Length, u64>) -> u64 {
    let (quarter, mut seen) = (waits.values().sum::<u64>() / 4, 0);
    let quick = waits.iter().find(|&(_, count)| {
        seen += count;
        seen > quarter
    });
    quick
        .map_or(SLOW_COMMIT_NS, |(length, _)| length.middle().saturating_mul(2).min(SLOW_COMMIT_NS))
}
