//! What a neighbour leaves behind, with stock programs, against what each victim counted itself.

mod hooks;
mod space;

use std::path::Path;

use crate::support::*;

/// Repeats `step` and counts those that fail. On SIGUSR1 it prints both counts since the last.
fn repeating(cgroup: &Cgroup, directory: &Path, step: &str, pause: f64) -> Process {
    let script = format!(
        "import os, signal, time
done = failed = 0
def tell(*_):
    global done, failed
    print(done, failed, flush=True); done = failed = 0
signal.signal(signal.SIGUSR1, tell)
def serve_request(n):
    {step}
print(flush=True)
for n in range(1 << 60):
    try: serve_request(n); done += 1
    except OSError: failed += 1
    if {pause}: time.sleep({pause})"
    );
    started(on_cpu(cgroup.command("python3"), 0).args(["-c", &script]).current_dir(directory))
}

fn counts(victim: &mut Process) -> [f64; 2] {
    victim.signal(libc::SIGUSR1);
    let mut line = String::new();
    let mut out = std::io::BufReader::with_capacity(1, victim.0.stdout.as_mut().unwrap());
    std::io::BufRead::read_line(&mut out, &mut line).unwrap();
    let mut numbers = line.split_whitespace().map(|it| it.parse().unwrap());
    [(); 2].map(|()| numbers.next().unwrap())
}

fn run(cgroup: &Cgroup, directory: &Path, script: &str) {
    stdout(cgroup.command("sh").args(["-c", script]).current_dir(directory));
}
