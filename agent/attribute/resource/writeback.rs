//! `writeback`: waits for dirty pages to be written out, laid on who dirtied them.

use std::collections::BTreeSet;

use super::disk;
use crate::attribute::books::Books;
use crate::attribute::evidence::Evidence;
use crate::attribute::lock_names::is_called_from;
use crate::attribute::shares::{Activity, main_shares};
use crate::attribute::storage::Doer;
use crate::attribute::storage::is_flush;
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Resource, Writeback};
use crate::raw::CgroupId;
use crate::raw::{EventKind, Stack};

pub fn is_awaited_in(stack: &Stack) -> bool {
    is_flush(stack) || is_called_from(stack, &["balance_dirty_pages"])
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &Evidence<'a, '_>, waits: Vec<Wait<'a>>) {
    let is_throttled = |wait: &&Wait| !wait.stack().is_some_and(is_flush);
    let throttled: BTreeSet<CgroupId> =
        waits.iter().filter(is_throttled).map(|it| it.cgroup).collect();
    for mut wait in waits {
        let Some(device) = wait.blocked().map(|it| it.device) else { continue };
        let kind = if wait.stack().is_some_and(is_flush) {
            Writeback::OwnFlush
        } else {
            Writeback::Throttling
        };
        let what =
            (Resource::Writeback, Detail::Writeback { device: books.device(device), wait: kind });
        let (mut dirtiers, other_weight) = evidence.traffic.dirtiers(device);
        let whole = other_weight + dirtiers.iter().map(|(_, weight)| weight).sum::<f64>();
        if whole == 0.0 {
            let shares = evidence.recent.shares.of(&Activity::Dirtying(device));
            books.add_shared(&wait, what, shares, EventKind::Dirtied);
            continue;
        }
        // One that is throttled too, and dirties far less, is only a fellow waiter.
        let dirtied = |id| evidence.recent.shares.amount(&Activity::Dirtying(device), id);
        let most = if kind == Writeback::Throttling { dirtied(wait.cgroup) / 3 * 2 } else { 0 };
        let is_fellow = |id| throttled.contains(&id) && dirtied(id) < most;
        dirtiers.retain(|(dirtier, _)| {
            dirtier.is_none_or(|it| !books.are_one(it, wait.cgroup) && !is_fellow(it))
        });
        let foreign = wait.take(dirtiers.iter().map(|(_, weight)| weight).sum::<f64>() / whole);
        books.add_shared(&foreign, what.clone(), main_shares(dirtiers), EventKind::Dirtied);

        // Its own pages may in turn be late for what others do at the disk.
        match (disk::crowd_of(books, evidence, &wait), kind) {
            (Some(crowd), Writeback::OwnFlush) => {
                disk::book_late(books, &crowd, &mut wait, Some(what));
                disk::book_service(books, &crowd, wait);
            }
            (Some(mut crowd), _) => {
                // A flush only shortens what a throttled writer waits for.
                crowd.doers.iter_mut().for_each(|(doer, _)| {
                    *doer = doer.filter(|it| {
                        !it.is_flusher() && !matches!(*it, Doer::Dirtier(id) if is_fellow(id))
                    })
                });
                if crowd.doers.iter().any(|(doer, _)| doer.is_some()) {
                    disk::book_late(books, &crowd, &mut wait, Some(what.clone()));
                }
                books.add_shared(&wait, what, vec![(Some(wait.cgroup), 1)], EventKind::Dirtied);
            }
            (None, _) => books.add_shared(&wait, what, vec![(None, 1)], EventKind::Dirtied),
        }
    }
}
