//! `other`: waits that fit no resource, by the place where they happen.

use crate::attribute::books::{Books, Charge};
use crate::attribute::lock_names::{call_site, is_called_from};
use crate::attribute::wait::Wait;
use crate::profile::{Awaited, Detail, Resource};
use crate::raw::{Blocked, Event, WaitKind};

const GRACE_PERIODS: &[&str] = &["synchronize_rcu", "synchronize_srcu", "rcu_barrier"];

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let on = match wait.event {
            Event::Blocked(Blocked { kind: WaitKind::Io | WaitKind::Disk, .. }) => Awaited::Io,
            Event::Blocked(Blocked { kind: WaitKind::ByDesign, .. }) => Awaited::ByDesign,
            // A grace period takes as long alone. One that never ends is trouble.
            Event::Blocked(Blocked { still_open: false, .. })
                if wait.stack().is_some_and(|it| is_called_from(it, GRACE_PERIODS)) =>
            {
                Awaited::ByDesign
            }
            _ => Awaited::Unknown,
        };
        let detail = Detail::Wait { on, site: wait.stack().and_then(call_site).map(Into::into) };
        books.add(wait, Charge::measured(Resource::Other, detail, None), &[]);
    }
}
