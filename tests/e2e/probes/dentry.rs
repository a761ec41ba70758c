use super::tiers;
use crate::support::*;

fn negative_dentries() -> f64 {
    let state = std::fs::read_to_string("/proc/sys/fs/dentry-state").unwrap();
    state.split_whitespace().nth(4).unwrap().parse().unwrap()
}

#[test]
fn look_ups_and_negative_dentries_are_counted_at_every_tier() {
    let exists = |tier| tier != "sys-enter" && (tier != "tracepoint" || !kernel_is_before([6, 1]));
    for (tier, mode) in tiers().into_iter().filter(|(tier, _)| exists(*tier)) {
        let directory = scratch();
        let [finder, flooder, searcher] = ["a", "b", "c"].map(Cgroup::new);
        let mut commands = [
            flooder.program("lookups.c", &directory.path().join("flooded"), &["10000", "10000"]),
            finder.program("lookups.c", &directory.path().join("found"), &["30000", "0"]),
            searcher.program("lookups.c", &directory.path().join("searched"), &["10000", "10"]),
        ];
        let recorder = Recorder::start(&["--tier", tier, "--probes", "dentry,mitigation"]);
        commands.iter_mut().for_each(|command| _ = stdout(command));
        let recording = recorder.stop();

        assert_eq!(recording.probe("dentry")["mode"], mode);
        assert_within(0.1, recording.counter(&flooder, "negative_dentries"), 10_000.0, tier);
        assert!(recording.counter(&searcher, "negative_dentries") < 50.0);
        assert!(recording.share("dentry", &flooder, &["main", "look_for"]) > 0.9);
        let directories =
            recording.workload(&flooder.path)["tallies"]["dentry_directories"].to_string();
        assert!(directories.contains("/flooded"), "{directories}");
        if mode == "tracepoint" {
            assert!(recording.workload(&finder.path)["counters"]["d_lookups"].is_null());
        } else {
            assert_within(0.1, recording.counter(&finder, "d_lookups"), 30_000.0, tier);
            let misses = recording.counter(&flooder, "d_lookup_misses");
            assert!(misses > 0.8 * recording.counter(&flooder, "d_lookups"), "{misses}");
            assert!(recording.counter(&finder, "d_lookup_ns") > 0.0);
        }
    }
}

#[test]
fn a_flood_that_begins_later_is_named_without_function_probes() {
    if guest().is_some() {
        return eprintln!("skipped: an emulated CPU cannot make 100,000 names a second");
    }
    let directory = scratch();
    let [flooder, searcher] = ["a", "b"].map(Cgroup::new);
    let _searching = searcher.play("path-searcher", directory.path(), None);
    let recorder = Recorder::start(&["--tier", "tracepoint", "-d", "5s"]);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let before = negative_dentries();
    // 100,000 a second, in bursts.
    for burst in 0..25 {
        let began = std::time::Instant::now();
        stdout(&mut flooder.program(
            "lookups.c",
            &directory.path().join(burst.to_string()),
            &["10000", "10000"],
        ));
        std::thread::sleep(std::time::Duration::from_millis(100).saturating_sub(began.elapsed()));
    }
    let made = negative_dentries() - before;
    let recording = recorder.wait();

    let finding = recording.finding("dentry-flood", &flooder);
    assert_eq!((&finding["basis"], &finding["severity"]), (&"inferred".into(), &"warning".into()));
    assert_within(0.15, recording.counter(&flooder, "negative_dentries"), made, "dentry-state");
    assert!(!recording.has_finding("dentry-flood", &searcher));
}

#[test]
#[ignore = "runs in a guest with a small dentry table"]
fn small_table_a_flood_slows_its_victim_and_is_reported_after_it_ends() {
    let directory = scratch();
    let [victim, flooder, bystander] = ["v", "a", "b"].map(Cgroup::new);
    flooder.enable_controllers();
    let mut stater = victim.play("stater", directory.path(), Some(0));
    let alone = stater.operations_per_second();
    let _finding = bystander.play("stater", directory.path(), Some(1));
    let flooding = flooder.play("flooder", directory.path(), Some(1));
    wait_until("the table is full", || negative_dentries() > 100_000.0);
    let during = record(&["-d", "4s"]);
    drop(flooding);
    let slowdown = alone / stater.operations_per_second();
    let after = record(&["-d", "3s"]);

    assert!(slowdown >= 1.5, "the victim measured {slowdown}");
    for recording in [during, after] {
        let finding = recording.finding("dentry-flood", &flooder);
        assert_ne!(finding["severity"], "info");
        assert!(
            finding["victims"].as_array().unwrap().contains(&victim.path.as_str().into()),
            "{finding}"
        );
        assert!(recording.lost(&victim, "dentry", Some(&flooder)) > 0.1 * recording.duration_ns());
        assert!(!recording.has_finding("dentry-flood", &bystander));
        assert_eq!(recording.json["host"]["dentry_table"]["buckets"], 1024);
    }
    eprintln!("the victim measured a slowdown of {slowdown:.1}");
}
