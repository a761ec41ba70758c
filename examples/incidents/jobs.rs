//! Short jobs whose cgroups linger, and a monitor that walks them.

use std::fs;
use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use super::repeat;

/// A link to the memory cgroup that holds the workloads.
pub const PARENT: &str = "cgroups";
/// Beneath it: the runner's own cgroup, and that of each job in turn.
pub const RUNNER: &str = "runner";
pub const JOB: &str = "job";
const BACKLOG: u64 = 1000;

/// The log's page stays charged to the job's cgroup, and so keeps it from being freed.
#[inline(never)]
fn run_job(number: u64) -> io::Result<()> {
    let cgroup = |name: &str| Path::new(PARENT).join(name);
    let enter = |name: &str| fs::write(cgroup(name).join("cgroup.procs"), "0");
    fs::create_dir(cgroup(JOB))?;
    enter(JOB)?;
    fs::write(format!("job-{number}.log"), "done\n")?;
    enter(RUNNER)?;
    fs::remove_dir(cgroup(JOB))
}

/// It stops at twice its backlog, so that a long demo leaves the host no burden.
pub fn job_runner() -> io::Result<()> {
    (0..BACKLOG).try_for_each(run_job)?;
    repeat(|round| {
        sleep(Duration::from_millis(200));
        if round < BACKLOG { run_job(BACKLOG + round) } else { Ok(()) }
    })
}

#[inline(never)]
fn read_statistics(_round: u64) -> io::Result<()> {
    fs::read(Path::new(PARENT).join("memory.stat")).map(drop)
}

pub fn cgroup_monitor() -> io::Result<()> {
    repeat(read_statistics)
}
