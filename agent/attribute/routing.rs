//! Sorts a slice's timed waits by resource, so that each goes to exactly one.

use super::books::Books;
use super::evidence::Recent;
use super::pools::Pool;
use super::resource::{
    cpu, daemon, disk, eviction, held_up::HoldUps, journal, lock, reclaim, writeback,
};
use super::wait::{Place, Wait, Waits};
use crate::profile::{Mode, Probe, Resource};
use crate::raw::*;

pub(super) fn by_resource<'a>(
    books: &mut Books<'a>,
    recent: &Recent,
    slice: &RawSlice,
) -> Waits<'a> {
    let mut waits = Waits::new();
    let mut hold_ups = HoldUps::of(slice);
    let mut probes = slice.coverage.probes.iter();
    let sees_lock_ends = !probes.any(|it| it.name == Probe::Lock.name() && it.mode == Mode::Kprobe);
    for &Entry { cgroup, event, amount, count } in &slice.entries {
        let Some((resource, pools)) = route(cgroup, event, sees_lock_ends) else { continue };
        let Some(victim) = books.victim(cgroup) else { continue };
        let place = Place::Among(pools);
        let wait = Wait { cgroup, victim, event, lost_ns: amount, events: count, place };
        if wait.blocked().is_none_or(|it| it.kind == WaitKind::HeldBack) {
            waits.entry(resource).or_default().push(wait);
            continue;
        }
        for mut part in books.by_stack(&wait) {
            let explained = [
                (Resource::Eviction, eviction::share_of(&recent.memory, &part)),
                (Resource::Cpu, cpu::share_behind_workers(&recent.shares, &part)),
            ];
            for (resource, share) in
                explained.into_iter().filter(|&(it, share)| share > 0.0 && books.measures(it))
            {
                waits.entry(resource).or_default().push(part.take(share));
            }
            if resource == Resource::Other && books.measures(Resource::Lock) {
                waits.entry(Resource::Lock).or_default().extend(hold_ups.take_from(&mut part));
            }
            let shown =
                resources_in(&part).find(|&it| resource == Resource::Other && books.measures(it));
            waits.entry(shown.unwrap_or(resource)).or_default().push(part);
        }
    }
    waits
}

/// The resource of an event that is time lost, and the pools of the victim's stacks.
fn route(victim: CgroupId, event: Event, sees_lock_ends: bool) -> Option<(Resource, [Pool; 2])> {
    let departure = |kind| [Pool::Departure(victim, kind); 2];
    let in_the_act = [Pool::Exact(victim, event), Pool::Any(victim, event.into())];
    Some(match event {
        Event::Lock(LockWait { still_open, .. }) if still_open || !sees_lock_ends => {
            (Resource::Lock, departure(WaitKind::Lock))
        }
        Event::Lock(LockWait { holder, lock, .. }) => (
            Resource::Lock,
            [Some(holder), None].map(|holder| Pool::LockWait { victim, holder, lock }),
        ),
        Event::RunQueue { behind, manner, inferred } => {
            let resource = match behind {
                _ if manner.idle => Resource::Cpu,
                Party::Ksoftirqd(_) => Resource::Softirq,
                Party::LruDrain(_) => Resource::PageCache,
                _ => Resource::Cpu,
            };
            // With no stack from where it left the CPU, where it runs is the next best.
            let running = Pool::Any(victim, EventKind::CpuSample);
            let left = Pool::Departure(victim, WaitKind::RunQueue);
            (resource, [left, if inferred { running } else { left }])
        }
        Event::Throttle { .. } => (Resource::Throttle, departure(WaitKind::Throttle)),
        Event::Blocked(Blocked { kind, .. }) => match kind {
            WaitKind::Fadvise => (Resource::PageCache, departure(kind)),
            WaitKind::HeldBack => (Resource::Disk, departure(WaitKind::Disk)),
            _ => (Resource::Other, departure(kind)),
        },
        Event::FileLock { file, .. } => {
            let asked = |still_open| Pool::Exact(victim, Event::FileLockAsked { file, still_open });
            (Resource::FileLock, [false, true].map(asked))
        }
        Event::DaemonWait(_) => (Resource::Daemon, departure(WaitKind::Daemon)),
        Event::QueueWait { .. } => (
            Resource::Network,
            [EventKind::PacketSent, EventKind::Asked].map(|it| Pool::Any(victim, it)),
        ),
        Event::Reclaim { .. } => (Resource::Reclaim, in_the_act),
        Event::Softirq { .. } => (Resource::Softirq, in_the_act),
        Event::Ipi { .. } => (Resource::Ipi, in_the_act),
        Event::CpuSample { .. }
        | Event::Ran
        | Event::Bursts
        | Event::Counter { .. }
        | Event::Thread(_)
        | Event::Fadvise { .. }
        | Event::FadviseTime
        | Event::LruDrain
        | Event::Lookup
        | Event::LookupTime { .. }
        | Event::NegativeDentry
        | Event::HolderDelay { .. }
        | Event::SpinlockInHand(_)
        | Event::HeldUp { .. }
        | Event::RunQueueLatency(_)
        | Event::Quota { .. }
        | Event::Dirtied { .. }
        | Event::Flush { .. }
        | Event::Submitted(_)
        | Event::Completed(_)
        | Event::Queued(_)
        | Event::MemoryLimit { .. }
        | Event::Allocated
        | Event::Cached { .. }
        | Event::MemoryHeld { .. }
        | Event::Killed { .. }
        | Event::CgroupMade
        | Event::WorkerStarved { .. }
        | Event::Refused { .. }
        | Event::Acquired { .. }
        | Event::FileLockAsked { .. }
        | Event::FileLockHeld { .. }
        | Event::DaemonWork { .. }
        | Event::Asked { .. }
        | Event::Answered
        | Event::DaemonDelay
        | Event::EarlierWork
        | Event::Response { .. }
        | Event::QueueBytes(_)
        | Event::QueueDrop { .. }
        | Event::PacketSent
        | Event::RulesSent { .. }
        | Event::Loaded { .. }
        | Event::Reread { .. }
        | Event::IpiSent => return None,
    })
}

/// What an uninterruptible wait is for, by its waker and its stack, the most telling first.
fn resources_in(wait: &Wait) -> impl Iterator<Item = Resource> + use<> {
    let shows = |test: fn(&Stack) -> bool| wait.stack().is_some_and(test);
    let kind = wait.blocked().map_or(WaitKind::Other, |it| it.kind);
    let candidates = [
        // It began before the recording did.
        (Resource::Lock, kind == WaitKind::Other && shows(lock::is_awaited_in)),
        (Resource::Daemon, shows(daemon::is_awaited_in)),
        (Resource::Reclaim, shows(reclaim::is_awaited_in)),
        (Resource::Writeback, shows(writeback::is_awaited_in)),
        (Resource::Journal, kind == WaitKind::Jbd2 || shows(journal::is_awaited_in)),
        (
            Resource::Disk,
            matches!(kind, WaitKind::Disk | WaitKind::Io) || shows(disk::is_awaited_in),
        ),
    ];
    let is_asked_for = kind == WaitKind::ByDesign;
    candidates.into_iter().filter_map(move |(it, fits)| (fits && !is_asked_for).then_some(it))
}
