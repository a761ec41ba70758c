//! Turns samples into captures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::batch::{Capture, Draft, Shared};
use super::limits::Limits;
use super::perf::record::{Flags, KernelCode, Sample};
use super::priority;
use super::process::address_space::AddressSpace;
use super::script::interpreter::Interpreters;
use super::script::machines::Machines;
use super::script::walked::{Outcome, ScriptWalker, Scripts};
use super::symbols::kernel::Kernel;
use super::symbols::sites::Sites;
use super::system::lock;
use super::unwind::walker::{End, Live, Site, Walk, Walker};
use crate::profile::{Frame, FrameKind};

pub enum Job {
    Sample {
        sample: Sample,
        space: Option<Arc<AddressSpace>>,
    },
    KernelStack {
        tag: Vec<u8>,
        leaf_first: Vec<u64>,
    },
    KernelCode(KernelCode),
    ScriptWalker(ScriptWalker),
    /// A process that may run a script, before any stack of it is taken.
    Meet {
        pid: u32,
        space: Arc<AddressSpace>,
    },
    Flush(mpsc::Sender<()>),
}

pub struct Resolver {
    limits: Limits,
    shared: Arc<Shared>,
    kernel: Kernel,
    sites: Sites,
    walker: Walker,
    scripts: Scripts,
    machines: Machines,
    interpreters: Interpreters,
}

impl Resolver {
    pub fn new(limits: Limits, shared: Arc<Shared>) -> Self {
        let kernel = Kernel::load();
        lock(&shared.batch).kernel_names_missing = kernel.why_names_are_missing();
        Resolver {
            limits,
            shared,
            kernel,
            sites: Sites::new(limits),
            walker: Walker::default(),
            scripts: Scripts::new(limits),
            machines: Machines::new(limits),
            interpreters: Interpreters::new(limits),
        }
    }

    pub fn run(mut self, inbox: &mpsc::Receiver<Vec<Job>>) {
        loop {
            let received = inbox.try_recv().or_else(|_| {
                priority::calm();
                inbox.recv_timeout(Duration::from_secs(1))
            });
            let jobs = match received {
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                received => received.unwrap_or_default(),
            };
            self.kernel.follow_modules();
            for job in jobs {
                // A parser that panics over a hostile file costs one stack, not all that follow.
                if catch_unwind(AssertUnwindSafe(|| self.work(job))).is_err() {
                    self.shared.count_dropped("stack_unreadable", 1);
                }
            }
            self.publish_held(false);
            self.sites.stop_idle_helpers();
        }
    }

    fn publish_held(&mut self, all: bool) {
        self.interpreters.release(all).into_iter().for_each(|draft| self.publish(draft));
    }

    fn work(&mut self, job: Job) {
        match job {
            Job::Sample { mut sample, space } => {
                self.shared.backlog.fetch_sub(sample.bytes(), Ordering::Relaxed);
                let mut draft = self.user_stack(&sample, space.as_deref());
                let flags = Flags::of(&sample.tag);
                draft.kernel = self.kernel.frames(&sample.kernel, flags.is_cpu_sample());
                draft.arguments = space.as_ref().and_then(|it| it.arguments.clone());
                let outcome =
                    space.as_ref().map(|space| self.scripts.add_frames(&sample, space, &mut draft));
                draft.tag = std::mem::take(&mut sample.tag);
                let ready = match space
                    .filter(|_| flags.is_cpu_sample() && outcome == Some(Outcome::Unknown))
                {
                    Some(space) => self.interpreters.hold(&sample, &space, draft),
                    None => Some(draft),
                };
                ready.into_iter().for_each(|draft| self.publish(draft));
            }
            Job::KernelStack { tag, leaf_first } => {
                let kernel = self.kernel.frames(&leaf_first, false);
                self.publish(Draft { tag, kernel, ..Draft::default() });
            }
            Job::KernelCode(code) => self.kernel.add(code),
            Job::ScriptWalker(walker) => self.scripts.start(walker),
            Job::Meet { pid, space } => self.scripts.meet(pid, space),
            Job::Flush(done) => {
                self.publish_held(true);
                let _ = done.send(());
            }
        }
    }

    fn user_stack(&mut self, sample: &Sample, space: Option<&AddressSpace>) -> Draft {
        let mut draft = Draft::default();
        let Some(registers) = sample.registers else { return draft };
        let Some(space) = space else {
            draft.is_truncated = true;
            let hint = "it runs outside kprof's PID namespace: run kprof in the host's (hostPID)";
            draft.hints.push(hint.into());
            return draft;
        };
        let machine = self.machines.of(sample.pid, space);
        let site_at = |address, live: Option<Live>| {
            let native = self.sites.at(space, address);
            let better = machine
                .as_ref()
                .and_then(|it| self.machines.site(it, address, live, native.as_deref()));
            better.or(native)
        };
        let Walk { mut sites, mut end, fp } =
            self.walker.walk(&sample.stack, &sample.frame_pointer_chain, registers, site_at);
        if is_in(sites.last(), "runtime.asmcgocall") {
            // C runs on a stack of its own. The goroutine's is as it was for as long as the call lasts.
            let chain = self.machines.chain(sample.pid, fp).into_iter();
            let callers = Vec::from_iter(chain.map_while(|it| self.sites.at(space, it - 1)));
            if is_in(callers.first(), "runtime.cgocall")
                && callers.last().is_some_and(|it| it.is_root)
            {
                sites.extend(callers);
                end = End::Root;
            }
        }
        for site in sites.iter().rev() {
            draft.user.extend_from_slice(&site.frames);
            if let Some(hint) = site.hint.as_ref().filter(|hint| !draft.hints.contains(hint)) {
                draft.hints.push(hint.clone());
            }
        }
        draft.is_truncated = end != End::Root;
        let outermost = draft.user.first().and_then(|frame| frame.module.as_ref());
        let hint = match (end, outermost) {
            (End::Root, _) => None,
            (End::TooDeep, _) => Some(
                "some stacks are deeper than the part that is copied: build with \
                 -fno-omit-frame-pointer"
                    .into(),
            ),
            (End::Lost, Some(module)) => Some(
                format!(
                    "unwinding stops in {module}: build it with unwind tables or frame pointers"
                )
                .into(),
            ),
            (End::Lost, None) if space.mappings.is_empty() => Some(
                "a process's memory map could not be read: it was gone or stuck, or kprof lacks \
                 CAP_SYS_PTRACE"
                    .into(),
            ),
            (End::Lost, None) => None,
        };
        draft.hints.extend(hint);
        draft
    }

    fn publish(&self, draft: Draft) {
        let marker = draft.is_truncated.then(|| Frame::new("[truncated]", FrameKind::Marker));
        let frames = marker.into_iter().chain(draft.user).chain(draft.kernel).collect();
        let Draft { tag, hints, is_truncated, arguments, .. } = draft;
        let mut batch = lock(&self.shared.batch);
        if batch.captures.len() < self.limits.captures {
            batch.captures.push(Capture { tag, frames, complete: !is_truncated, arguments, hints });
        } else {
            drop(batch);
            self.shared.count_dropped("stack_backlog_full", 1);
        }
    }
}

fn is_in(site: Option<&Rc<Site>>, function: &str) -> bool {
    site.and_then(|it| it.frames.first()).is_some_and(|it| *it.name == *function)
}
