//! Books negative dentries, and the time that others lose in a table full of them.

use rustc_hash::FxHashMap;

use super::books::Books;
use super::pools::{Stack, Subject};
use super::sampled::KernelTime;
use super::{RawSlice, apportion, entries_of};
use crate::probe::ledger::{Entry, Party};
use crate::probe::types::kind;
use crate::profile::counter::{self, gauge, tally};
use crate::profile::{Resource, View, WorkloadId};

/// A workload outside the targets is in the profile if it makes this many in a slice.
const NOTABLE: u64 = 100;

pub fn book(
    books: &mut Books,
    slices: &[RawSlice],
    kernel_caches: &[(String, u64)],
    kernel_time: &[KernelTime],
) {
    let mut makers: FxHashMap<WorkloadId, Party> = FxHashMap::default();
    for (slice, &Entry { key, events, .. }) in entries_of(slices, kind::KIND_NEGATIVE_DENTRY) {
        let notable = (events >= NOTABLE).then(|| books.workload(key.victim));
        let Some(id) = notable.or_else(|| books.relevant(key.victim)) else { continue };
        makers.insert(id, key.victim);
        books.builder.workload_mut(id).count(counter::NEGATIVE_DENTRIES, events);
        for (stack, made) in
            books.add_count(&View::Dentry, slice, id, &[Subject::Exact(key)], events)
        {
            if let Some(directory) = books.stack(stack).and_then(|stack| stack.path.as_ref()) {
                books.builder.workload_mut(id).tally(tally::DENTRY_DIRECTORIES, directory, made);
            }
        }
    }
    for (path, bytes) in kernel_caches {
        let id = books.workload_at(path);
        books.builder.workload_mut(id).gauges.insert(gauge::KERNEL_CACHE_BYTES.into(), *bytes);
    }
    book_slow_lookups(books, &makers, kernel_time);
}

fn is_walking_a_chain(stack: &Stack) -> bool {
    let leaf = stack.kernel_functions().next().unwrap_or_default();
    leaf.starts_with("__d_lookup") && !leaf.contains("unhash")
}

/// Nobody waits here, so the loss is the negative dentries' share of the time sampled in look-ups.
fn book_slow_lookups(
    books: &mut Books,
    makers: &FxHashMap<WorkloadId, Party>,
    kernel_time: &[KernelTime],
) {
    let profile = &books.builder.profile;
    let flooders = profile.dentry_flooders();
    let Some(table) =
        profile.host.dentry_table.filter(|it| it.is_bloated() || !flooders.is_empty())
    else {
        return;
    };
    let mut culprits: Vec<_> = flooders.iter().map(|&(id, made)| (Some(id), made)).collect();
    // What was there before this window is the holder's; with none known, the flooders are likeliest.
    let earlier = table.negative.saturating_sub(flooders.iter().map(|(_, made)| made).sum());
    let holder = profile.dentry_holder();
    if holder.is_some() || flooders.is_empty() {
        culprits.push((holder, earlier));
    }
    for time in kernel_time.iter().filter(|time| is_walking_a_chain(time.stack)) {
        let wasted_ns = (time.ns as f64 * table.wasted_share()) as u64;
        for (culprit, lost_ns) in apportion(wasted_ns, culprits.clone()) {
            let maker = culprit.and_then(|id| makers.get(&id));
            let causes = maker.map(|&party| Subject::any(party, kind::KIND_NEGATIVE_DENTRY));
            let what = (Resource::Dentry, "look-ups among negative dentries");
            time.book(books, what, culprit, lost_ns, causes.as_slice());
        }
    }
}
