//! The kernel may skip a program. No test can make it, so these leave a task as that would.

use std::os::fd::AsRawFd;

use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::{MemberAttr, Struct};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use crate::support::*;

/// The values of one field of a process's descriptors.
fn ids(process: &Process, field: &str) -> Vec<u32> {
    let infos = std::fs::read_dir(format!("/proc/{}/fdinfo", process.0.id())).unwrap();
    let infos = infos.filter_map(|it| std::fs::read_to_string(it.ok()?.path()).ok());
    let id = |info: String| info.lines().find_map(|it| it.strip_prefix(field)?.trim().parse().ok());
    infos.filter_map(id).collect()
}

fn begin_reclaim(kprof: &Process, task: &Process) {
    let mut maps = ids(kprof, "map_id:").into_iter().flat_map(MapHandle::from_map_id);
    let states = maps.find(|it| it.name() == "kprof_tasks").unwrap();
    let types = Btf::from_prog_id(ids(kprof, "prog_id:")[0]).unwrap();
    let layout: Struct = types.type_by_name("task_state").unwrap();
    let pidfd = pidfd_open(Pid::from_child(&task.0), PidfdFlags::empty()).unwrap();
    let key = pidfd.as_raw_fd().to_ne_bytes();
    let mut state = states.lookup(&key, MapFlags::ANY).unwrap().unwrap();
    let now = clock_gettime(ClockId::Monotonic);
    for (field, value) in
        [("reclaim", now.tv_sec * 1_000_000_000 + now.tv_nsec), ("reclaim_depth", 1)]
    {
        let member = layout.iter().find(|it| it.name.is_some_and(|name| name == field)).unwrap();
        let MemberAttr::Normal { offset } = member.attr else { panic!() };
        state[offset as usize / 8..][..8].copy_from_slice(&value.to_ne_bytes());
    }
    states.update(&key, &state, MapFlags::EXIST).unwrap();
}

#[test]
fn a_reclaim_whose_end_was_missed_is_dropped_and_counted() {
    let cgroups = ["asleep", "busy"].map(Cgroup::new);
    let tasks = [
        Process::spawn(cgroups[0].command("sleep").arg("600")),
        Process::spawn(cgroups[1].command("sha256sum").arg("/dev/zero")),
    ];
    let recorder = Recorder::start(&["--probes", "cpu,sched,reclaim"]);
    tasks.iter().for_each(|it| begin_reclaim(&recorder.process, it));
    sleep_seconds(3);
    let recording = recorder.stop();

    for cgroup in &cgroups {
        assert_eq!(recording.lost(cgroup, "reclaim", None), 0.0, "{}", recording.text());
    }
    assert!(
        recording.json["dropped"]["untracked_waits"].as_u64() >= Some(2),
        "{}",
        recording.text()
    );
}
