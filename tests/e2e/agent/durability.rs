use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::harness::*;
use crate::support::*;

const ONE_PROBE: [&str; 2] = ["--probes", "cpu"];

#[test]
fn every_finished_window_survives_twenty_kills() {
    let directory = scratch();
    let mut seed = 1u64;
    let mut random_pause = |limit_ms: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        std::thread::sleep(Duration::from_millis((seed >> 33) % limit_ms));
    };
    let mut seen: Option<(String, Vec<u8>)> = None;
    for round in 0..=20 {
        let agent = Agent::start(directory.path(), &ONE_PROBE);
        if let Some((path, stacks)) = &seen {
            assert_eq!(agent.get(path).body, *stacks, "after kill {round}");
        }
        assert_eq!(agent.metric("kprof_store_damaged_total"), Some(0.0));
        if round == 20 {
            assert!(agent.recorded_ns() > 6_000_000_000);
            break;
        }
        // Every other kill falls as a window is being written, or just after.
        if round % 2 == 0 {
            let stored = agent.metric("kprof_windows_total");
            while agent.metric("kprof_windows_total") == stored {}
            random_pause(3);
        } else {
            random_pause(1500);
        }
        if let Some(newest) = agent.json("/api/v1/info")["newest_unix"].as_u64() {
            // The next window begins within the last second, so the range ends before that.
            let path = format!("/api/v1/profile?format=json&from=0&to={}", newest - 1);
            let answer = agent.get(&path);
            seen = (answer.status == 200).then_some((path, answer.body));
        }
        let recorded_ns = agent.recorded_ns();
        drop(agent);

        // And one more while it starts and recovers.
        let mut starting = agent_command(kprof(&[]), directory.path());
        let starting = Process::spawn(starting.args(ONE_PROBE).stderr(Stdio::null()));
        random_pause(15);
        drop(starting);
        assert!(stored_ns(directory.path()) >= recorded_ns);
    }
}

/// From a copy, so that the agent itself has to recover the log.
fn stored_ns(directory: &std::path::Path) -> u64 {
    let copy = scratch();
    stdout(Command::new("cp").arg("-rT").arg(directory.join("data")).arg(copy.path()));
    let database = rusqlite::Connection::open(copy.path().join("history.db")).unwrap();
    let verdict: String =
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
    assert_eq!(verdict, "ok");
    let sql = "SELECT coalesce(max(recorded_ns), 0) FROM spans";
    database.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as u64
}

#[test]
fn on_a_full_disk_it_serves_says_so_and_recovers() {
    let directory = scratch();
    let data = directory.path().join("data");
    fs::create_dir(&data).unwrap();
    // The small disk exists only in the mount namespace that this process holds.
    let mount = r#"mount -t tmpfs -o size=2m small "$0" && touch "$0/ready" && exec sleep 600"#;
    let holder =
        Process::spawn(Command::new("unshare").args(["--mount", "sh", "-c", mount]).arg(&data));
    let disk = format!("/proc/{}/root{}", holder.0.id(), data.display());
    wait_until("the disk is mounted", || fs::exists(format!("{disk}/ready")).unwrap());
    let start = || {
        let mut launcher = Command::new("nsenter");
        launcher.args(["--mount", "--target", &holder.0.id().to_string(), KPROF]);
        Agent::spawn(agent_command(launcher, directory.path()).args(ONE_PROBE), directory.path())
    };
    let filler = format!("{disk}/filler");
    let fill = || assert!(fs::File::create(&filler).unwrap().write_all(&vec![1; 4 << 20]).is_err());
    let outlast = |agent: Agent| {
        wait_until("it notices", || agent.metric("kprof_store_writable") == Some(0.0));
        agent.await_seconds(1);
        assert!(agent.json("/readyz")["warning"].as_str().unwrap().contains("disk full"));
        assert!(agent.log().contains("cannot write history"), "{}", agent.log());
        fs::remove_file(&filler).unwrap();
        wait_until("it recovers", || agent.metric("kprof_store_writable") == Some(1.0));
        assert_eq!(agent.metric("kprof_store_unsaved_windows"), Some(0.0));
        assert_eq!(agent.metric("kprof_store_damaged_total"), Some(0.0));
        let recorded_ns = agent.recorded_ns();
        agent.stop();
        recorded_ns
    };

    // Full before there is a database, then while running, then at a restart.
    fill();
    let first_ns = outlast(start());
    let agent = start();
    assert!(agent.recorded_ns() >= first_ns);
    fill();
    let second_ns = outlast(agent);
    fill();
    let agent = start();
    assert!(agent.recorded_ns() >= second_ns);
    outlast(agent);
}

#[test]
fn a_damaged_database_is_kept_and_a_second_agent_is_refused() {
    let directory = scratch();
    let data = directory.path().join("data");
    fs::create_dir(&data).unwrap();
    let garbage = "not a database ".repeat(1000);
    fs::write(data.join("history.db"), &garbage).unwrap();
    let agent = Agent::start(directory.path(), &ONE_PROBE);
    assert_eq!(fs::read_to_string(data.join("history.db.damaged-1")).unwrap(), garbage);
    assert!(agent.log().contains("history.db.damaged-1"));

    let message = refusal(&mut agent_command(kprof(&[]), directory.path()), 1);
    assert!(message.contains("another kprof agent"), "{message}");
    agent.await_seconds(1);
}
