//! Gives each captured stack to the slice that it is a sample of.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::probe::decode::Meaning;
use crate::probe::ledger::Tag;
use crate::profile::Frame;
use crate::raw::*;
use crate::stack::Capture;

/// A slice whose stacks are still being named.
pub struct ClosedSlice {
    pub raw: RawSlice,
    pub epoch: u32,
    pub departures: Vec<DepartureWeight>,
}

/// Time lost after a task left the CPU with the stack of this id.
pub struct DepartureWeight {
    pub id: u64,
    pub cgroup: CgroupId,
    pub wait: WaitKind,
    pub weight: u64,
}

#[derive(Default)]
pub struct Samples {
    /// Stacks that wait for their weight, and whether each has gone a whole window without any.
    departures: FxHashMap<u64, (Arc<Stack>, bool)>,
    /// Taken after the last window's last slice had ended.
    early: Vec<Capture>,
}

impl Samples {
    pub fn place(
        &mut self,
        mut captures: Vec<Capture>,
        mut slices: Vec<ClosedSlice>,
    ) -> Vec<RawSlice> {
        captures.append(&mut self.early);
        let first_epoch = slices.first().map_or(0, |slice| slice.epoch);
        for capture in captures {
            let Some(tag) = Tag::parse(&capture.tag) else { continue };
            // A stack that came too late for its own window still samples the same thing.
            let index = (tag.epoch.wrapping_sub(first_epoch) as i32).max(0) as usize;
            let (cgroup, weight) = (tag.key.cgroup(), tag.weight);
            match (slices.get_mut(index), tag.key.meaning()) {
                (None, _) => self.early.push(capture),
                (_, Some(Meaning::Departure { id, .. })) => {
                    // The sweep's copy has only the kernel's frames.
                    let known = self.departures.get(&id).map_or(0, |(stack, _)| stack.frames.len());
                    if capture.frames.len() >= known {
                        self.departures.insert(id, (Arc::new(stack_of(tag, capture)), false));
                    }
                }
                (Some(slice), Some(Meaning::Event(event))) => {
                    let mut stack = stack_of(tag, capture);
                    if let Event::CpuSample { mode: CpuMode::Interrupt, .. } = event {
                        drop_interrupted_task(&mut stack);
                    }
                    let (of, stack) = (Sampled::Event(event), Arc::new(stack));
                    slice.raw.samples.push(Sample { cgroup, of, weight, stack });
                }
                _ => {}
            }
        }
        let slices = slices.into_iter().map(|slice| self.add_departures(slice)).collect();
        self.departures.retain(|_, (_, is_idle)| !std::mem::replace(is_idle, true));
        slices
    }

    fn add_departures(&mut self, ClosedSlice { mut raw, departures, .. }: ClosedSlice) -> RawSlice {
        for DepartureWeight { id, cgroup, wait, weight } in departures {
            if let Some((stack, is_idle)) = self.departures.get_mut(&id) {
                *is_idle = false;
                raw.samples.push(Sample {
                    cgroup,
                    of: Sampled::Departure(wait),
                    weight,
                    stack: stack.clone(),
                });
            }
        }
        raw
    }
}

fn stack_of(
    Tag { process, pid, inner_pid, parent: (parent, parent_pid), path, .. }: Tag,
    Capture { frames, complete, hints, arguments, .. }: Capture,
) -> Stack {
    let parent = (parent_pid != 0).then(|| (parent.into(), parent_pid));
    Stack {
        process: process.into(),
        pid,
        inner_pid,
        parent,
        arguments,
        path,
        frames,
        complete,
        hints,
    }
}

fn drop_interrupted_task(stack: &mut Stack) {
    let is_entry = |frame: &Frame| matches!(frame.base_name(), "handle_softirqs" | "__do_softirq");
    stack.frames = stack.frames[stack.frames.iter().rposition(is_entry).unwrap_or(0)..].into();
    (stack.process, stack.pid) = ("[softirq]".into(), 0);
}
