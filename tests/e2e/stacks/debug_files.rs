use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::mpsc;

use super::*;

/// Leaves a stripped `app` and its `app.debug` in `directory`, and returns the build id.
fn split(directory: &Path, name: &str) -> String {
    build_hot(&directory.join("app"), &["-g", &format!("-Dshop={name}")]);
    let script = "objcopy --only-keep-debug app app.debug; strip app; \
                  readelf -n app | sed -n 's/.*Build ID: //p'";
    shell(directory, script).trim().to_owned()
}

#[test]
fn symbols_come_from_a_debug_link_a_build_id_or_gnu_debugdata() {
    let cases = [
        ("linked", "objcopy --add-gnu-debuglink=app.debug app; mkdir .debug; mv app.debug .debug"),
        (
            "embedded",
            "strip -g app.debug; xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app; rm app.debug.xz",
        ),
        (
            "indexed",
            "mkdir -p ../debug/.build-id/$HEAD; mv app.debug ../debug/.build-id/$HEAD/$TAIL.debug",
        ),
    ];
    assert!(Path::new("/usr/lib/debug").is_dir(), "this test needs libc6-dbg");
    let directory = scratch();
    let running = cases.map(|(name, script)| {
        let home = directory.path().join(name);
        fs::create_dir(&home).unwrap();
        let id = split(&home, name);
        shell(&home, &format!("HEAD={} TAIL={}; {script}", &id[..2], &id[2..]));
        let cgroup = Cgroup::new(name);
        // Only the program's own mount namespace has the debug directory.
        let script = format!(
            "mount -t tmpfs none /usr/lib/debug; cp -r ../debug/. /usr/lib/debug || true; exec ./app spin {UNTIL_KILLED}"
        );
        let mut command = cgroup.command("unshare");
        command.args(["--mount", "sh", "-ec", &script]).current_dir(home).stderr(Stdio::null());
        (started(&mut command), cgroup, name)
    });
    let recording = record_cpu(1.5);
    for (_, cgroup, name) in &running {
        assert_share(&recording, cgroup, &[&format!(";main;{name}::hot_loop")], 0.95);
    }
}

/// Serves one file as debuginfod does, and reports each path that is asked for.
fn debuginfod(id: &str, file: Vec<u8>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (served, (report, requests)) = (format!("/buildid/{id}/debuginfo"), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = request.first().and_then(|line| line.split(' ').nth(1)) else {
                continue;
            };
            let (status, body) =
                if path == served { ("200 OK", &file[..]) } else { ("404 Not Found", &[][..]) };
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
            let _ = report.send(path.to_owned());
        }
    });
    (url, requests)
}

#[test]
fn debuginfod_is_asked_once_and_a_wrong_file_is_refused() {
    let (directory, other) = (scratch(), scratch());
    let id = split(directory.path(), "shop");
    split(other.path(), "impostor");
    let debug_file = |directory: &Path| fs::read(directory.join("app.debug")).unwrap();
    let (liar, _) = debuginfod(&id, debug_file(other.path()));
    let (honest, requests) = debuginfod(&id, debug_file(directory.path()));
    let cgroup = Cgroup::new("stripped");
    let _running =
        started(cgroup.command(directory.path().join("app")).args(["spin", UNTIL_KILLED]));
    for _ in 0..2 {
        let mut launcher = kprof(&[]);
        launcher.env("DEBUGINFOD_URLS", format!("{liar} {honest}")).env("NO_PROXY", "127.0.0.1");
        launcher.env("XDG_CACHE_HOME", other.path());
        let recording =
            Recorder::start_with(launcher, &["--probes", "cpu", "-d", &seconds(1.0)]).wait();
        assert_share(&recording, &cgroup, &[";main;shop::hot_loop", "shop::mix"], 0.9);
    }
    assert_eq!(requests.try_iter().filter(|path| path.contains(&id)).count(), 1);
}
