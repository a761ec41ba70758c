//! Books waits for locks. The kernel totals them by victim, holder and type; the victim's stacks
//! say which lock it was.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::books::{Books, Loss, basis_of};
use super::lock_names::{self, LRU_DRAIN};
use super::pools::Subject;
use super::sampled::KernelTime;
use super::{RawSlice, apportion, entries_of};
use crate::probe::ledger::{Entry, Party};
use crate::probe::types::{self, flag, kind};
use crate::profile::{Basis, Resource, SliceId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Contest {
    slice: SliceId,
    victim: Party,
    culprit: Party,
    lock_type: u32,
    basis: Basis,
    still_open: bool,
}

/// For each victim and rwsem, how long it slept behind each holder.
type Sleeps = FxHashMap<(Party, String), FxHashMap<(Party, u32), u64>>;

pub fn book(books: &mut Books, slices: &[RawSlice], kernel_time: &[KernelTime]) {
    let drainers = entries_of(slices, kind::KIND_FADVISE).map(|(_, entry)| entry.key.victim);
    let drainers: FxHashSet<Party> = drainers.collect();
    let mut delays = holder_delays(slices);
    let mut sleeps = Sleeps::default();
    for (contest, (lost_ns, events)) in contests(slices) {
        let Contest { slice, culprit: holder, lock_type, basis, .. } = contest;
        let Some(victim) = books.victim(contest.victim) else { continue };
        let culprit = books.culprit(holder);
        let waits = match contest.still_open {
            true => vec![Subject::departure(contest.victim, kind::KIND_LOCK)],
            false => [Some(holder), None]
                .map(|culprit| Subject::LockWait { victim: contest.victim, culprit, lock_type })
                .into(),
        };
        let parts = books.pools.spread(&waits, slice, lost_ns, books.grain_ns);
        let mut by_lock: BTreeMap<String, Loss> = BTreeMap::new();
        for ((stack, lost_ns), (_, events)) in
            parts.iter().copied().zip(apportion(events, parts.clone()))
        {
            let name = lock_names::describe(types::lock_type(lock_type), books.stack(stack));
            let is_drain = name.well_known == Some(LRU_DRAIN) && drainers.contains(&holder);
            let resource = if is_drain { Resource::PageCache } else { Resource::Lock };
            let loss = by_lock.entry(name.detail).or_insert_with_key(|detail| {
                let detail = detail.as_str().into();
                Loss { slice, victim, culprit, resource, detail, basis, lost_ns: 0, events: 0 }
            });
            loss.lost_ns += lost_ns;
            loss.events += events;
            books.add_wait(loss, stack, lost_ns);
        }
        let (throttled, preempted) =
            delays.entry((slice, contest.victim, holder, lock_type)).or_default();
        for loss in by_lock.into_values() {
            let throttled = take_up_to(throttled, loss.lost_ns);
            books.add_blame(&loss, (throttled, take_up_to(preempted, loss.lost_ns - throttled)));
            let mut causes = releases(contest.victim, holder, lock_type).to_vec();
            if loss.resource == Resource::PageCache {
                causes.push(Subject::any(holder, kind::KIND_FADVISE));
            }
            books.add_causes(&loss, &causes);
            if loss.detail.contains("rwsem") {
                let holders =
                    sleeps.entry((contest.victim, lock_of(&loss.detail).into())).or_default();
                *holders.entry((holder, lock_type)).or_default() += loss.lost_ns;
            }
        }
    }
    if books.builder.profile.measures(Resource::Lock) {
        book_spinning(books, kernel_time, &sleeps);
    }
}

fn take_up_to(stock: &mut u64, most: u64) -> u64 {
    let taken = most.min(*stock);
    *stock -= taken;
    taken
}

/// The lock's name without the call site, where it has one.
fn lock_of(detail: &str) -> &str {
    detail.split(" (").next().unwrap_or(detail)
}

fn releases(victim: Party, culprit: Party, lock_type: u32) -> [Subject; 2] {
    [Some(victim), None].map(|victim| Subject::LockRelease { victim, culprit, lock_type })
}

/// Adds up what the holder booked at release and what the waiter booked after it.
fn contests(slices: &[RawSlice]) -> BTreeMap<Contest, (u64, u64)> {
    let mut totals: BTreeMap<Contest, (u64, u64)> = BTreeMap::new();
    for (slice, Entry { key, amount, events }) in entries_of(slices, kind::KIND_LOCK) {
        let contest = Contest {
            slice,
            victim: key.victim,
            culprit: key.culprit,
            lock_type: key.detail(),
            basis: if key.has(flag::FLAG_INFERRED) {
                Basis::Inferred
            } else {
                basis_of(key.culprit)
            },
            still_open: key.has(flag::FLAG_STILL_OPEN),
        };
        let total = totals.entry(contest).or_default();
        *total = (total.0 + amount, total.1 + events);
    }
    totals.retain(|_, (lost_ns, _)| *lost_ns > 0);
    totals
}

/// Throttled and preempted time, by slice, victim, holder and lock type.
fn holder_delays(slices: &[RawSlice]) -> FxHashMap<(SliceId, Party, Party, u32), (u64, u64)> {
    let mut delays: FxHashMap<_, (u64, u64)> = FxHashMap::default();
    for (slice, Entry { key, amount, .. }) in entries_of(slices, kind::KIND_HOLDER_DELAY) {
        let (throttled, preempted) =
            delays.entry((slice, key.victim, key.culprit, key.detail())).or_default();
        *(if key.has(flag::FLAG_THROTTLED) { throttled } else { preempted }) += amount;
    }
    delays
}

/// A writer that spins on an rwsem fires no tracepoint, so its time comes from CPU samples, and its
/// culprits are those that it slept behind on the same lock.
fn book_spinning(books: &mut Books, kernel_time: &[KernelTime], sleeps: &Sleeps) {
    for time in kernel_time.iter().filter(|time| lock_names::is_spinning_on_rwsem(time.stack)) {
        let name = lock_names::describe(types::lock_type::LOCK_RWSEM, Some(time.stack));
        let lock = lock_of(&name.detail);
        let holders = match sleeps.get(&(time.party, lock.into())) {
            Some(holders) => holders.iter().map(|(&holder, &lost_ns)| (holder, lost_ns)).collect(),
            None => vec![((Party::NOBODY, 0), 1)],
        };
        for ((holder, lock_type), lost_ns) in apportion(time.ns, holders) {
            let (culprit, causes) =
                (books.culprit(holder), releases(time.party, holder, lock_type));
            time.book(
                books,
                (Resource::Lock, &format!("{lock} (spinning)")),
                culprit,
                lost_ns,
                &causes,
            );
        }
    }
}
