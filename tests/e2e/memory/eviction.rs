//! Evictions, against the victim's own rate.

use std::process::Command;
use std::time::Instant;

use super::*;

const BURST: &str = "dd if=/dev/zero of=/dev/null bs=136M count=1 status=none";
const NEIGHBOURS: [(&str, &str); 2] = [
    ("anonymous memory", BURST),
    (
        "tmpfs",
        "dd if=/dev/zero of=/dev/shm/scratch bs=1M count=136 status=none; rm /dev/shm/scratch",
    ),
];

/// Reads a file at random, which it has brought into the page cache itself.
pub fn warm_reader(node: &Node, disk: &Filesystem) -> Process {
    let file = disk.file("table", 64);
    in_guest(&format!("dd if={} iflag=nocache count=0 status=none", file.display()));
    stdout(
        node.victim
            .command("dd")
            .arg(format!("if={}", file.display()))
            .args(["of=/dev/null", "bs=1M"]),
    );
    let mut fio = node.victim.command("fio");
    fio.args("--name=job --thread --time_based --runtime=600 --rw=randread --bs=4k --invalidate=0 --eta=never --output=/dev/null".split(' '));
    let reader = Process::spawn(fio.arg(format!("--filename={}", file.display())));
    wait_until("it reads", || bytes_read(&reader) > 64e6);
    reader
}

pub fn bytes_read(process: &Process) -> f64 {
    let account = fs::read_to_string(format!("/proc/{}/io", process.0.id())).unwrap();
    account.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
}

/// The recording, and the share of its time that the victim lost by its own rate, less by the ledger.
fn beside(node: &Node, neighbour: &str) -> (Recording, f64, f64) {
    let disk = Filesystem::new("ext4", &capped_device());
    let (reader, _bystander) = (warm_reader(node, &disk), node.start_bystander());
    let recorder = Recorder::start(&PROBES);
    let rate = |seconds| {
        let (began, before) = (Instant::now(), bytes_read(&reader));
        sleep_seconds(seconds);
        (bytes_read(&reader) - before) / began.elapsed().as_secs_f64()
    };
    let alone = rate(2);
    let _culprit = node.culprit.repeat(disk.path(), &format!("{neighbour}; sleep 1"));
    let slowdown = alone / rate(7);
    let recording = recorder.stop();
    let booked = ["eviction", "reclaim", "cpu"]
        .map(|it| recording.lost(&node.victim, it, None))
        .iter()
        .sum::<f64>();
    let troubled_ns = recording.duration_ns() - 2e9;
    (recording, slowdown, 100.0 * (booked / troubled_ns - (1.0 - 1.0 / slowdown)))
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn a_burst_that_evicts_a_warm_file_is_named_with_its_stack() {
    let node = Node::new("176M");
    let (recording, slowdown, error) = beside(&node, BURST);
    let finding = node.assert_named(&recording, "cache-eviction");
    assert!(
        slowdown > 1.5 && error.abs() < 25.0,
        "{slowdown:.1}x, {error:+.0} points\n{}",
        recording.text()
    );
    assert!(finding["object"].as_str().unwrap().ends_with("/table"), "{finding}");
    assert!(
        finding["command"].is_null(),
        "no protection holds against anonymous memory: {finding}"
    );
    assert!(recording.share("cause", &node.culprit, &["read_zero"]) > 0.5, "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn a_culprit_that_is_long_gone_is_named_and_a_cold_start_names_nobody() {
    let (node, swapping, cold) = (Node::new("176M"), Node::new("96M"), Node::new("24M"));
    let disk = Filesystem::new("ext4", &capped_device());
    let library = disk.file("library", 64);
    let swap = scratch();
    in_guest(&format!(
        "cd {}; dd if={} iflag=nocache count=0; fallocate -l 128M swap; chmod 600 swap; mkswap swap; swapon swap",
        swap.path().display(),
        library.display()
    ));
    node.parent.set_memory("swap.max", "0");
    let sleepers = [warm_reader(&node, &disk), swapping.victim.hold("56", "touch")];
    sleepers.iter().for_each(|it| it.signal(libc::SIGSTOP));
    let recorder = Recorder::start(&PROBES);
    stdout(node.culprit.command("sh").args(["-c", BURST]));
    drop(swapping.culprit.hold("88", "idle"));
    [&node, &swapping].iter().for_each(|it| fs::remove_dir(&it.culprit.directories[0]).unwrap());
    stdout(
        cold.victim
            .command("dd")
            .arg(format!("if={}", library.display()))
            .args(["of=/dev/null", "bs=64k"]),
    );
    // Into a later window.
    sleep_seconds(7);
    sleepers.iter().for_each(|it| it.signal(libc::SIGCONT));
    sleep_seconds(4);
    let recording = recorder.stop();
    drop(sleepers);
    stdout(Command::new("swapoff").arg("-a"));

    for node in [&node, &swapping] {
        let lost = recording.lost(&node.victim, "eviction", None);
        let named = recording.lost(&node.victim, "eviction", Some(&node.culprit));
        // How long swapping in takes depends on the emulator's speed.
        assert!(lost > 0.1e9 && named > 0.9 * lost, "{}", recording.text());
        assert!(recording.share("cause", &node.culprit, &["[not sampled]"]) < 0.1);
    }
    assert_eq!(recording.lost(&cold.victim, "eviction", None), 0.0, "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn one_that_only_holds_memory_is_named_and_so_is_a_stream() {
    let (held, streamed, directory) = (Node::new("128M"), Node::new("64M"), scratch());
    sparse_file(directory.path(), "index", 48);
    sparse_file(directory.path(), "table", 48);
    sparse_file(directory.path(), "archive", 64 << 10);
    let _holder = held.culprit.hold("100", "idle");
    let _reader = held.victim.repeat(directory.path(), "cat index >/dev/null");
    let _stream = streamed.culprit.repeat(directory.path(), "cat archive >/dev/null");
    let _seldom = streamed.victim.repeat(directory.path(), "cat table >/dev/null; sleep 1");
    let recording = record(&[&PROBES[..], &["-d", "6s"]].concat());

    held.assert_named(&recording, "cache-eviction");
    for (node, resource) in [(&held, "reclaim"), (&held, "eviction"), (&streamed, "eviction")] {
        let lost = recording.lost(&node.victim, resource, None);
        assert!(
            lost > 0.0 && recording.lost(&node.victim, resource, Some(&node.culprit)) > 0.7 * lost,
            "{resource}\n{}",
            recording.text()
        );
    }
    // The reader does take memory: in its first pass, and wherever its shadows have been freed.
    let stalled = |culprit| recording.lost(&streamed.culprit, "reclaim", culprit);
    let accusations = recording.warnings_against(&streamed.victim);
    assert!(
        stalled(Some(&streamed.victim)) < 0.25 * stalled(None)
            && accusations.iter().all(|it| it["resource"] == "cpu"),
        "{}",
        recording.text()
    );
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn pages_that_come_back_from_zswap_are_an_eviction_too() {
    let swapped_in = |name: &str| -> u64 {
        let counters = fs::read_to_string("/proc/vmstat").unwrap();
        counters.lines().find_map(|it| it.strip_prefix(name)?.trim().parse().ok()).unwrap()
    };
    let zswap = "/sys/module/zswap/parameters/enabled";
    in_guest(&format!("echo 1 >{zswap}; mkswap -q {0}; swapon {0}", capped_device()));
    let node = Node::new("96M");
    let running = (node.victim.hold("56", "touch"), node.start_bystander());
    let before = ["zswpin", "pswpin"].map(swapped_in);
    let recorder = Recorder::start(&PROBES);
    let culprit = node.culprit.hold("64", "touch");
    sleep_seconds(6);
    let recording = recorder.stop();
    let after = ["zswpin", "pswpin"].map(swapped_in);
    drop((running, culprit));
    in_guest(&format!("swapoff -a; echo 0 >{zswap}"));

    assert!(after[0] - before[0] > 100 * (after[1] - before[1]), "{before:?} to {after:?}");
    let lost = |culprit| recording.lost(&node.victim, "eviction", culprit);
    assert!(lost(Some(&node.culprit)) > 0.7 * lost(None), "{}", recording.text());
    assert!(lost(None) > 0.05 * recording.duration_ns(), "{}", recording.text());
}

#[test]
#[ignore = "make accuracy"]
fn accuracy() {
    let rounds = setting("KPROF_TEST_ROUNDS", 5);
    println!("\n| Neighbour | Slowdown | Error |\n|---|---|---|");
    for (name, script) in NEIGHBOURS {
        for _ in 0..rounds {
            let node = Node::new("176M");
            let (recording, slowdown, error) = beside(&node, script);
            in_guest("rm -f /dev/shm/scratch");
            println!("| {name} | {slowdown:.1}x | {error:+.0} |");
            node.assert_named(&recording, "cache-eviction");
        }
    }
}
