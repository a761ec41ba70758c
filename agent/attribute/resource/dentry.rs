//! `dentry`: time in look-ups among negative dentries, laid on who made or holds them.

use crate::attribute::books::{Books, Charge};
use crate::attribute::evidence::Evidence;
use crate::attribute::pools::Pool;
use crate::attribute::sampled::KernelTime;
use crate::attribute::wait::Wait;
use crate::profile::counter::{self, gauge, tally};
use crate::profile::{Detail, Resource, View, total};
use crate::raw::{Entry, Event, EventKind, RawSlice, Stack};

/// A workload outside the targets is in the profile if it makes this many in a slice.
const NOTABLE: u64 = 100;

/// Once for each window.
pub fn note_holders(books: &mut Books) {
    for &(cgroup, bytes) in &books.window.kernel_caches {
        if let Some(id) = books.workload(cgroup) {
            books.builder.workload_mut(id).gauges.insert(gauge::KERNEL_CACHE_BYTES.into(), bytes);
        }
    }
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &mut Evidence<'a, '_>) {
    count_made(books, evidence.slice);
    evidence.recent.dentries.advance(evidence.slice);
    let Some(table) = books.window.host.dentry_table else { return };
    let mut culprits = evidence.recent.dentries.flooders(table);
    if culprits.is_empty() && !table.is_bloated() {
        return;
    }
    // What was there before is the holder's; with none known, the flooders are likeliest.
    let holder = table.sole_holder(books.window.kernel_caches.iter().copied());
    if holder.is_some() || culprits.is_empty() {
        let recent = total(culprits.iter().map(|&(_, made)| made));
        culprits.push((holder, table.negative.saturating_sub(recent)));
    }
    // Nobody waits here, so the loss is the negative dentries' share of the time sampled in look-ups.
    for KernelTime { wait, .. } in
        evidence.kernel_time.iter().filter(|it| is_walking_a_chain(it.stack))
    {
        let wasted =
            Wait { lost_ns: (wait.lost_ns as f64 * table.wasted_share()) as u64, ..wait.clone() };
        for (culprit, part) in wasted.split(culprits.clone()) {
            let charge = Charge::inferred(Resource::Dentry, Detail::NegativeDentries, culprit);
            let making = charge.doing(EventKind::NegativeDentry);
            books.add(&part, charge, making.as_slice());
        }
    }
}

fn count_made(books: &mut Books, slice: &RawSlice) {
    for &Entry { cgroup, event, count, .. } in &slice.entries {
        let Event::NegativeDentry = event else { continue };
        let known = if count >= NOTABLE { books.workload(cgroup) } else { books.relevant(cgroup) };
        let Some(id) = known else { continue };
        books.count(id, counter::NEGATIVE_DENTRIES, count);
        for (directory, made) in
            books.add_count(&View::Dentry, id, &[Pool::Exact(cgroup, event)], count)
        {
            books.tally(id, tally::DENTRY_DIRECTORIES, directory, made);
        }
    }
}

fn is_walking_a_chain(stack: &Stack) -> bool {
    let leaf = stack.kernel_functions().next().unwrap_or_default();
    leaf.starts_with("__d_lookup") && !leaf.contains("unhash")
}
