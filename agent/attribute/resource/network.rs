//! `network`: time that packets stand in a queue, and their drops, laid on whose bytes fill it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::attribute::books::{Books, Charge};
use crate::attribute::denials;
use crate::attribute::holding::Verdict;
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::counter::{NETWORK_SERVICE_NS, tally};
use crate::profile::{Basis, Delay, Detail, Figures, Limit, Resource, Sharers, Table, View};
use crate::raw::*;

pub fn book<'a>(books: &mut Books<'a>, slice: &RawSlice, waits: &[Wait<'a>]) {
    let users = QueueUsers::of(&slice.entries);
    let name = |queue| slice.queues.get(&queue).cloned().unwrap_or_else(|| "a queue".into());
    // A fair qdisc looks like a plain one whenever it is nearly empty.
    let mut lead_of_apart = FxHashMap::<_, i128>::default();
    for wait in waits {
        if let Event::QueueWait { queue, passage, .. } = wait.event {
            let sign =
                i128::from(passage == Passage::Apart) - i128::from(passage == Passage::InTurn);
            *lead_of_apart.entry((wait.cgroup, queue)).or_default() +=
                sign * i128::from(wait.lost_ns);
        }
    }
    for wait in waits {
        if let Event::QueueWait { queue, mut passage, .. } = wait.event {
            if passage == Passage::InTurn && lead_of_apart[&(wait.cgroup, queue)] > 0 {
                passage = Passage::Apart;
            }
            let shares = users.shares(queue, |it| books.are_one(it, wait.cgroup));
            book_wait(books, wait, name(queue), passage, shares);
        }
    }
    for entry in &slice.entries {
        if let Event::QueueDrop { queue, table } = entry.event {
            let shares = users.shares(queue, |it| books.are_one(it, entry.cgroup));
            book_drops(books, entry, name(queue), table, &shares);
        }
    }
    // Last, so that it knows the culprits. A fix is sized from these.
    let mut seen = FxHashSet::default();
    for &Entry { cgroup, event, amount, .. } in &slice.entries {
        if let (Event::QueueBytes(queue), true) = (event, !waits.is_empty())
            && let Some(id) = books.relevant(cgroup)
        {
            books.tally(id, tally::QUEUED_BYTES, &name(queue), amount);
            if seen.insert((id, name(queue))) {
                books.tally(id, tally::QUEUED_NS, &name(queue), slice.time.duration_ns);
            }
        }
    }
}

/// A bulk transfer sends nearly all from interrupts, once its first window is full.
fn sending(cgroup: CgroupId) -> [Pool; 3] {
    [EventKind::PacketSent, EventKind::Asked, EventKind::CpuSample].map(|it| Pool::Any(cgroup, it))
}

/// The root also stands for packets of no known workload.
fn named(user: CgroupId) -> Option<CgroupId> {
    Some(user).filter(|&it| it != CgroupId::ROOT)
}

fn book_wait<'a>(
    books: &mut Books<'a>,
    wait: &Wait<'a>,
    place: Arc<str>,
    passage: Passage,
    shares: Vec<(Option<CgroupId>, u64)>,
) {
    let detail = |delay| Detail::Packets { place: place.clone(), delay };
    let is_crowded = shares.iter().any(|it| it.0.is_some());
    match passage {
        Passage::Outside => {
            books.add(wait, Charge::inferred(Resource::Network, detail(Delay::Outside), None), &[])
        }
        Passage::Starved => {
            match wait.event.other_side().filter(|&it| !books.are_one(it, wait.cgroup)) {
                Some(runner) => {
                    let charge =
                        Charge::inferred(Resource::Network, detail(Delay::Starved), Some(runner));
                    books.add(wait, charge, &[Pool::Any(runner, EventKind::CpuSample)])
                }
                None => books.count(wait.victim, NETWORK_SERVICE_NS, wait.lost_ns),
            }
        }
        Passage::OwnShaper if !is_crowded => books.add(
            wait,
            Charge::measured(Resource::Network, detail(Delay::OwnShaper), Some(wait.cgroup)),
            &sending(wait.cgroup),
        ),
        _ if passage == Passage::Apart || !is_crowded => {
            books.count(wait.victim, NETWORK_SERVICE_NS, wait.lost_ns)
        }
        _ => {
            let detail = detail(if passage == Passage::Dropped {
                Delay::Dropped
            } else {
                Delay::BehindOthers
            });
            for (user, part) in wait.split(shares) {
                match user {
                    Some(user) => books.add(
                        &part,
                        Charge::inferred(Resource::Network, detail.clone(), named(user)),
                        &sending(user),
                    ),
                    None => books.count(wait.victim, NETWORK_SERVICE_NS, part.lost_ns),
                }
            }
        }
    }
}

/// What the heaviest user loses is how TCP finds a link's rate.
fn book_drops(
    books: &mut Books,
    entry: &Entry,
    place: Arc<str>,
    table: Table,
    shares: &[(Option<CgroupId>, u64)],
) {
    let Some(&(Some(heaviest), _)) = shares.iter().max_by_key(|it| it.1) else { return };
    let Some(victim) = named(entry.cgroup).and_then(|it| books.victim(it)) else { return };
    let limit = if table == Table::SocketBuffer { Limit::SocketBuffer } else { Limit::PacketQueue };
    let verdict = Verdict {
        culprit: named(heaviest),
        basis: Basis::Inferred,
        figures: Figures::default(),
        object: None,
    };
    let culprit =
        denials::add(books, Some(victim), (limit, Sharers::Queue(place)), verdict, entry.count);
    books.add_marked(&View::Denied, (victim, culprit), table, &sending(entry.cgroup), entry.count);
    if let Some(culprit) = culprit {
        books.add_marked(&View::Growth, (culprit, None), table, &sending(heaviest), entry.count);
    }
}
