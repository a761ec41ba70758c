//! Stacks reach the line of code, in every language and whatever becomes of the files.

mod containers;
mod debug_files;
mod hostile;
mod languages;
mod native;
mod scripts;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const CPU_ONLY: [&str; 4] = ["--probes", "cpu", "-F", "199"];
const HOT_CHAIN: [&str; 3] = [";__libc_start_main", ";main;", "shop::hot_loop"];
/// In milliseconds: longer than any test.
const UNTIL_KILLED: &str = "600000";

fn source(name: &str) -> PathBuf {
    repository("tests/programs/stacks").join(name)
}

/// Builds hot.cc the way that distributions build, without frame pointers.
fn build_hot(output: &Path, flags: &[&str]) -> PathBuf {
    let mut compiler = Command::new("g++");
    compiler.args(["-O2", "-fomit-frame-pointer", "-Wl,--build-id"]).args(flags);
    compiler.args(cfg!(target_arch = "aarch64").then_some("-mbranch-protection=standard"));
    stdout(compiler.arg(source("hot.cc")).arg("-o").arg(output));
    output.to_owned()
}

fn shell(directory: &Path, script: &str) -> String {
    stdout(Command::new("sh").args(["-ec", script]).current_dir(directory))
}

/// Programs run far slower in a guest, and so does kprof.
fn seconds(on_host: f64) -> String {
    format!("{}ms", on_host * if guest().is_some() { 5000.0 } else { 1000.0 })
}

fn record_cpu(on_host: f64) -> Recording {
    record(&[&CPU_ONLY[..], &["-d", &seconds(on_host)]].concat())
}

#[track_caller]
fn assert_share(recording: &Recording, cgroup: &Cgroup, frames: &[&str], least: f64) {
    let share = recording.share("cpu", cgroup, frames);
    assert!(share >= least, "{share:.2} hold {frames:?}: {:#?}", recording.stacks("cpu", cgroup));
}

fn hints(recording: &Recording, cgroup: &Cgroup) -> String {
    recording.workload(&cgroup.path)["stack_quality"]["hints"].to_string()
}
