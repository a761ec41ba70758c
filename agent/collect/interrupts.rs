//! What a whole interrupt costs on this host. Hooks time only the handler, and in a virtual machine
//! the way in and out takes several times as long. So in a storm one thread of kprof interrupts
//! another, which watches the clock jump.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, MembarrierCommand, membarrier, sched_getcpu, sched_setaffinity};

use crate::raw::RawSlice;

const ROUNDS: usize = 64;
/// On a crowded host the two threads may never run at the same time.
const PATIENCE: Duration = Duration::from_millis(20);
const TRIES: usize = 12;
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

pub struct InterruptCost {
    /// Until the trial takes them.
    cpus: Option<CpuSet>,
    ns: Option<u64>,
    trial: Option<JoinHandle<Option<u64>>>,
}

impl InterruptCost {
    pub fn new(cpus: CpuSet) -> Self {
        InterruptCost { cpus: Some(cpus), ns: None, trial: None }
    }

    pub fn after_slice(&mut self, slice: &RawSlice) {
        let has_storm = || slice.entries.iter().any(|it| it.is_call_storm(slice.time.duration_ns));
        if let Some(cpus) = self.cpus.take_if(|cpus| cpus.count() > 1 && has_storm()) {
            let one_try = move |_| {
                thread::sleep(BETWEEN_TRIES);
                measure(cpus)
            };
            self.trial = thread::Builder::new().spawn(move || (0..TRIES).find_map(one_try)).ok();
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
fn measure(mut elsewhere: CpuSet) -> Option<u64> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).ok()?;
    let cpu = Some(sched_getcpu()).filter(|&cpu| cpu < CpuSet::MAX_CPU)?;
    let mut here = CpuSet::new();
    here.set(cpu);
    elsewhere.unset(cpu);
    sched_setaffinity(None, &here).ok()?;
    // Odd while the watcher awaits an interrupt, and even once it has had it.
    let (turn, sender) = (AtomicU32::new(0), thread::current());
    let watch = || {
        let moved = sched_setaffinity(None, &elsewhere);
        sender.unpark();
        let deadline = moved.map(|()| Instant::now() + PATIENCE).ok()?;
        (0..ROUNDS).map(|_| longest_jump(&turn, deadline)).collect::<Option<Vec<_>>>()
    };
    let mut jumps = thread::scope(|scope| {
        let watcher = thread::Builder::new().spawn_scoped(scope, watch).ok()?;
        thread::park();
        let deadline = Instant::now() + PATIENCE;
        while !watcher.is_finished() && Instant::now() < deadline {
            if turn.load(Ordering::Acquire) % 2 == 1 {
                membarrier(MembarrierCommand::PrivateExpedited).ok()?;
                turn.fetch_add(1, Ordering::Release);
            }
        }
        watcher.join().ok()?
    })?;
    jumps.sort_unstable();
    Some(jumps[ROUNDS / 4].as_nanos() as u64)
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
