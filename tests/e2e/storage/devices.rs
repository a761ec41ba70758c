use std::process::Command;

use super::*;

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn stacked_devices_count_once_and_share_the_disk_beneath() {
    let whole = capped_device();
    for (number, start) in [("1", "2048"), ("2", "1048576")] {
        stdout(Command::new("addpart").args([&whole, number, start, "1000000"]));
    }
    {
        let volume = MappedDevice::new(&format!("0 1000000 linear {whole}1 0"));
        let [mapped, plain] =
            [volume.path(), format!("{whole}2")].map(|it| Filesystem::new("ext4", &it));
        let image = LoopDevice::new(mapped.path(), 64);
        let nested = Filesystem::new("ext4", &image.path);
        let [on_volume, on_loop, writer] = ["v", "w", "a"].map(Cgroup::new);
        let tables = [mapped.file("table", 16), nested.file("table", 16)];
        let _writer = writer.fio(&plain.file("dump", 16), DEEP_WRITER);
        let _readers = [on_volume.fio(&tables[0], READER), on_loop.fio(&tables[1], READER)];
        let (recording, _) = record_with_rate(4, || 0.0);

        for victim in [&on_volume, &on_loop] {
            assert_says(
                verdict(&recording, "disk-crowding", victim, &writer),
                "summary",
                "(vdb at /dev/shm/",
            );
            let lost = recording.lost(victim, "disk", None) / recording.duration_ns();
            assert!((0.6..1.05).contains(&lost), "{}", recording.text());
        }
    }
    for number in ["1", "2"] {
        wait_until("the partition is free", || {
            Command::new("delpart").args([&whole, number]).status().unwrap().success()
        });
    }
}

#[test]
#[ignore = "runs in a guest with an NVMe disk"]
fn the_paths_of_an_nvme_namespace_are_one_disk_under_its_name() {
    in_guest("echo round-robin | tee /sys/class/nvme-subsystem/*/iopolicy");
    let disk = Filesystem::new("ext4", &capped_device());
    let [victim, writer, bystander] = ["v", "a", "b"].map(Cgroup::new);
    let table = disk.file("table", 16);
    let _writer = writer.fio(&disk.file("dump", 16), DEEP_WRITER);
    let _readers = [victim.fio(&table, READER), bystander.fio(&table, LIGHT_READER)];
    let (recording, _) = record_with_rate(4, || 0.0);

    let finding = verdict(&recording, "disk-crowding", &victim, &writer);
    assert_says(
        finding,
        "summary",
        &format!("({} at /dev/shm/", capped_device().replace("/dev/", "")),
    );
    assert_says(finding, "fix", &format!("{} wbps=", about_device(&capped_device(), "dev")));
    assert!(!is_accused(&recording, &bystander), "{}", recording.text());
}
