//! `ipi`: time in cross-CPU calls, laid on their sender.

use crate::attribute::books::{Books, Charge};
use crate::attribute::waits::Wait;
use crate::profile::{Detail, Resource};
use crate::raw::{Entry, EventKind, RawSlice};

pub fn book<'a>(books: &mut Books<'a>, slice: &RawSlice, waits: &[Wait<'a>]) {
    for wait in waits {
        let way_in = Wait { lost_ns: untimed_ns(books, slice, wait), events: 0, ..wait.clone() };
        for (part, detail) in [(wait, Detail::CrossCpuCalls), (&way_in, Detail::TakingInterrupts)] {
            let charge = Charge::measured(Resource::Ipi, detail, wait.event.other_side());
            let sending = charge.doing(EventKind::IpiSent);
            books.add(part, charge, sending.as_slice());
        }
    }
}

/// No call costs less than an empty one.
fn untimed_ns(books: &Books, slice: &RawSlice, wait: &Wait) -> u64 {
    let &Wait { cgroup, event, lost_ns: amount, events: count, .. } = wait;
    let is_storm = Entry { cgroup, event, amount, count }.is_call_storm(slice.time.duration_ns);
    let each_ns = books.window.interrupt_ns.filter(|_| is_storm).unwrap_or(0);
    count.saturating_mul(each_ns).saturating_sub(amount)
}
