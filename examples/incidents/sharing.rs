//! Programs that share a lock file, or a user's quota of tasks.

use std::fs::File;
use std::io;
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::process::{
    Resource, Rlimit, Signal, getppid, set_parent_process_death_signal, setrlimit,
};

use super::repeat;

const MOST_TASKS: u64 = 200;
const MOMENT: Duration = Duration::from_millis(2);

#[inline(never)]
fn update_rules(work: Duration) -> io::Result<()> {
    let lock = File::create("rules.lock")?;
    flock(&lock, FlockOperation::LockExclusive)?;
    sleep(work);
    Ok(())
}

pub fn rule_writer(work: Duration) -> io::Result<()> {
    repeat(|_| update_rules(work).map(|()| sleep(MOMENT)))
}

/// The user is the demo's alone, so nobody else feels its limit.
fn become_limited_user() -> io::Result<()> {
    setrlimit(Resource::Nproc, Rlimit { current: Some(MOST_TASKS), maximum: Some(MOST_TASKS) })?;
    let uid = 2_000_000_000 + getppid().map_or(0, |pid| pid.as_raw_pid() as u32);
    // SAFETY: it takes no pointers.
    if unsafe { libc::setuid(uid) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // A change of user clears this.
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

#[inline(never)]
fn start_worker(work: fn()) -> thread::JoinHandle<()> {
    loop {
        sleep(MOMENT);
        if let Ok(worker) = thread::Builder::new().stack_size(64 << 10).spawn(work) {
            return worker;
        }
    }
}

pub fn request_server() -> io::Result<()> {
    become_limited_user()?;
    repeat(|_| start_worker(|| {}).join().map_err(|_| io::Error::other("a worker failed")))
}

pub fn thread_leaker() -> io::Result<()> {
    become_limited_user()?;
    repeat(|_| {
        start_worker(|| sleep(Duration::MAX));
        Ok(())
    })
}
