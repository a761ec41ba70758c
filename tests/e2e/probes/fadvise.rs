use super::tiers;
use crate::support::*;

#[test]
fn a_logger_is_counted_exactly_and_named_at_every_tier() {
    for (tier, mode) in tiers() {
        let (directory, logger, bystander) = (scratch(), Cgroup::new("a"), Cgroup::new("b"));
        let (log, data) = (directory.path().join("app.log"), directory.path().join("data"));
        // The logger has a CPU to itself: for one that preempts a program, the kernel skips it. See `missed`.
        let mut logging = on_cpu(logger.program("logger.c", &log, &["3000", "200"]), 0);
        let mut writing = on_cpu(bystander.program("writer.c", &data, &["3000", "200"]), 1);
        let args = ["--tier", tier, "--probes", "fadvise,mitigation"];
        let recorder = Recorder::start_with(on_cpu(kprof(&[]), 1), &args);
        let mut writer = Process::spawn(writing.stdout(std::process::Stdio::null()));
        stdout(&mut logging);
        writer.0.wait().unwrap();
        let recording = recorder.stop();

        assert_eq!(recording.probe("fadvise")["mode"], mode);
        assert_eq!(recording.counter(&logger, "fadvise_calls"), 3000.0, "{tier}");
        assert_eq!(recording.counter(&logger, "fadvise_bytes"), 200.0 * 3000.0 * 3001.0 / 2.0);
        // All but the calls that complete a page.
        assert_within(
            0.02,
            recording.counter(&logger, "fadvise_redundant"),
            3000.0 * (1.0 - 200.0 / rustix::param::page_size() as f64),
            tier,
        );
        assert!(recording.counter(&logger, "fadvise_ns") > 0.0);
        let tallies = &recording.workload(&logger.path)["tallies"];
        assert_eq!(tallies["fadvise_advice"]["dontneed"], 3000);
        assert!(tallies["fadvise_files"].to_string().contains("/app.log"), "{tallies}");
        if mode != "tracepoint" {
            assert!(recording.counter(&logger, "lru_drains") > 0.0);
        }

        assert_ne!(recording.finding("fadvise-storm", &logger)["severity"], "info");
        assert_eq!(
            recording.stacks("fadvise", &logger).iter().map(|(_, calls)| calls).sum::<u64>(),
            3000
        );
        assert!(
            recording.share("fadvise", &logger, &["main", "drop_log_memory", "posix_fadvise"])
                > 0.95
        );
        assert_eq!(recording.counter(&bystander, "fadvise_calls"), 0.0);
        assert!(!recording.has_finding("fadvise-storm", &bystander));
    }
}

#[test]
fn a_logger_that_calls_every_two_mebibytes_and_real_glog_raise_nothing() {
    let (directory, fixed, glog) = (scratch(), Cgroup::new("a"), Cgroup::new("b"));
    let mut fixed_logger =
        fixed.program("logger.c", &directory.path().join("app.log"), &["20", "2097152"]);
    let mut real_glog = glog.program("glog.cc", directory.path(), &[]);
    let recorder = Recorder::start(&[]);
    stdout(&mut fixed_logger);
    stdout(&mut real_glog);
    let recording = recorder.stop();

    assert_eq!(recording.counter(&fixed, "fadvise_calls"), 20.0);
    assert!((1.0..20.0).contains(&recording.counter(&glog, "fadvise_calls")));
    assert!(recording.share("fadvise", &glog, &["main", "google::", "posix_fadvise"]) > 0.99);
    assert!(recording.list("findings").iter().all(|finding| finding["id"] != "fadvise-storm"));
}

#[test]
fn no_wait_is_behind_a_drain_where_there_was_none() {
    let (directory, logger, neighbour) =
        (scratch(), Cgroup::new("logger"), Cgroup::new("neighbour"));
    let _hogs = [0, 1].map(|cpu| neighbour.play("hog", directory.path(), Some(cpu)));
    // A range within one page is written out, which queues other kernel work, but drops nothing.
    let script = "import os\nf = os.open('log', os.O_CREAT | os.O_WRONLY)\nfor _ in range(300): os.pwrite(f, b'x' * 4096, 0); os.posix_fadvise(f, 1, 9, os.POSIX_FADV_DONTNEED)";
    let recorder = Recorder::start(&[]);
    stdout(logger.command("/usr/bin/python3").args(["-c", script]).current_dir(&directory));
    let recording = recorder.stop();
    assert_eq!(recording.counter(&logger, "fadvise_calls"), 300.0);
    assert_eq!(recording.lost(&neighbour, "page-cache", Some(&logger)), 0.0);
}
