//! The findings `mitigation-tax` and `sandboxed`, and `kprof tax`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::*;

const QUICK: [&str; 4] = ["--rounds", "7", "--load-time", "2ms"];
const RUBY_LOOP: &str = r##"x = 0; 400_000.times { |i| x = (x + i) % 7 }
    on = File.read("/proc/self/status")[/^Seccomp(?=:\t2)|^Speculation\w+(?=:.*force)/] || "plain"
    time = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)
    File.write(ARGV[0], "#{on} #{time}\n", mode: "a")"##;

fn tax(args: &[&str]) -> Value {
    serde_json::from_str(&stdout(kprof(&["tax", "--format", "json"]).args(args))).unwrap()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn findings<'a>(recording: &'a Recording, id: &str, cgroup: &Cgroup) -> Vec<&'a Value> {
    let all = recording.list("findings").iter();
    all.filter(|finding| finding["id"] == id && finding["victims"][0] == *cgroup.path).collect()
}

/// A program that runs a command with SSBD forced on, unless this kernel cannot do that.
fn ssbd_launcher(directory: &Path) -> Option<PathBuf> {
    if skipped_for_want_of_ssbd() {
        return None;
    }
    let launcher = directory.join("ssbd");
    stdout(Command::new("cc").arg(repository("tests/programs/ssbd.c")).arg("-o").arg(&launcher));
    Some(launcher)
}

#[test]
fn of_two_ruby_loops_only_the_one_with_ssbd_is_named() {
    let directory = scratch();
    let Some(launcher) = ssbd_launcher(directory.path()) else { return };
    let script = repository("tests/programs/stacks/hot.rb");
    let (forced, plain, idle) = (Cgroup::new("forced"), Cgroup::new("plain"), Cgroup::new("idle"));
    let _running = [
        started(forced.command(&launcher).arg("ruby").arg(&script)),
        started(plain.command("ruby").arg(&script)),
        Process::spawn(idle.command(&launcher).args(["sleep", "60"])),
    ];
    let recording = record(&["-d", "3s"]);
    let named = findings(&recording, "mitigation-tax", &forced);
    assert!(
        named.len() == 1 && named[0]["summary"].as_str().unwrap().contains("SSBD"),
        "{named:?}"
    );
    assert!(named[0]["culprit"].is_null());
    assert!(
        [plain, idle].iter().all(|other| findings(&recording, "mitigation-tax", other).is_empty())
    );
}

/// What SSBD costs in a virtual machine changes from second to second, so the command times the very
/// same runs, and notes what the kernel says is on in each.
#[test]
fn tax_agrees_with_the_commands_own_clock() {
    if skipped_for_want_of_ssbd() {
        return;
    }
    let directory = scratch();
    let log = directory.path().join("runs");
    let results = tax(&[
        "--rounds",
        "31",
        "--",
        "ruby",
        "--disable-gems",
        "-e",
        RUBY_LOOP,
        log.to_str().unwrap(),
    ]);
    let runs = fs::read_to_string(log).unwrap();
    let times = |state| {
        let times = runs.lines().filter_map(move |it| it.strip_prefix(state));
        // The first round only warms caches.
        times.skip(1).map(|it| it.trim().parse::<f64>().unwrap())
    };
    let ratios =
        Vec::from_iter(times("Speculation_Store_Bypass ").zip(times("plain ")).map(|(a, b)| a / b));
    let [_, median, _] = quartiles(ratios.iter().copied());
    let ours = named(&results["variants"], "ssbd")["loads"][0]["ratio"]["median"].as_f64().unwrap();
    assert!(ratios.len() == 31 && (ours / median - 1.0).abs() <= 0.15, "{ours} against {ratios:?}");
}

#[test]
fn tax_measures_what_the_host_offers_and_says_why_not_the_rest() {
    let directory = scratch();
    let saved = directory.path().join("tax.json");
    let text = stdout(kprof(&["tax"]).args(QUICK).arg("-o").arg(&saved));
    let results: Value = serde_json::from_slice(&fs::read(&saved).unwrap()).unwrap();
    let variant = |name| named(&results["variants"], name);
    for load in ["arithmetic", "interpreter", "syscall", "pipe", "file", "fork", "exec"] {
        let series = named(&variant("seccomp")["loads"], load);
        assert_eq!(series["ns"].as_array().unwrap().len(), 7);
        assert!(
            series["ratio"]["low"].as_f64().unwrap() <= series["ratio"]["high"].as_f64().unwrap()
        );
        assert!(text.contains(load), "{text}");
    }
    assert_eq!(variant("seccomp")["state"]["Seccomp"], "2");
    if host_offers_ssbd() {
        assert_eq!(variant("ssbd")["state"]["Speculation_Store_Bypass"], "thread force mitigated");
    } else if !variant("ssbd")["unavailable"].is_null() {
        assert!(text.contains("ssbd: not available here: the kernel"), "{text}");
    }

    let earlier = repository("tests/fixtures/tax-v1.json");
    let compared = stdout(kprof(&["tax", "--compare"]).arg(earlier).arg(&saved));
    assert!(compared.contains("after / before") && compared.contains("syscall"), "{compared}");
}

#[test]
fn tax_finds_a_cost_that_a_command_pays_only_under_seccomp() {
    let script = "sleep 0.03; if grep -q '^Seccomp:.2' /proc/self/status; then sleep 0.15; fi";
    let results = tax(&["--rounds", "7", "--", "sh", "-c", script]);
    let ratio = &named(&results["variants"], "seccomp")["loads"][0]["ratio"];
    assert!(ratio["differs"] == true && ratio["median"].as_f64().unwrap() > 1.5, "{ratio}");
}

#[test]
fn tax_refuses_bad_input_and_keeps_the_old_file() {
    let directory = scratch();
    let old = directory.path().join("old.json");
    fs::write(&old, "precious").unwrap();
    let old_path = old.to_str().unwrap();
    let cases: [(&[&str], i32, &str); 7] = [
        (&["--rounds", "2"], 2, "7..=200"),
        (&["--load-time", "fast"], 2, "1ms to 60s"),
        (&["--compare", old_path], 1, "kprof tax -o"),
        (&["-o", "/nonexistent/x"], 1, "cannot write"),
        (&["-o", old_path, "--", "no-such-program"], 1, "cannot run no-such-program"),
        (&["-o", old_path, "--", "sh", "-c", "echo broken >&2; exit 3"], 1, "broken"),
        (&["--load", "pipe", "--runtime", "no-such-runtime"], 1, "install it"),
    ];
    for (args, code, expected) in cases {
        let message = refusal(kprof(&["tax"]).args(args), code);
        assert!(message.contains(expected), "{args:?}: {message}");
    }
    assert_eq!(fs::read_to_string(old).unwrap(), "precious");
}

#[test]
fn tax_compares_runtimes() {
    // crun refuses some hybrid cgroup hosts, and makes its cgroup at the top of the tree.
    let runtimes = &["runc", "runsc", "crun"][..if guest().is_some() { 3 } else { 2 }];
    let results =
        tax(&[&QUICK[..], &["--load", "syscall", "--runtime", &runtimes.join(",")]].concat());
    let loads = runtimes.iter().map(|runtime| &named(&results["variants"], runtime)["loads"]);
    let loads: Vec<&Value> = loads.collect();
    for step in ["create", "start", "kill", "delete"] {
        assert!(loads.iter().all(|loads| named(loads, step)["ns"].as_array().unwrap().len() == 7));
    }
    let [runc, runsc] = [loads[0], loads[1]]
        .map(|loads| named(loads, "syscall")["ratio"]["median"].as_f64().unwrap());
    assert!(runsc > 2.0 * runc, "{results}");
}

#[test]
fn an_interrupted_tax_leaves_no_container() {
    let (state, temporary) = (scratch(), scratch());
    let runtime = format!("runc --root {}", state.path().display());
    let mut command =
        kprof(&["tax", "--load", "pipe", "--load-time", "100ms", "--runtime", &runtime]);
    let mut process = Process::spawn(command.env("TMPDIR", temporary.path()).stderr(Stdio::null()));
    let entries = |directory: &Path| fs::read_dir(directory).unwrap().count();
    wait_until("a container exists", || entries(state.path()) > 0);
    process.signal(libc::SIGINT);
    assert_eq!(process.0.wait().unwrap().code(), Some(1));
    assert_eq!((entries(state.path()), entries(temporary.path())), (0, 0));
    let cgroups = format!("kprof-tax-{}-*", process.0.id());
    assert_eq!(stdout(Command::new("find").args(["/sys/fs/cgroup", "-name", &cgroups])), "");
}

#[test]
fn gvisor_is_recognised_and_runc_is_not() {
    let script = "echo ready; while :; do echo >/dev/null; done";
    let [sandbox, plain] = [&["runsc", "--network=none"][..], &["runc"]].map(Container::new);
    let _running =
        [&sandbox, &plain].map(|container| started(&mut container.command(&["sh", "-c", script])));
    let recording =
        record(&["--probes", "cpu,mitigation", "-d", if guest().is_some() { "10s" } else { "2s" }]);
    let found = findings(&recording, "sandboxed", &sandbox.cgroup);
    assert_eq!(found.len(), 1, "{}", recording.text());
    let summary = found[0]["summary"].as_str().unwrap();
    assert!(summary.contains("gVisor") && summary.contains("% of its CPU time"), "{summary}");
    assert!(findings(&recording, "sandboxed", &plain.cgroup).is_empty());
    let share = recording.workload(&plain.cgroup.path)["mitigation_kernel_share"].as_f64().unwrap();
    assert!((0.0..1.0).contains(&share));
}
