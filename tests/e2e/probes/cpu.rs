use crate::support::*;

#[test]
fn user_and_kernel_time_match_the_schedulers_accounts() {
    let (directory, both) = (scratch(), Cgroup::new("both"));
    let (computing, calling, idle) =
        (both.child("computing"), both.child("calling"), both.child("idle"));
    let hog = computing.play("hog", directory.path(), Some(0));
    let _stater = calling.play("path-searcher", directory.path(), Some(1));
    let _sleeper = Process::spawn(idle.command("sleep").arg("600"));

    let recorder = Recorder::start(&["--cgroup", &both.path, "-F", "499", "-d", "2s"]);
    let (began, before) = (std::time::Instant::now(), hog.schedstat().0);
    std::thread::sleep(std::time::Duration::from_secs(2));
    let busy_share = (hog.schedstat().0 - before) / began.elapsed().as_nanos() as f64;
    let recording = recorder.wait();

    let time =
        |cgroup: &Cgroup, field: &str| recording.workload(&cgroup.path)[field].as_f64().unwrap();
    let total = time(&computing, "cpu_user_ns") + time(&computing, "cpu_kernel_ns");
    assert_within(0.15, total, busy_share * recording.duration_ns(), "CPU time");
    assert!(time(&computing, "cpu_user_ns") > 0.9 * total);
    assert!(time(&calling, "cpu_kernel_ns") > time(&calling, "cpu_user_ns"));
    assert_eq!(time(&idle, "cpu_user_ns"), 0.0);
    assert!(recording.share("cpu", &computing, &["crunch_numbers"]) > 0.9);
    assert!(recording.share("cpu", &calling, &["probe_missing_name", "_[k]"]) > 0.4);
}

#[test]
fn an_exiting_task_has_its_kernel_frames_and_nothing_of_user_space() {
    let cgroup = Cgroup::new("a");
    let _exits =
        cgroup.repeat("/".as_ref(), "dd if=/dev/zero of=/dev/null bs=8M count=1 status=none");
    let recording = record(&["--probes", "cpu", "-F", "499", "-d", "2s"]);
    let mut stacks = recording.stacks("cpu", &cgroup);
    stacks.retain(|(stack, _)| stack.contains(";exit_mmap_[k]") && stack.contains(";do_exit_[k]"));
    assert!(!stacks.is_empty());
    for (stack, _) in stacks {
        assert!(stack.split(';').skip(2).all(|it| it.ends_with("_[k]")), "{stack}");
    }
}

/// The guests have the kernel's statistics on, and a host has them off.
#[test]
fn the_programs_time_themselves_and_leave_the_kernels_statistics_alone() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let _hog = cgroup.play("hog", directory.path(), None);
    let recorder = Recorder::start(&["--probes", "cpu", "--program-stats"]);
    sleep_seconds(3);
    let mut programs = aya::programs::loaded_programs().flatten();
    let kernels = programs.find(|it| it.name_as_str() == Some("cpu_sample")).unwrap();
    let recording = recorder.stop();

    let own =
        |field: &str| recording.json["cost"]["programs"]["cpu_sample"][field].as_f64().unwrap();
    assert!(own("runs") > 250.0);
    if std::fs::read_to_string("/proc/sys/kernel/bpf_stats_enabled").unwrap().trim() == "0" {
        return assert_eq!(kernels.run_count(), 0);
    }
    let each = kernels.run_time().as_nanos() as f64 / kernels.run_count() as f64;
    assert_within(0.3, own("run_ns") / own("runs"), each, "the time of a run");
    assert_within(0.3, own("runs"), kernels.run_count() as f64, "the runs");
}

#[test]
fn every_function_of_its_own_programs_is_known_as_its_own() {
    let (directory, cgroup) = (scratch(), Cgroup::new("a"));
    let recorder =
        Recorder::start(&["--exact", "--program-stats", "--max-overhead", "100", "-F", "999"]);
    stdout(cgroup.command(program("storm.c")).args(["syscall", "1000"]).current_dir(&directory));
    let recording = recorder.stop();
    assert!(recording.share("cpu", &cgroup, &["[kprof]"]) > 0.05);
    for stranger in ["_timing", "[kernel]"] {
        assert!(recording.share("cpu", &cgroup, &[stranger]) < 0.01, "{stranger}");
    }
}
