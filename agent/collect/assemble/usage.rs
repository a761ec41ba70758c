//! Books what workloads did, as against what they lost.

use std::collections::BTreeMap;

use super::books::Books;
use super::pools::Subject;
use super::{RawSlice, entries, entries_of};
use crate::probe::ledger::{Entry, Key};
use crate::probe::types::{flag, kind, setting};
use crate::profile::counter::{self, gauge, tally};
use crate::profile::{Precision, SliceId, View, Workload, WorkloadId};

const ADVICE: [&str; 6] = ["normal", "random", "sequential", "willneed", "dontneed", "noreuse"];
const SETTINGS: [(setting, &str); 6] = [
    (setting::SETTING_SECCOMP_STRICT, "seccomp-strict"),
    (setting::SETTING_SECCOMP_FILTER, "seccomp-filter"),
    (setting::SETTING_SSBD, "ssbd"),
    (setting::SETTING_SSBD_FORCED, "ssbd-forced"),
    (setting::SETTING_STIBP, "stibp"),
    (setting::SETTING_STIBP_FORCED, "stibp-forced"),
];

pub fn book(books: &mut Books, slices: &[RawSlice], sample_period_ns: u64) {
    // A storm of fadvise calls matters to the targets wherever it is.
    for (_, entry) in entries_of(slices, kind::KIND_FADVISE) {
        books.workload(entry.key.victim);
    }
    let page_bytes = rustix::param::page_size() as u64;
    for (slice, entry) in entries(slices) {
        let Entry { key, amount, events } = *entry;
        let book_as = match key.kind() {
            kind::KIND_CPU
            | kind::KIND_COUNTER
            | kind::KIND_FADVISE
            | kind::KIND_SIGHTING
            | kind::KIND_FADVISE_TIME
            | kind::KIND_LRU_DRAIN
            | kind::KIND_D_LOOKUP
            | kind::KIND_DIRTIED
            | kind::KIND_LATENCY
            | kind::KIND_QUOTA
            | kind::KIND_MEMORY_LIMIT => key.kind(),
            _ => continue,
        };
        let Some(id) = books.relevant(key.victim) else { continue };
        let workload = books.builder.workload_mut(id);
        match book_as {
            kind::KIND_CPU => book_samples(books, slice, id, entry, sample_period_ns),
            kind::KIND_COUNTER => book_counter(books, slice, id, entry, &slices[slice as usize]),
            kind::KIND_FADVISE => book_fadvise(books, slice, id, entry),
            kind::KIND_SIGHTING => sight(workload, key, events),
            kind::KIND_FADVISE_TIME => workload.count(counter::FADVISE_NS, amount),
            kind::KIND_LRU_DRAIN => workload.count(counter::LRU_DRAINS, events),
            kind::KIND_D_LOOKUP => workload.count(counter::D_LOOKUPS, events),
            kind::KIND_DIRTIED => workload.count(counter::JOURNAL_BYTES, amount * page_bytes),
            kind::KIND_LATENCY if workload.selected && key.detail() > 0 => {
                let bound = 1u64 << key.detail().min(63);
                workload.tally(tally::RUNQUEUE_LATENCY, &bound.to_string(), events);
            }
            _ if key.has(flag::FLAG_OVERFLOW) => {}
            kind::KIND_QUOTA => {
                workload.gauges.insert(gauge::CPU_QUOTA_US.into(), key.culprit.0);
                workload.gauges.insert(gauge::CPU_PERIOD_US.into(), key.detail().into());
            }
            kind::KIND_MEMORY_LIMIT => {
                workload.gauges.insert(
                    gauge::MEMORY_LIMIT_BYTES.into(),
                    key.culprit.0.saturating_mul(page_bytes),
                );
            }
            _ => {}
        }
    }
    estimate_lookups(books, slices);
    grade_stacks(books);
}

fn book_samples(books: &mut Books, slice: SliceId, id: WorkloadId, entry: &Entry, period_ns: u64) {
    let Entry { key, events, .. } = *entry;
    let workload = books.builder.workload_mut(id);
    let in_kernel = key.has(flag::FLAG_KERNEL_MODE);
    workload.count(
        if in_kernel { counter::CPU_KERNEL_NS } else { counter::CPU_USER_NS },
        events * period_ns,
    );
    let under = [
        (setting::SETTING_SECCOMP_FILTER, counter::SECCOMP_CPU_NS),
        (setting::SETTING_SSBD, counter::SSBD_CPU_NS),
        (setting::SETTING_STIBP, counter::STIBP_CPU_NS),
    ];
    for (_, name) in under.into_iter().filter(|(bit, _)| key.detail() & bit.0 != 0) {
        workload.count(name, events * period_ns);
    }
    if workload.selected {
        books.add_count(&View::Cpu, slice, id, &[Subject::Exact(key)], events);
    }
}

fn book_counter(books: &mut Books, slice: SliceId, id: WorkloadId, entry: &Entry, raw: &RawSlice) {
    let Some((name, Some(scale))) = raw.counters.get(entry.key.detail() as usize) else { return };
    let count = (entry.amount as f64 * scale).round() as u64;
    let workload = books.builder.workload_mut(id);
    workload.count(name, count);
    if workload.selected {
        books.add_count(
            &View::Counter(name.clone()),
            slice,
            id,
            &[Subject::Exact(entry.key)],
            count,
        );
    }
}

fn book_fadvise(books: &mut Books, slice: SliceId, id: WorkloadId, entry: &Entry) {
    let Entry { key, amount, events } = *entry;
    let workload = books.builder.workload_mut(id);
    workload.count(counter::FADVISE_CALLS, events);
    workload.count(counter::FADVISE_BYTES, amount);
    workload
        .count(counter::FADVISE_REDUNDANT, if key.has(flag::FLAG_REDUNDANT) { events } else { 0 });
    workload.count(counter::FADVISE_SMALL, if key.has(flag::FLAG_SMALL) { events } else { 0 });
    let advice = ADVICE.get(key.detail() as usize).filter(|_| !key.has(flag::FLAG_OVERFLOW));
    workload.tally(tally::FADVISE_ADVICE, advice.unwrap_or(&"other"), events);
    let subjects = [Subject::Exact(key), Subject::any(key.victim, kind::KIND_FADVISE)];
    for (stack, calls) in books.add_count(&View::Fadvise, slice, id, &subjects, events) {
        if let Some(file) = books.stack(stack).and_then(|stack| stack.path.as_ref()) {
            books.builder.workload_mut(id).tally(tally::FADVISE_FILES, file, calls);
        }
    }
}

fn sight(workload: &mut Workload, key: Key, threads: u64) {
    for (_, name) in SETTINGS.iter().filter(|(bit, _)| key.detail() & bit.0 != 0) {
        workload.tally(tally::MITIGATIONS, name, threads);
    }
    if key.detail() == 0 && !key.has(flag::FLAG_OVERFLOW) {
        workload.tally(tally::MITIGATIONS, "none", threads);
    }
}

#[derive(Clone, Copy, Default)]
struct Timed {
    lookups: u64,
    misses: u64,
    spent_ns: u64,
}

/// Scales up the look-ups that were timed. A workload with none goes by the host's.
fn estimate_lookups(books: &mut Books, slices: &[RawSlice]) {
    let mut timed: BTreeMap<Option<WorkloadId>, Timed> = BTreeMap::new();
    for (_, Entry { key, amount, events }) in entries_of(slices, kind::KIND_D_LOOKUP_TIME) {
        for owner in [None].into_iter().chain(books.relevant(key.victim).map(Some)) {
            let sum = timed.entry(owner).or_default();
            sum.lookups += events;
            sum.misses += if key.has(flag::FLAG_MISS) { *events } else { 0 };
            sum.spent_ns += amount;
        }
    }
    let Some(&host) = timed.get(&None) else { return };
    let profile = &mut books.builder.profile;
    for name in [counter::D_LOOKUP_MISSES, counter::D_LOOKUP_NS] {
        profile.measured.insert(name.into(), Precision::Estimate);
    }
    for (id, workload) in (0..).zip(&mut profile.workloads) {
        let Some(&lookups) = workload.counters.get(counter::D_LOOKUPS) else { continue };
        let sample = timed.get(&Some(id)).unwrap_or(&host);
        let scale = lookups as f64 / sample.lookups.max(1) as f64;
        workload.count(counter::D_LOOKUP_MISSES, (sample.misses as f64 * scale) as u64);
        workload.count(counter::D_LOOKUP_NS, (sample.spent_ns as f64 * scale) as u64);
    }
}

fn grade_stacks(books: &mut Books) {
    let mut grades: BTreeMap<WorkloadId, [u64; 4]> = BTreeMap::new();
    for stack in books.pools.stacks.iter().filter(|stack| stack.party.0 != 0) {
        let Some(id) = books.relevant(stack.party) else { continue };
        let code =
            stack.frames.iter().filter(|frame| frame.kind != crate::profile::FrameKind::Marker);
        let named = code.clone().filter(|frame| frame.named).count();
        let grade = [1, stack.complete.into(), code.count() as u64, named as u64];
        grades.entry(id).or_default().iter_mut().zip(grade).for_each(|(sum, part)| *sum += part);
        let hints = &mut books.builder.workload_mut(id).stack_hints;
        for hint in stack.hints.iter() {
            if !hints.contains(&**hint) {
                hints.insert(hint.to_string());
            }
        }
    }
    let names = [counter::STACKS, counter::STACKS_COMPLETE, counter::FRAMES, counter::FRAMES_NAMED];
    for (id, grade) in grades {
        names
            .iter()
            .zip(grade)
            .for_each(|(name, sum)| books.builder.workload_mut(id).count(name, sum));
    }
}
