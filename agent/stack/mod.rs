//! Unwinding and symbols.
//!
//! BPF programs ask for a stack with `bpf_perf_event_output`, and perf copies it into a ring. Two
//! threads take it from there. The [`tracker`] empties the rings, follows address spaces and opens
//! files while their processes live. The [`resolver`] does what may be slow: unwinding and naming.

// Each of these depends only on those before it.
mod system;

mod priority;

mod limits;

mod batch;
mod binary;

mod process;
mod unwind;

mod perf;

mod symbols;

mod script;

mod helper_command;
mod resolver;

mod tracker;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use batch::Shared;
pub use batch::{Batch, Capture};
pub use helper_command::{HelperArgs, run_helper};
use limits::Limits;
use perf::ring::Ring;
pub use process::helper::{helpers_bytes, helpers_cpu};
use resolver::{Job, Resolver};
pub use script::layout::FrameLayout;
pub use script::walked::ScriptWalker;
use system::lock;
use tracker::{Request, Tracker};

const HURRY_AFTER: Duration = Duration::from_millis(50);

pub struct Config {
    /// Always-on use: smaller buffers and caches.
    pub continuous: bool,
    pub arguments: bool,
}

/// The threads end when this is dropped. They are not joined: one may be stuck on a hostile file.
pub struct Stacks {
    limits: Limits,
    events: BTreeMap<u32, [Arc<OwnedFd>; 2]>,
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
        let tracker = Tracker::spawn(limits, config.arguments, jobs.clone(), shared.clone())
            .context("cannot start the thread that reads stacks")?;
        tracker.send(Request::MeetInterpreters);
        Ok(Stacks { limits, events: BTreeMap::new(), tracker, jobs, shared })
    }

    pub fn walk_scripts_with(&self, walker: ScriptWalker) {
        let _ = self.jobs.send(vec![Job::ScriptWalker(walker)]);
    }

    /// The events for this CPU's slots in BPF perf event arrays, with user space and without. They
    /// replace earlier ones.
    pub fn open_cpu(&mut self, cpu: u32) -> Result<[BorrowedFd<'_>; 2]> {
        let ring = Ring::open(cpu, self.limits.ring_bytes)
            .with_context(|| format!("cannot open the stack buffer of CPU {cpu}"))?;
        self.events.insert(cpu, [ring.event.clone(), ring.kernel_event.clone()]);
        self.tracker.send(Request::Read(cpu, ring));
        Ok(self.events[&cpu].each_ref().map(AsFd::as_fd))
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
        let asked = Instant::now();
        while wait.recv_timeout(HURRY_AFTER) == Err(mpsc::RecvTimeoutError::Timeout) {
            priority::hurry();
            if asked.elapsed() >= patience {
                if is_final {
                    self.shared.count_dropped("stack_naming_timeouts", 1);
                }
                break;
            }
        }
        let mut batch = lock(&self.shared.batch);
        let kernel_names_missing = batch.kernel_names_missing.clone();
        std::mem::replace(&mut batch, Batch { kernel_names_missing, ..Batch::default() })
    }
}
