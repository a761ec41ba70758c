//! The rules of a verdict, each on a small made-up profile.

use crate::finding::sketch::Sketch;
use crate::finding::{Judge, Outlook, evaluate};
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
fn a_victim_is_not_named_in_return_when_the_fight_is_even_for_a_while() {
    let mut judge = Judge::default();
    let mut accused = std::collections::BTreeSet::new();
    for (window, in_return) in [(0, 1), (1, 4)] {
        let mut sketch = running(&[("/v", 4), ("/a", 4)]);
        sketch.blame("/v", Some("/a"), Resource::Lock, 5 * SECOND);
        sketch.blame("/a", Some("/v"), Resource::Lock, in_return * SECOND);
        sketch
            .profile_mut()
            .slices
            .iter_mut()
            .for_each(|it| it.start_unix_ns += window * 10 * SECOND);
        accused.extend(judge.add(sketch.profile()).into_iter().flat_map(|it| it.finding.culprit));
    }
    assert_eq!(Vec::from_iter(accused), ["/a"]);
}

fn crowd(sketch: &mut Sketch, victim: &str, culprit: &str, tenths: u64) {
    sketch.blame(victim, Some(culprit), Resource::Cpu, tenths * SECOND / 10).cause.detail =
        Detail::RunQueue(Behind::Workload);
}

fn weigh(sketch: &mut Sketch, cgroup: &str, weight: u64) {
    let id = sketch.profile().workload_at(cgroup).unwrap();
    sketch.profile_mut().workloads[id as usize].gauges.insert(gauge::CPU_WEIGHT.into(), weight);
}

fn warnings(sketch: &Sketch) -> Vec<(&'static str, Severity, Option<String>)> {
    verdicts(sketch).into_iter().filter(|it| it.1 > Severity::Info).collect()
}

#[test]
fn one_that_is_seen_in_a_nameless_crowd_is_not_its_culprit() {
    let mut sketch = running(&[("/v", 0), ("/a", 0)]);
    sketch.blame("/v", None, Resource::Cpu, 8 * SECOND).cause.detail =
        Detail::RunQueue(Behind::ManyWorkloads);
    crowd(&mut sketch, "/v", "/a", 20);
    assert_eq!(warnings(&sketch), [("cpu-crowding", Severity::Critical, None)]);
}

#[test]
fn a_job_is_wronged_only_by_less_than_its_weights_share() {
    let beside_three = |ran: u64, weight| {
        let mut sketch = running(&[("/v", ran), ("/a", 10 - ran)]);
        crowd(&mut sketch, "/v", "/a", 100 - 10 * ran);
        crowd(&mut sketch, "/a", "/v", 30 * ran);
        crowd(&mut sketch, "/a", "/a", 20 * (10 - ran));
        weigh(&mut sketch, "/v", weight);
        verdicts(&sketch)
    };
    assert_eq!(beside_three(2, 100), [("cpu-crowding", Severity::Critical, Some("/a".into()))]);
    assert_eq!([beside_three(5, 100), beside_three(2, 25), beside_three(0, 0)], [[], [], []]);
}

#[test]
fn a_nice_level_explains_as_much_as_it_gives_away() {
    let at_nice = |nice| {
        let mut sketch = running(&[("/v", 1), ("/a", 9)]);
        crowd(&mut sketch, "/v", "/a", 90);
        sketch.tally("/v", tally::NICE_WAITS, nice, 9 * SECOND);
        warnings(&sketch).len()
    };
    assert_eq!([at_nice("2"), at_nice("10")], [1, 0]);
}

#[test]
fn a_service_is_wronged_by_stalls_that_cover_a_hundredth_of_the_time() {
    let with_stalls = |milliseconds: u64, bursts| {
        let mut sketch = running(&[("/api", 1), ("/batch", 9)]);
        sketch.count("/api", &[(BURSTS, bursts), (BURSTS_NS, SECOND)]);
        sketch.tally("/api", tally::STALLS, "40000", milliseconds * 1_000_000);
        let line = sketch.blame("/api", Some("/batch"), Resource::Cpu, milliseconds * 1_000_000);
        (line.stall_ns, line.longest_ns) = (line.lost_ns, 40_000_000);
        line.cause.detail = Detail::RunQueue(Behind::Workload);
        crowd(&mut sketch, "/batch", "/api", 40);
        crowd(&mut sketch, "/batch", "/batch", 270);
        evaluate(sketch.profile())
            .into_iter()
            .filter(|it| it.severity > Severity::Info)
            .collect::<Vec<_>>()
    };
    let [finding] = &with_stalls(400, 5000)[..] else { panic!() };
    assert_eq!((finding.culprit.as_deref(), finding.severity), (Some("/batch"), Severity::Warning));
    // 1% of requests wait for 32 ms or more, where alone they take 0.35 ms.
    assert_eq!(finding.particulars.slowdown.map(f64::round), Some(92.0));
    assert_eq!(finding.particulars.longest_stall_ns, Some(40_000_000));
    assert_eq!([with_stalls(80, 5000), with_stalls(400, 50)], [[], []]);
}

#[test]
fn one_neighbours_harms_are_one_finding() {
    let mut sketch = running(&[("/v", 6), ("/w", 1)]);
    sketch.blame("/v", Some("/a"), Resource::Eviction, SECOND);
    sketch.blame("/v", Some("/a"), Resource::Lock, 12 * SECOND / 10);
    sketch.blame("/w", Some("/a"), Resource::Eviction, SECOND / 10);
    sketch.blame("/w", Some("/a"), Resource::Lock, SECOND);
    sketch.blame("/a", Some("/a"), Resource::Reclaim, 5 * SECOND);
    let [finding] = &evaluate(sketch.profile())[..] else { panic!() };
    assert_eq!(
        (&*finding.id, &finding.victims),
        ("lock-holder", &vec!["/v".to_owned(), "/w".into()])
    );
    let resources =
        finding.particulars.resources.iter().map(|it| (it.resource, it.lost_ns * 10 / SECOND));
    assert_eq!(Vec::from_iter(resources), [(Resource::Lock, 22), (Resource::Eviction, 11)]);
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
fn small_culprits_add_up_to_their_parent_or_their_owner() {
    let named = |parent: &str, owner: Option<&str>| {
        let mut sketch = running(&[("/shop/v", 2)]);
        (0..40).for_each(|n| {
            _ = sketch.blame(
                "/shop/v",
                Some(&format!("{parent}/{n}")),
                Resource::Lock,
                SECOND / 10 + n,
            )
        });
        for workload in sketch.profile_mut().workloads[1..].iter_mut().filter(|_| owner.is_some()) {
            let identity = workload.identity_mut();
            (identity.namespace, identity.owner) = (Some("ci".into()), owner.map(Into::into));
        }
        let [finding] = &evaluate(sketch.profile())[..] else { panic!() };
        assert_eq!(finding.lost_ns, Some(4 * SECOND + 780));
        (finding.culprit.clone(), finding.summary.split(" made").next().unwrap().to_owned())
    };
    assert_eq!(named("/jobs", None), (Some("/jobs".into()), "40 workloads under /jobs".into()));
    assert_eq!(named("/shop", None), (Some("/shop".into()), "40 workloads under /shop".into()));
    assert_eq!(
        named("/p", Some("Job/build")),
        (Some("/p/39".into()), "40 containers of ci/Job/build".into())
    );
    assert_eq!(named("", None), (None, "40 workloads".into()));
}

#[test]
fn culprits_that_were_summed_up_as_they_were_collected_keep_their_parent_or_their_owner() {
    let named = |group: &str, owner: Option<&str>| {
        let mut sketch = running(&[("/shop/v", 1)]);
        let line = sketch.blame("/shop/v", Some(group), Resource::Cpu, 9 * SECOND);
        line.cause.detail = Detail::RunQueue(Behind::ManyWorkloads);
        let identity = sketch.profile_mut().workloads[1].identity_mut();
        identity.name = reduce::OTHER.into();
        (identity.namespace, identity.owner) = (Some("ci".into()), owner.map(Into::into));
        let finding = evaluate(sketch.profile()).pop()?;
        finding.culprit.zip(finding.summary.split(" kept").next().map(String::from))
    };
    let both = |culprit: &str, name: &str| Some((culprit.into(), name.into()));
    assert_eq!(named("/jobs/(other)", None), both("/jobs", "many workloads under /jobs"));
    assert_eq!(
        named("/ci/pod/(other)", Some("Job/build")),
        both("/ci/pod", "many containers of ci/Job/build")
    );
    // Each of its own siblings took no more than it did.
    assert_eq!(named("/shop/(other)", None), None);
}

#[test]
fn a_pipeline_that_gets_its_share_is_no_service_and_no_victim() {
    let mut sketch = running(&[("/v", 5), ("/a", 5)]);
    sketch.count("/v", &[(BURSTS, 3000), (BURSTS_NS, 2 * SECOND)]);
    let line = sketch.blame("/v", Some("/a"), Resource::Cpu, 9 * SECOND);
    (line.stall_ns, line.cause.detail) = (4 * SECOND, Detail::RunQueue(Behind::Workload));
    assert_eq!(verdicts(&sketch), []);
}

#[test]
fn the_hypervisor_is_nobodys_name() {
    let mut sketch = running(&[("/w", 2)]);
    sketch.blame("/w", None, Resource::Cpu, 18 * SECOND / 10).cause.detail = Detail::Steal;
    assert_eq!(verdicts(&sketch), [("cpu-crowding", Severity::Warning, None)]);
}

#[test]
fn of_two_that_are_throttled_the_heavier_writer_is_named_though_it_loses_more() {
    let mut sketch = Sketch::new(6 * SECOND);
    for (victim, culprit, lost_ns, dirtied) in
        [("/v", "/a", 3_400_000_000, 80 << 20), ("/a", "/v", 7_700_000_000, 110 << 20)]
    {
        sketch.count(victim, &[(JOURNAL_BYTES, dirtied)]);
        sketch.blame(victim, Some(culprit), Resource::Writeback, lost_ns).cause.detail =
            Detail::Writeback {
                device: Device { number: DeviceNumber(1), name: None },
                wait: Writeback::Throttling,
            };
    }
    assert_eq!(verdicts(&sketch), [("writeback-stall", Severity::Critical, Some("/a".into()))]);
}

#[test]
fn many_quick_commits_do_not_hide_the_slow_ones() {
    let with_slow = |tenths| {
        let mut sketch = running(&[("/v", 1)]);
        sketch.count("/a", &[(JOURNAL_BYTES, 1 << 30)]);
        for (slow, lost_ns) in [(false, 2 * SECOND), (true, tenths * SECOND / 10)] {
            sketch.blame("/v", Some("/a"), Resource::Journal, lost_ns).cause.detail =
                Detail::Commit { filesystem: Device { number: DeviceNumber(1), name: None }, slow };
        }
        verdicts(&sketch)[0].1
    };
    assert_eq!([with_slow(2), with_slow(30)], [Severity::Info, Severity::Critical]);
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
fn short_waits_for_a_cpu_raise_nothing_however_long_they_go_on() {
    let mut sketch = Sketch::new(300 * SECOND);
    sketch.count("/v", &[(CPU_USER_NS, 36 * SECOND), (CPU_KERNEL_NS, 0), (BURSTS, 300_000)]);
    sketch.blame("/v", None, Resource::Lock, SECOND);
    ["/a", "/b", "/c"].iter().for_each(|neighbour| crowd(&mut sketch, "/v", neighbour, 60));
    assert_eq!(outlook(&sketch), Outlook::Calm);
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
fn victims_that_were_folded_together_lead_no_warning() {
    use crate::profile::reduce::{SizeLimit, fit};
    let mut sketch = running(&[("/hog", 9)]);
    sketch.blame("/api", Some("/hog"), Resource::Lock, 15 * SECOND / 10);
    (0..40).for_each(|job| {
        _ = sketch.blame(&format!("/jobs/{job}"), Some("/hog"), Resource::Lock, SECOND / 10)
    });
    let folded = fit(sketch.profile().clone(), SizeLimit { workloads: 8, ..SizeLimit::NONE });
    let finding = &evaluate(&folded)[0];
    assert_eq!((finding.severity, &finding.victims[..]), (Severity::Warning, &["/api".into()][..]));
}

#[test]
fn an_episode_keeps_its_victim_among_hundreds_that_were_barely_touched() {
    let mut sketch = running(&[("/hog", 9)]);
    sketch.blame("/api", Some("/hog"), Resource::Lock, 2 * SECOND);
    for job in (0..400).map(|n| format!("/jobs/{n}")) {
        sketch.count(&job, &[(CPU_USER_NS, 5 * SECOND), (CPU_KERNEL_NS, 0)]);
        sketch.blame(&job, Some("/hog"), Resource::Lock, SECOND / 2);
    }
    let [episode] = &Judge::over(sketch.profile())[..] else { panic!() };
    let finding = crate::finding::of_whole(episode).unwrap();
    assert_eq!((&finding.victims[..], finding.lost_ns), (&["/api".into()][..], Some(2 * SECOND)));
}

#[test]
fn waits_that_lost_their_holder_are_part_of_the_holders_incident() {
    let mut sketch = running(&[("/v", 1)]);
    sketch.blame("/v", Some("/a"), Resource::Lock, 3 * SECOND);
    sketch.blame("/v", None, Resource::Lock, 5 * SECOND);
    assert_eq!(verdicts(&sketch), [("lock-holder", Severity::Critical, Some("/a".into()))]);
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

#[test]
fn replies_that_were_timed_between_the_stalls_do_not_hide_them() {
    let slowdown = |p99_us: &str| {
        let mut sketch = running(&[("/v", 0)]);
        sketch.count("/v", &[(CPU_USER_NS, SECOND / 5), (BURSTS_NS, SECOND / 5), (BURSTS, 5000)]);
        sketch.tally("/v", tally::RESPONSES, p99_us, 1000);
        sketch.tally("/v", tally::STALLS, "40000", 4 * SECOND / 10);
        sketch.profile_mut().workloads[0].gauges.insert(gauge::USUAL_P99_NS.into(), 144_000);
        let line = sketch.blame("/v", Some("/a"), Resource::Cpu, 4 * SECOND / 10);
        (line.stall_ns, line.longest_ns) = (line.lost_ns, 40_000_000);
        crate::finding::slowdown::of(sketch.profile(), 0, Some(1)).unwrap()
    };
    assert!(slowdown("208") > 100.0);
    assert_eq!(slowdown("28800"), 200.0);
}

#[test]
fn a_light_user_of_a_disk_that_another_has_filled_is_no_culprit() {
    let is_accused = |heavy_bytes| {
        let mut sketch = Sketch::new(10 * SECOND);
        let disk = Device { number: DeviceNumber::parse("8:0").unwrap(), name: None };
        sketch.blame("/reader", Some("/log"), Resource::Disk, 3 * SECOND).cause.detail =
            Detail::Disk { disk, late: Late::BehindOthers };
        sketch.count("/log", &[(counter::DISK_BYTES, 500_000), (counter::DISK_REQUESTS, 140)]);
        sketch.count("/backup", &[(counter::DISK_BYTES, heavy_bytes)]);
        evaluate(sketch.profile())
            .iter()
            .any(|it| it.severity > Severity::Info && it.culprit.as_deref() == Some("/log"))
    };
    assert_eq!([1000, 300_000_000].map(is_accused), [true, false]);
}

#[test]
fn harm_to_the_agent_accuses_nobody() {
    let mut sketch = running(&[("/v", 1)]);
    sketch.blame("/v", Some("/a"), Resource::Lock, 8 * SECOND);
    sketch.profile_mut().workloads[0].set_gauge(gauge::IS_AGENT, 1);
    assert_eq!(verdicts(&sketch), [("lock-holder", Severity::Info, Some("/a".into()))]);
}

#[test]
fn a_culprit_that_comes_back_is_not_dated_into_its_last_episode() {
    let mut judge = Judge::default();
    let mut updates = Vec::new();
    for at in 0..60 {
        let mut sketch = Sketch::new(SECOND);
        sketch.count("/v", &[(CPU_USER_NS, SECOND / 10), (CPU_KERNEL_NS, 0)]);
        // Another's lull keeps the past in memory.
        if at % 9 < 4 {
            sketch.blame("/w", Some("/c"), Resource::Lock, SECOND / 2);
        }
        let of_a = if (5..40).contains(&at) { 6 } else { 50 };
        sketch.blame("/v", Some("/a"), Resource::Lock, of_a * SECOND / 100);
        sketch.blame("/v", Some("/b"), Resource::Lock, 40 * SECOND / 100);
        sketch.profile_mut().slices[0].start_unix_ns = at * SECOND;
        updates.extend(judge.add(sketch.profile()));
    }
    updates.extend(judge.finish());
    let of_a =
        updates.iter().filter(|it| it.is_over && it.finding.culprit.as_deref() == Some("/a"));
    let times =
        Vec::from_iter(of_a.map(|it| (it.episode.start_unix_ns(), it.episode.end_unix_ns())));
    let [first, second] = times[..] else { panic!("{times:?}") };
    assert!(first.1 <= second.0, "{times:?}");
}

#[test]
fn a_pod_within_its_request_has_not_asked_to_wait() {
    let is_wronged = |qos: &str, request| {
        let mut sketch = running(&[("/pods/api/c", 1), ("/pods/batch/c", 9)]);
        sketch.count("/pods/api/c", &[(BURSTS, 5000), (BURSTS_NS, SECOND)]);
        let line = sketch.blame("/pods/api/c", Some("/pods/batch/c"), Resource::Cpu, SECOND / 2);
        (line.stall_ns, line.cause.detail) = (line.lost_ns, Detail::RunQueue(Behind::Workload));
        for (pod, request) in sketch.profile_mut().workloads.iter_mut().zip([request, 4000]) {
            let weight = request::linear_weight(request);
            let identity = pod.identity_mut();
            (identity.pod_uid, identity.qos) = (Some("u".into()), Some(qos.into()));
            (0..2).for_each(|up| pod.set_gauge(&gauge::above(gauge::CPU_WEIGHT, up), weight));
        }
        !warnings(&sketch).is_empty()
    };
    // It uses 100m.
    assert!(is_wronged("burstable", 100));
    assert!(!is_wronged("burstable", 10) && !is_wronged("besteffort", 0));
}

#[test]
fn a_minor_line_does_not_name_the_object() {
    let mut sketch = running(&[("/v", 8)]);
    sketch.blame("/v", None, Resource::Hooks, 6 * SECOND).cause.detail =
        Detail::Rules { chain: None, in_replies: false };
    sketch.blame("/v", None, Resource::Hooks, SECOND / 100).cause.detail =
        Detail::Hook(Hook::Audit);
    let finding = &evaluate(sketch.profile())[0];
    assert_eq!((&*finding.id, &finding.particulars.object), ("hook-tax", &None));
}
