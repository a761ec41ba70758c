//! `lock`: waits for locks, laid on their holders. The kernel totals them by victim, holder and
//! type; the victim's stacks say which lock it was.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::spinning::{RWSEM, SPINLOCK, Suspects, releases};
use super::{held_up, page_cache};
use crate::attribute::books::{Books, Charge, HolderDelay};
use crate::attribute::evidence::Evidence;
use crate::attribute::lock_names;
use crate::attribute::pools::Pool;
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::wait::Wait;
use crate::profile::{Basis, Detail, LockKind, Resource};
use crate::raw::*;

/// By victim, holder and type.
type Delays = FxHashMap<(CgroupId, Party, LockType), HolderDelay>;

/// The kernel leaves the lock's own functions out of a sleeper's stack, so the call site must tell.
pub fn is_awaited_in(stack: &Stack) -> bool {
    lock_names::describe(RWSEM, Some(stack)).name.is_some()
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &mut Evidence<'a, '_>, waits: Vec<Wait<'a>>) {
    let mut contests: BTreeMap<(CgroupId, LockWait), Wait> = BTreeMap::new();
    for wait in waits {
        if let Event::Lock(contest) = wait.event {
            // The holder books a wait up to its release, and the waiter the rest.
            let key = (wait.cgroup, LockWait { by_holder: false, ..contest });
            contests.entry(key).and_modify(|sum| sum.add(&wait)).or_insert(wait);
        } else if let Event::HeldUp { by, in_grace_period } = wait.event {
            held_up::book(books, &wait, by, in_grace_period);
        } else {
            // It began before the recording did, so its holder is not known.
            let detail = Detail::Lock(lock_names::describe(RWSEM, wait.stack()));
            books.add(&wait, Charge::measured(Resource::Lock, detail, None), &[]);
        }
    }
    let (mut delays, shares) = (holder_delays(evidence.slice), &mut evidence.recent.shares);
    let mut suspects = Suspects::new(evidence.slice, shares);
    for ((_, contest), wait) in contests.iter().filter(|(_, wait)| wait.lost_ns > 0) {
        let spins = [SPINLOCK, LockType::Any(LockKind::Rwlock)].contains(&contest.lock);
        for part in books.by_stack(wait) {
            if spins && contest.holder == Party::Unknown {
                let detail = Detail::Lock(lock_names::describe(contest.lock, part.stack()));
                suspects.book(books, shares, &part, detail, contest.spinlock);
            } else {
                book_part(books, shares, &mut delays, *contest, &part);
            }
        }
    }
    if books.measures(Resource::Lock) {
        suspects.book_sampled(books, shares, &mut evidence.kernel_time);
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
    // Under a hypervisor's spinlocks, a newcomer may take the lock ahead of the queue.
    let may_be_overtaken =
        wait.stack().is_some_and(|it| lock_names::is_called_from(it, &["pv_queued_spin_lock"]));
    if inferred || may_be_overtaken && charge.culprit.is_some() {
        charge.basis = Basis::Inferred;
    }
    let advising = charge.doing(EventKind::Fadvise).filter(|_| is_drain);
    // A spinlock's holder is known only if it had to queue too, and left a stack as it got its turn.
    let queuing = (charge.culprit.filter(|_| lock_type == SPINLOCK)).map(|victim| Pool::LockWait {
        victim,
        holder: None,
        lock: lock_type,
    });
    let causes: Vec<Pool> =
        releases(wait.cgroup, charge.culprit, lock_type).chain(advising).chain(queuing).collect();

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
