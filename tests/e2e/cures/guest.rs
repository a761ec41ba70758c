use super::*;
use crate::memory::eviction::{bytes_read, warm_reader};
use crate::memory::{Node, PROBES, sparse_file};
use crate::storage::{DEEP_WRITER, READER};

fn record_memory() -> Recording {
    record(&[&PROBES[..], &["-F", "19", "-d", "6s"]].concat())
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn more_memory_cures_a_reader_at_its_limit_and_a_stream_needs_none() {
    let (node, disk) = (Node::new("max"), Filesystem::new("ext4", &capped_device()));
    let reader = warm_reader(&node, &disk);
    let rate = || rate_over(2, || bytes_read(&reader));
    let (alone, directory) = (rate(), scratch());
    node.victim.set_memory("max", "56M");
    node.bystander.set_memory("max", "32M");
    sparse_file(directory.path(), "archive", 64 << 10);
    let stream = node.bystander.repeat(directory.path(), "cat archive >/dev/null");
    let recording = record_memory();
    drop(stream);

    assert_eq!(limit_of(&recording, &node.bystander, "memory")["verdict"], "ok");
    let row = limit_of(&recording, &node.victim, "memory");
    let finding = recording.warnings_against(&node.victim)[0];
    assert!(row["verdict"] == "too-low", "{row}");
    assert!(finding["command"].to_string().contains(&row["suggested"].to_string()), "{finding}");
    assert_cures(finding, alone, rate, || settings(&[&node.victim]), || sleep_seconds(12));
}

#[test]
#[ignore = "runs in a guest: it needs memory pressure"]
fn protection_cures_a_cache_beside_a_stream() {
    let (node, disk) = (Node::new("96M"), Filesystem::new("ext4", &capped_device()));
    let (table, directory) = (disk.file("table", 48), scratch());
    in_guest(&format!("dd if={} iflag=nocache count=0 status=none", table.display()));
    let seconds_to_read = || {
        sleep_seconds(3);
        let began = std::time::Instant::now();
        stdout(
            node.victim
                .command("dd")
                .arg(format!("if={}", table.display()))
                .args(["of=/dev/null", "bs=1M"]),
        );
        began.elapsed().as_secs_f64()
    };
    let [_cold, alone] = [seconds_to_read(), seconds_to_read()];
    sparse_file(directory.path(), "archive", 64 << 10);
    let recorder = Recorder::start(&[&PROBES[..], &["-F", "19"]].concat());
    let _stream = node.culprit.repeat(directory.path(), "cat archive >/dev/null");
    (0..4).for_each(|_| _ = seconds_to_read());
    let recording = recorder.stop();
    let finding = recording.finding("cache-eviction", &node.culprit);
    let refill = || _ = seconds_to_read();
    assert_cures(finding, alone, seconds_to_read, || settings(&[&node.victim]), refill);
    let events = fs::read_to_string(node.culprit.directories[0].join("memory.events")).unwrap();
    assert!(events.contains("oom_kill 0"), "{events}");
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn a_cap_on_a_deep_writer_cures_a_reader() {
    let (disk, all) = (Filesystem::new("ext4", &capped_device()), Cgroup::new("all"));
    let [victim, culprit] = ["v", "a"].map(|it| all.child(it));
    for directory in [1, 0].map(|up| all.directories[0].ancestors().nth(up).unwrap()) {
        fs::write(directory.join("cgroup.subtree_control"), "+io").unwrap();
    }
    let reader = victim.fio(&disk.file("table", 16), READER);
    let rate = || rate_over(4, || reader.bytes_moved());
    let alone = rate();
    let _writer = culprit.fio(&disk.path().join("dump"), DEEP_WRITER);
    let recording = record(&["--probes", "cpu,sched,disk", "-F", "19", "-d", "5s"]);
    let finding = recording.finding("disk-crowding", &culprit);
    assert_cures(finding, alone, rate, || settings(&[&culprit]), || sleep_seconds(3));
}

#[test]
#[ignore = "needs a guest whose first process is systemd"]
fn under_systemd_a_units_quota_is_raised_as_printed() {
    in_guest("systemd-run -u kprof-test-web -p CPUQuota=20% sha256sum /dev/zero");
    let unit = "/system.slice/kprof-test-web.service";
    let read = |file: &str| fs::read_to_string(format!("/sys/fs/cgroup{unit}/{file}")).unwrap();
    let used = || read("cpu.stat").split_whitespace().nth(1).unwrap().parse::<f64>().unwrap();
    let recording = record(&["--probes", "cpu,sched", "-F", "19", "-d", "3s"]);
    let finding = recording.list("findings").iter().find(|it| it["culprit"] == unit).unwrap();
    assert!(finding["command"].to_string().contains("systemctl set-property"), "{finding}");
    assert_cures(finding, 1e6, || rate_over(2, used), || vec![read("cpu.max")], || sleep_ms(500));
    in_guest("systemctl stop kprof-test-web");
}
