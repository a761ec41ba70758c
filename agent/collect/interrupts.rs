//! What a whole interrupt costs on this host. Hooks time only the handler, and in a virtual machine
//! the way in and out takes several times as long. So in a storm one thread of kprof interrupts
//! another, which watches the clock jump.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::thread::{
    MembarrierCommand, membarrier, sched_getaffinity, sched_getcpu, sched_setaffinity,
};

use crate::raw::RawSlice;

const ROUNDS: u32 = 200;
/// On a crowded host the two threads may never run at the same time.
const PATIENCE: Duration = Duration::from_millis(20);
const MAX_TRIES: u32 = 8;

#[derive(Default)]
pub struct InterruptCost {
    ns: Option<u64>,
    trial: Option<JoinHandle<Option<u64>>>,
    tries: u32,
}

impl InterruptCost {
    pub fn after_slice(&mut self, slice: &RawSlice) {
        let is_due = self.ns().is_none() && self.trial.is_none() && self.tries < MAX_TRIES;
        if is_due && slice.entries.iter().any(|it| it.is_call_storm(slice.time.duration_ns)) {
            self.tries += 1;
            self.trial = std::thread::Builder::new().spawn(measure).ok();
        }
    }

    pub fn ns(&mut self) -> Option<u64> {
        if let Some(trial) = self.trial.take_if(|it| it.is_finished()) {
            self.ns = trial.join().ok().flatten();
        }
        self.ns
    }
}

/// The lower quartile, as any other interrupt only adds to a round.
fn measure() -> Option<u64> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).ok()?;
    let mut elsewhere = sched_getaffinity(None).ok()?;
    elsewhere.unset(sched_getcpu());
    // Odd while the watcher awaits an interrupt, and even once it has had it.
    let turn = AtomicU32::new(0);
    let deadline = Instant::now() + PATIENCE;
    let mut jumps = std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new().spawn_scoped(scope, || {
            sched_setaffinity(None, &elsewhere).ok()?;
            (0..ROUNDS).map(|_| longest_jump(&turn, deadline)).collect::<Option<Vec<_>>>()
        });
        let watcher = watcher.ok()?;
        while !watcher.is_finished() && Instant::now() < deadline {
            if turn.load(Ordering::Acquire) % 2 == 1 {
                membarrier(MembarrierCommand::PrivateExpedited).ok()?;
                turn.fetch_add(1, Ordering::Release);
            }
        }
        watcher.join().ok()?
    })?;
    jumps.sort_unstable();
    Some(jumps[jumps.len() / 4].as_nanos() as u64)
}

/// Asks for an interrupt, and reads the clock until it is over.
fn longest_jump(turn: &AtomicU32, deadline: Instant) -> Option<Duration> {
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    let asked = turn.fetch_add(1, Ordering::AcqRel) + 1;
    while last < deadline {
        let is_over = turn.load(Ordering::Acquire) != asked;
        let now = Instant::now();
        (longest, last) = (longest.max(now - last), now);
        if is_over {
            return Some(longest);
        }
    }
    None
}
