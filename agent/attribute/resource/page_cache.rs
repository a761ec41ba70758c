//! `page-cache`: waits that the drains of `posix_fadvise` cause, laid on its caller.

use super::cpu;
use crate::attribute::books::{Books, Charge};
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::wait::Wait;
use crate::profile::{Behind, Detail, Lock, LockName, Resource};
use crate::raw::{Event, EventKind, Party};

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let charge = match wait.event {
            Event::RunQueue { .. } => {
                cpu::charge(wait, (Resource::PageCache, Detail::RunQueue(Behind::LruDrains)))
            }
            _ => Charge::measured(Resource::PageCache, Detail::OwnFadvise, Some(wait.cgroup)),
        };
        let advising = charge.doing(EventKind::Fadvise);
        books.add(wait, charge, advising.as_slice());
    }
}

/// Whether a wait for this lock is one for a drain that `posix_fadvise` set off.
pub fn is_drain(lock: &Lock, holder: Party, shares: &Shares) -> bool {
    let advises = |cgroup| shares.includes(&Activity::Advising, cgroup);
    matches!(lock.name, Some(LockName::LruDrain | LockName::LruList))
        && matches!(holder, Party::Task(it) | Party::LruDrain(Some(it)) if advises(it))
}
