use std::fs;

use super::*;

fn assert_hot(command: impl FnOnce(&Cgroup) -> Command, chain: &[&str]) -> (Recording, Cgroup) {
    let cgroup = Cgroup::new("program");
    let _running = started(&mut command(&cgroup));
    let recording = record_cpu(2.0);
    assert_share(&recording, &cgroup, chain, 0.9);
    (recording, cgroup)
}

/// The program gives `heavy` six tenths of its work.
fn assert_heavy_share(recording: &Recording, cgroup: &Cgroup) {
    let share = recording.share("cpu", cgroup, &["heavy"]);
    assert!((0.4..0.8).contains(&share), "{share}: {:#?}", recording.stacks("cpu", cgroup));
}

fn in_container(script: &str, args: &[&str]) -> (Recording, Container) {
    let container = Container::new(&["runc"]);
    fs::copy(source(script), container.root.join(script)).unwrap();
    let _running = started(&mut container.command(args));
    (record_cpu(3.0), container)
}

#[test]
fn rust() {
    let directory = scratch();
    let program = directory.path().join("hot");
    stdout(Command::new("rustc").arg("-O").arg(source("hot.rs")).arg("-o").arg(&program));
    let (recording, cgroup) =
        assert_hot(|cgroup| cgroup.command(program), &[";main;", "hot::main;hot::hot_loop"]);
    assert_heavy_share(&recording, &cgroup);
}

#[test]
fn go_stripped_or_not() {
    let directory = scratch();
    for (name, flags) in [
        ("stripped", &["-ldflags=-s -w"][..]),
        ("movable", &["-ldflags=-s -w", "-buildmode=pie"]),
        ("whole", &[]),
    ] {
        let program = directory.path().join(name);
        stdout(
            Command::new("go")
                .arg("build")
                .args(flags)
                .arg("-o")
                .arg(&program)
                .arg(source("hot.go")),
        );
        let chain = [&format!(";{name};runtime.goexit"), "runtime.main;main.main;main.hotLoop"];
        let (recording, cgroup) = assert_hot(|cgroup| cgroup.command(program), &chain);
        assert_heavy_share(&recording, &cgroup);
    }
}

#[test]
fn node_in_a_container() {
    let container = Container::new(&["runc"]);
    fs::copy(source("hot.js"), container.root.join("hot.js")).unwrap();
    let node = fs::canonicalize(shell(&container.root, "command -v node").trim()).unwrap();
    fs::hard_link(&node, container.root.join("node"))
        .or_else(|_| fs::copy(&node, container.root.join("node")).map(drop))
        .unwrap();
    let _running = started(&mut container.command(&["/node", "hot.js"]));
    assert_share(&record_cpu(2.0), &container.cgroup, &[";node::Start", "hotLoop"], 0.95);
}

#[test]
fn java() {
    let classes = super::scripts::compile_java("Hot.java");
    let cgroup = Cgroup::new("java");
    let _running = started(cgroup.command("java").arg("Hot").current_dir(&classes));
    sleep_seconds(1);
    assert_share(&record_cpu(2.0), &cgroup, &["JavaMain", "Hot.main", "Hot.hotLoop"], 0.95);
}

#[test]
fn go_through_assembly_stack_switches_and_cgo() {
    let directory = scratch();
    let program = directory.path().join("mixed");
    stdout(Command::new("go").args(["build", "-o"]).arg(&program).arg(source("mixed.go")));
    let cgroups = ["hash", "switch", "cgo"].map(|mode| (mode, Cgroup::new(mode)));
    let _running = cgroups
        .each_ref()
        .map(|(mode, cgroup)| started(cgroup.command(&program).arg(mode).env("GOGC", "off")));
    let recording = record_cpu(2.5);
    for (_, cgroup) in &cgroups {
        let monitor = recording.share("cpu", cgroup, &["runtime.sysmon"]);
        let least = 0.95 * (1.0 - monitor.min(0.2));
        assert_share(&recording, cgroup, &["runtime.main;main.main;main.serve"], least);
    }
}

#[test]
fn python_in_a_container() {
    let (recording, container) = in_container("hot.py", &["/usr/bin/python3", "hot.py"]);
    assert_share(&recording, &container.cgroup, &["Py_BytesMain", "<module>", "hot_loop"], 0.9);
    assert_heavy_share(&recording, &container.cgroup);
    assert_eq!(recording.share("cpu", &container.cgroup, &["bystander"]), 0.0);
}

#[test]
fn ruby_in_a_container() {
    let (recording, container) = in_container("hot.rb", &["/usr/bin/ruby", "hot.rb"]);
    assert_share(&recording, &container.cgroup, &["ruby_run_node", "<main>", "hot_loop"], 0.9);
    assert_heavy_share(&recording, &container.cgroup);
}

#[test]
fn an_interpreter_that_cannot_be_read_keeps_its_native_stack_and_says_why() {
    let directory = scratch();
    let program = build_hot(&directory.path().join("python9.9"), &[]);
    let spin = |cgroup: &Cgroup| {
        let mut command = cgroup.command(program);
        command.args(["spin", UNTIL_KILLED]);
        command
    };
    let (recording, cgroup) = assert_hot(spin, &HOT_CHAIN);
    assert!(hints(&recording, &cgroup).contains("Python frames cannot be read"));
}
