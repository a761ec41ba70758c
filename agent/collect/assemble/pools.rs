//! Sampled stacks, pooled by what they are a sample of.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{RawSlice, apportion, entries_of};
use crate::probe::ledger::{Key, Party, Tag};
use crate::probe::types::{flag, kind};
use crate::profile::{Frame, FrameKind, SliceId};
use crate::stack::Capture;

/// A total draws at most this many stacks from slices other than its own.
const MAX_BORROWED: u64 = 16;
const MAX_DRAWS: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// Events with exactly this key.
    Exact(Key),
    /// Any event of this kind in this cgroup.
    Any(Party, u32),
    /// Kernel threads at work for this cgroup.
    OnBehalfOf(Party),
    /// A victim's waits for one type of lock: behind one culprit, or with `None` behind any.
    LockWait { victim: Party, culprit: Option<Party>, lock_type: u32 },
    /// A culprit's releases of one type of lock: to one victim, or with `None` to any.
    LockRelease { victim: Option<Party>, culprit: Party, lock_type: u32 },
    /// Stacks taken as tasks left the CPU, weighed by the waits of this kind that followed.
    Departure(Party, u32),
}

impl Subject {
    pub fn any(party: Party, of: kind) -> Self {
        Subject::Any(party.cgroup(), of.0)
    }

    pub fn departure(party: Party, of: kind) -> Self {
        Subject::Departure(party, of.0)
    }
}

pub struct Stack {
    /// The cgroup that it ran in.
    pub party: Party,
    pub process: Arc<str>,
    pub path: Option<String>,
    pub frames: Arc<[Frame]>,
    pub complete: bool,
    pub hints: Vec<Arc<str>>,
}

impl Stack {
    /// The names of the kernel's functions, leaf first.
    pub fn kernel_functions(&self) -> impl Iterator<Item = &str> + Clone {
        let frames = self.frames.iter().rev().take_while(|frame| frame.kind == FrameKind::Kernel);
        frames.filter(|frame| frame.named).map(Frame::base_name)
    }
}

/// Stacks that wait for their weight, each with the number of windows since it was last used.
#[derive(Default)]
pub struct Tickets(FxHashMap<u64, (Rc<Stack>, u32)>);

/// An index into [`Pools::stacks`].
pub type StackIndex = usize;

struct Member {
    slice: SliceId,
    stack: StackIndex,
    weight: u64,
    /// Of this member and all before it.
    running_weight: u64,
}

#[derive(Default)]
pub struct Pools {
    pub stacks: Vec<Rc<Stack>>,
    pools: FxHashMap<Subject, Vec<Member>>,
}

impl Pools {
    /// Also returns the captures that belong to a later window.
    pub fn gather(
        captures: Vec<Capture>,
        slices: &[RawSlice],
        tickets: &mut Tickets,
    ) -> (Pools, Vec<Capture>) {
        let (mut pools, mut early) = (Pools::default(), Vec::new());
        let first_epoch = slices.first().map_or(0, |raw| raw.epoch);
        for capture in captures {
            let Some(tag) = Tag::parse(&capture.tag) else { continue };
            // A stack that came too late for its own window still samples the same thing.
            let slice = (tag.epoch.wrapping_sub(first_epoch) as i32).max(0) as SliceId;
            if slice as usize >= slices.len() {
                early.push(capture);
                continue;
            }
            let Tag { key, weight, .. } = tag;
            let stack = Rc::new(stack_of(tag, capture));
            if key.kind() == kind::KIND_TICKET {
                tickets.0.insert(key.culprit.0, (stack, 0));
            } else {
                pools.add(stack, slice, weight, &subjects_of(key));
            }
        }
        for (slice, entry) in entries_of(slices, kind::KIND_TICKET) {
            if let Some((stack, idle)) = tickets.0.get_mut(&entry.key.culprit.0) {
                *idle = 0;
                let subject = Subject::Departure(entry.key.victim, entry.key.detail());
                pools.add(stack.clone(), slice, entry.amount, &[Some(subject)]);
            }
        }
        tickets.0.retain(|_, (_, idle)| std::mem::replace(idle, *idle + 1) < 1);
        for members in pools.pools.values_mut() {
            members.sort_by_key(|member| member.slice);
            let mut running_weight = 0u64;
            for member in members {
                running_weight = running_weight.saturating_add(member.weight);
                member.running_weight = running_weight;
            }
        }
        (pools, early)
    }

    fn add(&mut self, stack: Rc<Stack>, slice: SliceId, weight: u64, subjects: &[Option<Subject>]) {
        for &subject in subjects.iter().flatten() {
            let member = Member {
                slice,
                stack: self.stacks.len(),
                weight: weight.max(1),
                running_weight: 0,
            };
            self.pools.entry(subject).or_default().push(member);
        }
        self.stacks.push(stack);
    }

    /// Shares `total` among the stacks of the first subject that has any, in parts of about `grain`
    /// or more. A slice's own stacks serve it if it has some. `None` stands for no stack at all.
    pub fn spread(
        &self,
        subjects: &[Subject],
        slice: SliceId,
        total: u64,
        grain: u64,
    ) -> Vec<(Option<StackIndex>, u64)> {
        let Some(pool) = subjects.iter().find_map(|subject| self.pools.get(subject)) else {
            return vec![(None, total)];
        };
        let own = pool.partition_point(|it| it.slice < slice)
            ..pool.partition_point(|it| it.slice <= slice);
        let (members, most) =
            if own.is_empty() { (&pool[..], MAX_BORROWED) } else { (&pool[own], MAX_DRAWS) };
        let draws = (total / grain).clamp(1, most);
        let mut parts = if draws >= members.len() as u64 {
            apportion(total, members.iter().map(|member| (Some(member.stack), member.weight)))
        } else {
            // Evenly spaced points on the line of weights, from a random start, favour no stack.
            let floor = members[0].running_weight - members[0].weight;
            let step = (members[members.len() - 1].running_weight - floor) as f64 / draws as f64;
            let start = (FxBuildHasher.hash_one((subjects, slice, total)) % 1024) as f64 / 1024.0;
            let draw = |index: u64| {
                let point = floor + ((index as f64 + start) * step) as u64;
                let position = members.partition_point(|member| member.running_weight <= point);
                (Some(members[position.min(members.len() - 1)].stack), 1)
            };
            apportion(total, (0..draws).map(draw))
        };
        parts.retain(|&(_, value)| value > 0);
        parts
    }
}

fn stack_of(tag: Tag, capture: Capture) -> Stack {
    let Capture { mut frames, complete, hints, .. } = capture;
    let mut process = tag.process;
    if tag.key.has(flag::FLAG_INTERRUPT) {
        // What lies beneath is the interrupted task's.
        let is_entry =
            |frame: &Frame| matches!(frame.base_name(), "handle_softirqs" | "__do_softirq");
        frames = frames[frames.iter().rposition(is_entry).unwrap_or(0)..].into();
        process = "[softirq]".into();
    }
    let party =
        if tag.key.has(flag::FLAG_AT_RELEASE) { tag.key.culprit.cgroup() } else { tag.key.victim };
    Stack { party, process: process.into(), path: tag.path, frames, complete, hints }
}

fn subjects_of(key: Key) -> [Option<Subject>; 3] {
    let (victim, culprit, lock_type) = (key.victim, key.culprit, key.detail());
    match key.kind() {
        kind::KIND_LOCK if key.has(flag::FLAG_AT_RELEASE) => {
            let release = |victim| Some(Subject::LockRelease { victim, culprit, lock_type });
            [release(Some(victim)), release(None), None]
        }
        kind::KIND_LOCK => {
            let wait = |culprit| Some(Subject::LockWait { victim, culprit, lock_type });
            [wait(Some(culprit)), wait(None), None]
        }
        other => {
            let served = (other == kind::KIND_CPU).then_some(Subject::OnBehalfOf(culprit.cgroup()));
            [
                Some(Subject::Exact(key)),
                Some(Subject::any(victim, other)),
                served.filter(|_| culprit.cgroup() != Party::NOBODY),
            ]
        }
    }
}
