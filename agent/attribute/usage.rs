//! Books what workloads did, as against what they lost.

use std::collections::BTreeMap;

use super::books::Books;
use super::pools::Pool;
use crate::profile::counter::{self, gauge, tally};
use crate::profile::{Count, FrameKind, IoLimit, Precision, View, Workload, WorkloadId};
use crate::raw::*;

pub fn book(books: &mut Books) {
    let slices = &books.window.slices;
    // A storm of fadvise calls matters to the targets wherever it is.
    for entry in entries(slices).filter(|entry| matches!(entry.event, Event::Fadvise { .. })) {
        books.workload(entry.cgroup);
    }
    for &(parent, dying) in &books.window.dying_cgroups {
        if let Some(id) = books.workload(parent) {
            books.builder.workload_mut(id).gauges.insert(gauge::DYING_CGROUPS.into(), dying);
        }
        entries(slices)
            .filter(|it| it.event == Event::CgroupMade)
            .for_each(|it| _ = books.workload(it.cgroup));
    }
    for (id, slice) in (0..).zip(slices) {
        books.slice = id;
        slice.entries.iter().for_each(|&entry| book_entry(books, slice, entry));
        book_unsampled(books, slice);
        grade_stacks(books, slice);
    }
    estimate_lookups(books, slices);
}

fn entries(slices: &[RawSlice]) -> impl Iterator<Item = &Entry> {
    slices.iter().flat_map(|slice| &slice.entries)
}

fn book_entry(books: &mut Books, slice: &RawSlice, entry: Entry) {
    let Entry { cgroup, event, amount, count } = entry;
    // There are many of these on a crowded host.
    if matches!(event, Event::RunQueue { .. })
        || cgroup == CgroupId::OVERFLOW && event == (Event::Response { micros: None })
    {
        return;
    }
    let is_deferred = book_deferred(books, entry);
    let Some(id) = books.relevant(cgroup) else { return };
    let (period_ns, own_stacks) = (books.window.sample_period_ns, [Pool::Exact(cgroup, event)]);
    let is_target = books.builder.profile.workload(id).selected;
    match event {
        Event::CpuSample { mode, settings } => {
            count_cpu(books, id, mode, settings, count * period_ns);
            if is_target && !is_deferred {
                _ = books.add_count(&View::Cpu, id, &own_stacks, count);
            }
        }
        Event::Counter { index } => {
            let Some((name, Some(scale))) = slice.counters.get(index as usize) else { return };
            let scaled = (amount as f64 * scale).round() as u64;
            books.count(id, name, scaled);
            if is_target {
                _ = books.add_count(&View::Counter(name.clone()), id, &own_stacks, scaled);
            }
        }
        Event::Fadvise { advice, redundant, small } => {
            books.count(id, counter::FADVISE_CALLS, count);
            books.count(id, counter::FADVISE_BYTES, amount);
            books.count(id, counter::FADVISE_REDUNDANT, if redundant { count } else { 0 });
            books.count(id, counter::FADVISE_SMALL, if small { count } else { 0 });
            books.tally(id, tally::FADVISE_ADVICE, advice.into(), count);
            let pools = [own_stacks[0], Pool::Any(cgroup, EventKind::Fadvise)];
            for (file, calls) in books.add_count(&View::Fadvise, id, &pools, count) {
                books.tally(id, tally::FADVISE_FILES, file, calls);
            }
        }
        Event::Thread(settings) => count_threads(books.builder.workload_mut(id), settings, count),
        Event::Ran => books.count(id, counter::BURSTS_NS, amount),
        Event::Bursts => books.count(id, counter::BURSTS, amount),
        Event::FadviseTime => books.count(id, counter::FADVISE_NS, amount),
        Event::LruDrain => books.count(id, counter::LRU_DRAINS, count),
        Event::Lookup => books.count(id, counter::D_LOOKUPS, count),
        Event::Dirtied { .. } => {
            books.count(id, counter::JOURNAL_BYTES, amount);
            count_files(books, id, tally::DISK_FILES, own_stacks[0], amount);
        }
        Event::Cached { refault: true } => {
            books.count(id, counter::REFAULT_BYTES, amount);
            count_files(books, id, tally::REFAULT_FILES, own_stacks[0], amount);
        }
        Event::CgroupMade if !books.window.dying_cgroups.is_empty() => {
            for (stack, made) in books.spread_count(&own_stacks, count) {
                let process = stack.map_or("[unknown]", |it| &it.process);
                books.tally(id, tally::CGROUPS_MADE, process, made);
            }
        }
        Event::Submitted(Requests { owner, disk, operation, .. }) if owner.cgroup().is_some() => {
            books.count(id, counter::DISK_REQUESTS, count);
            books.count(id, counter::DISK_BYTES, amount);
            for (in_bytes, value) in [(true, amount), (false, count)] {
                let kind = IoLimit { on_writes: operation != Operation::Read, in_bytes, value };
                books.tally(id, tally::DISK_TRAFFIC, &format!("{disk} {}", kind.key()), value);
            }
            if operation != Operation::Buffered {
                count_files(books, id, tally::DISK_FILES, own_stacks[0], amount);
            }
        }
        Event::RunQueueLatency(length) if is_target => {
            books.tally(id, tally::RUNQUEUE_LATENCY, &length.bound().to_string(), count);
        }
        Event::Response { micros: Some(micros) } => {
            books.tally(id, tally::RESPONSES, &micros.to_string(), count)
        }
        Event::Response { micros: None } => books.count(id, counter::OVERLAPPING_REQUESTS, count),
        Event::Quota { quota_us, period_us } => {
            books.builder.workload_mut(id).gauges.insert(gauge::CPU_QUOTA_US.into(), quota_us);
            books.builder.workload_mut(id).gauges.insert(gauge::CPU_PERIOD_US.into(), period_us);
        }
        Event::MemoryLimit { bytes } => {
            _ = books
                .builder
                .workload_mut(id)
                .gauges
                .insert(gauge::MEMORY_LIMIT_BYTES.into(), bytes)
        }
        _ => {}
    }
}

/// Gives a kernel thread's samples to the workload that it works for. Returns whether there is one.
fn book_deferred(books: &mut Books, Entry { cgroup, event, count, .. }: Entry) -> bool {
    let Event::CpuSample { mode: CpuMode::KernelThread(party), .. } = event else { return false };
    let served =
        party.cgroup().filter(|&it| !books.are_one(it, cgroup) && books.path(it).is_some());
    let Some(id) = served.and_then(|it| books.relevant(it)) else { return false };
    books.count(id, counter::CPU_DEFERRED_NS, count * books.window.sample_period_ns);
    if books.builder.profile.workload(id).selected {
        _ = books.add_count(&View::Cpu, id, &[Pool::Exact(cgroup, event)], count);
    }
    true
}

fn book_unsampled(books: &mut Books, slice: &RawSlice) {
    let period_ns = books.window.sample_period_ns;
    for (cgroup, ns) in super::sampled::unsampled(slice, period_ns) {
        let Some(id) = books.relevant(cgroup) else { continue };
        books.count(id, counter::CPU_KERNEL_NS, ns);
        books.count(id, counter::CPU_UNSAMPLED_NS, ns);
        if books.builder.profile.workload(id).selected {
            _ = books.add_count(&View::Cpu, id, &[], (ns + period_ns / 2) / period_ns);
        }
    }
}

fn count_files(books: &mut Books, id: WorkloadId, tally: &str, pool: Pool, bytes: u64) {
    for (stack, bytes) in books.spread_count(&[pool], bytes) {
        if let Some(file) = stack.and_then(|it| it.path.as_deref()) {
            books.tally(id, tally, file, bytes);
        }
    }
}

fn count_cpu(books: &mut Books, id: WorkloadId, mode: CpuMode, settings: Settings, ns: u64) {
    let counters = [
        (mode == CpuMode::User, counter::CPU_USER_NS),
        (mode != CpuMode::User, counter::CPU_KERNEL_NS),
        (mode == CpuMode::KernelInWait, counter::CPU_IN_WAITS_NS),
        (settings.real_time, counter::CPU_REAL_TIME_NS),
        (settings.seccomp_filter, counter::SECCOMP_CPU_NS),
        (settings.ssbd, counter::SSBD_CPU_NS),
        (settings.stibp, counter::STIBP_CPU_NS),
    ];
    counters.iter().filter(|(applies, _)| *applies).for_each(|(_, name)| books.count(id, name, ns));
}

fn count_threads(workload: &mut Workload, settings: Settings, threads: u64) {
    let labels = [
        (settings.seccomp_strict, "seccomp-strict"),
        (settings.seccomp_filter, "seccomp-filter"),
        (settings.ssbd, "ssbd"),
        (settings.ssbd_forced, "ssbd-forced"),
        (settings.stibp, "stibp"),
        (settings.stibp_forced, "stibp-forced"),
        (settings == Settings::default(), "none"),
    ];
    for (_, label) in labels.iter().filter(|(applies, _)| *applies) {
        workload.tally(tally::MITIGATIONS, label, threads);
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
    for &Entry { cgroup, event, amount, count } in entries(slices) {
        let Event::LookupTime { miss } = event else { continue };
        for owner in [None].into_iter().chain(books.relevant(cgroup).map(Some)) {
            let sum = timed.entry(owner).or_default();
            sum.lookups += count;
            sum.misses += if miss { count } else { 0 };
            sum.spent_ns += amount;
        }
    }
    let Some(&host) = timed.get(&None) else { return };
    let profile = &mut books.builder.profile;
    for name in [counter::D_LOOKUP_MISSES, counter::D_LOOKUP_NS] {
        profile.measured.insert(name.into(), Precision::Estimate);
    }
    let lookups = profile.counts.iter().filter(|it| it.measure.name == counter::D_LOOKUPS);
    for Count { slice, workload, value, .. } in Vec::from_iter(lookups.cloned()) {
        let sample = timed.get(&Some(workload)).unwrap_or(&host);
        let scaled = |part: u64| (part as f64 * value as f64 / sample.lookups.max(1) as f64) as u64;
        books.builder.count(slice, workload, counter::D_LOOKUP_MISSES, scaled(sample.misses));
        books.builder.count(slice, workload, counter::D_LOOKUP_NS, scaled(sample.spent_ns));
    }
}

fn grade_stacks(books: &mut Books, slice: &RawSlice) {
    let mut grades: BTreeMap<WorkloadId, [u64; 4]> = BTreeMap::new();
    for Sample { cgroup, of, stack, .. } in &slice.samples {
        let ran_in = match of {
            Sampled::Event(Event::Lock(wait)) if wait.by_holder => wait.holder.cgroup(),
            Sampled::Event(Event::FileLockAsked { still_open: true, .. }) => None,
            Sampled::Event(_) => Some(*cgroup),
            // Those that a sweep took have only their kernel frames, whatever the program.
            Sampled::Departure(_) => None,
        };
        let Some(id) = ran_in.and_then(|cgroup| books.relevant(cgroup)) else { continue };
        let code = stack.frames.iter().filter(|frame| frame.kind != FrameKind::Marker);
        let named = code.clone().filter(|frame| frame.named).count();
        let grade = [1, stack.complete.into(), code.count() as u64, named as u64];
        grades.entry(id).or_default().iter_mut().zip(grade).for_each(|(sum, part)| *sum += part);
        let hints = &mut books.builder.workload_mut(id).stack_hints;
        hints.extend(stack.hints.iter().cloned());
    }
    let names = [counter::STACKS, counter::STACKS_COMPLETE, counter::FRAMES, counter::FRAMES_NAMED];
    for (id, grade) in grades {
        names.iter().zip(grade).for_each(|(name, sum)| books.count(id, name, sum));
    }
}
