//! Joins one window's exact totals with its sampled stacks.

mod books;
mod dentries;
mod lock_names;
mod locks;
mod pools;
mod sampled;
mod shares;
mod usage;
mod waits;

use std::sync::Arc;

use crate::probe::ledger::Entry;
use crate::probe::types::{drop_cause, flag, kind};
use crate::profile::{Profile, Slice, SliceId};
use crate::stack::Capture;
use crate::workload::Registry;
use books::Books;
use pools::{Pools, Tickets};
use shares::Shares;

pub struct RawSlice {
    pub slice: Slice,
    pub epoch: u32,
    /// Sorted by kind.
    pub entries: Vec<Entry>,
    /// Each perf counter's name, and its scale for multiplexing.
    pub counters: Vec<(Arc<str>, Option<f64>)>,
}

pub struct Window {
    /// The parts of the profile that need no assembly.
    pub base: Profile,
    pub slices: Vec<RawSlice>,
    pub captures: Vec<Capture>,
    pub kernel_caches: Vec<(String, u64)>,
    pub sample_period_ns: u64,
    pub continuous: bool,
}

/// What one window leaves for the next.
#[derive(Default)]
pub struct Memory {
    tickets: Tickets,
    /// Taken after the window's last slice had ended.
    early_captures: Vec<Capture>,
    shares: Shares,
}

pub fn profile(window: Window, registry: &Registry, memory: &mut Memory) -> Profile {
    let Window { mut base, slices, mut captures, .. } = window;
    captures.append(&mut memory.early_captures);
    let (pools, early) = Pools::gather(captures, &slices, &mut memory.tickets);
    memory.early_captures = early;
    base.slices = slices.iter().map(|raw| raw.slice).collect();

    let mut books = Books::new(base, registry, &pools, window.continuous);
    waits::book(&mut books, &slices, &mut memory.shares, window.continuous);
    let kernel_time = sampled::kernel_time(&mut books, &slices, window.sample_period_ns);
    locks::book(&mut books, &slices, &kernel_time);
    dentries::book(&mut books, &slices, &window.kernel_caches, &kernel_time);
    sampled::book_mitigations(&mut books, &kernel_time);
    // Last, so that it knows which workloads outside the targets are culprits.
    usage::book(&mut books, &slices, window.sample_period_ns);
    count_drops(&mut books, &slices);
    books.finish()
}

/// Every entry with its slice.
fn entries(slices: &[RawSlice]) -> impl Iterator<Item = (SliceId, &Entry)> {
    (0..).zip(slices).flat_map(|(id, raw)| raw.entries.iter().map(move |entry| (id, entry)))
}

fn entries_of(slices: &[RawSlice], wanted: kind) -> impl Iterator<Item = (SliceId, &Entry)> {
    (0..).zip(slices).flat_map(move |(id, raw)| {
        let first = raw.entries.partition_point(|entry| entry.key.kind().0 < wanted.0);
        let run = raw.entries[first..].iter().take_while(move |entry| entry.key.kind() == wanted);
        run.map(move |entry| (id, entry))
    })
}

fn count_drops(books: &mut Books, slices: &[RawSlice]) {
    books.count_dropped("stacks", 0);
    for (_, Entry { key, events, .. }) in entries(slices) {
        let cause = match (key.kind(), drop_cause(key.detail())) {
            _ if key.has(flag::FLAG_OVERFLOW) => "ledger_overflow",
            (kind::KIND_DROPPED, drop_cause::DROP_STACK) => "stacks",
            (kind::KIND_DROPPED, drop_cause::DROP_CGROUP_NAME) => "cgroup_names",
            (kind::KIND_DROPPED, _) => "untracked_waits",
            _ => continue,
        };
        books.count_dropped(cause, (*events).max(1));
    }
}

/// Splits `total` in proportion to the weights, with nothing lost to rounding.
fn apportion<T>(total: u64, weighted: impl IntoIterator<Item = (T, u64)>) -> Vec<(T, u64)> {
    let mut parts: Vec<(T, u64)> = weighted.into_iter().collect();
    let whole: u128 = parts.iter().map(|(_, weight)| u128::from(*weight)).sum();
    let (mut weight_so_far, mut given) = (0, 0);
    for (_, weight) in &mut parts {
        weight_so_far += u128::from(*weight);
        let due =
            (u128::from(total) * weight_so_far + whole / 2).checked_div(whole).unwrap_or(0) as u64;
        *weight = due - given;
        given = due;
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::apportion;

    #[test]
    fn apportioning_keeps_the_total() {
        assert_eq!(apportion(10, [('a', 1), ('b', 1), ('c', 1)]), [('a', 3), ('b', 4), ('c', 3)]);
        assert_eq!(apportion(u64::MAX, [('a', 0), ('b', 7)]), [('a', 0), ('b', u64::MAX)]);
    }
}
