//! `journal`: waits for a filesystem's journal, laid on who filled it.

use crate::attribute::books::Books;
use crate::attribute::lock_names::is_called_from;
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::waits::Wait;
use crate::profile::{Detail, Device, Resource};
use crate::raw::{Blocked, Event, EventKind, Stack};

const SLOW_COMMIT_NS: u64 = 5_000_000;

/// How the functions that wait for a journal begin.
const WAITING: &[&str] = &[
    "jbd2_log_wait_",
    "jbd2_complete_transaction",
    "wait_transaction_",
    "add_transaction_credits",
    "start_this_handle",
    "jbd2_journal_stop",
];

pub fn is_awaited_in(stack: &Stack) -> bool {
    is_called_from(stack, WAITING)
}

pub fn book<'a>(books: &mut Books<'a>, shares: &Shares, waits: &[Wait<'a>]) {
    for wait in waits {
        let Event::Blocked(Blocked { device, .. }) = wait.event else { continue };
        // The waits of one entry are all of about one length.
        let slow = wait.lost_ns / SLOW_COMMIT_NS >= wait.events;
        let detail = Detail::Commit { filesystem: Device { number: device, name: None }, slow };
        let shares = shares.of(&Activity::Dirtying(device));
        books.add_shared(wait, (Resource::Journal, detail), shares, EventKind::Dirtied);
    }
}
