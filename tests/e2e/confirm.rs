//! `kprof confirm`, against workloads whose guilt is known, and the freezer's own file.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::*;

fn confirm(suspect: &str, victim: &Cgroup) -> Command {
    kprof(&["confirm", suspect, "--victim", &victim.path])
}

fn outcome(suspect: &Cgroup, victim: &Cgroup, more: &[&str]) -> Value {
    let printed =
        stdout(confirm(&suspect.path, victim).args(["--yes", "--format", "json"]).args(more));
    assert!(!suspect.is_frozen());
    serde_json::from_str(&printed).unwrap()
}

/// The outcomes for the culprit, and for a busy bystander.
fn try_a_lock_incident(runs: u64, for_bystander: &[&str]) -> [Vec<Value>; 2] {
    let (directory, [victim, culprit, bystander]) = (scratch(), ["v", "a", "b"].map(Cgroup::new));
    let _actors = [
        victim.play("uploader", directory.path(), Some(0)),
        culprit.play("lister", directory.path(), Some(1)),
        bystander.play("hog", directory.path(), Some(1)),
    ];
    [(&culprit, &[][..]), (&bystander, for_bystander)]
        .map(|(suspect, more)| (0..runs).map(|_| outcome(suspect, &victim, more)).collect())
}

#[test]
fn it_confirms_a_culprit_and_no_bystander() {
    let [culprit, bystander] = try_a_lock_incident(1, &["-d", "7s"]).map(|mut it| it.remove(0));
    assert!(
        culprit["verdict"] == "confirmed" && culprit["progress_signal"] == "system calls",
        "{culprit}"
    );
    assert!(
        culprit["progress"]["low"].as_f64() > Some(0.3)
            && culprit["lost"]["low"].as_f64() > Some(0.2),
        "{culprit}"
    );
    assert_ne!(bystander["verdict"], "confirmed", "{bystander}");
}

#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    let runs = setting("KPROF_TEST_ROUNDS", 20);
    let counts = try_a_lock_incident(runs, &[]).map(|outcomes| {
        ["confirmed", "cleared", "inconclusive"]
            .map(|verdict| outcomes.iter().filter(|it| it["verdict"] == verdict).count() as u64)
    });
    println!(
        "\nConfirmed, cleared and inconclusive, for the culprit and the bystander: {counts:?}"
    );
    assert!(counts[0][0] >= runs - runs / 20 && counts[1][0] == 0);
}

#[test]
fn a_users_count_clears_one_that_shares_nothing_but_not_one_that_floods_a_table() {
    let (directory, [victim, busy, flooder]) = (scratch(), ["v", "b", "a"].map(Cgroup::new));
    let ticks = "import os, time\nlog = os.open('ticks', os.O_WRONLY | os.O_CREAT)\nprint(flush=True)\n\
                 start, n = time.time(), 0\n\
                 while True:\n while time.time() < start + (n + 0.4) / 1000: pass\n \
                 n += os.write(log, b'.'); time.sleep(max(0, start + n / 1000 - time.time()))";
    let _victim = started(
        on_cpu(victim.command("/usr/bin/python3"), 0)
            .args(["-c", ticks])
            .current_dir(directory.path()),
    );
    let count = format!("stat -c 'size: %s' {}/ticks", directory.path().display());
    let hog = busy.play("hog", directory.path(), Some(1));
    // The hog would push kprof and its command onto the victim's CPU, which is a real loss.
    let mut beside_hog = on_cpu(confirm(&busy.path, &victim), 1);
    let text = stdout(beside_hog.args(["--yes", "--count", &count]));
    assert!(text.starts_with("cleared: ") && text.contains("by the --count command"), "{text}");
    drop(hog);

    let _flood = flooder.play("flooder", directory.path(), Some(1));
    let lasting = outcome(&flooder, &victim, &["--count", &count, "-d", "5s", "--spell", "120ms"]);
    assert!(
        lasting["verdict"] == "inconclusive" && lasting["reason"].to_string().contains("dentry"),
        "{lasting}"
    );
}

#[test]
fn it_asks_first_and_refuses_what_must_not_be_paused() {
    let (pod, suspect) = (Cgroup::new("pod"), Cgroup::new("a"));
    let victim = pod.child("v");
    let _sleepers = [&victim, &suspect].map(|it| Process::spawn(it.command("sleep").arg("600")));
    let refused = |command: &mut Command, words: &str| {
        let message = refusal(command.stdin(Stdio::null()), 1);
        assert!(message.contains(words), "{message}");
    };
    refused(&mut confirm(&suspect.path, &victim), "nothing was paused");
    refused(confirm("/", &victim).arg("--yes"), "it is the root");
    refused(confirm(&pod.path, &victim).arg("--yes"), "an ancestor of the victim");
    refused(confirm("no-such-thing", &victim).arg("--yes"), "cannot find the suspect");
    refused(
        confirm(&suspect.path, &victim).args(["--yes", "--rate", "echo fast"]),
        "printed no number",
    );
    let arguments = ["confirm", &suspect.path, "--victim", &victim.path, "--yes"];
    refused(suspect.command(KPROF).args(arguments), "it holds kprof itself");
    // In a PID namespace of its own, the shell that joins the suspect is PID 1.
    let init = Cgroup::new("init");
    let script = format!("echo 0 >{}/cgroup.procs; \"$@\"; exit $?", init.directories[0].display());
    let mut namespace = Command::new("unshare");
    namespace.args(["--pid", "--fork", "--mount-proc", "sh", "-c", &script, "sh", KPROF]);
    refused(
        namespace.args(["confirm", &init.path, "--victim", &victim.path, "--yes"]),
        "it holds PID 1",
    );
    suspect.set_frozen(true);
    refused(confirm(&suspect.path, &victim).arg("--yes"), "frozen already");
    assert!(suspect.is_frozen());
    assert!(refusal(confirm(&suspect.path, &victim).args(["--spell", "2s"]), 2).contains("500ms"));
}

/// In turn: kprof's whole process group is killed or stopped, or its guard is.
fn interrupt_in_mid_spell(times: u64) {
    use std::os::unix::process::CommandExt;
    let [victim, suspect] = ["v", "a"].map(|it| Cgroup::new(it).freezable());
    let _sleepers = [&victim, &suspect].map(|it| Process::spawn(it.command("sleep").arg("3600")));
    let mut longest = Duration::ZERO;
    for round in 0..times {
        let mut command = confirm(&suspect.path, &victim);
        command.args(["--yes", "--probes", "cpu", "--rate", "echo 1"]).process_group(0);
        let kprof = Process::spawn(command.stderr(Stdio::null()));
        wait_until("the suspect is paused", || suspect.is_frozen());
        let pid = kprof.0.id() as i32;
        let children =
            stdout(Command::new("pgrep").args(["-P", &pid.to_string(), "-x", "thaw-guard"]));
        let guard: i32 = children.trim().parse().unwrap();
        let target = if round % 4 < 2 { -pid } else { guard };
        // SAFETY: kill takes no pointers, and these are our own child's group and its child.
        unsafe { libc::kill(target, [libc::SIGKILL, libc::SIGSTOP][round as usize % 2]) };
        let hit = Instant::now();
        wait_until("the suspect runs again", || !suspect.is_frozen());
        longest = longest.max(hit.elapsed());
        drop(kprof);
        let has_ended =
            || !fs::read(format!("/proc/{guard}/cmdline")).is_ok_and(|it| !it.is_empty());
        wait_until("the guard ends", has_ended);
        assert!(!suspect.is_frozen());
    }
    println!("The suspect stayed paused for {longest:?} at most");
    assert!(longest < Duration::from_secs(1));
}

#[test]
fn the_suspect_runs_again_whatever_becomes_of_kprof() {
    interrupt_in_mid_spell(8);
}

#[test]
#[ignore = "make accuracy"]
fn the_same_a_hundred_times_for_kprof_and_for_its_guard() {
    interrupt_in_mid_spell(200);
}
