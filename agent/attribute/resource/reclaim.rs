//! `reclaim`: time spent freeing memory or held at `memory.high`, laid on who takes the memory under
//! the limit that forced it.

use crate::attribute::books::{Books, Charge};
use crate::attribute::lock_names::is_called_from;
use crate::attribute::memory::{Memory, shortage_at};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Reclaim, Resource, Shortage};
use crate::raw::{Event, EventKind, ReclaimScope, Stack};

/// A task sleeps for up to two seconds at `memory.high`, and reclaims nothing meanwhile.
const HELD_FOR_SLICES: u64 = 10;

pub fn is_awaited_in(stack: &Stack) -> bool {
    is_called_from(stack, &["mem_cgroup_handle_over_high"])
}

pub fn book<'a>(books: &mut Books<'a>, memory: &Memory, waits: &[Wait<'a>]) {
    for wait in waits {
        let is_own = |owner| shortage_at(books, wait.cgroup, Some(owner)) == Shortage::Own;
        let (what, owner) = match wait.event {
            Event::Reclaim { scope: ReclaimScope::Host, .. } => (Reclaim::Direct, None),
            Event::Reclaim { scope: ReclaimScope::Compaction, .. } => (Reclaim::Compaction, None),
            Event::Reclaim { .. } => {
                match wait.event.other_side().filter(|&id| books.path(id).is_some()) {
                    Some(owner) if is_own(owner) => (Reclaim::OwnLimit, Some(owner)),
                    Some(owner) => (Reclaim::AncestorsLimit, Some(owner)),
                    None => (Reclaim::UnknownLimit, None),
                }
            }
            _ => match memory.limit_reached(books, wait.cgroup, HELD_FOR_SLICES).flatten() {
                Some(owner) if is_own(owner) => (Reclaim::OwnHigh, Some(owner)),
                Some(owner) => (Reclaim::AncestorsHigh, Some(owner)),
                None => (Reclaim::UnknownLimit, None),
            },
        };
        let charge = |culprit| Charge::measured(Resource::Reclaim, Detail::Reclaim(what), culprit);
        match what {
            Reclaim::UnknownLimit => books.add(wait, charge(None), &[]),
            Reclaim::OwnLimit | Reclaim::OwnHigh => {
                books.add(
                    wait,
                    charge(Some(wait.cgroup)),
                    &[Pool::Any(wait.cgroup, EventKind::Reclaim)],
                );
            }
            _ => {
                let takers = memory.takers(books, wait.cgroup, owner);
                memory.note_sizes(books, &takers);
                books.add_shared_from(
                    wait,
                    (Resource::Reclaim, Detail::Reclaim(what)),
                    takers,
                    |it| memory.stacks_of(it),
                );
            }
        }
    }
}
