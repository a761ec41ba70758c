use std::fs;
use std::process::Command;

use super::unprivileged;
use crate::support::*;

#[test]
fn bad_input_gets_one_line_and_leaves_the_output_alone() {
    let (directory, docker) = (scratch(), Cgroup::new("docker"));
    let web = docker.child("frontend");
    let _twins = ["1", "2"].map(|digit| docker.child(&format!("feed{}", digit.repeat(60))));
    let output = directory.path().join("kept.kprof");
    fs::write(&output, "an earlier profile").unwrap();
    let misspelt = web.path.replace("frontend", "frontned");
    let cases: [(&[&str], i32, &str); 8] = [
        (&["--cgroup", &misspelt], 1, &format!("did you mean {}", web.path)),
        (&["--container", "feed"], 1, "ambiguous"),
        (&["--container", "0000badc0de"], 1, "no running container"),
        (&["--pid", "4194999"], 1, "no process"),
        (&["--", "/no/such/program"], 1, "cannot run /no/such/program"),
        (&["-d", "ten"], 2, "such as 10s"),
        (&["-F", "0"], 2, "1..=10000"),
        (&["--probes", "cpu,locks"], 2, "the probes are cpu, fadvise, lock"),
    ];
    for (args, code, expected) in cases {
        let message = refusal(kprof(&["record", "-o"]).arg(&output).args(args), code);
        assert!(message.contains(expected), "{args:?}: {message}");
        assert!(
            code == 2 || message.lines().filter(|line| !line.starts_with("Recording")).count() == 1
        );
        assert_eq!(fs::read(&output).unwrap(), b"an earlier profile");
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_recording() {
    for path in ["/no/such/directory/a.kprof", "/tmp", "/proc/a.kprof"] {
        let message = refusal(&mut kprof(&["record", "-o", path]), 1);
        assert!(message.starts_with(&format!("kprof: cannot write {path}")), "{message}");
    }
}

#[test]
fn without_privileges_the_capabilities_are_named() {
    let (_directory, as_nobody) = unprivileged();
    for command in ["record", "demo", "top"] {
        let message = refusal(&mut as_nobody(&[command]), 1);
        assert!(message.contains("CAP_BPF") && message.contains("sudo"), "{message}");
    }
}

#[test]
fn without_btf_it_says_which_kernel_option_is_missing() {
    let script = r#"mount -t tmpfs none /sys/kernel/btf && exec "$0" record -d 1 -o /dev/null"#;
    let message = refusal(Command::new("unshare").args(["-m", "sh", "-c", script, KPROF]), 1);
    assert!(message.contains("CONFIG_DEBUG_INFO_BTF"), "{message}");
}
