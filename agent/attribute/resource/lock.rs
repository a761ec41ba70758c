//! `lock`: waits for locks, laid on their holders. The kernel totals them by victim, holder and
//! type; the victim's stacks say which lock it was.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::page_cache;
use crate::attribute::books::{Books, Charge, HolderDelay};
use crate::attribute::pools::Pool;
use crate::attribute::sampled::KernelTime;
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::waits::Wait;
use crate::attribute::{Evidence, lock_names};
use crate::profile::{Basis, Detail, LockKind, Resource};
use crate::raw::*;

const RWSEM: LockType = LockType::Any(LockKind::Rwsem);

/// By victim, holder and type.
type Delays = FxHashMap<(CgroupId, Party, LockType), HolderDelay>;

/// The kernel leaves the lock's own functions out of a sleeper's stack, so the call site must tell.
pub fn is_awaited_in(stack: &Stack) -> bool {
    lock_names::describe(RWSEM, Some(stack)).name.is_some()
}

pub(in crate::attribute) fn book<'a>(
    books: &mut Books<'a>,
    evidence: &mut Evidence<'a, '_>,
    waits: Vec<Wait<'a>>,
) {
    let mut contests: BTreeMap<(CgroupId, LockWait), Wait> = BTreeMap::new();
    for wait in waits {
        if let Event::Lock(contest) = wait.event {
            // The holder books a wait up to its release, and the waiter the rest.
            let key = (wait.cgroup, LockWait { by_holder: false, ..contest });
            contests.entry(key).and_modify(|sum| sum.add(&wait)).or_insert(wait);
        } else {
            // It began before the recording did, so its holder is not known.
            let detail = Detail::Lock(lock_names::describe(RWSEM, wait.stack()));
            books.add(&wait, Charge::measured(Resource::Lock, detail, None), &[]);
        }
    }
    let (mut delays, shares) = (holder_delays(evidence.slice), &mut evidence.recent.shares);
    for ((_, contest), wait) in contests.iter().filter(|(_, wait)| wait.lost_ns > 0) {
        for part in wait.by_stack(books) {
            book_part(books, shares, &mut delays, *contest, &part);
        }
    }
    if books.measures(Resource::Lock) {
        book_spinning(books, shares, &evidence.kernel_time);
    }
}

fn book_part<'a>(
    books: &mut Books<'a>,
    shares: &mut Shares,
    delays: &mut Delays,
    LockWait { holder, lock: lock_type, inferred, .. }: LockWait,
    wait: &Wait<'a>,
) {
    let lock = lock_names::describe(lock_type, wait.stack());
    let is_drain = page_cache::is_drain(&lock, holder, shares);
    if lock.kind == Some(LockKind::Rwsem) {
        let holding = Activity::Holding { victim: wait.cgroup, lock: lock.identity() };
        shares.add(holding, holder.cgroup(), wait.lost_ns);
    }
    let resource = if is_drain { Resource::PageCache } else { Resource::Lock };
    let mut charge = Charge::against(holder, resource, Detail::Lock(lock));
    if inferred {
        charge.basis = Basis::Inferred;
    }
    let advising = charge.doing(EventKind::Fadvise).filter(|_| is_drain);
    let causes: Vec<Pool> =
        releases(wait.cgroup, charge.culprit, lock_type).chain(advising).collect();

    let left = delays.entry((wait.cgroup, holder, lock_type)).or_default();
    let throttled_ns = take_up_to(&mut left.throttled_ns, wait.lost_ns);
    let preempted_ns = take_up_to(&mut left.preempted_ns, wait.lost_ns - throttled_ns);
    books.add_with_delay(wait, charge, &causes, HolderDelay { throttled_ns, preempted_ns });
}

fn take_up_to(stock: &mut u64, most: u64) -> u64 {
    let taken = most.min(*stock);
    *stock -= taken;
    taken
}

fn releases(
    victim: CgroupId,
    holder: Option<CgroupId>,
    lock: LockType,
) -> impl Iterator<Item = Pool> {
    let to = move |victim| Some(Pool::LockRelease { victim, holder: holder?, lock });
    [Some(victim), None].into_iter().filter_map(to)
}

fn holder_delays(slice: &RawSlice) -> Delays {
    let mut delays = Delays::default();
    for &Entry { cgroup, event, amount, .. } in &slice.entries {
        if let Event::HolderDelay { holder, lock, throttled } = event {
            let delay = delays.entry((cgroup, holder, lock)).or_default();
            *(if throttled { &mut delay.throttled_ns } else { &mut delay.preempted_ns }) += amount;
        }
    }
    delays
}

/// A writer that spins on an rwsem fires no tracepoint, so its time comes from CPU samples, and its
/// culprits are those that it lately slept behind on the same lock.
fn book_spinning<'a>(books: &mut Books<'a>, shares: &Shares, times: &[KernelTime<'a>]) {
    let spinning = times.iter().filter(|time| lock_names::is_spinning_on_rwsem(time.stack));
    for KernelTime { stack, wait } in spinning {
        let lock = lock_names::describe(RWSEM, Some(stack)).identity();
        let holders = shares.of(&Activity::Holding { victim: wait.cgroup, lock: lock.clone() });
        for (holder, part) in wait.split(holders) {
            let types = [RWSEM, LockType::OwnMmap].into_iter();
            let causes: Vec<Pool> =
                types.flat_map(|it| releases(wait.cgroup, holder, it)).collect();
            let charge = Charge::inferred(Resource::Lock, Detail::Spinning(lock.clone()), holder);
            books.add(&part, charge, &causes);
        }
    }
}
