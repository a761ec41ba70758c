use std::time::Instant;

use super::*;

/// The share of its time that the victim lost by its own count, and the recording of that time.
fn beside(
    victim: &mut Process,
    seconds: u64,
    trouble: impl FnOnce() -> Process,
) -> (f64, f64, Recording) {
    let rate = |victim: &mut Process, seconds| {
        counts(victim);
        let began = Instant::now();
        sleep_seconds(seconds);
        counts(victim)[0] / began.elapsed().as_secs_f64()
    };
    let alone = rate(victim, 1);
    let _trouble = trouble();
    let (recorder, (before, _)) = (Recorder::start(&[]), victim.schedstat());
    let began = Instant::now();
    let lost = 1.0 - rate(victim, seconds) / alone;
    let busy = (victim.schedstat().0 - before) / began.elapsed().as_nanos() as f64;
    (lost, busy, recorder.stop())
}

#[test]
fn a_tracer_that_hides_from_samples_is_named_and_the_cpu_time_stays_true() {
    let (directory, [victim, culprit, bystander]) = (scratch(), ["v", "a", "b"].map(Cgroup::new));
    let mut caller =
        repeating(&victim, directory.path(), "[os.getppid() for _ in range(200)]", 0.0);
    let _hog = bystander.play("hog", directory.path(), Some(1));
    let program = format!(
        "tracepoint:raw_syscalls:sys_enter /pid == {}/ {{ @a[kstack] = count(); @b[kstack(9)] = count(); @c[ustack] = count(); }} interval:ms:100 {{ if (!@said) {{ @said = 1; printf(\"\\n\"); }} }}",
        caller.0.id()
    );
    let script = "mount -t tracefs none /sys/kernel/tracing; exec bpftrace -q -B none -e \"$0\"";
    let (lost, busy, recording) = beside(&mut caller, 4, || {
        started(culprit.command("unshare").args(["-m", "sh", "-c", script, &program]))
    });
    let (text, duration) = (recording.text(), recording.duration_ns());
    let finding = recording.finding("hook-tax", &culprit);
    assert!(
        finding["severity"] != "info"
            && finding["object"] == "the BPF program sys_enter on sys_enter",
        "{text}"
    );
    let booked = recording.lost(&victim, "hooks", Some(&culprit)) / duration;
    assert!(lost > 0.5 && (booked - lost).abs() < 0.15, "{booked} against {lost}\n{text}");
    let ran: f64 = ["cpu_user_ns", "cpu_kernel_ns"]
        .iter()
        .map(|it| recording.workload(&victim.path)[it].as_f64().unwrap())
        .sum();
    assert_within(0.05, ran / duration, busy, "CPU time");
    assert!(recording.share("cpu", &victim, &["[not sampled]"]) > 0.4, "{text}");
    assert!(
        recording.warnings_for(&bystander).is_empty()
            && recording.warnings_against(&bystander).is_empty(),
        "{text}"
    );
    assert!(!recording.list("findings").iter().any(|it| it["id"] == "mitigation-tax"), "{text}");
}

#[test]
fn the_kernels_clean_up_of_cgroups_is_their_removers() {
    let [victim, culprit, parent] = ["v", "a", "jobs"].map(Cgroup::new);
    let churn = |name: &str| format!("os.mkdir('{name}'); os.rmdir('{name}')");
    let _user = repeating(&victim, &parent.directories[0], &churn("probe"), 0.001);
    let script =
        format!("import os\nprint(flush=True)\nwhile not os.path.exists('stop'): {}", churn("job"));
    let mut churner = started(
        on_cpu(culprit.command("python3"), 1)
            .args(["-c", &script])
            .current_dir(&parent.directories[0]),
    );
    let recording = Recorder::start(&["-d", "4s"]).wait();
    std::fs::create_dir(parent.directories[0].join("stop")).unwrap();
    churner.0.wait().unwrap();
    drop(_user);
    ["stop", "probe"].iter().for_each(|it| _ = std::fs::remove_dir(parent.directories[0].join(it)));

    let text = recording.text();
    assert!(
        recording.counter(&culprit, "cpu_deferred_ns") > 0.02 * recording.duration_ns(),
        "{text}"
    );
    assert!(recording.share("cpu", &culprit, &["worker_thread"]) > 0.01, "{text}");
    assert!(
        recording.lost(&victim, "lock", Some(&culprit))
            > 0.7 * recording.lost(&victim, "lock", None),
        "{text}"
    );
}

#[test]
#[ignore = "runs in a guest: it adds an audit rule"]
fn audit_rules_are_laid_on_who_loaded_them() {
    let (directory, [victim, culprit]) = (scratch(), ["v", "a"].map(Cgroup::new));
    in_guest("auditctl -e 1");
    let _caller = repeating(&victim, directory.path(), "[os.getppid() for _ in range(200)]", 0.0);
    let recorder = Recorder::start(&["--exact", "--probes", "cpu,space"]);
    run(
        &culprit,
        directory.path(),
        "seq 7000 7999 | sed 's/.*/-a always,exit -S all -F uid=&/' >rules; chmod 600 rules; auditctl -R rules",
    );
    sleep_seconds(8);
    let recording = recorder.stop_after(|| in_guest("auditctl -D; auditctl -e 0"));
    assert_eq!(recording.finding("hook-tax", &culprit)["object"], "audit rules");
}
