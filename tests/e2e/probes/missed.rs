//! The kernel may skip a program. No test can choose which run, so one leaves a task as that would.

use std::collections::BTreeSet;
use std::os::fd::AsRawFd;

use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::{MemberAttr, Struct};
use libbpf_rs::{MapCore, MapFlags, MapHandle, Program};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use crate::support::*;

/// The values of one field of a process's descriptors.
fn ids(pid: u32, field: &str) -> Vec<u32> {
    let infos = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = infos.filter_map(|it| std::fs::read_to_string(it.ok()?.path()).ok());
    let id = |info: String| info.lines().find_map(|it| it.strip_prefix(field)?.trim().parse().ok());
    infos.filter_map(id).collect()
}

fn begin_reclaim(kprof: &Process, task: &Process) {
    let mut maps = ids(kprof.0.id(), "map_id:").into_iter().flat_map(MapHandle::from_map_id);
    let states = maps.find(|it| it.name() == "kprof_tasks").unwrap();
    let types = Btf::from_prog_id(ids(kprof.0.id(), "prog_id:")[0]).unwrap();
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

/// Where a program can be preempted, the kernel skips it for whoever runs next on that CPU.
#[test]
fn a_call_that_the_kernel_hid_from_a_hook_is_counted_as_dropped() {
    let (directory, spinner, waker) = (scratch(), Cgroup::new("spinner"), Cgroup::new("waker"));
    let recorder = Recorder::start(&["--tier", "sys-enter", "--probes", "fadvise"]);
    let mut storm = on_cpu(spinner.command(program("storm.c")), 0);
    let storm = Process::spawn(storm.args(["syscall", "600000"]).current_dir(&directory));
    let script = "import os, time\nf = os.open('own', os.O_CREAT)\nfor _ in range(2000): time.sleep(0.0005); os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)";
    stdout(
        on_cpu(waker.command("/usr/bin/python3"), 0).args(["-c", script]).current_dir(&directory),
    );
    drop(storm);
    let programs = BTreeSet::from_iter(ids(recorder.process.0.id(), "prog_id:"));
    let _held = Vec::from_iter(programs.into_iter().map(|id| Program::fd_from_id(id).unwrap()));
    let by_kernel = || f64::from(ids(std::process::id(), "recursion_misses:").iter().sum::<u32>());
    let (before, recording, after) = (by_kernel(), recorder.stop(), by_kernel());

    let skipped = recording.json["dropped"]["skipped_hooks"].as_f64().unwrap_or(0.0);
    assert!((before..=after).contains(&skipped), "{skipped}, not {before} to {after}");
    let counted = recording.counter(&waker, "fadvise_calls");
    assert!((2000.0 - skipped..=2000.0).contains(&counted), "{counted}, and {skipped} skipped");
}
