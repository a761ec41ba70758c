use super::*;
use crate::profile::{DeviceNumber, Precision, Resource, counter};

const FILESYSTEM: DeviceNumber = DeviceNumber(8 << 20);

#[test]
fn a_long_wait_for_a_journal_keeps_its_kind_and_its_culprit() {
    let [victim, filler, ..] = CGROUPS;
    let event = Event::Dirtied { filesystem: FILESYSTEM };
    let filling = slice(vec![Entry { cgroup: filler, event, amount: 1 << 20, count: 256 }], vec![]);
    // No commit has ended, so only the stack says what it waits for.
    let open =
        Blocked { kind: WaitKind::Other, device: FILESYSTEM, length: Length(30), still_open: true };
    let waiting = slice(
        vec![Entry { cgroup: victim, event: Event::Blocked(open), amount: SECOND, count: 0 }],
        vec![sample(
            victim,
            Sampled::Departure(WaitKind::Other),
            &["do_fsync", "jbd2_log_wait_commit"],
        )],
    );
    let profile = attribute(&[&[filling], &vec![waiting; 60]]);
    assert_eq!(lost(&profile, victim, Resource::Journal, Some(filler)), 60 * SECOND);
}

#[test]
fn a_counter_that_ran_for_part_of_the_time_is_an_estimate() {
    let without = slice(vec![], vec![]);
    let mut with = without.clone();
    with.coverage.measured.insert(counter::FADVISE_CALLS.into(), Precision::Exact);
    let precision = |windows: &[&[RawSlice]]| attribute(windows).measured[counter::FADVISE_CALLS];
    let both = [with.clone(), without, with];
    assert_eq!(precision(&[&both[..1], &both[2..]]), Precision::Exact);
    assert_eq!(precision(&[&both[..2]]), Precision::Estimate);
    assert_eq!(precision(&[&both[1..]]), Precision::Estimate);
    assert_eq!(precision(&[&both[..1], &both[1..2]]), Precision::Estimate);
}

#[test]
fn the_root_does_not_grow_by_what_the_others_take() {
    let [root, victim, grower, _] = CGROUPS;
    let entry = |cgroup, event| Entry { cgroup, event, amount: 0, count: 1 };
    let held = |cgroup, mebibytes: u64| entry(cgroup, Event::MemoryHeld { bytes: mebibytes << 20 });
    let kill = entry(victim, Event::Killed { pid: 7, owner: None });
    let mut slices =
        [vec![held(root, 50), held(grower, 10)], vec![held(root, 900), held(grower, 800), kill]]
            .map(|entries| slice(entries, vec![]));
    slices.iter_mut().for_each(|it| it.memory.host_bytes = 1 << 30);
    let profile = attribute(&[&slices]);
    assert_eq!(profile.denials[0].refusal.culprit, profile.workload_at("/3"));
}

#[test]
fn each_call_of_a_storm_costs_at_least_a_whole_interrupt() {
    let [victim, sender, ..] = CGROUPS;
    let booked = |interrupt_ns, count, handler_ns: u64| {
        let event = Event::Ipi { sender: Some(sender) };
        let calls = Entry { cgroup: victim, event, amount: count * handler_ns, count };
        let host = Window { interrupt_ns, ..Window::default() };
        let profile = attribute_on(&host, &[&[slice(vec![calls], vec![])]]);
        assert_eq!(profile.blame.iter().map(|it| it.events).sum::<u64>(), count);
        lost(&profile, victim, Resource::Ipi, Some(sender)) / count
    };
    assert_eq!(booked(Some(2000), 100_000, 300), 2000);
    assert_eq!(booked(Some(2000), 100_000, 5000), 5000);
    assert_eq!(booked(Some(2000), 100, 300), 300);
    assert_eq!(booked(None, 100_000, 300), 300);
}

#[test]
fn interrupts_that_bring_packets_count_with_their_softirqs() {
    let [victim, sender, ..] = CGROUPS;
    let packets = Event::Softirq { vector: profile::Softirq::NetRx, owner: Some(sender) };
    let entries = [packets, Event::Ipi { sender: Some(sender) }].map(|event| Entry {
        cgroup: victim,
        event,
        amount: SECOND / 20,
        count: 100_000,
    });
    let host = Window { interrupt_ns: Some(2000), ..Window::default() };
    let profile = attribute_on(&host, &[&[slice(entries.into(), vec![])]]);
    let on = |resource| lost(&profile, victim, resource, Some(sender));
    assert_eq!([Resource::Ipi, Resource::Softirq].map(on), [SECOND / 20, SECOND / 5]);
}
