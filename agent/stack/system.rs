//! Locks and clocks, as every part here uses them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// What these locks guard stays consistent if a holder panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The clock of perf's records.
pub fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Of a child that is not reaped yet, or with `None` of this thread. Any thread may read it.
pub fn cpu_clock(child: Option<u32>) -> libc::clockid_t {
    let mut clock = libc::CLOCK_THREAD_CPUTIME_ID;
    // SAFETY: both calls only write to the local that they are given.
    unsafe {
        match child {
            Some(pid) => libc::clock_getcpuclockid(pid as i32, &mut clock),
            None => libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock),
        }
    };
    clock
}

pub fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes to the local that it is given.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
