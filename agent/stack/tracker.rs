//! Empties the rings in time order, and pairs each sample with the address space of its moment.

use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use super::batch::Shared;
use super::binary::root::{Root, RootId};
use super::limits::Limits;
use super::perf::record::{self, Flags, Record, Sample};
use super::perf::ring::Ring;
use super::priority;
use super::process::address_space::{AddressSpace, Mapping};
use super::process::binaries::Binaries;
use super::process::inspect::Inspection;
use super::process::procfs;
use super::process::watchdog::{Overdue, Watchdog};
use super::resolver::Job;
use super::script::language::Language;
use super::script::machines::is_machine;
use super::system::monotonic_ns;

const SECOND: u64 = 1_000_000_000;
const PROCFS_PATIENCE: Duration = Duration::from_millis(500);
/// A process that has not been seen for this long is read afresh from `/proc` when it next is.
const FORGET_AFTER: u64 = 120 * SECOND;

/// An open file keeps its mount busy, so those of a container that has gone are closed this soon.
const LEAVE_AFTER: u64 = 10 * SECOND;

pub enum Request {
    Read(u32, Ring),
    MeetInterpreters,
    Flush(mpsc::Sender<()>),
}

pub struct Handle {
    requests: mpsc::Sender<Request>,
    wake: OwnedFd,
}

impl Handle {
    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }
}

#[derive(Default)]
struct Process {
    space: Arc<AddressSpace>,
    parent: Option<u32>,
    /// `space` lacks no mapping.
    is_whole: bool,
    has_exited: bool,
    seen: u64,
    inspected: u64,
    overdue: Overdue,
}

pub struct Tracker {
    limits: Limits,
    reads_arguments: bool,
    shared: Arc<Shared>,
    rings: BTreeMap<u32, Ring>,
    /// Read from a ring, but newer than what other rings may still hold.
    held: Vec<(u64, Record)>,
    processes: FxHashMap<u32, Process>,
    /// When each process last ran a new program, among the records at hand.
    execs: FxHashMap<u32, u64>,
    /// Processes that mapped a file which is not open yet.
    newcomers: FxHashSet<u32>,
    /// Processes that have just mapped an interpreter.
    new_interpreters: FxHashSet<u32>,
    binaries: Arc<Binaries>,
    /// When a process was last known beneath each root.
    roots: FxHashMap<RootId, u64>,
    watchdog: Watchdog,
    swept: u64,
}

impl Tracker {
    pub fn spawn(
        limits: Limits,
        reads_arguments: bool,
        resolver: mpsc::Sender<Vec<Job>>,
        shared: Arc<Shared>,
    ) -> io::Result<Handle> {
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&poller, &wake)?;
        let (requests, inbox) = mpsc::channel();
        let tracker = Tracker {
            limits,
            reads_arguments,
            shared,
            rings: BTreeMap::new(),
            held: Vec::new(),
            processes: FxHashMap::default(),
            execs: FxHashMap::default(),
            newcomers: FxHashSet::default(),
            new_interpreters: FxHashSet::default(),
            binaries: Arc::new(Binaries::new()),
            roots: Root::at("/")
                .and_then(|it| it.id())
                .map(|it| (it, u64::MAX))
                .into_iter()
                .collect(),
            watchdog: Watchdog::default(),
            swept: 0,
        };
        let thread = std::thread::Builder::new().name("kprof-stacks".into());
        thread.spawn(move || tracker.run(&poller, &inbox, &resolver))?;
        Ok(Handle { requests, wake })
    }

    fn run(
        mut self,
        poller: &OwnedFd,
        inbox: &mpsc::Receiver<Request>,
        resolver: &mpsc::Sender<Vec<Job>>,
    ) {
        let interval = Timespec::try_from(self.limits.read_interval).ok();
        loop {
            let _ = epoll::wait(poller, &mut [MaybeUninit::uninit(); 64], interval.as_ref());
            let mut flushes = Vec::new();
            let mut replaced = Vec::new();
            loop {
                match inbox.try_recv() {
                    Ok(Request::Read(cpu, ring)) => {
                        // Unwatched, it is still read at every interval.
                        let _ = watch(poller, &ring.event);
                        replaced.extend(self.rings.insert(cpu, ring));
                    }
                    Ok(Request::MeetInterpreters) => {
                        let meetings = self.meet_interpreters();
                        if !meetings.is_empty() {
                            priority::hurry();
                        }
                        let _ = resolver.send(meetings);
                    }
                    Ok(Request::Flush(done)) => flushes.push(Job::Flush(done)),
                    Err(mpsc::TryRecvError::Empty) => break,
                    Err(mpsc::TryRecvError::Disconnected) => return,
                }
            }
            let left_over = self.shared.backlog();
            let mut jobs = self.read_rings(replaced);
            if left_over > self.limits.backlog_bytes / 4
                || jobs.iter().any(|job| {
                    (left_over > 0 || matches!(job, Job::Meet { .. })) && needs_its_process(job)
                })
            {
                priority::hurry();
            }
            jobs.append(&mut flushes);
            if !jobs.is_empty() && resolver.send(jobs).is_err() {
                return;
            }
        }
    }

    /// So that the first stack of one that is running already has its script's frames.
    fn meet_interpreters(&mut self) -> Vec<Job> {
        let now = monotonic_ns();
        let pids = procfs::running(|program| Language::of_module(program).is_some());
        let meet = |pid| {
            self.process(pid, now)?;
            self.inspect(pid, vec![pid], true, now);
            // Perf is not yet reporting what it maps next.
            Some(Job::Meet { pid, space: self.processes.remove(&pid)?.space })
        };
        pids.take_while(|_| monotonic_ns() - now < SECOND / 2).filter_map(meet).collect()
    }

    fn read_rings(&mut self, mut replaced: Vec<Ring>) -> Vec<Job> {
        let now = monotonic_ns();
        let mut records = std::mem::take(&mut self.held);
        for ring in self.rings.values_mut().chain(&mut replaced) {
            ring.drain(|bytes| records.extend(record::parse(bytes)));
        }
        records.sort_by_key(|(time, _)| *time);
        self.execs.clear();
        self.execs.extend(records.iter().filter_map(|(time, record)| match record {
            Record::Exec { pid } => Some((*pid, *time)),
            _ => None,
        }));
        // In a time namespace our clock is not perf's, and nothing can be held back safely.
        let is_ahead = records.last().is_some_and(|(time, _)| *time > monotonic_ns());
        if !is_ahead {
            self.held = records.split_off(records.partition_point(|(time, _)| *time <= now));
        }
        let samples: Vec<Job> =
            records.into_iter().filter_map(|(_, record)| self.apply(record, now)).collect();
        let interpreters = std::mem::take(&mut self.new_interpreters);
        // These go first, as naming a new program's first stack takes long.
        let meet = |pid| {
            self.processes.get(&pid).filter(|it| !it.has_exited)?;
            self.inspect(pid, vec![pid], false, now);
            Some(Job::Meet { pid, space: self.processes.get(&pid)?.space.clone() })
        };
        let jobs = interpreters.into_iter().filter_map(meet).chain(samples).collect();

        // Their first sample may come when they are gone, and their files out of reach.
        for pid in std::mem::take(&mut self.newcomers) {
            let is_due = |process: &Process| {
                !process.has_exited && process.space.unopened().next().is_some()
            };
            if self.processes.get(&pid).is_some_and(is_due) {
                self.inspect(pid, vec![pid], false, now);
            }
        }
        if now - self.swept > 2 * SECOND {
            self.sweep(now);
        }
        jobs
    }

    fn apply(&mut self, record: Record, now: u64) -> Option<Job> {
        match record {
            Record::Sample(sample) => return self.pair(sample, now),
            Record::KernelCode(code) => return Some(Job::KernelCode(code)),
            Record::Map { pid, mapping } => self.map(pid, mapping, now),
            Record::Fork { pid, parent } => {
                let (mut space, is_whole) = (self.processes.get(&parent))
                    .map(|parent| (parent.space.clone(), parent.is_whole))
                    .unwrap_or_default();
                if space.perf_map.is_some() {
                    Arc::make_mut(&mut space).perf_map = None;
                }
                let parent = Some(parent).filter(|&parent| parent != 0);
                *self.process(pid, now)? =
                    Process { space, is_whole, parent, seen: now, ..Process::default() };
            }
            Record::Exec { pid } => {
                let process = self.process(pid, now)?;
                let parent = process.parent;
                *process = Process { is_whole: true, parent, seen: now, ..Process::default() };
            }
            Record::Exit { pid } => {
                let process = self.processes.get_mut(&pid)?;
                (process.has_exited, process.seen) = (true, now);
            }
            Record::Lost(count) => {
                self.shared.count_dropped("stack_buffer_full", count);
                self.processes.values_mut().for_each(|process| process.is_whole = false);
            }
        }
        None
    }

    fn process(&mut self, pid: u32, now: u64) -> Option<&mut Process> {
        if pid == 0 {
            return None;
        }
        if self.processes.len() >= self.limits.processes {
            self.make_room();
        }
        let process = self.processes.entry(pid).or_default();
        process.seen = now;
        Some(process)
    }

    fn make_room(&mut self) {
        let rank = |(&pid, process): (&u32, &Process)| (!process.has_exited, process.seen, pid);
        let mut ranked: Vec<_> = self.processes.iter().map(rank).collect();
        let (least_wanted, ..) = ranked.select_nth_unstable(self.processes.len() / 2);
        for (.., pid) in least_wanted {
            self.processes.remove(pid);
        }
    }

    fn map(&mut self, pid: u32, mapping: Mapping, now: u64) {
        if !self.binaries.has_seen(&mapping.key) {
            self.newcomers.insert(pid);
        }
        if self.limits.meets_every_script && Language::of_module(mapping.key.file_name()).is_some()
        {
            self.new_interpreters.insert(pid);
        }
        if let Some(process) = self.process(pid, now) {
            Arc::make_mut(&mut process.space).insert(mapping);
        }
    }

    fn pair(&mut self, sample: Sample, now: u64) -> Option<Job> {
        // Those that keep coming must leave room for the stacks of waits.
        let room =
            self.limits.backlog_bytes / if Flags::of(&sample.tag).is_periodic() { 2 } else { 1 };
        if self.shared.backlog() > room {
            self.shared.count_dropped("stack_backlog_full", 1);
            return None;
        }
        self.shared.backlog.fetch_add(sample.bytes(), Ordering::Relaxed);
        let space = self.space_of(&sample, now);
        Some(Job::Sample { sample, space })
    }

    fn space_of(&mut self, sample: &Sample, now: u64) -> Option<Arc<AddressSpace>> {
        let pc = sample.registers?.pc;
        let has_moved_on = self.execs.get(&sample.pid).is_some_and(|&time| time > sample.time);
        let process = self.process(sample.pid, now)?;
        let space = &process.space;
        let age = now - process.inspected;
        let is_astray = !space.has_generated_code && space.find(pc).is_none();
        let read_maps = (!process.is_whole || is_astray) && age > SECOND;
        let perf_map_interval = if space.perf_map.is_some() { 10 * SECOND } else { SECOND };
        let seek_perf_map = space.has_generated_code && age > perf_map_interval;
        if read_maps || seek_perf_map || space.unopened().next().is_some() {
            let ids = if has_moved_on { Vec::new() } else { vec![sample.pid, sample.tid] };
            self.inspect(sample.pid, ids, read_maps, now);
        }
        Some(self.processes.get(&sample.pid)?.space.clone())
    }

    fn inspect(&mut self, pid: u32, ids: Vec<u32>, read_maps: bool, now: u64) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if process.overdue.is_running() {
            return;
        }
        let space = AddressSpace::clone(&process.space);
        let inspection = Inspection {
            space,
            ids,
            parent: process.parent,
            read_maps,
            read_arguments: self.reads_arguments,
        };
        let binaries = self.binaries.clone();
        match self.watchdog.run(PROCFS_PATIENCE, move || inspection.run(&binaries)) {
            Ok(space) => {
                process.is_whole |= read_maps && !space.mappings.is_empty();
                if read_maps || space.has_generated_code {
                    process.inspected = now;
                }
                if let Some(root) = space.root {
                    self.roots.entry(root).or_insert(now);
                }
                process.space = Arc::new(space);
            }
            Err(overdue) => process.overdue = overdue,
        }
    }

    fn sweep(&mut self, now: u64) {
        self.swept = now;
        // Other threads may outlive the first, whose exit is the one that is followed.
        self.processes.retain(|_, process| {
            process.overdue.is_running()
                || now - process.seen < if process.has_exited { SECOND } else { FORGET_AFTER }
        });
        self.leave_empty_roots(now);
        self.binaries.expire();
    }

    fn leave_empty_roots(&mut self, now: u64) {
        for root in self.processes.values().filter_map(|it| it.space.root) {
            self.roots.entry(root).and_modify(|seen| *seen = now.max(*seen));
        }
        let empty = self.roots.extract_if(|_, seen| now.saturating_sub(*seen) >= LEAVE_AFTER);
        let empty = Vec::from_iter(empty.map(|(root, _)| root));
        if empty.is_empty() {
            return;
        }
        self.binaries.forget_those_from(&empty);
        for process in self.processes.values_mut() {
            if let Some(space) = process.space.without_files_from(&empty) {
                process.space = space.into();
            }
        }
    }
}

/// A script's frames can be named only while it lives.
fn needs_its_process(job: &Job) -> bool {
    let (Job::Meet { space, .. } | Job::Sample { space: Some(space), .. }) = job else {
        return false;
    };
    space
        .mappings
        .iter()
        .map(|it| it.key.file_name())
        .any(|it| Language::of_module(it).is_some() || is_machine(it))
}

fn watch(poller: &OwnedFd, source: &OwnedFd) -> rustix::io::Result<()> {
    let on_new_data = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(poller, source, epoll::EventData::new_u64(0), on_new_data)
}
