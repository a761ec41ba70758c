//! Pauses a cgroup for a spell. A guard process of its own freezes and thaws, so a kprof that is
//! killed or stopped leaves nothing frozen. Should the guard fail, kprof thaws.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, flock};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// `pkill kprof` must miss it.
const GUARD_NAME: &std::ffi::CStr = c"thaw-guard";
/// The guard thaws this much before the spell's end, as it may wake late.
pub const MARGIN: Duration = Duration::from_millis(5);
/// How late the guard's answer may be before kprof thaws by itself.
const GRACE: Duration = Duration::from_millis(300);
const START: Duration = Duration::from_secs(20);

/// Whether a cgroup is frozen, by its own setting or an ancestor's.
pub fn is_frozen(directory: &Path) -> bool {
    let says = |file: &str, words: &str| {
        fs::read_to_string(directory.join(file)).is_ok_and(|it| it.contains(words))
    };
    says("cgroup.freeze", "1") || says("cgroup.events", "frozen 1") || says("freezer.state", "FR")
}

struct Switch {
    file: File,
    is_v1: bool,
}

impl Switch {
    fn set(&self, frozen: bool) -> io::Result<()> {
        let words = if self.is_v1 { ["THAWED", "FROZEN"] } else { ["0", "1"] };
        self.file.write_all_at(words[usize::from(frozen)].as_bytes(), 0)
    }
}

pub struct Freezer {
    switch: Switch,
    directory: PathBuf,
    guard: Child,
    channel: UnixStream,
    /// By when the guard must have thawed, during a spell.
    due: Option<Instant>,
}

impl Freezer {
    pub fn start(path: &Path) -> Result<Freezer> {
        let file = File::options().write(true).open(path).with_context(|| {
            format!("cannot write {}; it takes root and a writable cgroup mount", path.display())
        })?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)
            .context("another kprof confirm is pausing this suspect; wait for it to end")?;
        let (channel, guards_end) = UnixStream::pair()?;
        let is_v1 = path.ends_with("freezer.state");
        let guard = Command::new("/proc/self/exe")
            .arg0(GUARD_NAME.to_string_lossy().as_ref())
            .arg("thaw-guard")
            .args(is_v1.then_some("--v1"))
            .stdin(OwnedFd::from(guards_end))
            .stdout(file.try_clone()?)
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the process that thaws")?;
        let (switch, directory) = (Switch { file, is_v1 }, path.with_file_name(""));
        let mut freezer = Freezer { switch, directory, guard, channel, due: None };
        freezer.await_answer(Instant::now() + START)?;
        Ok(freezer)
    }

    /// Returns once the spell has begun.
    pub fn pause(&mut self, spell: Duration) -> Result<()> {
        if is_frozen(&self.directory) {
            bail!("something else has frozen the suspect, and it is left so; try again later");
        }
        let due = *self.due.insert(Instant::now() + spell + GRACE);
        // A guard that has gone gives no answer either.
        let _ = self.channel.write_all(&(spell.as_micros() as u64).to_ne_bytes());
        self.await_answer(due)
    }

    pub fn await_thaw(&mut self) -> Result<()> {
        self.due.map_or(Ok(()), |due| self.await_answer(due))?;
        self.due = None;
        Ok(())
    }

    fn await_answer(&mut self, due: Instant) -> Result<()> {
        self.channel.set_read_timeout(Some(due.duration_since(Instant::now()).max(MARGIN)))?;
        self.channel.read_exact(&mut [0]).map_err(|_| {
            anyhow::anyhow!(
                "the suspect has gone, or the process that pauses it has; nothing is left paused"
            )
        })
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        let _ = self.guard.kill();
        // Before the wait too, which a guard that is itself frozen would make long.
        let thaw = |switch: &Switch| self.due.map(|_| switch.set(false));
        thaw(&self.switch);
        let _ = self.guard.wait();
        thaw(&self.switch);
    }
}

#[derive(clap::Args)]
pub struct GuardArgs {
    #[arg(long)]
    v1: bool,
}

/// Its input is kprof's socket, and its output the freezer's file.
pub fn run_guard(GuardArgs { v1 }: GuardArgs) -> Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(GUARD_NAME)?;
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
    }
    // These only make a late thaw less likely, and a container may forbid them.
    let _ = rustix::process::setpriority_process(None, -20);
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let switch = Switch { file: io::stdout().as_fd().try_clone_to_owned()?.into(), is_v1: v1 };
    loop {
        let mut micros = [0; 8];
        channel.write_all(&[0])?;
        channel.read_exact(&mut micros)?;
        let end = Instant::now() + Duration::from_micros(u64::from_ne_bytes(micros)) - MARGIN;
        let begun = switch.set(true).and_then(|()| channel.write_all(&[0]));
        std::thread::sleep(end.duration_since(Instant::now()));
        switch.set(false)?;
        begun?;
    }
}
