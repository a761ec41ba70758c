//! The rules about lost time, on small made-up profiles. Real ones are in the end-to-end tests.

use super::sketch::Sketch;
use super::{Outlook, Severity, judge as evaluate};
use crate::profile::counter::*;
use crate::profile::*;

const SECOND: u64 = 1_000_000_000;

/// Ten seconds in which each of these workloads ran for so many seconds.
fn running(workloads: &[(&str, u64)]) -> Sketch {
    let mut sketch = Sketch::new(10 * SECOND);
    for &(cgroup, seconds) in workloads {
        sketch.count(cgroup, &[(CPU_USER_NS, seconds * SECOND), (CPU_KERNEL_NS, 0)]);
    }
    sketch
}

fn verdicts(sketch: &Sketch) -> Vec<(&'static str, Severity, Option<String>)> {
    evaluate(sketch.profile())
        .into_iter()
        .map(|it| (&*String::from(it.id).leak(), it.severity, it.culprit))
        .collect()
}

#[test]
fn severity_follows_the_loss_relative_to_running_time() {
    let with_running = |seconds| {
        let mut sketch = running(&[("/v", seconds)]);
        sketch.blame("/v", Some("/a"), Resource::Lock, 3 * SECOND);
        verdicts(&sketch).first().map(|verdict| verdict.1)
    };
    assert_eq!(with_running(2), Some(Severity::Critical));
    assert_eq!(with_running(8), Some(Severity::Warning));
    assert_eq!(with_running(20), Some(Severity::Info));
    assert_eq!(with_running(200), None);
}

#[test]
fn an_idle_workloads_short_wait_raises_nothing() {
    let mut sketch = running(&[("/v", 0)]);
    sketch.blame("/v", Some("/a"), Resource::Lock, SECOND / 20);
    assert_eq!(verdicts(&sketch), []);
}

#[test]
fn the_one_who_suffers_more_is_not_named_in_return() {
    let mut sketch = running(&[("/v", 1), ("/a", 8)]);
    sketch.blame("/v", Some("/a"), Resource::Lock, 8 * SECOND);
    sketch.blame("/a", Some("/v"), Resource::Lock, 3 * SECOND);
    assert_eq!(verdicts(&sketch), [("lock-holder", Severity::Critical, Some("/a".into()))]);
}

#[test]
fn many_threads_make_no_victim_of_a_hog() {
    let mut sketch = running(&[("/v", 5), ("/a", 5)]);
    sketch.blame("/v", Some("/a"), Resource::Cpu, 5 * SECOND);
    sketch.blame("/a", Some("/v"), Resource::Cpu, 15 * SECOND);
    sketch.blame("/a", Some("/a"), Resource::Cpu, 10 * SECOND);
    assert!(verdicts(&sketch).contains(&("cpu-crowding", Severity::Warning, Some("/a".into()))));
}

#[test]
fn one_of_a_crowd_that_hardly_ran_is_not_named() {
    let mut sketch = running(&[("/v", 1), ("/a", 0)]);
    sketch.blame("/v", Some("/a"), Resource::Cpu, 8 * SECOND);
    sketch.profile_mut().blame[0].cause.detail = Detail::RunQueue(Behind::Workload);
    assert_eq!(verdicts(&sketch), [("cpu-crowding", Severity::Critical, None)]);
}

#[test]
fn one_neighbours_small_harms_add_up_and_two_neighbours_do_not() {
    let with_lock_holder = |holder| {
        let mut sketch = running(&[("/v", 6)]);
        sketch.blame("/v", Some("/a"), Resource::Cpu, 14 * SECOND / 10);
        sketch.blame("/v", Some(holder), Resource::Lock, 12 * SECOND / 10);
        verdicts(&sketch).remove(0)
    };
    assert_eq!(with_lock_holder("/a"), ("cpu-crowding", Severity::Warning, Some("/a".into())));
    assert_eq!(with_lock_holder("/b"), ("stalled", Severity::Warning, None));
}

#[test]
fn a_workloads_own_threads_are_no_neighbours_fault() {
    let mut sketch = running(&[("/v", 2)]);
    sketch.blame("/v", Some("/v"), Resource::Lock, 8 * SECOND);
    sketch.blame("/v", Some("/v"), Resource::Cpu, 8 * SECOND);
    assert_eq!(verdicts(&sketch), [("lock-holder", Severity::Info, Some("/v".into()))]);
}

#[test]
fn a_throttled_holder_is_pointed_out() {
    let mut sketch = running(&[("/v", 1)]);
    sketch.blame("/v", Some("/a"), Resource::Lock, 8 * SECOND).holder_throttled_ns = 6 * SECOND;
    let finding = &evaluate(sketch.profile())[0];
    assert!(finding.evidence.iter().any(|line| line.contains("75%") && line.contains("throttled")));
    assert!(finding.fix.starts_with("Raise the CPU quota of /a"));
}

#[test]
fn many_small_neighbours_and_the_hypervisor_name_nobody() {
    let mut sketch = running(&[("/v", 2), ("/w", 2)]);
    for neighbour in 0..40 {
        sketch
            .blame("/v", Some(&format!("/n{neighbour}")), Resource::Cpu, SECOND / 10)
            .cause
            .detail = Detail::RunQueue(Behind::Workload);
    }
    sketch.blame("/w", None, Resource::Cpu, 3 * SECOND).cause.detail = Detail::Steal;
    assert_eq!(verdicts(&sketch), vec![("cpu-crowding", Severity::Warning, None); 2]);
}

#[test]
fn many_quick_commits_do_not_hide_the_slow_ones() {
    let with_slow = |seconds| {
        let mut sketch = running(&[("/v", 1)]);
        sketch.count("/a", &[(JOURNAL_BYTES, 1 << 30)]);
        sketch.blame("/v", Some("/a"), Resource::Journal, 2 * SECOND).events = 50_000;
        sketch.blame("/v", Some("/a"), Resource::Journal, seconds * SECOND).cause.detail =
            Detail::Commit {
                filesystem: Device { number: DeviceNumber(1), name: None },
                slow: true,
            };
        verdicts(&sketch)[0].1
    };
    assert_eq!([with_slow(1), with_slow(3)], [Severity::Info, Severity::Critical]);
}

#[test]
fn a_storm_outside_the_targets_is_a_warning_once_its_drains_reach_them() {
    let with_hold_ups = |events| {
        let mut sketch = running(&[("/v", 10)]);
        let calls = [FADVISE_CALLS, FADVISE_SMALL, FADVISE_REDUNDANT, FADVISE_NS];
        sketch.count("/a", &calls.map(|counter| (counter, 200_000)));
        sketch.blame("/v", Some("/a"), Resource::PageCache, SECOND / 100).events = events;
        sketch.profile_mut().workloads[1].selected = false;
        verdicts(&sketch)[0].1
    };
    assert_eq!([with_hold_ups(50), with_hold_ups(4000)], [Severity::Info, Severity::Warning]);
}

#[test]
fn quick_handlers_do_not_hide_a_storm_of_interrupts() {
    let with_calls = |events| {
        let mut sketch = running(&[("/v", 10)]);
        sketch.blame("/v", Some("/a"), Resource::Ipi, SECOND / 10).events = events;
        verdicts(&sketch)[0].1
    };
    assert_eq!([with_calls(50_000), with_calls(200_000)], [Severity::Info, Severity::Warning]);
}

#[test]
fn bloat_names_a_holder_only_if_files_cannot_explain_its_memory() {
    let holder = |charged: u64| {
        let mut sketch = running(&[("/a", 0)]);
        let profile = sketch.profile_mut();
        let table = DentryTable {
            dentries: 15_000_000,
            negative: 14_000_000,
            buckets: 1 << 22,
            buckets_estimated: false,
        };
        profile.host.dentry_table = Some(table);
        profile.workloads[0].gauges.insert(gauge::KERNEL_CACHE_BYTES.into(), charged);
        verdicts(&sketch)
    };
    assert_eq!(holder(3 << 30), [("dentry-flood", Severity::Warning, Some("/a".into()))]);
    assert_eq!(holder(1400 << 20), [("dentry-flood", Severity::Warning, None)]);
}

fn outlook(sketch: &Sketch) -> Outlook {
    let profile = sketch.profile();
    Outlook::of(profile, &evaluate(profile), (0..).zip(&Losses::of(profile)))
}

fn blocked(on: Awaited, seconds: u64) -> Sketch {
    let mut sketch = running(&[("/v", 0)]);
    sketch.blame("/v", None, Resource::Other, seconds * SECOND).cause.detail =
        Detail::Wait { on, site: Some("f".into()) };
    sketch
}

#[test]
fn a_large_loss_with_no_culprit_is_a_stall() {
    let sketch = blocked(Awaited::Io, 9);
    assert_eq!(verdicts(&sketch), [("stalled", Severity::Critical, None)]);
    assert_eq!(
        evaluate(sketch.profile())[0].summary,
        "/v lost 9.0 s of 10.0 s to no known culprit: it waits for the disk in f"
    );
    assert_eq!(outlook(&blocked(Awaited::Io, 1)), Outlook::Calm);
    assert_eq!(outlook(&blocked(Awaited::ByDesign, 9)), Outlook::Calm);
}

#[test]
fn small_losses_to_many_add_up_to_a_stall() {
    let mut sketch = running(&[("/v", 1)]);
    for neighbour in 0..10 {
        sketch.blame("/v", Some(&format!("/n{neighbour}")), Resource::Lock, SECOND * 3 / 10);
    }
    assert_eq!(verdicts(&sketch)[0], ("stalled", Severity::Warning, None));
}

#[test]
fn over_minutes_ordinary_waits_for_a_cpu_make_no_stall_of_a_trifle() {
    let beside_a_lock = |resource| {
        let mut sketch = Sketch::new(300 * SECOND);
        sketch.count("/v", &[(counter::CPU_USER_NS, 36 * SECOND), (counter::CPU_KERNEL_NS, 0)]);
        sketch.blame("/v", None, Resource::Lock, SECOND);
        for neighbour in ["/a", "/b", "/c"] {
            sketch.blame("/v", Some(neighbour), resource, 29 * SECOND / 10);
        }
        outlook(&sketch)
    };
    assert_eq!(beside_a_lock(Resource::Cpu), Outlook::Losses);
    assert_eq!(beside_a_lock(Resource::Lock), Outlook::Trouble);
}

#[test]
fn a_drip_of_waits_for_a_cpu_is_a_warning_only_where_it_slows_the_victim_by_half() {
    let warnings = |ran_seconds: u64, lost_seconds: u64, neighbours: &[&str]| {
        let mut sketch = Sketch::new(300 * SECOND);
        for workload in ["/v"].iter().chain(neighbours) {
            let ran = [(counter::CPU_USER_NS, ran_seconds * SECOND), (counter::CPU_KERNEL_NS, 0)];
            sketch.count(workload, &ran);
        }
        for neighbour in neighbours {
            let part_ns = lost_seconds * SECOND / neighbours.len() as u64;
            sketch.blame("/v", Some(neighbour), Resource::Cpu, part_ns);
        }
        let findings = super::judge(sketch.profile()).into_iter();
        findings.filter(|it| it.severity > Severity::Info).count()
    };
    for neighbours in [&["/a"][..], &["/a", "/b", "/c"]] {
        assert_eq!(warnings(40, 12, neighbours), 0);
        assert_eq!(warnings(20, 12, neighbours), 1);
        assert_eq!(warnings(160, 48, neighbours), 1);
    }
}

#[test]
fn waits_for_a_cpu_that_lost_their_detail_are_still_crowding() {
    let mut sketch = running(&[("/v", 1)]);
    sketch.blame("/v", None, Resource::Cpu, 5 * SECOND);
    sketch.profile_mut().blame[0].cause.detail = crate::profile::Detail::Folded;
    let ids = evaluate(sketch.profile()).into_iter().map(|it| it.id);
    assert_eq!(ids.collect::<Vec<_>>(), ["cpu-crowding"]);
}

#[test]
fn victims_that_were_folded_together_neither_lead_a_finding_nor_make_it_critical() {
    use crate::profile::reduce::{SizeLimit, fit};
    let mut sketch = running(&[("/hog", 9)]);
    sketch.blame("/api", Some("/hog"), Resource::Cpu, 3 * SECOND);
    for job in 0..40 {
        sketch.blame(&format!("/jobs/{job}"), Some("/hog"), Resource::Cpu, 2 * SECOND);
    }
    let folded = fit(sketch.profile().clone(), SizeLimit { workloads: 8, ..SizeLimit::NONE });
    let ([whole], [folded]) = (&evaluate(sketch.profile())[..], &evaluate(&folded)[..]) else {
        panic!()
    };
    assert_eq!((whole.severity, folded.severity), (Severity::Warning, Severity::Warning));
    assert_eq!((folded.lost_ns, &*folded.victims[0]), (whole.lost_ns, "/api"));
    assert!(folded.summary.contains("api and others waiting"), "{}", folded.summary);
}

#[test]
fn an_episode_keeps_its_victim_among_hundreds_that_were_barely_touched() {
    let mut sketch = running(&[("/hog", 9)]);
    sketch.blame("/api", Some("/hog"), Resource::Cpu, 2 * SECOND);
    for job in (0..400).map(|n| format!("/jobs/{n}")) {
        sketch.count(&job, &[(CPU_USER_NS, 5 * SECOND), (CPU_KERNEL_NS, 0)]);
        sketch.blame(&job, Some("/hog"), Resource::Cpu, SECOND / 2);
    }
    let [episode] = &super::Tracker::over(sketch.profile())[..] else { panic!() };
    assert_eq!((&episode.victims[..], episode.lost_ns), (&["/api".into()][..], Some(2 * SECOND)));
    let sum = "in the whole episode, /hog kept some minor workloads waiting";
    assert!(episode.evidence.iter().any(|it| it.starts_with(sum)), "{:?}", episode.evidence);
}

#[test]
fn a_stall_is_only_what_the_other_findings_leave() {
    let mut sketch = blocked(Awaited::Unknown, 3);
    sketch.blame("/v", Some("/a"), Resource::Lock, 6 * SECOND);
    let lost =
        evaluate(sketch.profile()).into_iter().map(|it| (it.id, it.lost_ns.unwrap() / SECOND));
    assert_eq!(lost.collect::<Vec<_>>(), [("lock-holder".into(), 6), ("stalled".into(), 3)]);
}

#[test]
fn a_large_loss_is_never_calm_even_where_nobody_is_at_fault() {
    for &resource in Resource::ALL {
        for (victim, culprit) in [("/v", None), ("/v", Some("/v")), ("/v", Some("/a")), ("/", None)]
        {
            let mut sketch = running(&[(victim, 1)]);
            sketch.blame(victim, culprit, resource, 8 * SECOND);
            assert_ne!(outlook(&sketch), Outlook::Calm, "{resource:?} {victim} {culprit:?}");
        }
    }
}
