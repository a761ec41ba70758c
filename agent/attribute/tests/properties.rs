use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::profile::synthetic::seeded;
use crate::profile::{DeviceNumber, LockKind, Softirq, View, counter};

const STACKS: [&[&str]; 12] = [
    &["ksys_read", "filemap_read", "io_schedule"],
    &["resume_user_mode_work", "mem_cgroup_handle_over_high"],
    &["ksys_mlock", "__flush_work"],
    &["ksys_read", "io_schedule"],
    &["do_fsync", "jbd2_log_wait_commit"],
    &["path_openat", "open_last_lookups", "down_write"],
    &["generic_fadvise", "__lru_add_drain_all", "mutex_lock"],
    &["kernel_clone", "wait_for_completion_state"],
    &["some_driver"],
    &["ksys_sync", "wb_wait_for_completion"],
    &["ksys_write", "balance_dirty_pages"],
    &["submit_bio", "blk_mq_get_tag"],
];
const WAIT_KINDS: [WaitKind; 6] = [
    WaitKind::Fadvise,
    WaitKind::Jbd2,
    WaitKind::Io,
    WaitKind::Disk,
    WaitKind::ByDesign,
    WaitKind::Other,
];

fn cgroup() -> impl Strategy<Value = CgroupId> {
    select(&CGROUPS[..])
}

fn device() -> impl Strategy<Value = DeviceNumber> {
    (0..3u32).prop_map(DeviceNumber)
}

fn party() -> impl Strategy<Value = Party> {
    prop_oneof![
        select(&[Party::Unknown, Party::Crowd, Party::Idle, Party::Hypervisor, Party::Kswapd][..]),
        cgroup().prop_map(Party::Task),
        option::of(cgroup()).prop_map(Party::KernelThread),
        option::of(cgroup()).prop_map(Party::Ksoftirqd),
        option::of(cgroup()).prop_map(Party::LruDrain),
        device().prop_map(Party::Jbd2),
    ]
}

fn wait() -> impl Strategy<Value = Event> {
    let (owner, yes) = (|| option::of(cgroup()), any::<bool>);
    let locks =
        vec![LockType::OwnMmap, LockType::Any(LockKind::Mutex), LockType::Any(LockKind::Rwsem)];
    let scope = prop_oneof![
        Just(ReclaimScope::Host),
        owner().prop_map(|owner| ReclaimScope::Cgroup { owner })
    ];
    prop_oneof![
        (party(), select(locks), yes(), yes(), yes()).prop_map(
            |(holder, lock, inferred, still_open, by_holder)| {
                Event::Lock(LockWait {
                    holder,
                    lock,
                    spinlock: None,
                    inferred,
                    still_open,
                    by_holder,
                })
            }
        ),
        (party(), yes()).prop_map(|(behind, inferred)| Event::RunQueue {
            behind,
            inferred,
            manner: Manner::default()
        }),
        (select(&WAIT_KINDS[..]), device(), 10..32u8, yes()).prop_map(
            |(kind, device, length, still_open)| {
                Event::Blocked(Blocked { kind, device, length: Length(length), still_open })
            }
        ),
        (scope, yes()).prop_map(|(scope, still_open)| Event::Reclaim { scope, still_open }),
        (owner(), yes(), yes()).prop_map(|(holder, retried, standby)| Event::FileLock {
            file: 1,
            holder,
            retried,
            standby
        }),
        owner().prop_map(|owner| Event::Throttle { owner }),
        owner().prop_map(|owner| Event::Softirq { vector: Softirq::NetRx, owner }),
        owner().prop_map(|sender| Event::Ipi { sender }),
    ]
}

fn requests() -> impl Strategy<Value = Requests> {
    let operations = [Operation::Read, Operation::Write, Operation::Buffered, Operation::Other];
    (party(), device(), select(operations.to_vec()), select(&[Length(12), Length(20)][..]))
        .prop_map(|(owner, disk, operation, size)| Requests { owner, disk, operation, size })
}

fn activity() -> impl Strategy<Value = Event> {
    prop_oneof![
        any::<bool>().prop_map(|refault| Event::Cached { refault }),
        (0..1u64 << 30).prop_map(|bytes| Event::MemoryHeld { bytes }),
        (0..1u64 << 30).prop_map(|bytes| Event::MemoryLimit { bytes }),
        party().prop_map(|behind| Event::WorkerStarved { behind }),
        any::<bool>()
            .prop_map(|in_grace_period| Event::HeldUp { by: CgroupId(2), in_grace_period }),
        requests().prop_map(Event::Completed),
        requests().prop_map(Event::Submitted),
        requests().prop_map(Event::Queued),
        Just(Event::Fadvise { advice: Advice::DontNeed, redundant: false, small: true }),
        device().prop_map(|filesystem| Event::Dirtied { filesystem }),
    ]
}

fn entries(event: impl Strategy<Value = Event>) -> impl Strategy<Value = Vec<Entry>> {
    let entry = (cgroup(), event, 0..SECOND, 0..1000u64);
    vec(
        entry.prop_map(|(cgroup, event, amount, count)| Entry { cgroup, event, amount, count }),
        0..12,
    )
}

/// With the time that each cgroup waited in it.
fn any_slice() -> impl Strategy<Value = (RawSlice, Vec<Entry>)> {
    let of = prop_oneof![
        wait().prop_map(Sampled::Event),
        activity().prop_map(Sampled::Event),
        select(&WAIT_KINDS[..]).prop_map(Sampled::Departure),
    ];
    let samples = (cgroup(), of, select(&STACKS[..]))
        .prop_map(|(cgroup, of, stack)| sample(cgroup, of, stack));
    (entries(wait()), entries(activity()), vec(samples, 0..24)).prop_map(
        |(waits, activities, samples)| (slice([&waits[..], &activities].concat(), samples), waits),
    )
}

fn ledger(profile: &Profile) -> BTreeMap<String, (u64, u64)> {
    let path = |id| &profile.workload(id).identity.cgroup;
    let mut lines = BTreeMap::<_, (u64, u64)>::new();
    for line @ profile::Blame { slice, cause, .. } in &profile.blame {
        let key = (
            slice,
            path(cause.victim),
            cause.culprit.map(path),
            cause.resource,
            &cause.detail,
            cause.basis,
        );
        let sum = lines.entry(format!("{key:?}")).or_default();
        *sum = (sum.0 + line.lost_ns, sum.1 + line.events);
    }
    lines
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn no_nanosecond_is_made_or_lost(drawn in vec(any_slice(), 1..6)) {
        let (slices, waits): (Vec<_>, Vec<_>) = drawn.into_iter().unzip();
        let profile = attribute(&[&slices]);
        for cgroup in CGROUPS {
            let is_it = |id| profile.workload(id).identity.cgroup == format!("/{}", cgroup.0);
            let waited = waits.iter().flatten().filter(|it| it.cgroup == cgroup);
            let booked = profile.blame.iter().filter(|it| is_it(it.cause.victim));
            let booked: u64 = booked.map(|it| it.lost_ns).sum();
            let workload = profile.workload_ids().find(|&id| is_it(id)).map(|id| profile.workload(id));
            let own_io = workload.and_then(|it| it.counters.get(counter::DISK_SERVICE_NS)).unwrap_or(&0);
            prop_assert_eq!(booked + own_io, waited.map(|it| it.amount).sum::<u64>());
            let stacks = profile.samples.iter().filter(|it| it.origin.view == View::Wait && is_it(it.origin.workload));
            prop_assert_eq!(stacks.map(|it| it.value).sum::<u64>(), booked);
        }
        let blamed = profile.blame.iter().filter(|it| it.cause.culprit.is_some());
        let causes = profile.samples.iter().filter(|it| it.origin.view == View::Cause);
        prop_assert_eq!(causes.map(|it| it.value).sum::<u64>(), blamed.map(|it| it.lost_ns).sum::<u64>());
    }

    #[test]
    fn splitting_a_window_changes_no_line(drawn in vec(any_slice(), 2..14), at in any::<prop::sample::Index>()) {
        let slices: Vec<_> = drawn.into_iter().map(|(slice, _)| slice).collect();
        let (first, second) = slices.split_at(1 + at.index(slices.len() - 1));
        prop_assert_eq!(ledger(&attribute(&[first, second])), ledger(&attribute(&[&slices])));
    }
}
