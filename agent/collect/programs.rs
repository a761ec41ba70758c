//! The host's BPF programs: who holds each, and which of those that hide from samples are busy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use aya::programs::{ProgramInfo, loaded_programs};
use aya::sys::{Stats, enable_stats};
use libbpf_rs::libbpf_sys as bpf;

use super::cost::thread_cpu;
use super::tables::{self, Census};
use crate::probe::attached::Attached;
use crate::raw::{CgroupId, Event, Program, RawSlice, program_in};

/// The next listing waits this many times the CPU time that the last one took.
const REST: u32 = 200;
/// The kernel's statistics slow every program a little, so they are on only for so long, so seldom.
const TIMING: Duration = Duration::from_millis(40);
const TIMING_INTERVAL: Duration = Duration::from_secs(30);
const MAX_LOADERS: usize = 4096;

#[derive(Default)]
pub struct Programs {
    /// By id. Those that are gone stay until the window ends.
    known: BTreeMap<u32, Program>,
    gone: BTreeSet<u32>,
    loaders: BTreeMap<u32, CgroupId>,
    auditors: BTreeSet<CgroupId>,
    highest_id: u32,
    next_listing: Option<Instant>,
    timed_at: Option<Instant>,
    pub own_cgroup: Option<CgroupId>,
    pub is_alone_there: bool,
}

impl Programs {
    pub fn start(&mut self, census: &Census) {
        let own = census.processes.iter().find(|it| it.pid == std::process::id());
        self.own_cgroup = own.map(|it| CgroupId(it.party));
        let fellows =
            census.processes.iter().filter(|it| own.is_some_and(|own| own.party == it.party));
        self.is_alone_there = fellows.count() == 1;
    }

    /// A tool may be gone by the end of the window. To time programs interrupts every CPU.
    pub fn after_slice(&mut self, slice: &RawSlice, attached: &mut Attached, may_time: bool) {
        for entry in &slice.entries {
            match entry.event {
                Event::Loaded { program: Some(id) } => {
                    _ = self.loaders.insert(id.get(), entry.cgroup)
                }
                Event::Loaded { program: None } if self.auditors.len() < 2 => {
                    _ = self.auditors.insert(entry.cgroup)
                }
                _ => {}
            }
        }
        while self.loaders.len() > MAX_LOADERS {
            self.loaders.pop_first();
        }
        if next_id(self.highest_id).is_some()
            && self.next_listing.is_none_or(|it| Instant::now() >= it)
        {
            self.list(attached);
        }
        let is_due = self.timed_at.is_none_or(|it| it.elapsed() >= TIMING_INTERVAL);
        let has_rivals = self.known.values().any(|it| it.is_hidden && !it.is_own);
        if slice.skipped_samples() > 0 && is_due && has_rivals && may_time {
            self.time();
        }
    }

    pub fn auditor(&self) -> Option<CgroupId> {
        self.auditors.first().copied().filter(|_| self.auditors.len() == 1)
    }

    pub fn of_window(&mut self, slices: &[RawSlice]) -> Vec<Program> {
        let stacks = slices.iter().flat_map(|it| &it.samples).map(|it| &it.stack);
        let met = BTreeSet::from_iter(
            stacks.flat_map(|it| it.kernel_functions().filter_map(program_in)).map(|it| it.0),
        );
        let has_skips = slices.iter().any(|it| it.skipped_samples() > 0);
        let bears = |it: &&Program| met.contains(&it.tag) || it.is_hidden && has_skips;
        let with_loader = |it: &Program| Program {
            holder: it.holder.or(self.loaders.get(&it.id).copied()),
            ..it.clone()
        };
        let programs = self.known.values().filter(bears).map(with_loader).collect();
        let gone = std::mem::take(&mut self.gone);
        self.known.retain(|id, _| !gone.contains(id));
        if has_skips {
            self.gone =
                self.known.keys().copied().filter(|&id| next_id(id - 1) != Some(id)).collect();
        }
        programs
    }

    fn list(&mut self, attached: &mut Attached) {
        let began = thread_cpu();
        let loaded = Vec::from_iter(loaded_programs().flatten());
        let present = BTreeSet::from_iter(loaded.iter().map(ProgramInfo::id));
        self.gone.extend(self.known.keys().filter(|id| !present.contains(id)));
        self.highest_id = present.last().map_or(self.highest_id, |&it| it.max(self.highest_id));
        let own = attached.object.program_ids();
        let mut has_news = false;
        for info in
            loaded.iter().filter(|it| !self.known.contains_key(&it.id())).collect::<Vec<_>>()
        {
            let kind = info.program_type() as u32;
            let is_own = own.contains(&info.id());
            // Every container and service that starts loads one of these.
            has_news |= !is_own && kind != bpf::BPF_PROG_TYPE_CGROUP_DEVICE;
            let program = Program {
                id: info.id(),
                tag: info.tag(),
                name: crate::text::from_kernel(info.name()).into(),
                place: None,
                holder: self.own_cgroup.filter(|_| is_own),
                is_own,
                is_hidden: matches!(
                    kind,
                    bpf::BPF_PROG_TYPE_KPROBE | bpf::BPF_PROG_TYPE_TRACEPOINT
                ),
                load: None,
            };
            self.timed_at.take_if(|_| program.is_hidden);
            self.known.insert(program.id, program);
        }
        if has_news {
            self.find_holders(attached);
        }
        self.next_listing = Some(Instant::now() + (thread_cpu() - began) * REST);
    }

    fn find_holders(&mut self, attached: &mut Attached) {
        let mut found = BTreeSet::new();
        tables::each_program(attached, |id, holder, hook| {
            let Some(program) = self.known.get_mut(&id) else { return };
            // Who only has it open, as a monitor does, comes second to who has it attached.
            if found.insert(id) || !hook.is_empty() {
                program.holder = Some(holder);
            }
            program.place = (!hook.is_empty()).then(|| hook.into()).or(program.place.take());
        });
    }

    fn time(&mut self) {
        self.timed_at = Some(Instant::now());
        let Ok(_statistics) = enable_stats(Stats::RunTime) else { return };
        let read = || {
            let times = loaded_programs().flatten().map(|it| (it.id(), it.run_time()));
            (Instant::now(), BTreeMap::from_iter(times))
        };
        let (began, before) = read();
        std::thread::sleep(TIMING);
        let (ended, after) = read();
        for (id, program) in &mut self.known {
            if let Some((before, after)) = before.get(id).zip(after.get(id)) {
                program.load = Some(after.saturating_sub(*before).div_duration_f64(ended - began));
            }
        }
    }
}

/// `None` too without `CAP_SYS_ADMIN`.
fn next_id(after: u32) -> Option<u32> {
    let mut id = 0;
    // SAFETY: the call writes one integer, to a place that is ours.
    (unsafe { bpf::bpf_prog_get_next_id(after, &mut id) } == 0).then_some(id)
}
