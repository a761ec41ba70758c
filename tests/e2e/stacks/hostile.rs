use std::fs;
use std::os::unix::fs::FileExt;

use super::*;

#[test]
fn a_perf_map_that_is_a_fifo_a_link_out_or_huge_does_no_harm() {
    let outside = scratch();
    let secret = outside.path().join("host.map");
    fs::write(&secret, "70000000 10 from_the_host\n").unwrap();
    stdout(Command::new("cc").arg(source("generated.c")).arg("-o").arg(outside.path().join("app")));
    let scripts = [
        "echo '70000000 10 honest' >tmp/perf-1.map".to_owned(),
        "mkfifo tmp/perf-1.map".to_owned(),
        format!("ln -s {} tmp/perf-1.map", secret.display()),
        format!("ln -s ../../../../../../../../../..{} tmp/perf-1.map", secret.display()),
        "truncate -s 1T tmp/perf-1.map".to_owned(),
    ];
    let running = scripts.map(|script| {
        let container = Container::new(&["runc"]);
        fs::copy(outside.path().join("app"), container.root.join("app")).unwrap();
        shell(&container.root, &script);
        (started(&mut container.command(&["/app"])), container)
    });
    let recording = record_cpu(1.5);
    assert_share(&recording, &running[0].1.cgroup, &["honest"], 0.9);
    for (_, container) in &running[1..] {
        assert_share(&recording, &container.cgroup, &["[generated code]"], 0.9);
    }
}

/// The loader never looks at sections, so these programs run with them in any state.
#[test]
fn malformed_elf_files_leave_the_recording_whole() {
    let directory = scratch();
    let original = build_hot(&directory.path().join("hot"), &["-g", "-gz"]);
    let bytes = fs::read(&original).unwrap();
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    let headers: Vec<usize> = (word(0x28)..bytes.len()).step_by(64).collect();
    let unloaded: Vec<usize> =
        headers[1..].iter().copied().filter(|&at| word(at + 16) == 0).collect();
    let mut seed = 0x9e37_79b9_7f4a_7c15u64;
    let mut random = move |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below.max(1)
    };

    let (cgroup, bystander) = (Cgroup::new("malformed"), Cgroup::new("bystander"));
    let recorder = Recorder::start(&CPU_ONLY);
    for case in 0..24 {
        let path = directory.path().join(format!("case{case}"));
        fs::copy(&original, &path).unwrap();
        let file = fs::File::options().write(true).open(&path).unwrap();
        // Its own size keeps it from being taken for the same build as another.
        file.set_len((1 << 36) + case).unwrap();
        for _ in 0..=case {
            let header = unloaded[random(unloaded.len())];
            let (at, value) = match random(4) {
                0 => (headers[random(headers.len())] + 8 * random(8), u64::MAX - random(99) as u64),
                1 => (headers[random(headers.len())] + 32, 1 << (20 + random(16))),
                // Where a compressed section states its full size.
                2 => (word(header + 24) + 8, 1 << (30 + random(33))),
                _ => (word(header + 24) + random(word(header + 32)), random(usize::MAX) as u64),
            };
            file.write_all_at(&value.to_le_bytes(), at as u64).unwrap();
        }
        drop(file);
        stdout(cgroup.command(&path).args(["spin", "80"]));
        // Emptied while kprof may still be reading it.
        let _ = fs::write(&path, "");
    }
    stdout(
        bystander.command(&original).args(["spin", if guest().is_some() { "5000" } else { "500" }]),
    );
    let recording = recorder.stop();

    assert!(!recording.stacks("cpu", &cgroup).is_empty());
    assert_share(&recording, &bystander, &[";main;shop::hot_loop", "shop::mix"], 0.85);
    assert_eq!(recording.json["dropped"]["stack_unreadable"].as_u64().unwrap_or(0), 0);
}

#[test]
fn debug_links_do_not_lead_out_of_a_container() {
    let (outside, container) = (scratch(), Container::new(&["runc"]));
    build_hot(&container.root.join("app"), &["-g"]);
    let (debug, fifo) = (outside.path().join("app.debug"), outside.path().join("fifo"));
    let script = format!(
        "objcopy --only-keep-debug app {debug}; mkfifo {fifo}
         printf '{fifo}\\00012345678901234567890' >link
         objcopy --add-section .gnu_debugaltlink=link app supplemented
         strip app; objcopy --add-gnu-debuglink={debug} app; ln -s {debug} app.debug",
        debug = debug.display(),
        fifo = fifo.display(),
    );
    shell(&container.root, &script);
    let both = format!("/supplemented spin {UNTIL_KILLED} >/dev/null & /app spin {UNTIL_KILLED}");
    let _running = started(&mut container.command(&["sh", "-c", &both]));
    // This returns only if someone opens the FIFO to read it.
    let mut trap = Process::spawn(Command::new("sh").args(["-c", ": >\"$0\""]).arg(&fifo));
    let recording = record_cpu(1.5);

    let share = |frames: &[&str]| recording.share("cpu", &container.cgroup, frames);
    assert!(share(&[";app;", "app+0x"]) > 0.0 && share(&[";supplemented;", "hot_loop"]) > 0.0);
    assert_eq!(share(&[";app;", "hot_loop"]), 0.0);
    assert!(trap.0.try_wait().unwrap().is_none());
}

#[test]
fn dwarf_that_would_take_much_memory_gives_way_to_the_symbol_table() {
    let directory = scratch();
    build_hot(&directory.path().join("small"), &["-g"]);
    shell(
        directory.path(),
        "objcopy --dump-section .debug_str=strings small; truncate -s 200M strings
         objcopy --update-section .debug_str=strings small large
         objcopy --compress-debug-sections=zlib large packed",
    );
    let cgroups = ["small", "large", "packed"].map(|name| (Cgroup::new(name), name));
    let _running = Vec::from_iter(cgroups.iter().map(|(cgroup, name)| {
        started(cgroup.command(directory.path().join(name)).args(["spin", UNTIL_KILLED]))
    }));
    let recording = record_cpu(1.5);
    for (cgroup, name) in &cgroups {
        assert_share(&recording, cgroup, &HOT_CHAIN, 0.9);
        let hints = hints(&recording, cgroup);
        assert_eq!(
            hints.contains(&format!("{name} shows no source lines")),
            *name != "small",
            "{hints}"
        );
    }
}
