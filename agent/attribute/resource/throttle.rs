//! `throttle`: waits for a CPU quota, laid on its owner.

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Resource};
use crate::raw::EventKind;

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let owner = wait.event.other_side();
        // An ancestor runs no code of its own, so then the victim's stands in.
        let running = [owner.unwrap_or(wait.cgroup), wait.cgroup];
        let charge = Charge::measured(Resource::Throttle, Detail::CpuQuota, owner);
        books.add(wait, charge, &running.map(|cgroup| Pool::Any(cgroup, EventKind::CpuSample)));
    }
}
