use std::fs;
use std::io::Read;

use super::*;

#[test]
fn cpp_without_frame_pointers_reaches_main_through_libc() {
    let directory = scratch();
    let dynamic = build_hot(&directory.path().join("hot"), &[]);
    let fixed = build_hot(&directory.path().join("static"), &["-static"]);
    let cases = [
        (&dynamic, "sort", &[";main;", "qsort", "shop::compare;shop::hot_loop"][..]),
        (&dynamic, "signal", &[";main;", "raise", "shop::on_signal;shop::hot_loop"]),
        (&fixed, "spin", &HOT_CHAIN),
    ];
    let running = cases.map(|(program, mode, _)| {
        let cgroup = Cgroup::new(mode);
        (started(cgroup.command(program).args([mode, UNTIL_KILLED])), cgroup)
    });
    let recording = record_cpu(1.5);
    for ((_, cgroup), (.., chain)) in running.iter().zip(cases) {
        assert_share(&recording, cgroup, chain, 0.95);
        let quality = &recording.workload(&cgroup.path)["stack_quality"];
        assert!(quality["complete_stacks"].as_f64().unwrap() >= 0.95, "{quality}");
    }
}

#[test]
fn a_deleted_or_replaced_binary_keeps_its_names_in_every_view() {
    let directory = scratch();
    let program = build_hot(&directory.path().join("hot"), &[]);
    let (spinner, logger) = (Cgroup::new("spinner"), Cgroup::new("logger"));
    let _running = [(&spinner, "spin"), (&logger, "advise")].map(|(cgroup, mode)| {
        started(cgroup.command(&program).args([mode, UNTIL_KILLED]).current_dir(&directory))
    });
    fs::remove_file(&program).unwrap();
    build_hot(&program, &["-Dshop=impostor"]);
    fs::copy(&program, directory.path().join("hot (deleted)")).unwrap();

    let recording = record(&["--probes", "cpu,fadvise", "-d", &seconds(1.5)]);
    assert_share(&recording, &spinner, &HOT_CHAIN, 0.95);
    assert_fadvise_chain(&recording, &logger);
}

pub fn assert_fadvise_chain(recording: &Recording, logger: &Cgroup) {
    let chain = [";main;shop::log_lines;shop::LogFile::Write;", "posix_fadvise"];
    let stacks = recording.stacks("fadvise", logger);
    assert!(recording.share("fadvise", logger, &chain) >= 0.95, "{stacks:#?}");
    let is_ours =
        |stack: &str| ["bpf_", "__traceiter", "perf_"].iter().any(|it| stack.contains(it));
    assert!(!stacks.iter().any(|(stack, _)| is_ours(stack)), "{stacks:#?}");
}

#[test]
fn names_follow_exec_and_dlopen() {
    let directory = scratch();
    build_hot(&directory.path().join("hot"), &[]);
    build_hot(&directory.path().join("plugin.so"), &["-shared", "-fPIC", "-Dshop=plugin"]);
    let cgroup = Cgroup::new("changing");
    let recorder = Recorder::start(&CPU_ONLY);
    let script =
        "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exec ./hot plugin 700 ./plugin.so";
    stdout(cgroup.command("sh").args(["-c", script]).current_dir(&directory));
    let recording = recorder.stop();

    let share = |frames: &[&str]| recording.share("cpu", &cgroup, frames);
    let in_plugin = share(&[";hot;", ";main;plugin_entry;plugin::hot_loop"]);
    assert!(in_plugin >= 0.9 * share(&[";hot;"]), "{:#?}", recording.stacks("cpu", &cgroup));
    assert!(share(&[";sh;", "__libc_start_main"]) > 0.0);
    assert_eq!(share(&[";sh;", "hot_loop"]), 0.0);
}

/// kprof runs in a PID namespace of its own, where the next id can be chosen, and with the outer
/// namespace's `/proc`.
#[test]
fn a_reused_pid_in_a_nested_namespace_gets_its_own_names() {
    let directory = scratch();
    for name in ["first", "second"] {
        build_hot(&directory.path().join(name), &["-no-pie", &format!("-Dshop={name}")]);
    }
    let (inside, outside) = (Cgroup::new("inside"), Cgroup::new("outside"));
    let _outsider =
        started(outside.command(directory.path().join("first")).args(["spin", UNTIL_KILLED]));
    let mut launcher = inside.command("unshare");
    launcher.args(["--pid", "--fork", KPROF]).current_dir(&directory);
    let life = if guest().is_some() { "10000" } else { "700" };
    let script = "for name in first second; do echo 999 >/proc/sys/kernel/ns_last_pid; \
                  ./$name spin $0 & echo $! >>pids; wait; done";
    let recording = Recorder::start_with(
        launcher,
        &[&CPU_ONLY[..], &["--", "sh", "-c", script, life]].concat(),
    )
    .wait();

    assert_eq!(fs::read_to_string(directory.path().join("pids")).unwrap(), "1000\n1000\n");
    for name in ["first", "second"] {
        let share = |frames: &[&str]| recording.share("cpu", &inside, frames);
        let (process, function) = (format!(";{name};"), format!(";main;{name}::hot_loop"));
        assert!(
            share(&[&process, &function]) > 0.9 * share(&[&process]),
            "{:#?}",
            recording.stacks("cpu", &inside)
        );
    }
    assert!(hints(&recording, &outside).contains("hostPID"));
}

#[test]
fn capabilities_are_enough_to_name_another_users_deleted_binary() {
    let directory = scratch();
    let program = build_hot(&directory.path().join("hot"), &["-g"]);
    let cgroup = Cgroup::new("other-user");
    let mut as_nobody = cgroup.command("setpriv");
    as_nobody.args(["--reuid=65534", "./hot", "spin", UNTIL_KILLED]).current_dir(&directory);
    shell(directory.path(), "chmod 755 .");
    let _running = started(&mut as_nobody);
    fs::remove_file(program).unwrap();

    let mut launcher = Command::new("setpriv");
    let kept = "-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search,+syslog,+checkpoint_restore";
    // Debian's kernels add a level at which perf events are for administrators only.
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let extra = if paranoia.trim().parse::<i32>().unwrap() > 2 { ",+sys_admin" } else { "" };
    launcher.args(["--bounding-set", &format!("{kept}{extra}"), KPROF]);
    let recording =
        Recorder::start_with(launcher, &["--probes", "cpu", "-d", &seconds(1.0)]).wait();
    assert_share(&recording, &cgroup, &[";main;shop::hot_loop", "mix"], 0.9);
}

#[test]
fn dwarf_gives_inlined_functions_and_source_files() {
    let directory = scratch();
    let program = build_hot(&directory.path().join("hot"), &["-g", "-gz"]);
    let cgroup = Cgroup::new("lines");
    let _running = started(cgroup.command(program).args(["spin", UNTIL_KILLED]));
    let recording = record_cpu(1.0);
    assert_share(&recording, &cgroup, &["shop::hot_loop;shop::heavy;shop::mix"], 0.4);

    let pprof = directory.path().join("cpu.pb.gz");
    recording.report(&[
        "--format",
        "pprof",
        "--cgroup",
        &cgroup.path,
        "-o",
        pprof.to_str().unwrap(),
    ]);
    let mut decoded = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(&pprof).unwrap())
        .read_to_end(&mut decoded)
        .unwrap();
    assert!(String::from_utf8_lossy(&decoded).contains("programs/stacks/hot.cc"));
    let text = fs::read_to_string(source("hot.cc")).unwrap();
    let call = text.lines().position(|line| line.contains("mix(60000)")).unwrap() + 1;
    let listing =
        stdout(Command::new("go").args(["tool", "pprof", "-symbolize=none", "-raw"]).arg(&pprof));
    let is_call =
        |line: &str| line.contains("shop::heavy") && line.contains(&format!("hot.cc:{call}"));
    assert!(listing.lines().any(is_call), "{listing}");
}

#[test]
fn a_stack_that_cannot_be_walked_is_marked_with_advice() {
    let directory = scratch();
    let flags = ["-fno-asynchronous-unwind-tables", "-fno-exceptions", "-s"];
    let program = build_hot(&directory.path().join("bare"), &flags);
    let cgroup = Cgroup::new("bare");
    let _running = started(cgroup.command(program).args(["spin", UNTIL_KILLED]));
    let recording = record_cpu(0.7);
    assert_share(&recording, &cgroup, &["[truncated];", "bare+0x"], 0.9);
    let advice = hints(&recording, &cgroup);
    assert!(advice.contains("bare is stripped") && advice.contains("unwind tables"), "{advice}");
}
