//! Runs parsers that cannot be bounded from within in a child process: kprof itself, started again.
//! There, hostile input can exhaust a memory limit, crash or hang without harm to the recording.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, Signal};

use super::interpreter::Language;
use super::{dwarf, poller};

#[derive(clap::Args)]
pub struct HelperArgs {
    #[arg(long)]
    memory_bytes: u64,
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    Dwarf {
        #[arg(long)]
        follow_links: bool,
    },
    Poll {
        language: Language,
        pid: i32,
        hertz: u32,
    },
}

pub fn run_helper(args: HelperArgs) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"kprof-helper")?;
    lower_limit(Resource::Core, 0)?;
    lower_limit(Resource::Data, args.memory_bytes)?;
    match args.task {
        Task::Dwarf { follow_links } => dwarf::serve(follow_links),
        Task::Poll { language, pid, hertz } => poller::serve(language, pid, hertz),
    }
}

pub fn lower_limit(resource: Resource, value: u64) -> io::Result<()> {
    let value = Some(rustix::process::getrlimit(resource).current.unwrap_or(value).min(value));
    Ok(rustix::process::setrlimit(resource, Rlimit { current: value, maximum: value })?)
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
        Ok(Helper(Some(command.spawn()?)))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            // It may be stuck in the kernel, so it is reaped elsewhere.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
