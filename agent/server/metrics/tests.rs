use super::*;
use crate::profile::synthetic::{hostile, incident, large};
use crate::profile::*;

fn text(metrics: &Metrics) -> String {
    metrics.render(store::Status::default(), true, Audience::Trusted).unwrap()
}

#[test]
fn lost_time_adds_up_and_expires_with_its_workloads() {
    let metrics = Metrics::new(Duration::from_secs(100));
    (0..2).for_each(|_| metrics.observe(&incident()));
    let line = "kprof_lost_seconds_total{victim=\"/shop/api\",victim_name=\"api\",\
            culprit=\"/batch/indexer\",culprit_name=\"indexer\",resource=\"lock\",\
            basis=\"measured\",source=\"neighbour\"} 6.4\n";
    assert!(text(&metrics).contains(line), "{}", text(&metrics));
    assert!(!text(&metrics).contains("dentry_lookups"), "what is not measured is absent");
    (0..3).for_each(|_| metrics.observe(&hostile()));
    assert!(!text(&metrics).contains("/shop/api"));
    assert!(text(&metrics).lines().all(|line| line.starts_with("kprof_") || line.starts_with('#')));
}

#[test]
fn thousands_of_workloads_make_a_bounded_number_of_series_with_the_true_total() {
    let (metrics, profile) = (Metrics::new(Duration::from_secs(10)), large(3000, 12_000, 1));
    metrics.observe(&profile);
    let text = text(&metrics);
    let lost = text.lines().filter(|line| line.starts_with("kprof_lost_seconds_total"));
    let lost: Vec<f64> =
        lost.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    let truth: u64 = profile.blame.iter().map(|row| row.lost_ns).sum();
    assert!(lost.len() <= 1000 && text.lines().count() < 4000);
    assert!((lost.iter().sum::<f64>() - truth as f64 / 1e9).abs() < 1e-6);
}

fn lines_of(text: &str, metric: &str) -> Vec<String> {
    text.lines().filter(|line| line.starts_with(metric)).map(Into::into).collect()
}

fn gap(probe: &str) -> Gap {
    Gap { start_unix_ns: 0, end_unix_ns: 1, probe: Some(probe.into()) }
}

#[test]
fn a_counter_is_absent_unless_its_probe_counted_the_whole_window() {
    for (name, probe, metric) in [
        (counter::FADVISE_CALLS, "fadvise", "kprof_fadvise_calls_total"),
        (counter::D_LOOKUPS, "dentry", "kprof_dentry_lookups_total"),
        (counter::NEGATIVE_DENTRIES, "dentry", "kprof_negative_dentries_total"),
        (counter::DISK_LATE_NS, "disk", "kprof_disk_late_seconds_total"),
        (counter::CYCLES, "counters", "kprof_perf_events_total"),
    ] {
        let mut counted = incident();
        counted.measured.insert(name.into(), Precision::Exact);
        counted.workloads[0].count(name, 7);
        let [mut unmeasured, mut rested, mut shed] = [(); 3].map(|()| counted.clone());
        unmeasured.measured.remove(name);
        rested.add_rest(gap(probe));
        shed.add_gap(gap(probe));
        let metrics = Metrics::new(Duration::from_secs(10));
        for blind in [unmeasured, rested, shed] {
            metrics.observe(&counted);
            assert_eq!(lines_of(&text(&metrics), metric).len(), 1, "{metric}");
            metrics.observe(&blind);
            assert_eq!(lines_of(&text(&metrics), metric), [""; 0]);
        }
    }
}

#[test]
fn a_counted_calm_reads_zero_but_a_hook_that_waits_for_a_flood_does_not() {
    let mut calm = incident();
    calm.measured.insert(counter::NEGATIVE_DENTRIES.into(), Precision::Estimate);
    let mut busy = calm.clone();
    busy.workloads[0].count(counter::NEGATIVE_DENTRIES, 900);
    busy.workloads[0].count(counter::FADVISE_CALLS, 7);
    let metrics = Metrics::new(Duration::from_secs(10));
    [busy, calm].iter().for_each(|window| metrics.observe(window));
    assert!(lines_of(&text(&metrics), "kprof_fadvise_calls_total")[0].ends_with(" 7.0"));
    assert!(!text(&metrics).contains("negative_dentries"));
}

#[test]
fn a_probe_that_measures_nothing_says_why() {
    let (metrics, mut window) = (Metrics::new(Duration::from_secs(10)), incident());
    metrics.set_probes(&window.probes);
    window.probes[0].mode = Mode::Off;
    window.add_rest(gap("sched"));
    metrics.observe(&window);
    for line in [
        r#"kprof_probe_up{probe="lock",mode="off",reason="stopped"} 0"#,
        r#"kprof_probe_up{probe="counters",mode="off",reason="unavailable"} 0"#,
        r#"kprof_probe_up{probe="cpu",mode="tracepoint"} 1"#,
        r#"kprof_probe_resting{probe="sched"} 1"#,
        r#"kprof_probe_resting{probe="cpu"} 0"#,
    ] {
        assert!(text(&metrics).contains(line), "{line} in {}", text(&metrics));
    }
    metrics.select_probes(&["cpu".into()]);
    assert!(text(&metrics).contains(r#"probe="counters",mode="off",reason="unselected""#));
}

#[test]
fn any_local_user_gets_the_verdict_and_no_code() {
    let metrics = Metrics::new(Duration::from_secs(10));
    metrics.observe(&incident());
    let open = metrics.render(store::Status::default(), true, Audience::AnyLocalUser).unwrap();
    assert!(open.contains("kprof_finding{") && open.contains("kprof_lost_seconds_total{"));
    for secret in ["scan_spool", "create_upload", "app.c"] {
        assert!(text(&metrics).contains(secret) && !open.contains(secret), "{secret}");
    }
}

#[test]
fn each_victim_of_a_finding_has_its_own_particulars() {
    let window = incident();
    let mut finding = crate::finding::occurrences(&window).remove(0);
    finding.victims.push("/hog".into());
    let [api, indexer, hog] =
        ["/shop/api", "/batch/indexer", "/hog"].map(|it| window.workload_at(it).unwrap());
    let mut cause = window.blame[0].cause.clone();
    let mut builder = Builder::resume(window);
    for (victim, path) in [(api, "/uploads"), (hog, "/ledgers")] {
        let Detail::Lock(lock) = &mut cause.detail else { unreachable!() };
        (lock.object, cause.victim) = (Some(path.into()), victim);
        builder.add_blame(Blame::new(0, cause.clone(), 1000, 1));
    }
    for (view, workload, peer, function) in
        [(View::Wait, hog, indexer, "post_entry"), (View::Cause, indexer, hog, "scan_ledgers")]
    {
        let stack = builder.stack_of(&[Frame::new(function, FrameKind::Interpreted)]);
        let (peer, resource, process) = (Some(peer), Some(Resource::Lock), "clerk".into());
        let origin = Origin { view, workload, peer, resource, process, stack };
        builder.add_sample(Sample { slice: 0, origin, value: 1000 });
    }
    let (mut workloads, mut out) = (Workloads::new(3, 3), Exposition::default());
    workloads.observe(&builder.finish(), &[finding]);
    workloads.expose_particulars(&mut out);
    let lines = lines_of(&out.into_text().unwrap(), "kprof_finding_info");
    let [hogs, apis] = &lines[..] else { panic!("{lines:?}") };
    for (own, other, marks) in [
        (apis, hogs, ["/shop/api", "/uploads", "create_upload (app.c:13)", "scan_spool"]),
        (hogs, apis, ["/hog", "/ledgers", "post_entry", "scan_ledgers"]),
    ] {
        assert!(marks.iter().all(|it| own.contains(it) && !other.contains(it)), "{lines:?}");
        assert!(own.contains(r#"resource="lock""#), "{own}");
    }
}

#[test]
fn a_finding_with_many_victims_does_not_crowd_out_the_next() {
    let window = incident();
    let small = crate::finding::occurrences(&window).remove(0);
    let victims = (0..500).map(|it| format!("/many/{it}")).collect();
    let (mut workloads, mut out) = (Workloads::new(3, 3), Exposition::default());
    workloads.observe(&window, &[Finding { victims, ..small.clone() }, small]);
    workloads.expose(&mut out);
    workloads.expose_particulars(&mut out);
    let text = out.into_text().unwrap();
    for metric in ["kprof_finding{", "kprof_finding_info{"] {
        assert!(lines_of(&text, metric).iter().any(|it| it.contains("/shop/api")), "{metric}");
    }
}
