//! Unwinding and symbols.
//!
//! BPF programs ask for a stack with `bpf_perf_event_output`, and perf copies it into a ring. Two
//! threads take it from there. The [`tracker`] empties the rings, follows address spaces and opens
//! files while their processes live. The [`resolver`] does what may be slow: unwinding and naming.

mod address_space;
mod binaries;
mod call_frames;
mod debuginfod;
mod dwarf;
mod elf;
mod go;
mod helper;
mod inspect;
mod interpreter;
mod kernel;
mod limits;
mod perf_map;
mod poller;
mod procfs;
mod record;
mod resolver;
mod ring;
mod sites;
mod symbol_table;
mod tables;
mod tracker;
mod unwind;
mod watchdog;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use anyhow::{Context, Result};

use crate::profile::Frame;
pub use helper::{HelperArgs, helpers_bytes, helpers_cpu, run_helper};
use limits::Limits;
use resolver::{Job, Resolver};
use ring::Ring;
use tracker::{Request, Tracker};

pub struct Config {
    /// Always-on use: smaller buffers and caches.
    pub continuous: bool,
}

#[derive(Default)]
pub struct Batch {
    pub captures: Vec<Capture>,
    pub dropped: BTreeMap<String, u64>,
    /// Why kernel frames have no names, if they have none.
    pub kernel_names_missing: Option<String>,
}

pub struct Capture {
    /// As the BPF program gave it, and perhaps some padding.
    pub tag: Vec<u8>,
    /// Root first, user then kernel. An incomplete stack begins with a `[truncated]` marker.
    pub frames: Arc<[Frame]>,
    pub complete: bool,
    /// What would improve this stack.
    pub hints: Vec<Arc<str>>,
}

/// The first word of a tag.
#[derive(Clone, Copy)]
struct Flags(u32);

impl Flags {
    fn of(tag: &[u8]) -> Self {
        Flags(tag.first_chunk().map_or(0, |word| u32::from_ne_bytes(*word)))
    }

    fn is_cpu_sample(self) -> bool {
        self.0 & 1 != 0
    }

    /// Not so for an interrupt that works on someone else's behalf.
    fn wants_user_frames(self) -> bool {
        self.0 & 2 == 0
    }
}

#[derive(Default)]
struct Shared {
    batch: Mutex<Batch>,
    /// Bytes of samples on their way to the resolver.
    backlog: AtomicUsize,
}

impl Shared {
    fn count_dropped(&self, cause: &str, count: u64) {
        *lock(&self.batch).dropped.entry(cause.to_owned()).or_default() += count;
    }

    fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }
}

/// What these locks guard stays consistent if a holder panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The clock of perf's records.
fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The threads end when this is dropped. They are not joined: one may be stuck on a hostile file.
pub struct Stacks {
    limits: Limits,
    events: BTreeMap<u32, Arc<OwnedFd>>,
    tracker: tracker::Handle,
    jobs: mpsc::Sender<Vec<Job>>,
    shared: Arc<Shared>,
}

impl Stacks {
    pub fn start(config: &Config) -> Result<Stacks> {
        let limits = Limits::new(config.continuous);
        let shared = Arc::new(Shared::default());
        let (jobs, inbox) = mpsc::channel();
        let output = shared.clone();
        thread::Builder::new()
            .name("kprof-symbols".into())
            .spawn(move || Resolver::new(limits, output).run(&inbox))
            .context("cannot start the thread that names stacks")?;
        let tracker = Tracker::spawn(limits, jobs.clone(), shared.clone())
            .context("cannot start the thread that reads stacks")?;
        Ok(Stacks { limits, events: BTreeMap::new(), tracker, jobs, shared })
    }

    /// The event for this CPU's slot in a BPF perf event array. It replaces an earlier one.
    pub fn open_cpu(&mut self, cpu: u32) -> Result<BorrowedFd<'_>> {
        let ring = Ring::open(cpu, self.limits.ring_bytes)
            .with_context(|| format!("cannot open the stack buffer of CPU {cpu}"))?;
        self.events.insert(cpu, ring.event.clone());
        self.tracker.send(Request::Read(cpu, ring));
        Ok(self.events[&cpu].as_fd())
    }

    /// Names a kernel-only stack, which comes back as a capture.
    pub fn submit_kernel_stack(&self, tag: Vec<u8>, leaf_first: Vec<u64>) {
        let _ = self.jobs.send(vec![Job::KernelStack { tag, leaf_first }]);
    }

    /// Everything since the last call. What is not ready after a bounded wait comes with the next.
    pub fn take(&mut self, is_final: bool) -> Batch {
        let patience = if is_final { self.limits.final_wait } else { self.limits.take_wait };
        let (done, wait) = mpsc::channel();
        self.tracker.send(Request::Flush(done));
        if wait.recv_timeout(patience).is_err() && is_final {
            self.shared.count_dropped("stack_naming_timeouts", 1);
        }
        let mut batch = lock(&self.shared.batch);
        let kernel_names_missing = batch.kernel_names_missing.clone();
        std::mem::replace(&mut batch, Batch { kernel_names_missing, ..Batch::default() })
    }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(6);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
