//! `other`: waits that fit no resource, by the place where they happen.

use crate::attribute::books::{Books, Charge};
use crate::attribute::lock_names::call_site;
use crate::attribute::wait::Wait;
use crate::profile::{Awaited, Detail, Resource};
use crate::raw::{Blocked, Event, WaitKind};

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let on = match wait.event {
            Event::Blocked(Blocked { kind: WaitKind::Io | WaitKind::Disk, .. }) => Awaited::Io,
            Event::Blocked(Blocked { kind: WaitKind::ByDesign, .. }) => Awaited::ByDesign,
            _ => Awaited::Unknown,
        };
        let detail = Detail::Wait { on, site: wait.stack().and_then(call_site).map(Into::into) };
        books.add(wait, Charge::measured(Resource::Other, detail, None), &[]);
    }
}
