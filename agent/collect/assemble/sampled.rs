//! Losses in which nobody waits, so that only CPU samples show them.

use super::books::{Books, Loss};
use super::pools::{Stack, StackIndex, Subject};
use super::{RawSlice, entries_of};
use crate::probe::ledger::{Entry, Party};
use crate::probe::types::{flag, kind};
use crate::profile::{Basis, Resource, SliceId, WorkloadId, mitigation_at};

/// A target's own time in the kernel, on one stack, that no timed wait has booked.
pub struct KernelTime<'a> {
    pub slice: SliceId,
    pub party: Party,
    pub victim: WorkloadId,
    pub index: StackIndex,
    pub stack: &'a Stack,
    pub ns: u64,
}

pub fn kernel_time<'a>(
    books: &mut Books<'a>,
    slices: &[RawSlice],
    sample_period_ns: u64,
) -> Vec<KernelTime<'a>> {
    let mut times = Vec::new();
    for (slice, Entry { key, events, .. }) in entries_of(slices, kind::KIND_CPU) {
        let is_own = key.culprit == Party::NOBODY && !key.has(flag::FLAG_INTERRUPT);
        let counts =
            is_own && key.has(flag::FLAG_KERNEL_MODE) && !key.has(flag::FLAG_ALREADY_BOOKED);
        let Some(victim) = counts.then(|| books.victim(key.victim)).flatten() else { continue };
        for (index, samples) in books.pools.spread(&[Subject::Exact(*key)], slice, *events, 1) {
            if let Some((index, stack)) = index.zip(books.stack(index)) {
                let ns = samples * sample_period_ns;
                times.push(KernelTime { slice, party: key.victim, victim, index, stack, ns });
            }
        }
    }
    times
}

impl KernelTime<'_> {
    /// Books part of this time as lost, with the culprit's stacks from `causes`.
    pub fn book(
        &self,
        books: &mut Books,
        (resource, detail): (Resource, &str),
        culprit: Option<WorkloadId>,
        lost_ns: u64,
        causes: &[Subject],
    ) {
        let KernelTime { slice, victim, .. } = *self;
        let (detail, basis) = (detail.into(), Basis::Inferred);
        let loss = Loss { slice, victim, culprit, resource, detail, basis, lost_ns, events: 0 };
        if lost_ns > 0 {
            books.add_blame(&loss, (0, 0));
            books.add_wait(&loss, Some(self.index), lost_ns);
            books.add_causes(&loss, causes);
        }
    }
}

pub fn book_mitigations(books: &mut Books, times: &[KernelTime]) {
    if !books.builder.profile.measures(Resource::Mitigation) {
        return;
    }
    for time in times {
        if let Some(code) = time.stack.kernel_functions().next().and_then(mitigation_at) {
            time.book(books, (Resource::Mitigation, code), None, time.ns, &[]);
        }
    }
}
