//! One actor's process, in its cgroup and on its CPU.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::incidents::Actor;

pub struct Player {
    child: Child,
    counts: BufReader<ChildStdout>,
}

/// How far an actor had got at one moment.
#[derive(Clone, Copy)]
pub struct Progress {
    pub at: Instant,
    pub operations: u64,
}

impl Player {
    /// Returns once the actor is ready.
    pub fn start(
        actor: Actor,
        (directory, in_gvisor): (&Path, bool),
        cgroups: &[PathBuf],
        cpus: &[usize],
    ) -> Result<Player> {
        let open = |cgroup: &PathBuf| File::options().write(true).open(cgroup.join("cgroup.procs"));
        let memberships: Vec<File> = cgroups.iter().map(open).collect::<Result<_, _>>()?;
        let mut affinity = CpuSet::new();
        cpus.iter().for_each(|&cpu| affinity.set(cpu));
        let enter = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            memberships.iter().try_for_each(|mut file| file.write_all(b"0"))?;
            Ok(sched_setaffinity(None, &affinity)?)
        };
        let name = actor.to_possible_value().context("the actor has no name")?;
        let kprof = std::env::current_exe()?;
        let mut command = Command::new(if in_gvisor { Path::new("runsc") } else { &kprof });
        if in_gvisor {
            command.args(["--network=none", "--ignore-cgroups", "--root"]);
            command.arg(directory.join("runsc")).arg("do").arg(&kprof);
        }
        command.args(["demo-actor", name.get_name()]).arg(directory);
        // In a group of its own, it does not see Ctrl-C, and the demo ends it in good order.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes only system calls, which is safe between fork and exec.
        unsafe { command.pre_exec(enter) };
        let mut child = command.spawn().context(if in_gvisor {
            "this scenario cannot run here: it takes gVisor's runsc; kprof demo --list shows the others"
        } else {
            "cannot start a workload in its cgroup"
        })?;
        let counts = BufReader::new(child.stdout.take().context("the actor has no output")?);
        let mut player = Player { child, counts };
        player.read_count()?;
        Ok(player)
    }

    pub fn progress(&mut self) -> Result<Progress> {
        kill_process(Pid::from_child(&self.child), Signal::USR1)?;
        self.read_count()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if self.child.try_wait()?.is_some() { self.read_count().map(drop) } else { Ok(()) }
    }

    pub fn was_killed(&mut self) -> bool {
        self.child.try_wait().ok().flatten().and_then(|it| it.signal()) == Some(libc::SIGKILL)
    }

    fn read_count(&mut self) -> Result<Progress> {
        let mut line = String::new();
        self.counts.read_line(&mut line)?;
        if let Ok(operations) = line.trim().parse() {
            return Ok(Progress { at: Instant::now(), operations });
        }
        let mut complaint = String::new();
        if let Some(mut errors) = self.child.stderr.take() {
            errors.read_to_string(&mut complaint)?;
        }
        if complaint.is_empty() {
            complaint = format!("a workload ended with {}", self.child.wait()?);
        }
        let complaint = complaint.trim().trim_start_matches("kprof: ");
        bail!("this scenario cannot run here: {complaint}; kprof demo --list shows the others")
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
