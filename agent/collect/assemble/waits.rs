//! Books every loss but those to locks and dentries.

use rustc_hash::{FxHashMap, FxHashSet};

use super::books::{Books, Loss, basis_of};
use super::pools::Subject;
use super::shares::{Activity, Shares};
use super::{RawSlice, apportion, entries_of, lock_names};
use crate::probe::ledger::{Entry, Key, Party};
use crate::probe::types::{activity, flag, kind, reclaim_type};
use crate::profile::{Basis, Resource, SLOW_COMMIT, cgroup_path};

const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];
/// Among n busy workloads there are n² pairs. Past this many in a window, the least are summed up.
const RECORDING_PAIRS: usize = 4096;
const CONTINUOUS_PAIRS: usize = 256;

pub fn book(books: &mut Books, slices: &[RawSlice], shares: &mut Shares, continuous: bool) {
    let kept_pairs =
        largest_pairs(books, slices, if continuous { CONTINUOUS_PAIRS } else { RECORDING_PAIRS });
    for (slice, raw) in (0..).zip(slices) {
        shares.advance(&raw.entries);
        let mut minor: FxHashMap<Party, Loss> = FxHashMap::default();
        for &Entry { key, amount, events } in raw.entries.iter().filter(|entry| entry.amount > 0) {
            let book_as: fn(&mut Books, Key, Loss, &Shares) = match key.kind() {
                kind::KIND_RUN_QUEUE => run_queue,
                kind::KIND_THROTTLE => throttle,
                kind::KIND_BLOCKED => blocked,
                kind::KIND_JOURNAL => journal,
                kind::KIND_RECLAIM => reclaim,
                kind::KIND_SOFTIRQ => softirq,
                kind::KIND_IPI => ipi,
                _ => continue,
            };
            let Some(victim) = books.victim(key.victim) else { continue };
            let blank = || Loss {
                slice,
                victim,
                culprit: None,
                resource: Resource::Cpu,
                detail: "run queue, behind many workloads".into(),
                basis: basis_of(key.culprit),
                lost_ns: 0,
                events: 0,
            };
            if is_pair(key)
                && kept_pairs
                    .as_ref()
                    .is_some_and(|kept| !kept.contains(&(key.victim, key.culprit)))
            {
                let sum = minor
                    .entry(key.victim)
                    .or_insert_with(|| Loss { basis: Basis::Measured, ..blank() });
                sum.lost_ns += amount;
                sum.events += events;
            } else {
                book_as(books, key, Loss { lost_ns: amount, events, ..blank() }, shares);
            }
        }
        for (victim, loss) in minor {
            books.add_loss(&loss, &[Subject::departure(victim, kind::KIND_RUN_QUEUE)], &[]);
        }
    }
}

fn is_pair(key: Key) -> bool {
    key.kind() == kind::KIND_RUN_QUEUE
        && ![Party::NOBODY, key.victim].contains(&key.culprit.cgroup())
}

/// `None` if there are few enough to keep all.
fn largest_pairs(
    books: &mut Books,
    slices: &[RawSlice],
    most: usize,
) -> Option<FxHashSet<(Party, Party)>> {
    let mut totals: FxHashMap<(Party, Party), u64> = FxHashMap::default();
    for (_, Entry { key, amount, .. }) in entries_of(slices, kind::KIND_RUN_QUEUE) {
        if is_pair(*key) && books.victim(key.victim).is_some() {
            *totals.entry((key.victim, key.culprit)).or_default() += amount;
        }
    }
    let excess = totals.len().checked_sub(most).filter(|&excess| excess > 0)?;
    books.count_dropped("minor_cpu_culprits", excess as u64);
    let mut ranked: Vec<_> = totals.into_iter().collect();
    ranked.select_nth_unstable_by_key(excess, |&(_, lost_ns)| lost_ns);
    Some(ranked[excess..].iter().map(|&(pair, _)| pair).collect())
}

impl Loss {
    fn on(self, resource: Resource, detail: &str) -> Loss {
        Loss { resource, detail: detail.into(), ..self }
    }
}

/// Splits a loss among those who did most of something, with their stacks as they did it.
fn infer(books: &mut Books, loss: &Loss, waits: &[Subject], parts: Vec<(Party, u64)>, doing: kind) {
    let events = apportion(loss.events, parts.clone());
    for ((party, lost_ns), (_, events)) in apportion(loss.lost_ns, parts).into_iter().zip(events) {
        let culprit = books.culprit(party);
        let basis = if culprit.is_some() { Basis::Inferred } else { Basis::Measured };
        let part = Loss { culprit, basis, lost_ns, events, ..loss.clone() };
        books.add_loss(&part, waits, &[Subject::any(party, doing)]);
    }
}

fn run_queue(books: &mut Books, key: Key, loss: Loss, shares: &Shares) {
    let waits = [Subject::departure(key.victim, kind::KIND_RUN_QUEUE)];
    let (runner, running) = (key.culprit.cgroup(), Subject::any(key.culprit, kind::KIND_CPU));
    let (resource, detail, cause) = match key.culprit.activity() {
        activity::ACTIVITY_IDLE => (Resource::Cpu, "wake-up of an idle CPU", running),
        activity::ACTIVITY_STEAL => (Resource::Cpu, "hypervisor steal", running),
        activity::ACTIVITY_KERNEL_THREAD => {
            (Resource::Cpu, "run queue, behind kernel threads", Subject::OnBehalfOf(runner))
        }
        activity::ACTIVITY_SOFTIRQ => (Resource::Softirq, "run queue, behind ksoftirqd", running),
        activity::ACTIVITY_LRU_DRAIN => (
            Resource::PageCache,
            "run queue, behind LRU drains",
            Subject::any(runner, kind::KIND_FADVISE),
        ),
        activity::ACTIVITY_KSWAPD => {
            let loss = loss.on(Resource::Cpu, "run queue, behind kswapd");
            return infer(
                books,
                &loss,
                &waits,
                shares.of(Activity::Allocating, |_| true),
                kind::KIND_ALLOCATED,
            );
        }
        activity::ACTIVITY_JOURNAL => {
            let loss = loss.on(Resource::Cpu, "run queue, behind jbd2");
            let parts = shares.of(Activity::Dirtying { device: key.culprit.0 as u32 }, |_| true);
            return infer(books, &loss, &waits, parts, kind::KIND_DIRTIED);
        }
        _ => (Resource::Cpu, "run queue", running),
    };
    let loss = Loss { culprit: books.culprit(runner), ..loss.on(resource, detail) };
    books.add_loss(&loss, &waits, &[cause]);
}

fn throttle(books: &mut Books, key: Key, loss: Loss, _: &Shares) {
    let loss =
        Loss { culprit: books.culprit(key.culprit), ..loss.on(Resource::Throttle, "CPU quota") };
    let causes = [key.culprit, key.victim].map(|party| Subject::any(party, kind::KIND_CPU));
    books.add_loss(&loss, &[Subject::departure(key.victim, kind::KIND_THROTTLE)], &causes);
}

fn blocked(books: &mut Books, key: Key, loss: Loss, _: &Shares) {
    if key.has(flag::FLAG_FADVISE) {
        let loss = Loss {
            culprit: Some(loss.victim),
            ..loss.on(Resource::PageCache, "waiting in its own fadvise")
        };
        let waits = [Subject::departure(key.victim, kind::KIND_LRU_DRAIN)];
        return books.add_loss(&loss, &waits, &[Subject::any(key.victim, kind::KIND_FADVISE)]);
    }
    let waits = [Subject::departure(key.victim, kind::KIND_BLOCKED)];
    let parts = books.pools.spread(&waits, loss.slice, loss.lost_ns, books.grain_ns);
    for ((stack, lost_ns), (_, events)) in
        parts.iter().copied().zip(apportion(loss.events, parts.clone()))
    {
        let (resource, detail) = lock_names::describe_blocked(books.stack(stack));
        let resource =
            if books.builder.profile.measures(resource) { resource } else { Resource::Other };
        let part = Loss { lost_ns, events, ..loss.clone().on(resource, &detail) };
        books.add_blame(&part, (0, 0));
        books.add_wait(&part, stack, lost_ns);
    }
}

fn journal(books: &mut Books, key: Key, loss: Loss, shares: &Shares) {
    let device = key.detail();
    let commit = if key.has(flag::FLAG_SLOW) { SLOW_COMMIT } else { "journal commit" };
    let detail = format!("{commit} on device {}:{}", device >> 20, device & 0xfffff);
    let loss = loss.on(Resource::Journal, &detail);
    let parts = shares.of(Activity::Dirtying { device }, |_| true);
    infer(
        books,
        &loss,
        &[Subject::departure(key.victim, kind::KIND_JOURNAL)],
        parts,
        kind::KIND_DIRTIED,
    );
}

fn reclaim(books: &mut Books, key: Key, loss: Loss, shares: &Shares) {
    let stacks = [Subject::Exact(key), Subject::any(key.victim, kind::KIND_RECLAIM)];
    let registry = books.registry;
    let (detail, scope) = match (reclaim_type(key.detail()), registry.path(key.culprit)) {
        (reclaim_type::RECLAIM_DIRECT, _) => ("direct reclaim", "/"),
        (reclaim_type::RECLAIM_COMPACTION, _) => ("compaction", "/"),
        (_, None) => {
            return books.add_loss(
                &loss.on(Resource::Reclaim, "memory-cgroup reclaim"),
                &stacks,
                &[],
            );
        }
        _ if books.culprit(key.culprit) == Some(loss.victim) => {
            let own = Loss {
                culprit: Some(loss.victim),
                ..loss.on(Resource::Reclaim, "reclaim at its own memory limit")
            };
            return books.add_loss(&own, &stacks, &stacks);
        }
        (_, Some(owner)) => ("reclaim at an ancestor's memory limit", owner),
    };
    let in_scope =
        |party| registry.path(party).is_some_and(|path| cgroup_path::is_within(path, scope));
    let parts = shares.of(Activity::Allocating, in_scope);
    infer(books, &loss.on(Resource::Reclaim, detail), &stacks, parts, kind::KIND_ALLOCATED);
}

fn softirq(books: &mut Books, key: Key, loss: Loss, _: &Shares) {
    let detail = format!("{} softirq", SOFTIRQS.get(key.detail() as usize).unwrap_or(&"unknown"));
    let loss = Loss { culprit: books.culprit(key.culprit), ..loss.on(Resource::Softirq, &detail) };
    let waits = [Subject::Exact(key), Subject::any(key.victim, kind::KIND_SOFTIRQ)];
    books.add_loss(&loss, &waits, &[Subject::any(key.culprit, kind::KIND_CPU)]);
}

fn ipi(books: &mut Books, key: Key, loss: Loss, _: &Shares) {
    let loss =
        Loss { culprit: books.culprit(key.culprit), ..loss.on(Resource::Ipi, "cross-CPU calls") };
    let waits = [Subject::Exact(key), Subject::any(key.victim, kind::KIND_IPI)];
    books.add_loss(&loss, &waits, &[Subject::any(key.culprit, kind::KIND_IPI_SENT)]);
}
