use std::fs;
use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn two_runc_containers_get_symbols_from_their_own_roots() {
    let containers = ["red", "blue"].map(|name| {
        let container = Container::new(&["runc"]);
        build_hot(&container.root.join("app"), &[&format!("-Dshop={name}")]);
        (started(&mut container.command(&["/app", "spin", UNTIL_KILLED])), container, name)
    });
    let logger = Container::new(&["runc"]);
    build_hot(&logger.root.join("app"), &[]);
    let _logging = started(&mut logger.command(&["/app", "advise", UNTIL_KILLED]));
    fs::remove_file(containers[1].1.root.join("app")).unwrap();
    fs::remove_file(logger.root.join("app")).unwrap();

    let recording = record(&["--probes", "cpu,fadvise", "-d", &seconds(1.5)]);
    for (_, container, name) in &containers {
        assert_eq!(recording.workload(&container.cgroup.path)["container_id"], *container.id);
        let function = format!(";main;{name}::hot_loop");
        assert_share(&recording, &container.cgroup, &[";__libc_start_main", &function], 0.95);
    }
    native::assert_fadvise_chain(&recording, &logger.cgroup);
}

#[test]
fn a_container_that_lives_200_ms_gets_symbols() {
    let container = Container::new(&["runc"]);
    build_hot(&container.root.join("brief"), &[]);
    let recorder = Recorder::start(&CPU_ONLY);
    let life = if guest().is_some() { "2000" } else { "200" };
    stdout(&mut container.command(&["/brief", "spin", life]));
    fs::remove_file(container.root.join("brief")).unwrap();
    let recording = recorder.stop();

    let share = |frames: &[&str]| recording.share("cpu", &container.cgroup, frames);
    let named = share(&[";brief;", ";main;shop::hot_loop"]);
    assert!(named > 0.8 * share(&[";brief;"]), "{:#?}", recording.stacks("cpu", &container.cgroup));
}

#[test]
fn a_dead_containers_copy_is_closed_while_another_runs_the_same_program() {
    let [first, second] = [0; 2].map(|_| Container::new(&["runc"]));
    build_hot(&first.root.join("app"), &[]);
    fs::copy(first.root.join("app"), second.root.join("app")).unwrap();
    let copy = fs::metadata(first.root.join("app")).unwrap();
    let recorder = Recorder::start(&CPU_ONLY);
    let has_it_open = || {
        let files = fs::read_dir(format!("/proc/{}/fd", recorder.process.0.id())).unwrap();
        let mut files = files.filter_map(|it| fs::metadata(it.ok()?.path()).ok());
        files.any(|it| (it.dev(), it.ino()) == (copy.dev(), copy.ino()))
    };
    let dying = started(&mut first.command(&["/app", "spin", UNTIL_KILLED]));
    wait_until("it has the first copy", has_it_open);
    let _living = started(&mut second.command(&["/app", "spin", UNTIL_KILLED]));
    sleep_seconds(1);
    first.cgroup.kill_all();
    drop(dying);
    wait_until("it lets go", || !has_it_open());
    sleep_seconds(2);
    assert_share(&recorder.stop(), &second.cgroup, &[";main;shop::hot_loop"], 0.95);
}
