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
    let args = ["/node", "--perf-basic-prof", "--interpreted-frames-native-stack", "hot.js"];
    let _running = started(&mut container.command(&args));
    assert!(container.root.join("tmp/perf-1.map").exists());
    assert_share(&record_cpu(2.0), &container.cgroup, &[";node::Start", "hotLoop"], 0.9);
}

#[test]
fn java() {
    let directory = scratch();
    stdout(Command::new("javac").arg("-d").arg(directory.path()).arg(source("Hot.java")));
    let cgroup = Cgroup::new("java");
    let mut java = cgroup.command("java");
    // Code that is compiled after the map is written would have no name.
    java.args([
        "-XX:-TieredCompilation",
        "-XX:CompileCommand=quiet",
        "-XX:CompileCommand=dontinline,Hot::*",
    ]);
    let running =
        started(java.args(["-XX:+PreserveFramePointer", "-Xbatch", "Hot"]).current_dir(&directory));
    assert!(hints(&record_cpu(0.7), &cgroup).contains("Compiler.perfmap"));

    let pid = running.0.id().to_string();
    stdout(Command::new("jcmd").args([&pid, "Compiler.perfmap"]));
    let recording = record_cpu(2.0);
    for litter in [format!("/tmp/perf-{pid}.map"), format!("/tmp/.java_pid{pid}")] {
        let _ = fs::remove_file(litter);
    }
    assert_share(&recording, &cgroup, &["JavaMain", "Hot.hotLoop"], 0.9);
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
