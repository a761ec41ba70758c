//! The CPU time of the threads that answer clients, which is no part of what collection costs.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

static CLOCKS: Mutex<Vec<libc::clockid_t>> = Mutex::new(Vec::new());

/// For a thread that lasts as long as the process. It then yields to collection, and to workloads.
pub fn enlist_this_thread() {
    let mut clock = 0;
    // SAFETY: the thread is this one, and the pointer is to a local.
    if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0 {
        CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(clock);
    }
    let _ = rustix::process::nice(5);
}

pub fn cpu_time() -> Duration {
    let read = |&clock: &libc::clockid_t| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a local, which a failure leaves at zero.
        unsafe { libc::clock_gettime(clock, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    CLOCKS.lock().unwrap_or_else(PoisonError::into_inner).iter().map(read).sum()
}
