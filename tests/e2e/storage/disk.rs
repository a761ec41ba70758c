use super::*;

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn every_way_of_reading_is_blamed_on_a_deep_writer() {
    let disk = Filesystem::new("ext4", &capped_device());
    let ways = [
        READER.into(),
        format!("{READER} --ioengine=libaio --iodepth=32"),
        format!("{READER} --ioengine=io_uring"),
        "--rw=randread --bs=4k --ioengine=mmap".into(),
    ];
    let victims = ["sync", "aio", "uring", "faults"].map(Cgroup::new);
    let [writer, bystander] = ["a", "b"].map(Cgroup::new);
    let files = ["1", "2", "3", "4", "5"].map(|name| disk.file(name, 16));
    let _writer = writer.fio(&disk.file("dump", 32), &format!("{DEEP_WRITER} --size=32m"));
    let _readers: Vec<_> = (0..4).map(|it| victims[it].fio(&files[it], &ways[it])).collect();
    let _bystander = bystander.fio(&files[4], LIGHT_READER);
    let patient = Cgroup::new("idle");
    let _patient = patient.fio(&files[4], &format!("{READER} --prioclass=3"));
    let (recording, _) = record_with_rate(5, || 0.0);

    let (text, duration) = (recording.text(), recording.duration_ns());
    for victim in &victims {
        let finding = verdict(&recording, "disk-crowding", victim, &writer);
        assert_says(finding, "summary", &format!("vdb at {}", disk.path().display()));
        assert_says(finding, "evidence", "/dump");
        let setting = format!("{} wbps=", about_device(&capped_device(), "dev"));
        let cap = finding["fix"].as_str().unwrap().split_once(&setting).unwrap().1;
        let cap = cap.split('"').next().unwrap().parse().unwrap();
        assert_within(0.25, cap, f64::from(32 << 20) / 8.0, "an eighth of the disk");
        let lost = recording.lost(victim, "disk", None);
        // Each request takes a second, so this needs the first and the last, which the recording cuts.
        assert!((0.75..1.05).contains(&(lost / duration)), "{}: {text}", victim.path);
        assert!(recording.lost(victim, "disk", Some(&writer)) > 0.85 * lost, "{text}");
        assert!(!is_accused(&recording, victim), "{text}");
    }
    assert_eq!(recording.lost(&patient, "disk", None), 0.0, "{text}");
    assert!(recording.counter(&victims[1], "disk_late_ns") > 10.0 * duration, "{text}");
    assert!(!is_accused(&recording, &bystander), "{text}");
    assert!(
        recording.share("cause", &writer, &["td_io_commit", "io_submit", "ext4_file_write_iter"])
            > 0.7,
        "{text}"
    );
    assert!(recording.share("wait", &victims[3], &["filemap_fault"]) > 0.5, "{text}");
}

#[test]
#[ignore = "runs in a guest: it saturates a disk"]
fn a_lone_reader_of_a_capped_disk_has_only_the_device_to_blame() {
    let disk = Filesystem::new("ext4", &capped_device());
    let reader = Cgroup::new("v");
    let _reader = reader.fio(&disk.file("table", 16), "--rw=read --bs=1m --direct=1");
    let (recording, _) = record_with_rate(3, || 0.0);

    let text = recording.text();
    assert!(storage_warnings(&recording).is_empty(), "{text}");
    assert!(recording.lost(&reader, "disk", None) < 0.1 * recording.duration_ns(), "{text}");
    let finding =
        recording.list("findings").iter().find(|it| it["id"] == "disk-crowding").expect(&text);
    assert!(finding["culprit"].is_null());
    assert_says(finding, "summary", "is the limit");
}

#[test]
fn light_users_of_a_fast_disk_are_counted_and_not_accused() {
    let device = LoopDevice::in_memory();
    let disk = Filesystem::new("ext4", &device.path);
    let [reader, committer] = ["v", "a"].map(Cgroup::new);
    let (table, log) = (disk.file("table", 16), disk.path().join("log"));
    let reads = || {
        about_device(&device.path, "stat")
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (recorder, before) = (Recorder::start(&[]), reads());
    let reading = reader.fio(&table, &format!("{READER} --rate_iops=500"));
    let committing = committer.fio(&log, &format!("{COMMITTER} --rate_iops=100"));
    std::thread::sleep(Duration::from_secs(3));
    drop((reading, committing));
    let recording = recorder.stop();

    assert!(storage_warnings(&recording).is_empty(), "{}", recording.text());
    let label = format!("{} riops", about_device(&device.path, "dev"));
    let counted =
        recording.workload(&reader.path)["tallies"]["disk_traffic"][label].as_f64().unwrap();
    assert_within(0.03, counted, reads() - before, "the device's reads");
    assert!(recording.counter(&reader, "disk_service_ns") > 0.0);
}

#[test]
#[ignore = "runs in a guest: it needs the io controller"]
fn a_workload_at_its_own_limit_is_its_own_culprit() {
    let disk = Filesystem::new("ext4", &capped_device());
    let number = about_device(&capped_device(), "dev");
    let [plain, deep, bystander] = ["v", "w", "b"].map(Cgroup::new);
    let files = ["1", "2", "3"].map(|name| disk.file(name, 16));
    let [plain, deep] = [plain, deep].map(|it| it.with_read_limit(&number, 20));
    let _plain = plain.fio(&files[0], READER);
    let _deep = deep.fio(&files[1], &format!("{READER} --ioengine=libaio --iodepth=8"));
    let _bystander = bystander.fio(&files[2], &format!("{READER} --rate_iops=100"));
    let (recording, _) = record_with_rate(4, || 0.0);

    let text = recording.text();
    for held in [&plain, &deep] {
        assert_says(verdict(&recording, "disk-crowding", held, held), "summary", "riops=20");
        assert!(recording.lost(held, "disk", Some(held)) > 0.7 * recording.duration_ns(), "{text}");
        assert_within(
            0.25,
            recording.counter(held, "disk_requests"),
            20e-9 * recording.duration_ns(),
            "requests",
        );
    }
    assert!(!is_accused(&recording, &bystander), "{text}");
}

#[test]
fn single_requests_keep_their_owner_and_merged_bytes_count() {
    let device = LoopDevice::in_memory();
    let [single, forward, backward] = ["s", "f", "b"].map(Cgroup::new);
    let raw = scratch();
    let file = raw.path().join("windows");
    let recorder = Recorder::start(&["--probes", "sched,disk", "--raw", file.to_str().unwrap()]);
    let batched =
        "--ioengine=libaio --iodepth=16 --iodepth_batch=16 --iodepth_batch_complete_min=16";
    for (cgroup, how) in [
        (&single, "--rw=randread".into()),
        (&forward, format!("--rw=read {batched}")),
        (&backward, format!("--rw=read:-8k --offset=0 {batched}")),
    ] {
        let mut fio = cgroup.command("fio");
        fio.args([
            "--name=job",
            "--bs=4k",
            "--direct=1",
            "--io_size=8m",
            "--filename",
            &device.path,
        ]);
        stdout(fio.args(how.split(' ')));
    }
    let recording = recorder.stop();

    let merges: f64 =
        about_device(&device.path, "stat").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(merges > 1000.0, "{merges}");
    let label = format!("{} rbps", about_device(&device.path, "dev"));
    for cgroup in [&single, &forward, &backward] {
        let read = &recording.workload(&cgroup.path)["tallies"]["disk_traffic"][&label];
        assert_within(0.02, read.as_f64().unwrap(), f64::from(8 << 20), &cgroup.path);
    }
    let windows: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let list = |it: &Value, name: &str| it[name].as_array().unwrap().clone();
    let entries =
        windows.iter().flat_map(|it| list(it, "slices")).flat_map(|it| list(&it, "entries"));
    let owned = entries.filter(|it| it["event"]["Completed"]["owner"]["Task"].is_number());
    let owned: f64 = owned.map(|it| it["count"].as_f64().unwrap()).sum();
    let sent: f64 = [&single, &forward, &backward]
        .iter()
        .map(|it| recording.counter(it, "disk_requests"))
        .sum();
    assert!(owned > 0.95 * sent, "{owned} of {sent}");
}
