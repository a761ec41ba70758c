//! Treats kprof and the kernel as badly as a host might. `tests/guest/run` then reads the kernel's log.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::agent::harness::agent_command;
use crate::support::*;

const CHURN: &str =
    "mkdir c; sh -c 'echo $$ >c/cgroup.procs; ls / /proc/self/fd' >/dev/null; rmdir c";
const HOTPLUG: &str = "for state in 0 1; do echo $state >cpu2/online || true; sleep 2; done";
/// It thrashes, and then is killed.
const PRESSURE: &str =
    "dd if=holes of=/dev/null bs=1M status=none; tail /dev/zero 2>/dev/null || true";

/// Starts kprof again and again, and ends it at random. Returns how often it had attached by then.
fn start_and_end(until: Instant, is_agent: bool) -> u32 {
    let random = |below: u64| getrandom::u64().unwrap() % below;
    let mut attached = 0;
    while Instant::now() < until || attached == 0 {
        let directory = scratch();
        let log = directory.path().join("log");
        let mut command = kprof(&["record", "-o", "/dev/null"]);
        if is_agent {
            command = agent_command(kprof(&[]), directory.path());
        }
        command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap());
        let mut process = Process::spawn(&mut command);
        let printed = || fs::read_to_string(&log).unwrap();
        // In the middle of loading, or once it runs.
        if random(4) > 0 {
            while !printed().contains(if is_agent { "serving" } else { "Recording" }) {
                assert!(process.0.try_wait().unwrap().is_none(), "{}", printed());
                sleep_ms(200);
            }
            attached += 1;
            if random(3) == 0 {
                sleep_ms(random(4000));
                process.signal(libc::SIGTERM);
                assert!(process.0.wait().unwrap().success(), "{}", printed());
                continue;
            }
        }
        sleep_ms(random(4000));
        assert!(process.0.try_wait().unwrap().is_none(), "{}", printed());
    }
    attached
}

#[test]
#[ignore = "runs in a guest with three CPUs: it is meant to find a way to crash it"]
fn two_kprofs_come_and_go_amid_churn_hotplug_and_pressure() {
    assert!(guest().is_some(), "this test changes the whole machine");
    let directory = scratch();
    let [churn, plug, pressed, lister, uploader] = ["c", "h", "m", "a", "v"].map(Cgroup::new);
    pressed.enable_controllers();
    fs::write(pressed.directories[0].join("memory.max"), "16M").unwrap();
    fs::File::create(directory.path().join("holes")).unwrap().set_len(32 << 20).unwrap();
    let paced = |script| format!("{script}; sleep 0.5");
    let load = (
        churn.repeat(&churn.directories[0], &paced(CHURN)),
        plug.repeat("/sys/devices/system/cpu".as_ref(), HOTPLUG),
        pressed.repeat(directory.path(), &paced(PRESSURE)),
        lister.repeat(directory.path(), &paced("ls -l >/dev/null 2>&1 || true")),
        uploader.repeat(directory.path(), &paced("touch 1 2 3; sync 1; flock 2 rm 1 3")),
    );

    let until = Instant::now() + Duration::from_secs(setting("KPROF_TEST_SECONDS", 20));
    let attached = std::thread::scope(|scope| {
        let both = [false, true].map(|it| scope.spawn(move || start_and_end(until, it)));
        both.map(|it| it.join().unwrap())
    });
    drop(load);
    eprintln!("record and the agent attached {attached:?} times");
    wait_until("no program is left", || aya::programs::loaded_programs().next().is_none());
}
