//! What the end-to-end tests share.

mod cgroup;
mod disk;
mod oci;
mod recording;
mod servers;
mod workloads;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub use cgroup::*;
pub use disk::*;
pub use oci::*;
pub use recording::*;
pub use servers::*;
pub use workloads::*;

pub const KPROF: &str = env!("CARGO_BIN_EXE_kprof");

/// The first quartile, the median and the third quartile.
pub fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

pub fn kprof(args: &[&str]) -> Command {
    let mut command = Command::new(KPROF);
    command.args(args);
    command
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The kernel series, such as `6.1`, when the tests run in a guest.
pub fn guest() -> Option<String> {
    std::env::var("KPROF_TEST_GUEST").ok()
}

pub fn kernel_is_before(version: [u32; 2]) -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    release.split(['.', '-']).take(2).map(|part| part.trim().parse::<u32>().unwrap()).lt(version)
}

pub fn expects_fentry() -> bool {
    guest().is_some() && !(cfg!(target_arch = "aarch64") && kernel_is_before([6, 4]))
}

/// A fresh directory on a real disk.
pub fn scratch() -> tempfile::TempDir {
    let parent = std::env::var("KPROF_TEST_DISK").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    std::fs::create_dir_all(&parent).unwrap();
    tempfile::Builder::new().prefix("kprof-").tempdir_in(parent).unwrap()
}

/// Runs a command that must succeed, and returns what it printed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Runs a command that must exit with `code` and no panic, and returns its message.
pub fn refusal(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?}: {message}");
    assert!(!message.contains("panicked"), "{message}");
    message
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(if guest().is_some() { 180 } else { 60 });
    while !done() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A child that is killed when the test ends, however it ends.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Process(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: kill takes no pointers, and the id is that of our own unreaped child.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn host_offers_ssbd() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.contains("Speculation_Store_Bypass:\tthread vulnerable")
}

/// Says so if this kernel cannot turn SSBD on for one process.
pub fn skipped_for_want_of_ssbd() -> bool {
    if host_offers_ssbd() {
        return false;
    }
    let state =
        std::fs::read_to_string("/sys/devices/system/cpu/vulnerabilities/spec_store_bypass");
    // Written directly, since the test harness hides what passing tests print.
    let note =
        format!("skipped: this kernel has no per-process SSBD; spec_store_bypass is {state:?}\n");
    std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    true
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

pub fn sleep_seconds(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

/// Runs a script that changes the whole machine.
pub fn in_guest(script: &str) {
    assert!(guest().is_some(), "this test changes the whole machine");
    stdout(Command::new("sh").args(["-ec", script]));
}
