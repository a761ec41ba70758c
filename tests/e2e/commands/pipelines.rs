//! What a script can rely on: statuses, pipes and the endings of files.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

const QUICK: [&str; 3] = ["record", "--probes", "cpu,lock"];

fn status(command: &mut std::process::Command) -> Option<i32> {
    command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().code()
}

#[test]
fn a_finding_or_a_failed_command_sets_the_status_only_on_request() {
    let (directory, [victim, culprit]) = (scratch(), ["victim", "culprit"].map(Cgroup::new));
    let run = |args: &[&[&str]]| status(kprof(&args.concat()).current_dir(&directory));
    let calm = ["-o", "calm.kprof", "--cgroup", &victim.path, "--fail-on", "warning"];
    assert_eq!(run(&[&QUICK, &calm, &["--", "sh", "-c", "exit 7"]]), Some(0));
    assert_eq!(run(&[&QUICK, &calm, &["--propagate-exit", "--", "sh", "-c", "exit 7"]]), Some(7));
    assert_eq!(
        run(&[&QUICK, &calm, &["--propagate-exit", "--", "sh", "-c", "kill -9 $$"]]),
        Some(137)
    );

    let shared = scratch();
    let _actors = [(&culprit, "lister"), (&victim, "uploader")]
        .map(|(cgroup, actor)| cgroup.play(actor, shared.path(), None));
    assert_eq!(run(&[&QUICK, &["-o", "sick.kprof", "-d", "2s", "--fail-on", "WARNING"]]), Some(3));
    for (command, code) in [
        ("report sick.kprof", 3),
        ("report calm.kprof", 0),
        ("diff calm.kprof sick.kprof", 3),
        ("diff sick.kprof calm.kprof", 0),
    ] {
        let words: Vec<&str> = command.split(' ').collect();
        assert_eq!(
            [run(&[&words]), run(&[&words, &["--fail-on", "warning"]])],
            [Some(0), Some(code)],
            "{command}"
        );
    }
    let same = stdout(kprof(&["diff", "sick.kprof", "sick.kprof"]).current_dir(&directory));
    assert!(
        same.lines().next().unwrap().contains(" shows no clear change: ")
            && same.split_once("\nstill").unwrap().1.lines().nth(1).unwrap().starts_with("  was"),
        "{same}"
    );
}

#[test]
fn a_profile_and_its_report_go_through_pipes_unmixed() {
    let directory = scratch();
    for output in ["-", "/dev/stdout"] {
        let mut record = kprof(&[&QUICK[..], &["-o", output, "--", "echo", "noise"]].concat());
        let mut record = Process::spawn(
            record.current_dir(&directory).stdout(Stdio::piped()).stderr(Stdio::null()),
        );
        let report = stdout(
            kprof(&["report", "-", "--format", "json"]).stdin(record.0.stdout.take().unwrap()),
        );
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["schema"], 1);
        assert!(record.0.wait().unwrap().success());
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);

    let mut record = kprof(
        &[&QUICK[..], &["-o", "out.svg", "--format", "json", "--", "echo", "noise"]].concat(),
    );
    let printed = record.current_dir(&directory).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&printed.stdout).unwrap()["schema"], 1);
    assert!(String::from_utf8_lossy(&printed.stderr).contains("out.svg will be a profile file"));
    for (name, start) in
        [("x.pprof", &b"\x1f\x8b"[..]), ("cut.kprof", b"\x89KPROF"), ("OUT.JSON", b"{")]
    {
        stdout(kprof(&["report", "out.svg", "-o", name]).current_dir(&directory));
        assert!(fs::read(directory.path().join(name)).unwrap().starts_with(start), "{name}");
    }
}

#[test]
fn every_manual_page_has_an_example_and_the_statuses() {
    let directory = scratch();
    stdout(kprof(&["man", "--directory"]).arg(directory.path()));
    let pages =
        fs::read_dir(&directory).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    let whole = pages.inspect(|it| {
        assert!(it.contains(".SH EXAMPLES\n.TP") && it.contains("EXIT STATUS"), "{it}")
    });
    assert_eq!(whole.count(), 14);
    let message = refusal(&mut kprof(&["man", "--directory", "/proc/absent"]), 1)
        + &refusal(&mut kprof(&["record", "-o", "/absent/x"]), 1);
    assert!(
        message.contains("there is no directory /absent") && !message.contains("entity"),
        "{message}"
    );
}
