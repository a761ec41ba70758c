//! `ipi`: time in cross-CPU calls, laid on their sender.

use crate::attribute::books::{Books, Charge};
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Resource};
use crate::raw::{Entry, Event, EventKind, RawSlice};

pub fn book<'a>(books: &mut Books<'a>, slice: &RawSlice, waits: &[Wait<'a>]) {
    let each_ns = books.window.interrupt_ns;
    for wait in waits {
        let mut add = |part: &Wait<'a>, resource, detail, doing| {
            let charge = Charge::measured(resource, detail, wait.event.other_side());
            let causes = charge.doing(doing);
            books.add(part, charge, causes.as_slice());
        };
        add(wait, Resource::Ipi, Detail::CrossCpuCalls, EventKind::IpiSent);
        let lost_ns = each_ns.map_or(0, |each_ns| untimed_ns(slice, wait, each_ns));
        if lost_ns > 0 {
            let (resource, doing) = if brings_softirqs(slice, wait) {
                (Resource::Softirq, EventKind::CpuSample)
            } else {
                (Resource::Ipi, EventKind::IpiSent)
            };
            let way_in = Wait { lost_ns, events: 0, ..wait.clone() };
            add(&way_in, resource, Detail::TakingInterrupts, doing);
        }
    }
}

/// That is how packets are steered to another CPU.
fn brings_softirqs(slice: &RawSlice, wait: &Wait) -> bool {
    let sender = wait.event.other_side();
    let is_its = |it: &&Entry| {
        it.cgroup == wait.cgroup
            && matches!(it.event, Event::Softirq { owner, .. } if owner == sender)
    };
    slice.entries.iter().filter(is_its).any(|it| it.count > wait.events / 2)
}

/// No call costs less than an empty one.
fn untimed_ns(slice: &RawSlice, wait: &Wait, each_ns: u64) -> u64 {
    let &Wait { cgroup, event, lost_ns: amount, events: count, .. } = wait;
    let is_storm = Entry { cgroup, event, amount, count }.is_call_storm(slice.time.duration_ns);
    if is_storm { count.saturating_mul(each_ns).saturating_sub(amount) } else { 0 }
}
