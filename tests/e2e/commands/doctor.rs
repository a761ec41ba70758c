use serde_json::Value;

use super::unprivileged;
use crate::support::*;

fn checkup(mut command: std::process::Command) -> Value {
    serde_json::from_str(&stdout(command.args(["doctor", "--format", "json"]))).unwrap()
}

#[test]
fn it_tells_the_tier_that_a_recording_gets_and_why() {
    let checkup = checkup(kprof(&[]));
    let recording = record(&["-d", "100ms"]);
    assert_eq!(
        checkup["kernel"],
        std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim()
    );
    let has_kprobes = std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists();
    for probe in checkup["probes"].as_array().unwrap() {
        let name = probe["name"].as_str().unwrap();
        assert_eq!(probe["mode"], recording.probe(name)["mode"]);
        match (name, probe["mode"].as_str().unwrap()) {
            ("fadvise" | "dentry", "tracepoint") => {
                assert!(
                    !has_kprobes && probe["reason"].as_str().unwrap().contains("without kprobes"),
                    "{probe}"
                );
                assert!(probe["lost"].is_string() && probe["remedy"].is_string(), "{probe}");
                let message =
                    refusal(&mut kprof(&["record", "--tier", "kprobe", "-o", "/dev/null"]), 1);
                assert!(message.contains("cannot attach"), "{message}");
            }
            ("fadvise" | "dentry", mode) => {
                assert!(mode != "off" && (!expects_fentry() || mode == "fentry"), "{probe}")
            }
            ("counters", _) => {}
            ("ipi", "off") if cfg!(target_arch = "aarch64") && kernel_is_before([6, 5]) => {}
            ("lock", mode) if kernel_is_before([5, 19]) => {
                assert_eq!(mode, "kprobe");
                assert!(probe["lost"].is_string() && probe["remedy"] == "Linux 5.19 or later")
            }
            (_, mode) => assert_ne!(mode, "off", "{probe}"),
        }
    }
    eprintln!("{}", stdout(&mut kprof(&["doctor"])));
}

#[test]
fn it_works_without_root_as_far_as_it_can() {
    let (_directory, as_nobody) = unprivileged();
    let checkup = checkup(as_nobody(&[]));
    assert_eq!((&checkup["can_record"], &checkup["btf"]), (&false.into(), &true.into()));
    assert_eq!(checkup["missing_capabilities"][0], "CAP_BPF");
    assert!(checkup["probes"][0]["mode"].is_null());
    assert!(stdout(&mut as_nobody(&["doctor"])).contains("sudo"));
}

/// kprof goes on without a program that is refused, so no other test need notice.
#[test]
#[ignore = "runs in a guest: a host may forbid some kinds of program"]
fn the_verifier_accepts_every_program() {
    let log = kprof(&["doctor"]).env("KPROF_LIBBPF_LOG", "1").output().unwrap().stderr;
    let log = String::from_utf8_lossy(&log);
    let refused: Vec<&str> = log.lines().filter(|line| line.contains("load failed")).collect();
    assert!(log.contains("libbpf:") && refused.is_empty(), "{refused:#?}");
}
