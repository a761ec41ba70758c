//! Kills, against the statuses of the killed.

use std::os::unix::process::ExitStatusExt;

use super::*;

/// The kernel chooses the victim, as it would a best-effort pod. The culprit grows until it dies too.
fn outgrow(node: &Node, recorder: impl FnOnce() -> Recorder) -> (Recorder, u32) {
    let (mut victim, _holder) = (node.victim.hold("8", "idle"), node.bystander.hold("40", "idle"));
    fs::write(format!("/proc/{}/oom_score_adj", victim.0.id()), "1000").unwrap();
    let recorder = recorder();
    assert_eq!(
        node.culprit.command("tail").arg("/dev/zero").status().unwrap().signal(),
        Some(libc::SIGKILL)
    );
    assert_eq!(victim.0.wait().unwrap().signal(), Some(libc::SIGKILL));
    (recorder, victim.0.id())
}

fn assert_explained(node: &Node, recording: &Recording, pid: u32, place: &str) {
    let finding = node.assert_named(recording, "oom-kill").to_string();
    for part in [&format!("toucher (PID {pid})"), "allocates in", "grew by", place] {
        assert!(finding.contains(part), "no {part} in {finding}");
    }
    let kills =
        recording.list("denials").iter().filter(|it| it["victim"] == node.victim.path.as_str());
    let [kill] = kills.collect::<Vec<_>>()[..] else { panic!("{}", recording.text()) };
    assert!(kill["table"] == "memory" && kill["events"] == 1, "{kill}");
    assert!(
        kill["held_by_culprit"].as_f64().unwrap() > 0.4 * kill["limit"].as_f64().unwrap(),
        "{kill}"
    );
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn a_kill_is_laid_on_who_grew_and_at_its_own_limit_on_itself() {
    let (node, other) = (Node::new("160M"), Node::new("max"));
    let (recorder, pid) = outgrow(&node, || Recorder::start(&PROBES));
    other.victim.set_memory("max", "32M");
    other.victim.command("tail").arg("/dev/zero").status().unwrap();
    // No kill for want of memory.
    drop(other.bystander.hold("4", "idle"));
    let recording = recorder.stop();

    assert_explained(&node, &recording, pid, &node.parent.path);
    assert!(
        recording.finding("oom-kill", &other.victim)["summary"]
            .as_str()
            .unwrap()
            .contains("its own memory limit of 32.0 MiB")
    );
    assert_eq!(recording.list("denials").len(), 3, "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest: it exhausts the whole machine's memory"]
fn kprof_outlives_the_hosts_running_out() {
    let node = Node::new("max");
    let (recorder, pid) = outgrow(&node, || Recorder::start(&PROBES));
    assert_explained(&node, &recorder.stop(), pid, "the host ran out");
}

#[test]
#[ignore = "runs in a guest with cgroup v1"]
fn a_kill_at_the_limit_on_memory_and_swap_is_its_own() {
    in_guest(&format!("mkswap -q {0}; swapon {0}", capped_device()));
    let node = Node::new("max");
    let set = |file: &str, value| fs::write(node.victim.directories[0].join(file), value).unwrap();
    let held = (node.victim.hold("24", "idle"), node.bystander.hold("40", "idle"));
    set("memory.force_empty", "1");
    set("memory.limit_in_bytes", "64M");
    set("memory.memsw.limit_in_bytes", "64M");
    set("memory.swappiness", "0");
    let recorder = Recorder::start(&PROBES);
    node.victim.command("tail").arg("/dev/zero").status().unwrap();
    let recording = recorder.stop();
    drop(held);
    in_guest("swapoff -a");

    let summary = recording.finding("oom-kill", &node.victim)["summary"].to_string();
    assert!(summary.contains("its own memory limit of 64.0 MiB"), "{summary}");
}
