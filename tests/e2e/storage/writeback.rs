use std::fs;
use std::process::Command;

use super::*;

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn a_sync_waits_for_the_dirtier_and_commits_wait_for_the_sync() {
    let disk = Filesystem::new("ext4", &capped_device());
    let [caller, dirtier, committer, bystander] = ["a", "v", "c", "b"].map(Cgroup::new);
    let _bystander = bystander.fio(&disk.file("table", 16), LIGHT_READER);
    let _committer = committer.fio(&disk.path().join("log"), COMMITTER);
    let _dirtier = dirtier
        .fio(&disk.path().join("cache"), "--rw=write --bs=1m --size=64m --rate=64m --invalidate=0");
    let _caller = caller.repeat(disk.path(), "sync");
    let (recording, _) = record_with_rate(8, || 0.0);

    // The dirtier fills the journal too, and its one finding is named after the heavier of the two.
    let [finding] = verdicts(&recording, &caller, &dirtier)[..] else {
        panic!("{}", recording.text())
    };
    assert_says(finding, "resources", "writeback");
    assert_says(verdict(&recording, "writeback-stall", &committer, &caller), "fix", "syncfs");
    let text = recording.text();
    assert!(!is_accused(&recording, &bystander) && !is_accused(&recording, &committer), "{text}");
    assert!(recording.share("cause", &caller, &["sys_sync"]) > 0.8, "{text}");
    assert!(recording.share("cause", &dirtier, &["ext4_buffered_write_iter"]) > 0.7, "{text}");
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn the_unmount_of_an_overlay_waits_for_a_neighbours_pages() {
    let disk = Filesystem::new("xfs", &capped_device());
    let [runtime, dirtier] = ["v", "a"].map(Cgroup::new);
    stdout(Command::new("mkdir").args(["lower", "upper", "work", "root"]).current_dir(disk.path()));
    let _dirtier = dirtier
        .fio(&disk.path().join("cache"), "--rw=write --bs=1m --size=48m --rate=64m --invalidate=0");
    let mount =
        "busybox mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root";
    let _runtime = runtime
        .repeat(disk.path(), &format!("busybox unshare -m sh -c '{mount}; busybox umount root'"));
    let (recording, _) = record_with_rate(6, || 0.0);

    assert_says(verdict(&recording, "writeback-stall", &runtime, &dirtier), "evidence", "/cache");
    let blamed = recording.lost(&runtime, "writeback", Some(&dirtier));
    assert!(blamed > 0.5 * recording.duration_ns(), "{}", recording.text());
}

#[test]
#[ignore = "runs in a guest: it lowers the host's limit on dirty pages"]
fn throttling_is_laid_on_who_dirties_most() {
    // An emulated CPU dirties pages no faster than the usual disk takes them.
    stdout(Command::new("modprobe").args([
        "null_blk",
        "memory_backed=1",
        "gb=1",
        "mbps=4",
        "max_sectors=128",
        "bs=4096",
    ]));
    let disk = Filesystem::new("ext4", "/dev/nullb0");
    let [logger, dirtier] = ["v", "a"].map(Cgroup::new);
    let ratio = fs::read_to_string("/proc/sys/vm/dirty_ratio").unwrap();
    fs::write("/proc/sys/vm/dirty_bytes", (8 << 20).to_string()).unwrap();
    let append = |name: &str| format!("dd if=/dev/zero of={name} bs=64k count=1000 status=none");
    // With no pauses it would get nearly half of the disk, and be as much the culprit.
    let burst = "dd if=/dev/zero bs=64k count=16 status=none >>log; sleep 0.5";
    let _logger = logger.repeat(disk.path(), burst);
    let _dirtiers = ["1", "2", "3", "4"].map(|name| dirtier.repeat(disk.path(), &append(name)));
    let (recording, _) = record_with_rate(6, || 0.0);
    fs::write("/proc/sys/vm/dirty_ratio", ratio).unwrap();

    assert_says(verdict(&recording, "writeback-stall", &logger, &dirtier), "summary", "throttled");
    assert!(!is_accused(&recording, &logger), "{}", recording.text());
    assert!(recording.share("wait", &logger, &["balance_dirty_pages"]) > 0.5);
}

#[test]
fn writeback_belongs_to_who_dirtied_even_once_it_has_gone() {
    let device = LoopDevice::in_memory();
    let disk = Filesystem::new("ext4", &device.path);
    let [dirtier, caller] = ["a", "b"].map(Cgroup::new);
    let recorder = Recorder::start(&[]);
    stdout(
        dirtier
            .command("dd")
            .args(["if=/dev/zero", "of=cache", "bs=1M", "count=32"])
            .current_dir(disk.path()),
    );
    stdout(caller.command("sync").arg("--file-system").arg(disk.path()));
    let recording = recorder.stop();

    let label = format!("{} wbps", about_device(&device.path, "dev"));
    let written = |cgroup: &Cgroup| {
        recording.workload(&cgroup.path)["tallies"]["disk_traffic"][&label].as_f64()
    };
    assert_within(0.05, written(&dirtier).unwrap(), f64::from(32 << 20), "the bytes written");
    assert!(written(&caller).unwrap_or(0.0) < 1e6);
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn a_log_whose_module_loads_later_is_followed() {
    let recorder = Recorder::start(&["--probes", "cpu,journal"]);
    let disk = Filesystem::new("xfs", &capped_device());
    let maker = Cgroup::new("a");
    std::thread::sleep(Duration::from_millis(1500));
    // Empty files dirty no page, so only the log tells of them.
    stdout(
        maker
            .command("sh")
            .args(["-c", "for i in $(seq 200); do : >$i; done"])
            .current_dir(disk.path()),
    );
    let recording = recorder.stop();
    assert!(recording.counter(&maker, "journal_bytes") >= 200.0 * 4096.0, "{}", recording.text());
}
