//! Harm that comes by way of something else.

use super::*;

#[test]
#[ignore = "runs in a guest: it needs memory pressure, and saturates a disk"]
fn a_limit_that_floods_the_disk_is_one_story() {
    let (node, disk) = (Node::new("max"), Filesystem::new("ext4", &capped_device()));
    let (table, input) = (disk.file("table", 16), disk.file("input", 48));
    in_guest(&format!(
        "dd if={} iflag=nocache count=0; blockdev --setra 4096 {}",
        input.display(),
        capped_device()
    ));
    node.culprit.set_memory("max", "24M");
    let _batch = node.culprit.repeat(disk.path(), "cat input >/dev/null");
    let _shop = node.victim.fio(&table, "--rw=randread --bs=4k --direct=1");
    let recording = record(&[&PROBES[..], &["-d", "5s", "--cgroup", &node.victim.path]].concat());

    let finding = node.assert_named(&recording, "disk-crowding");
    assert!(
        finding["summary"]
            .as_str()
            .unwrap()
            .starts_with("a re-reads its files because its memory limit of 24.0 MiB"),
        "{finding}"
    );
    assert_eq!(finding["fix"], "Raise the memory limit of a.");
    assert_eq!(finding["chain"][0]["culprit"], node.culprit.path.as_str());
}

#[test]
#[ignore = "runs in a guest: it starves a CPU"]
fn a_starved_kernel_worker_is_laid_on_who_starves_it() {
    let node = Node::new("max");
    // It waits for a piece of work on every CPU.
    let refresh = "while :; do echo 1 >/proc/sys/vm/stat_refresh; done";
    let _victim = Process::spawn(on_cpu(node.victim.command("sh"), 0).args(["-c", refresh]));
    let recorder = Recorder::start_with(on_cpu(kprof(&[]), 0), &PROBES);
    let spin = ["5", "chrt", "-f", "1", "taskset", "-c", "1", "sh", "-c", "while :; do :; done"];
    on_cpu(node.culprit.command("timeout"), 0).args(spin).status().unwrap();
    let recording = recorder.stop();

    assert!(
        node.assert_named(&recording, "cpu-crowding")["summary"]
            .as_str()
            .unwrap()
            .contains("kernel worker")
    );
    assert_within(
        0.25,
        recording.lost(&node.victim, "cpu", Some(&node.culprit)),
        5e9,
        &recording.text(),
    );
}

#[test]
#[ignore = "runs in a guest: it leaves dying cgroups"]
fn zombie_cgroups_and_memory_high_are_shown() {
    let (node, high) = (Node::new("max"), Node::new("max"));
    let jobs = node.parent.child("jobs");
    jobs.child("any").enable_controllers();
    let _churner = started(&mut node.culprit.program("churner.c", &jobs.directories[0], &[]));
    let poll = format!(
        "while :; do while read -r line; do :; done <{}/memory.stat; done",
        node.parent.directories[0].display()
    );
    let _monitor = Process::spawn(node.victim.command("bash").args(["-c", &poll]));
    high.victim.set_memory("high", "16M");
    let _held = Process::spawn(&mut high.victim.program("toucher.c", "64".as_ref(), &["idle"]));
    let recording = record(&[&PROBES[..], &["-d", "5s"]].concat());

    let statistics = fs::read_to_string(jobs.directories[0].join("cgroup.stat")).unwrap();
    let dying = statistics
        .lines()
        .find_map(|line| line.strip_prefix("nr_dying_descendants ")?.parse().ok());
    assert_within(
        0.1,
        recording.workload(&jobs.path)["gauges"]["dying_cgroups"].as_f64().unwrap(),
        dying.unwrap(),
        "zombies",
    );
    let finding = recording.finding("zombie-cgroups", &jobs);
    assert!(
        finding["evidence"][0].as_str().unwrap().starts_with("churner in a keeps making"),
        "{finding}"
    );
    assert!(
        finding["victims"].as_array().unwrap().iter().all(|it| it == node.victim.path.as_str()),
        "{finding}"
    );

    assert!(
        recording.finding("reclaim-stall", &high.victim)["summary"]
            .as_str()
            .unwrap()
            .contains("memory.high")
    );
    assert!(
        recording.lost(&high.victim, "reclaim", Some(&high.victim)) > 3e9,
        "{}",
        recording.text()
    );
}
