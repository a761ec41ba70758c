//! Serves profiles, and runs the scripts of `tests/browser` against them in Chromium and Firefox.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use super::*;
use crate::agent::harness::{Agent, TOKEN};

/// `kprof view`, and its address.
fn view(files: &[&Path]) -> (Process, String) {
    let mut command = kprof(&["view", "--listen", "127.0.0.1:0"]);
    let mut server = Process::spawn(command.args(files).stdout(Stdio::piped()));
    let mut line = String::new();
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
    (server, line.split('/').nth(2).expect("kprof view did not start").to_owned())
}

fn run_in(browser: &str, script: &str, address: &str, args: &[&OsStr]) {
    let mut node = Command::new("node");
    node.arg(repository("tests/browser").join(script)).arg(format!("http://{address}/"));
    stdout(node.env("KPROF_TEST_BROWSER", browser).args(args));
}

fn run(script: &str, address: &str, args: &[&OsStr]) {
    ["chromium", "firefox-esr"].iter().for_each(|browser| run_in(browser, script, address, args));
}

#[test]
fn the_screen_and_every_export_agree_on_any_selection() {
    let (profile, directory) = (demo_profile("lock"), scratch());
    let (_server, address) = view(&[&profile]);
    let program = kprof(&[]).get_program().to_owned();
    for (browser, rounds) in [("chromium", "24"), ("firefox-esr", "4")] {
        run_in(
            browser,
            "selection.js",
            &address,
            &[&program, profile.as_os_str(), directory.path().as_os_str(), rounds.as_ref()],
        );
    }
}

#[test]
fn every_screen_is_accessible_at_any_width() {
    let (_server, address) = view(&[&demo_profile("lock")]);
    run_in("chromium", "access.js", &address, &[]);
}

#[test]
fn searches_find_what_people_paste() {
    stdout(Command::new("node").arg(repository("tests/browser/search.js")));
}

#[test]
fn the_live_view_holds_still_behind_a_proxy() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--probes", "cpu,sched"]);
    agent.await_seconds(2);
    run("still.js", &agent.address, &[TOKEN.as_ref()]);
}

#[test]
fn episodes_are_listed_and_a_new_one_comes_first_without_moving_the_reader() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--probes", "cpu,sched"]);
    let start = || {
        let cgroup = Cgroup::new("job");
        cgroup.set_cpu_quota(5000);
        (cgroup.play("hog", directory.path(), None), cgroup)
    };
    let past = [(); 5].map(|()| start());
    let count = |goes_on: bool| {
        let all = agent.json("/api/v1/episodes")["episodes"].as_array().unwrap().clone();
        all.iter().filter(|it| it["id"] == "throttled" && it["goes_on"] == goes_on).count()
    };
    wait_until("they are throttled", || count(true) == past.len());
    past.iter().for_each(|it| it.0.signal(libc::SIGSTOP));
    let later = [start(), start()];
    later.iter().for_each(|it| it.0.signal(libc::SIGSTOP));
    for (browser, (hog, _)) in ["chromium", "firefox-esr"].into_iter().zip(&later) {
        wait_until("all is over", || count(true) == 0);
        let resume = format!("kill -CONT {}", hog.0.id());
        run_in(browser, "episodes.js", &agent.address, &[TOKEN.as_ref(), resume.as_ref()]);
        hog.signal(libc::SIGSTOP);
    }
}

#[test]
fn a_finding_leads_to_the_culprits_code() {
    let (profile, directory) = (demo_profile("lock"), scratch());
    let (_server, address) = view(&[&profile]);
    run("incident.js", &address, &[directory.path().as_os_str()]);
}

#[test]
fn two_profiles_are_compared() {
    let (before, after) = (demo_profile("fadvise"), demo_profile("fadvise-fixed"));
    let directory = scratch();
    let export = directory.path().join("diff.html");
    stdout(kprof(&["diff", "-o"]).args([&export, &before, &after]));
    let (_server, address) = view(&[&before, &after]);
    run("comparison.js", &address, &[export.as_os_str()]);
}

#[test]
fn hostile_names_stay_text_in_the_browser() {
    let recording = hostile_recording();
    let exports = ["html", "svg"].map(|format| recording.file.with_extension(format));
    exports.iter().for_each(|file| _ = recording.report(&["-o", file.to_str().unwrap()]));
    let (_server, address) = view(&[&recording.file]);
    run("hostile.js", &address, &exports.each_ref().map(|file| file.as_os_str()));
}

#[test]
fn the_agents_view_asks_for_the_token_and_follows_live() {
    let directory = scratch();
    let agent = Agent::start(directory.path(), &["--probes", "cpu,sched"]);
    agent.await_seconds(2);
    run("live.js", &agent.address, &[TOKEN.as_ref(), directory.path().as_os_str()]);
    assert!(json_report(&directory.path().join("range.kprof"))["duration_ns"].as_u64() > Some(0));
}

#[test]
fn the_server_sets_a_policy_and_refuses_a_foreign_host() {
    let (mut server, address) = view(&[&repository("tests/fixtures/profile-v1.kprof")]);
    let get = |path: &str, host: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    for path in ["/", "/main.js", "/api/v1/info", "/api/v1/profile?format=ui"] {
        let answer = get(path, &address);
        assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
        assert!(answer.contains("content-security-policy: default-src 'none'"), "{answer}");
        assert!(get(path, "kprof.example").starts_with("HTTP/1.0 403"));
    }
    for query in ["format=x", "from=soon", "file=7", "cgroup=/absent"] {
        let answer = get(&format!("/api/v1/profile?{query}"), "localhost");
        assert!(answer.starts_with("HTTP/1.0 400") && answer.contains(r#"{"error":"#), "{answer}");
    }
    server.signal(libc::SIGINT);
    assert!(server.0.wait().unwrap().success());
}
