use std::fs;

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
