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
