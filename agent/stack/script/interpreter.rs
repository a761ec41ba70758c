//! Puts script frames into the CPU samples of an interpreter whose layout is not known.
//!
//! While a process is being sampled, a helper polls its interpreter. Each sample takes the polled
//! stack that is nearest in time, so shares are right and any one stack is approximate.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::process::Stdio;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::language::Language;
use super::poller::Message;
use crate::profile::{Frame, FrameKind};
use crate::stack::batch::Draft;
use crate::stack::limits::{Limits, MIB};
use crate::stack::perf::record::Sample;
use crate::stack::process::address_space::AddressSpace;
use crate::stack::process::helper::Helper;
use crate::stack::system::monotonic_ns;

const MILLISECOND: u64 = 1_000_000;
/// The furthest that a polled stack may be from its sample.
const TOLERANCE: u64 = 300 * MILLISECOND;
const IDLE_LIMIT: u64 = 3000 * MILLISECOND;
/// A failed attempt searches the whole of a process's memory.
const RETRY_AFTER: u64 = 300_000 * MILLISECOND;
const KEPT_STACKS: usize = 512;
const MAX_TARGETS: usize = 1024;
const HELPER_MEMORY: usize = 256 * MIB;

struct Polled {
    time: u64,
    thread: Option<u32>,
    frames: Vec<Frame>,
}

struct Poller {
    output: BufReader<PipeReader>,
    line: Vec<u8>,
    _helper: Helper,
}

impl Poller {
    fn start(language: Language, pid: u32, hertz: u32) -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let task = ["poll", &language.name().to_lowercase(), &pid.to_string(), &hertz.to_string()];
        let _helper = Helper::spawn(&task, HELPER_MEMORY, Stdio::null(), input.into())?;
        Ok(Poller { output: BufReader::new(output), line: Vec::new(), _helper })
    }

    /// `Ok(None)` while nothing more has come.
    fn next(&mut self) -> io::Result<Option<Message>> {
        let room = MIB.saturating_sub(self.line.len()) as u64;
        match self.output.by_ref().take(room).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            read => Ok(read
                .and(Ok(serde_json::from_slice(&std::mem::take(&mut self.line))?))
                .map(Some)?),
        }
    }
}

struct Target {
    language: Language,
    poller: Option<Poller>,
    stacks: VecDeque<Polled>,
    /// When polling ended by itself, and why if the process lives on.
    ended: Option<(u64, Option<Arc<str>>)>,
    samples: u32,
    sampled: u64,
}

impl Target {
    fn receive(&mut self) {
        while let Some(poller) = &mut self.poller {
            let reason = match poller.next() {
                Ok(None) => return,
                Ok(Some(Message::Stack { time, thread, root_first })) => {
                    let frames = root_first.into_iter().map(|position| Frame {
                        file: position.file.map(Arc::from),
                        line: position.line,
                        ..Frame::new(&position.function, FrameKind::Interpreted)
                    });
                    if self.stacks.len() == KEPT_STACKS {
                        self.stacks.pop_front();
                    }
                    self.stacks.push_back(Polled { time, thread, frames: frames.collect() });
                    continue;
                }
                Ok(Some(Message::Failed(reason))) => Some(reason),
                Err(_) => None,
            };
            let language = self.language.name();
            let hint =
                reason.map(|reason| format!("{language} frames cannot be read: {reason}").into());
            (self.poller, self.ended) = (None, Some((monotonic_ns(), hint)));
        }
    }

    fn nearest(&self, waiting: &Waiting) -> Option<&Polled> {
        let distance = |polled: &&Polled| polled.time.abs_diff(waiting.time);
        let candidates =
            self.stacks.iter().filter(|polled| polled.thread.is_none_or(|id| id == waiting.tid));
        candidates.min_by_key(distance).filter(|polled| distance(polled) <= TOLERANCE)
    }
}

struct Waiting {
    pid: u32,
    tid: u32,
    time: u64,
    draft: Draft,
}

pub struct Interpreters {
    limits: Limits,
    targets: FxHashMap<u32, Target>,
    waiting: Vec<Waiting>,
}

impl Interpreters {
    pub fn new(limits: Limits) -> Self {
        Interpreters { limits, targets: FxHashMap::default(), waiting: Vec::new() }
    }

    /// Keeps an interpreter's CPU sample until [`Self::release`], and hands any other back.
    pub fn hold(
        &mut self,
        sample: &Sample,
        space: &AddressSpace,
        mut draft: Draft,
    ) -> Option<Draft> {
        let mut names = space.mappings.iter().map(|mapping| mapping.key.file_name());
        let Some(language) = names.find_map(Language::of_module) else { return Some(draft) };
        if self.targets.len() >= MAX_TARGETS && !self.targets.contains_key(&sample.pid) {
            return Some(draft);
        }
        let running = self.targets.values().filter(|target| target.poller.is_some()).count();
        let new = || Target {
            language,
            poller: None,
            stacks: VecDeque::new(),
            ended: None,
            samples: 0,
            sampled: 0,
        };
        let target = self.targets.entry(sample.pid).or_insert_with(new);
        if target.language != language {
            *target = new();
        }
        (target.samples, target.sampled) = (target.samples.saturating_add(1), monotonic_ns());
        // Attaching costs more than a short-lived script is worth.
        if target.poller.is_none()
            && target.ended.is_none()
            && target.samples >= self.limits.samples_before_polling
        {
            if running < self.limits.pollers {
                target.poller = Poller::start(language, sample.pid, self.limits.poll_hertz).ok();
            } else {
                let most = self.limits.pollers;
                let hint = format!(
                    "only {most} Python and Ruby processes are read at once: record fewer workloads"
                );
                draft.hints.push(hint.into());
            }
        }
        self.waiting.push(Waiting { pid: sample.pid, tid: sample.tid, time: sample.time, draft });
        None
    }

    /// The held samples that have nothing more to wait for, or all of them.
    pub fn release(&mut self, all: bool) -> Vec<Draft> {
        self.targets.values_mut().for_each(Target::receive);
        let now = monotonic_ns();
        let targets = &self.targets;
        let is_ready = |waiting: &mut Waiting| {
            let polled = targets.get(&waiting.pid).and_then(|target| target.stacks.back());
            all || now.abs_diff(waiting.time) > TOLERANCE
                || polled.is_some_and(|last| last.time > waiting.time)
        };
        let finish = |mut waiting: Waiting| {
            if let Some(target) = targets.get(&waiting.pid) {
                match target.nearest(&waiting) {
                    Some(polled) => {
                        target.language.merge(&mut waiting.draft, &polled.frames);
                        let language = target.language.name();
                        waiting.draft.hints.push(format!("script frames are approximate, and only in the cpu view: this build of {language} is not one that kprof knows").into());
                    }
                    None => waiting
                        .draft
                        .hints
                        .extend(target.ended.iter().filter_map(|(_, hint)| hint.clone())),
                }
            }
            waiting.draft
        };
        let drafts = self.waiting.extract_if(.., is_ready).map(finish).collect();
        self.targets.retain(|_, target| match &target.ended {
            Some((at, Some(_))) => now - at < RETRY_AFTER,
            Some((at, None)) => now - at < IDLE_LIMIT,
            None => now - target.sampled < IDLE_LIMIT,
        });
        drafts
    }
}
