use super::*;
use crate::profile::{DeviceNumber, Resource};

const DISK: DeviceNumber = DeviceNumber(8 << 20);
const MILLISECOND: u64 = SECOND / 1000;
const KIB_4: u8 = 12;
const MIB: u8 = 20;

/// Requests of `2^size` bytes that take this long each, and a thread that waits for each.
fn reading(cgroup: CgroupId, size: u8, count: u64, each_ns: u64) -> Vec<Entry> {
    let like = Requests {
        owner: Party::Task(cgroup),
        disk: DISK,
        operation: Operation::Read,
        size: Length(size),
    };
    let wait =
        Blocked { kind: WaitKind::Disk, device: DISK, length: Length(20), still_open: false };
    let amount = count * each_ns;
    [Event::Completed(like), Event::Blocked(wait)]
        .map(|event| Entry { cgroup, event, amount, count })
        .into()
}

fn lost_on_disk(profile: &Profile) -> u64 {
    profile.blame.iter().filter(|it| it.cause.resource == Resource::Disk).map(|it| it.lost_ns).sum()
}

#[test]
fn one_user_of_large_requests_outweighs_many_of_small_ones() {
    let [victim, large, small, _] = CGROUPS;
    let each_ns = 40 * MILLISECOND;
    let entries = [
        reading(victim, KIB_4, 25, each_ns),
        reading(large, MIB, 25, each_ns),
        reading(small, KIB_4, 400, each_ns),
    ];
    let profile = attribute(&[&[slice(entries.concat(), vec![])]]);
    let to = |culprit| lost(&profile, victim, Resource::Disk, Some(culprit));
    assert!(to(large) > 700 * MILLISECOND && to(large) > 3 * to(small));
}

#[test]
fn busy_users_of_a_disk_that_serves_both_at_once_lose_nothing() {
    let [one, other, ..] = CGROUPS;
    let pair =
        |each_ns| [one, other].map(|it| reading(it, KIB_4, SECOND / each_ns, each_ns)).concat();
    assert_eq!(lost_on_disk(&attribute(&[&[slice(pair(MILLISECOND / 10), vec![])]])), 0);

    // That a slow one does is known only from having seen each alone.
    let slow = 8 * MILLISECOND;
    let alone = [one, other].map(|it| slice(reading(it, KIB_4, 125, slow), vec![]));
    assert_eq!(lost_on_disk(&attribute(&[&alone, &[slice(pair(slow), vec![])]])), 0);
}

#[test]
fn a_fast_disk_that_was_seen_quiet_shows_a_small_delay() {
    let [victim, culprit, ..] = CGROUPS;
    let alone = slice(reading(victim, KIB_4, 10_000, 100_000), vec![]);
    let beside = [reading(victim, KIB_4, 2500, 400_000), reading(culprit, MIB, 2000, MILLISECOND)];
    let profile = attribute(&[&[alone, slice(beside.concat(), vec![])]]);
    assert_eq!(lost(&profile, victim, Resource::Disk, Some(culprit)), 750 * MILLISECOND);
}

#[test]
fn a_hang_on_a_disk_that_serves_others_is_not_taken_for_its_own_io() {
    let [victim, bystander, ..] = CGROUPS;
    let open = Blocked { kind: WaitKind::Io, device: DISK, length: Length(30), still_open: true };
    let mut entries = reading(bystander, KIB_4, 10, MILLISECOND);
    entries.push(Entry { cgroup: victim, event: Event::Blocked(open), amount: SECOND, count: 0 });
    let profile = attribute(&[&[slice(entries, vec![])]]);
    assert!(lost(&profile, victim, Resource::Other, None) >= 990 * MILLISECOND);
}
