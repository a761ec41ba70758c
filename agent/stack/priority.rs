//! Symbols are read at idle priority, until something has to wait for them.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities, gettid};

use super::system::{cpu_clock, lock, read_clock};

struct Pace {
    idler: Option<Idler>,
    is_hurried: bool,
    time_yielded: Duration,
}

/// The thread or helper that is at idle priority now.
struct Idler {
    id: i32,
    clock: libc::clockid_t,
    since: (Instant, Duration),
}

static PACE: Mutex<Pace> =
    Mutex::new(Pace { idler: None, is_hurried: false, time_yielded: Duration::ZERO });

/// Anyone may go idle, but only some may come back.
static MAY_IDLE: LazyLock<bool> = LazyLock::new(|| {
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);
    // SAFETY: it takes no pointers.
    let is_usual = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER;
    is_usual
        && (capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_NICE))
            || getrlimit(Resource::Nice).current.is_none_or(|limit| limit as i32 >= 20 - nice))
});

fn set_policy(id: i32, policy: i32) {
    // SAFETY: the parameters are initialised, and outlive the call.
    unsafe { libc::sched_setscheduler(id, policy, &libc::sched_param { sched_priority: 0 }) };
}

fn restore(pace: &mut Pace) {
    if let Some(Idler { id, clock, since: (began, ran) }) = pace.idler.take() {
        set_policy(id, libc::SCHED_OTHER);
        pace.time_yielded += began.elapsed().saturating_sub(read_clock(clock).saturating_sub(ran));
    }
}

/// Ends the idling, a panic's too.
pub struct Idling(());

impl Drop for Idling {
    fn drop(&mut self) {
        restore(&mut lock(&PACE));
    }
}

/// For a child that is not reaped yet, or with `None` this thread.
#[must_use]
pub fn idle(child: Option<u32>) -> Idling {
    let id = child.map_or(gettid().as_raw_nonzero().get(), |pid| pid as i32);
    let mut pace = lock(&PACE);
    if *MAY_IDLE && !pace.is_hurried {
        let clock = cpu_clock(child);
        pace.idler = Some(Idler { id, clock, since: (Instant::now(), read_clock(clock)) });
        set_policy(id, libc::SCHED_IDLE);
    }
    Idling(())
}

pub fn hurry() {
    let mut pace = lock(&PACE);
    pace.is_hurried = true;
    restore(&mut pace);
}

/// All work is done for now.
pub fn calm() {
    lock(&PACE).is_hurried = false;
}

/// In all, the time at idle priority for which it did not run.
pub fn time_yielded() -> Duration {
    lock(&PACE).time_yielded
}
