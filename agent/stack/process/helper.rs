//! Runs parsers that cannot be bounded from within in a child process: kprof itself, started again.
//! There, hostile input can exhaust a memory limit, crash or hang without harm to the recording.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};

use super::procfs::LiveProcess;
use crate::stack::system::{cpu_clock, lock, read_clock};

pub fn lower_limit(resource: Resource, value: u64) -> io::Result<()> {
    let value = Some(rustix::process::getrlimit(resource).current.unwrap_or(value).min(value));
    Ok(rustix::process::setrlimit(resource, Rlimit { current: value, maximum: value })?)
}

/// The helpers that are running, and the CPU time of those that have ended.
static HELPERS: Mutex<(Vec<u32>, Duration)> = Mutex::new((Vec::new(), Duration::ZERO));

/// The CPU time of all helpers so far.
pub fn helpers_cpu() -> Duration {
    let (running, ended) = &*lock(&HELPERS);
    *ended + running.iter().map(|&pid| cpu_time(pid)).sum::<Duration>()
}

/// The memory that running helpers share with no one.
pub fn helpers_bytes() -> u64 {
    let running = lock(&HELPERS).0.clone();
    running.into_iter().filter_map(|pid| LiveProcess::find(pid)?.private_bytes()).sum()
}

/// This works until the process is reaped.
fn cpu_time(pid: u32) -> Duration {
    read_clock(cpu_clock(Some(pid)))
}

/// Killed when dropped.
pub struct Helper(Option<Child>);

impl Helper {
    pub fn spawn(
        task: &[&str],
        memory_bytes: usize,
        input: Stdio,
        output: Stdio,
    ) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("kprof").args(["stack-helper", "--memory-bytes", &memory_bytes.to_string()]);
        // Its own process group keeps Ctrl-C from it while the last stacks are still being named.
        command.args(task).process_group(0).stdin(input).stdout(output).stderr(Stdio::null());
        let child = command.spawn()?;
        lock(&HELPERS).0.push(child.id());
        Ok(Helper(Some(child)))
    }

    pub fn id(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }

    pub fn private_bytes(&self) -> Option<u64> {
        LiveProcess::find(self.id()?)?.private_bytes()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let (running, ended) = &mut *lock(&HELPERS);
            running.retain(|&pid| pid != child.id());
            *ended += cpu_time(child.id());
            // It may be stuck in the kernel, so it is reaped elsewhere.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
