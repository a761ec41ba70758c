//! Captures the corpus that `agent/finding/tests/corpus.rs` replays: stock programs in pairs, as
//! `record` and a default agent each see them, with the victim's own clock.

pub mod cases;
pub mod clock;

use std::any::Any;
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::scenarios::capture::scrub;
use crate::support::*;
use clock::{Clock, Protocol};

const FILES: &str = "cp -r /usr/include/linux tree; cat tree/[a-f]*.h >text
    (cd tree; git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm tree)
    printf '#include <stdio.h>\\nint main(void) { return puts(\"\"); }\\n' >main.c
    printf 'all: 1 2 3 4 5 6 7 8\\n1 2 3 4 5 6 7 8:\\n\\tcc -O2 -o out$@ main.c\\n.PHONY: 1 2 3 4 5 6 7 8\\n' >Makefile
    mkdir spool; (cd spool; seq 40000 | xargs touch); echo shop >index.html";
const GUEST_FILES: &str = "for file in rows:32 archive:96; do
    dd if=/dev/zero of=${file%:*} bs=1M count=${file#*:} oflag=direct status=none; done";

fn run(cgroup: &Cgroup, cpu: usize, directory: &Path, script: &str) -> Box<dyn Any> {
    let mut command = shell(on_cpu(cgroup.command("sh"), cpu), directory, script);
    Box::new(Process::spawn(command.env("TMPDIR", directory).stdout(Stdio::null())))
}

fn start_victim(name: &str, cgroup: &Cgroup, directory: &Path) -> (Clock, Box<dyn Any>) {
    let serve = |server: Server, protocol, rate| -> (Clock, Box<dyn Any>) {
        let serving = server.start(cgroup, Some(0), directory);
        (Clock::Service { protocol, port: serving.port, rate }, Box::new(serving))
    };
    match name {
        "redis" => serve(Server::Redis, Protocol::Redis, 1000),
        "nginx" => serve(Server::Nginx, Protocol::Http, 500),
        "postgres" => serve(Server::Postgres, Protocol::Postgres, 200),
        "node" | "python" => {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let script = format!("export PORT={port}; {}", cases::victim(name));
            let server = run(cgroup, 0, directory, &script);
            wait_until("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
            let (protocol, rate) =
                if name == "node" { (Protocol::Http, 300) } else { (Protocol::OldHttp, 100) };
            (Clock::Service { protocol, port, rate }, server)
        }
        _ => {
            let work = format!("while :; do {}; echo >>progress; done", cases::victim(name));
            let work = if name == "link" { format!("unshare -n sh -c '{work}'") } else { work };
            (Clock::Job(directory.join("progress")), run(cgroup, 0, directory, &work))
        }
    }
}

fn capture(case: &str, directory: &Path) -> Value {
    let [victim_name, neighbour_name, place] = case.split('+').collect::<Vec<_>>()[..] else {
        panic!("{case}")
    };
    let all = Cgroup::new("case");
    let member = |parent: &Cgroup, name: &str| {
        if place == "bare" {
            return parent.bare_child(name);
        }
        let cgroup = parent.child(name);
        cgroup.enable_controllers();
        cgroup
    };
    let [victim, neighbour, hog, bystander] =
        ["victim", "neighbour", "hog", "bystander"].map(|name| member(&all, name));
    let (script, children) = cases::neighbour(neighbour_name);
    let children = Vec::from_iter((0..children).map(|n| member(&neighbour, &format!("job-{n}"))));
    let set = |cgroup: &Cgroup, file, value| {
        fs::write(cgroup.directories.last().unwrap().join(file), value).unwrap();
    };
    match neighbour_name {
        "cpuidle" => set(&neighbour, "cpu.idle", "1"),
        "throttledholder" => neighbour.set_cpu_quota(5_000),
        "thrasher" => set(&neighbour, "memory.max", "24M"),
        _ => {}
    }
    // An emulated CPU has no time to spare.
    let pastime =
        if guest().is_some() { "while sleep 0.5; do :; done" } else { "sha256sum /dev/zero" };
    let mut running = vec![run(&bystander, 1, directory, pastime)];
    let (clock, _victim) = start_victim(victim_name, &victim, directory);
    let scale = if guest().is_some() { 2 } else { 1 };

    let raw = scratch();
    let recorders = [("record", &[][..]), ("agent", &["--as-agent"])].map(|(name, more)| {
        let file = raw.path().join(name);
        let args = [&["--cgroup", &all.path, "--raw", file.to_str().unwrap()], more].concat();
        (Recorder::start_with(on_cpu(kprof(&[]), 1), &args), file)
    });
    clock.measure(Duration::from_millis(500));
    let alone = clock.measure(Duration::from_secs(3 * scale));
    let cpu = usize::from(place == "apart");
    match neighbour_name {
        "quota" => victim.set_cpu_quota(if let Clock::Job(_) = clock { 30_000 } else { 5_000 }),
        "limit" => set(&victim, "memory.max", "16M"),
        "crowdedholder" => {
            set(&hog, "cpu.shares", "8192");
            running.push(run(&hog, 1, directory, "stress-ng -q --cpu 2"));
        }
        _ => {}
    }
    let homes = if children.is_empty() { std::slice::from_ref(&neighbour) } else { &children };
    running.extend(homes.iter().map(|it| run(it, cpu, directory, &script)));
    let beside = clock.measure(Duration::from_secs(7 * scale));
    recorders.iter().for_each(|(recorder, _)| recorder.process.signal(libc::SIGINT));
    homes.iter().chain([&hog, &bystander]).for_each(Cgroup::kill_all);

    let [record, agent] = recorders.map(|(recorder, file)| {
        recorder.wait();
        let mut windows: Vec<Value> = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        windows.iter_mut().for_each(|window| scrub(window, &all.path));
        windows.iter_mut().for_each(drop_user_code);
        windows
    });
    let culprit = if matches!(neighbour_name, "quota" | "limit") { &victim } else { &neighbour };
    json!({
        "victim": victim.path, "culprit": culprit.path, "root_cause": hog.path,
        "alone": alone, "beside": beside, "record": record, "agent": agent,
    })
}

/// No verdict rests on it, and it is most of the size.
fn drop_user_code(window: &mut Value) {
    for slice in window["slices"].as_array_mut().unwrap() {
        let samples = slice["samples"].as_array_mut().unwrap();
        let mut seen = std::collections::BTreeMap::<String, usize>::new();
        samples.retain(|sample| {
            let earlier = seen.entry(format!("{} {}", sample["cgroup"], sample["of"])).or_default();
            *earlier += 1;
            let is_running = sample["of"]["Event"]["CpuSample"]["mode"] == "User"
                || sample["of"]["Departure"] == "RunQueue";
            *earlier <= if is_running { 1 } else { 8 }
        });
        for sample in samples {
            let frames = sample["stack"]["frames"].as_array_mut().unwrap();
            frames.retain(|frame| frame["kind"] == "kernel");
        }
    }
}

/// `KPROF_TEST_CASES` picks those whose names hold one of its words.
#[test]
#[ignore = "make corpus"]
fn capture_every_case() {
    let folder = PathBuf::from(std::env::var("KPROF_TEST_SHARE").unwrap());
    let only = std::env::var("KPROF_TEST_CASES").unwrap_or_default();
    let in_memory = guest().is_none().then(|| LoopDevice::new(Path::new("/dev/shm"), 2048));
    let device = in_memory.as_ref().map_or_else(capped_device, |it| it.path.clone());
    let disk = Filesystem::new("ext4", &device);
    let (files, all) = match guest() {
        Some(_) => (GUEST_FILES, cases::IN_A_GUEST),
        None => (FILES, cases::ON_THE_HOST),
    };
    stdout(&mut shell(Command::new("sh"), disk.path(), &format!("{files}; sync -f .")));
    for case in all.split_whitespace().filter(|it| only.split(',').any(|word| it.contains(word))) {
        let captured = capture(case, disk.path());
        println!("{case}: {} alone, {} beside", captured["alone"], captured["beside"]);
        let packed = zstd::encode_all(captured.to_string().as_bytes(), 15).unwrap();
        fs::write(folder.join(format!("{case}.json.zst")), packed).unwrap();
    }
}
