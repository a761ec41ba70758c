//! `reclaim`: time spent freeing memory, laid on who allocates under the limit that forced it.

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::waits::Wait;
use crate::profile::{Detail, Reclaim, Resource, cgroup_path};
use crate::raw::{Event, EventKind, ReclaimScope};

pub fn book<'a>(books: &mut Books<'a>, shares: &Shares, waits: &[Wait<'a>]) {
    for wait in waits {
        let Event::Reclaim { scope, .. } = wait.event else { continue };
        let charge =
            |what, culprit| Charge::measured(Resource::Reclaim, Detail::Reclaim(what), culprit);
        let owner = wait.event.other_side().and_then(|id| Some((id, books.path(id)?)));
        let (what, within) = match (scope, owner) {
            (ReclaimScope::Host, _) => (Reclaim::Direct, "/"),
            (ReclaimScope::Compaction, _) => (Reclaim::Compaction, "/"),
            (_, None) => {
                books.add(wait, charge(Reclaim::UnknownLimit, None), &[]);
                continue;
            }
            (_, Some((owner, _))) if books.are_one(owner, wait.cgroup) => {
                let reclaiming = Pool::Any(wait.cgroup, EventKind::Reclaim);
                books.add(wait, charge(Reclaim::OwnLimit, Some(wait.cgroup)), &[reclaiming]);
                continue;
            }
            (_, Some((_, path))) => (Reclaim::AncestorsLimit, path),
        };
        let is_within =
            |id| books.path(id).is_some_and(|path| cgroup_path::is_within(path, within));
        let shares = shares.among(&Activity::Allocating, is_within);
        books.add_shared(
            wait,
            (Resource::Reclaim, Detail::Reclaim(what)),
            shares,
            EventKind::Allocated,
        );
    }
}
