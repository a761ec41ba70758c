//! `ipi`: time in cross-CPU calls, laid on their sender.

use crate::attribute::books::{Books, Charge};
use crate::attribute::waits::Wait;
use crate::profile::{Detail, Resource};
use crate::raw::EventKind;

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let charge =
            Charge::measured(Resource::Ipi, Detail::CrossCpuCalls, wait.event.other_side());
        let sending = charge.doing(EventKind::IpiSent);
        books.add(wait, charge, sending.as_slice());
    }
}
