use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use super::unprivileged;
use crate::support::*;

fn selected(recording: &Recording) -> BTreeSet<&str> {
    let chosen = recording.list("workloads").iter().filter(|it| it["selected"] == true);
    chosen.map(|it| it["cgroup"].as_str().unwrap()).collect()
}

#[test]
fn targets_are_taken_as_people_paste_them() {
    let id = "3f2a".repeat(16);
    let (directory, parent, other) = (scratch(), Cgroup::new("docker"), Cgroup::new("other"));
    let container = parent.child(&id);
    let inner = container.child("inner");
    let hog = inner.play("hog", directory.path(), None);
    let _other = other.play("hog", directory.path(), None);

    let (path, pid) = (&container.path, hog.0.id().to_string());
    let mut targets: Vec<(&str, String)> = vec![
        ("--cgroup", format!("0::{path}/")),
        ("--cgroup", parent.path.trim_start_matches('/').into()),
        ("--pid", pid),
        ("--container", id[..7].into()),
    ];
    targets.extend(container.directories.iter().map(|it| ("--cgroup", it.display().to_string())));
    for (flag, value) in targets {
        let recording = record(&[flag, &value, "--probes", "cpu", "-d", "300ms"]);
        assert_eq!(selected(&recording), BTreeSet::from([path.as_str()]), "{flag} {value}");
        let workload = recording.workload(path);
        assert_eq!(
            (&workload["kind"], &workload["container_id"]),
            (&"container".into(), &id.as_str().into())
        );
        assert!(!recording.report(&["--format", "folded"]).contains("other;"));
    }
}

#[test]
fn a_cgroup_that_comes_and_goes_keeps_its_name() {
    let (directory, parent) = (scratch(), Cgroup::new("jobs"));
    program("logger.c");
    let recorder = Recorder::start(&["--cgroup", &parent.path]);
    let brief = parent.child("brief job\\x2d\"1\".service");
    let path = brief.path.clone();
    stdout(&mut brief.program("logger.c", &directory.path().join("log"), &["7", "10"]));
    drop(brief);
    let workload = recorder.stop().workload(&path).clone();
    assert_eq!(
        (&workload["kind"], &workload["counters"]["fadvise_calls"]),
        (&"service".into(), &7.into())
    );
}

#[test]
fn a_cgroup_that_exists_only_under_a_v1_controller_can_be_a_target() {
    let Some((mount, own)) = own_cgroup("pids") else {
        return eprintln!("skipped: this host has no v1 controllers");
    };
    let (directory, path) = (scratch(), format!("{own}/kprof-test-{}-v1", std::process::id()));
    let place = mount.join(path.trim_start_matches('/'));
    fs::create_dir(&place).unwrap();
    let mut command = kprof(&["demo-actor", "hog"]);
    join_on_start(command.arg(directory.path()), std::slice::from_ref(&place));
    let hog = started(&mut command);
    let recording = record(&["--cgroup", place.to_str().unwrap(), "-d", "500ms"]);
    drop(hog);
    wait_until("the cgroup is removed", || fs::remove_dir(&place).is_ok());
    assert!(recording.workload(&path)["cpu_user_ns"].as_f64().unwrap() > 100e6);
}

#[test]
fn a_command_starts_after_the_probes_and_ends_the_recording() {
    let directory = scratch();
    let (log, output) = (directory.path().join("log"), directory.path().join("profile.kprof"));
    let cgroup = Cgroup::new("a");
    let mut command = cgroup.command(KPROF);
    command.arg("record").arg("--").arg(program("logger.c")).arg(log).args(["5", "10"]);
    let printed = stdout(command.current_dir(directory.path()));
    assert!(printed.contains("Who suffered"), "{printed}");

    let (elsewhere, as_nobody) = unprivileged();
    fs::copy(&output, elsewhere.path().join("copy.kprof")).unwrap();
    std::os::unix::fs::chown(elsewhere.path().join("copy.kprof"), Some(65534), None).unwrap();
    assert_eq!(stdout(&mut as_nobody(&["report", "copy.kprof"])), printed);
    assert_eq!(Recording::open(directory).counter(&cgroup, "fadvise_calls"), 5.0);
}

#[test]
fn sigterm_writes_a_whole_file() {
    let recorder = Recorder::start(&[]);
    recorder.process.signal(libc::SIGTERM);
    assert!(recorder.wait().duration_ns() > 0.0);
}

#[test]
fn two_workloads_that_share_nothing_raise_no_warning() {
    let (directory, both) = (scratch(), Cgroup::new("both"));
    let [first, second] = ["a", "b"].map(|name| both.child(name));
    let _players = [
        first.play("uploader", directory.path(), Some(0)),
        second.play("private-lister", directory.path(), Some(1)),
    ];
    let text = record(&["--cgroup", &both.path, "-d", "2s"]).text();
    assert!(text.starts_with("No problems found"), "{text}");
}

#[test]
fn nothing_stays_in_the_kernel_after_kill_9() {
    let recorder = Recorder::start(&[]);
    let mut ours = BTreeSet::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", recorder.process.0.id())).unwrap() {
        let info = fs::read_to_string(descriptor.unwrap().path()).unwrap_or_default();
        let ids = info.lines().filter_map(|line| line.split_once("_id:\t"));
        let ids = ids.filter(|(kind, _)| ["prog", "map", "link"].contains(kind));
        ours.extend(ids.map(|(kind, id)| (kind.to_owned(), id.to_owned())));
    }
    let exists = |(kind, id): &(String, String)| {
        Command::new("bpftool").args([kind, "show", "id", id]).output().unwrap().status.success()
    };
    for kind in ["prog", "map", "link"] {
        assert!(
            ours.iter().any(|object| object.0 == kind && exists(object)),
            "no {kind} was found"
        );
    }
    recorder.process.signal(libc::SIGKILL);
    drop(recorder);
    wait_until("the kernel has freed them all", || {
        ours.retain(exists);
        ours.is_empty()
    });
}
