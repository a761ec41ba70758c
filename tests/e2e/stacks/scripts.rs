//! A script's own line, at the moment that it waits for a lock or holds it.

use std::fs;

use serde_json::Value;

use super::*;

const PYTHON: &str = "/usr/bin/python3";

fn fill(directory: &Path) {
    fs::create_dir_all(directory).unwrap();
    (0..if guest().is_some() { 500 } else { 10_000 })
        .for_each(|n| fs::write(directory.join(n.to_string()), "").unwrap());
}

fn line_marked(script: &str, mark: &str) -> usize {
    fs::read_to_string(source(script))
        .unwrap()
        .lines()
        .position(|line| line.ends_with(mark))
        .unwrap()
        + 1
}

fn process<'a>(finding: &'a Value, role: &str) -> &'a Value {
    finding["processes"].as_array().unwrap().iter().find(|it| it["role"] == role).unwrap()
}

fn run(cgroup: &Cgroup, interpreter: &[&str], args: &[&str]) -> Process {
    started(cgroup.command(interpreter[0]).args(&interpreter[1..]).args(args))
}

/// One stores in a directory that the other scans. Returns both sides' processes in the finding.
fn assert_both_sides(interpreter: &[&str], names: [&str; 2]) -> [Value; 2] {
    let (directory, [victim, culprit, bystander]) =
        (scratch(), ["store", "scan", "bystander"].map(Cgroup::new));
    let [shared, apart] =
        ["shared", "apart"].map(|it| directory.path().join(it).to_str().unwrap().to_owned());
    fill(shared.as_ref());
    fs::create_dir(&apart).unwrap();
    let running =
        [(&bystander, "store", &apart), (&victim, "store", &shared), (&culprit, "scan", &shared)];
    let running = running.map(|(cgroup, mode, path)| run(cgroup, interpreter, &[mode, path]));
    let recording =
        record(&["--probes", "cpu,lock", "-d", &seconds(3.0), "--cgroup", &victim.path]);
    drop(running);

    for (view, cgroup, function) in [("wait", &victim, names[0]), ("cause", &culprit, names[1])] {
        let share = recording.share(view, cgroup, &[function]);
        println!("{}: {:.1}% of the {view} view is in {function}", interpreter[0], 100.0 * share);
        assert!(
            share >= 0.95,
            "{share}: {:#?} {}",
            recording.stacks(view, cgroup),
            hints(&recording, cgroup)
        );
    }
    assert!(recording.warnings_against(&bystander).is_empty());
    let finding = recording.finding("lock-holder", &culprit);
    assert!(
        shared.ends_with(finding["object"].as_str().unwrap().trim_start_matches('…')),
        "{finding}"
    );
    let sides = ["victim", "culprit"].map(|role| process(finding, role).clone());
    for (side, name) in sides.iter().zip(names) {
        assert!(side["function"].as_str().unwrap().contains(name.trim_matches(';')), "{finding}");
    }
    sides
}

fn assert_lines(interpreter: &str, script: &str) {
    let sides =
        assert_both_sides(&[interpreter, source(script).to_str().unwrap()], [";store;", ";scan;"]);
    for (side, mark) in sides.iter().zip(["# waits", "# holds"]) {
        assert_eq!(
            (&side["file"], &side["line"]),
            (&source(script).to_str().into(), &line_marked(script, mark).into()),
            "{interpreter}"
        );
    }
}

#[test]
fn python_on_both_sides_of_a_lock() {
    assert_lines(PYTHON, "spool.py");
}

#[test]
fn ruby_on_both_sides_of_a_lock() {
    assert_lines("/usr/bin/ruby", "spool.rb");
}

#[test]
#[ignore = "make test-interpreters"]
fn other_versions() {
    for interpreter in std::env::var("KPROF_TEST_INTERPRETERS").unwrap().split_whitespace() {
        match interpreter.rsplit('/').next().unwrap() {
            "node" => assert_node(interpreter),
            "java" => assert_java(interpreter),
            "ruby" => assert_lines(interpreter, "spool.rb"),
            _ => assert_lines(interpreter, "spool.py"),
        }
    }
}

pub fn compile_java(class: &str) -> tempfile::TempDir {
    let classes = scratch();
    stdout(
        Command::new("javac")
            .args(["--release", "8", "-nowarn", "-d"])
            .arg(classes.path())
            .arg(source(class)),
    );
    classes
}

fn assert_node(node: &str) {
    let script = source("spool.js");
    let module = scratch();
    let script = fs::copy(script, module.path().join("spool.mjs"))
        .map(|_| module.path().join("spool.mjs"))
        .unwrap();
    for side in assert_both_sides(&[node, script.to_str().unwrap()], [";store;", ";scan;"]) {
        assert_eq!(side["file"], script.to_str().unwrap());
    }
}

fn assert_java(java: &str) {
    let classes = compile_java("Spool.java");
    let sides = assert_both_sides(
        &[java, "-cp", classes.path().to_str().unwrap(), "Spool"],
        ["Spool.store", "Spool.scan"],
    );
    assert_eq!(
        (&sides[1]["file"], &sides[1]["line"]),
        (&"Spool.java".into(), &line_marked("Spool.java", "list();").into())
    );
}

#[test]
fn node_and_java_on_both_sides_of_a_lock() {
    assert_node("node");
    assert_java("java");
}

#[test]
fn two_python_callers_get_their_shares() {
    let (cgroup, script) = (Cgroup::new("advisor"), source("spool.py"));
    let recorder = Recorder::start(&["--probes", "cpu,fadvise"]);
    // It starts after the recording, and 50 frames deep.
    let _running = run(&cgroup, &[PYTHON, script.to_str().unwrap()], &["advise", "", "45"]);
    sleep_seconds(if guest().is_some() { 12 } else { 4 });
    let recording = recorder.stop();
    let [often, seldom] = [";often;", ";seldom;"]
        .map(|it| recording.share("fadvise", &cgroup, &[";descend;descend;advise", it]));
    println!("{:.1}% and {:.1}%", 100.0 * often, 100.0 * seldom);
    assert!((often - 0.75).abs() <= 0.02 && (seldom - 0.25).abs() <= 0.02, "{often} and {seldom}");
    assert!(recording.share("cpu", &cgroup, &[";advise;"]) > 0.9);
    let folded = recording.report(&["--format", "folded", "--view", "fadvise", "--lines"]);
    assert!(folded.contains(";often (spool.py:10);"), "{folded}");
}

#[test]
fn find_against_a_python_service_is_told_in_one_finding() {
    let (container, outside) = (Container::new(&["runc"]), Cgroup::new("cron"));
    fill(&container.root.join("spool"));
    fs::copy(source("spool.py"), container.root.join("app.py")).unwrap();
    let _service = started(&mut container.command(&[PYTHON, "/app.py", "store", "/spool"]));
    let _job = outside.repeat(&container.root, "find spool -name s3cret");
    let recording = record(&["-d", "3s", "--container", &container.id, "--arguments"]);

    let finding = recording.finding("lock-holder", &outside);
    let (victim, culprit) = (process(finding, "victim"), process(finding, "culprit"));
    assert_eq!(finding["object"], "/spool");
    assert_eq!(
        [&culprit["name"], &culprit["parent"], &culprit["arguments"]],
        ["find", "sh", "find spool -name s3cret"]
    );
    let pid = fs::read_to_string(container.cgroup.directories[0].join("cgroup.procs")).unwrap();
    assert_eq!(
        (victim["pid"].to_string(), &victim["container_pid"]),
        (pid.trim().into(), &1.into())
    );
    let text = recording.report(&["--pid", pid.trim()]);
    for part in [
        "(started by sh, PID ",
        "object: /spool",
        &format!("store (app.py:{})", line_marked("spool.py", "# waits")),
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(!record(&["-d", "1s"]).json.to_string().contains("s3cret"));
}
