//! `softirq`: time in softirqs and behind ksoftirqd, laid on the owner of the work.

use super::cpu;
use crate::attribute::books::{Books, Charge};
use crate::attribute::wait::Wait;
use crate::profile::{Behind, Detail, Resource};
use crate::raw::{Event, EventKind};

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let charge = match wait.event {
            Event::Softirq { vector, owner } => {
                Charge::measured(Resource::Softirq, Detail::Softirq(vector), owner)
            }
            _ => cpu::charge(wait, (Resource::Softirq, Detail::RunQueue(Behind::Ksoftirqd))),
        };
        let running = charge.doing(EventKind::CpuSample);
        books.add(wait, charge, running.as_slice());
    }
}
