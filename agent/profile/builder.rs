//! Builds a profile while keeping its tables free of repeats.

use rustc_hash::FxHashMap;

use super::*;

#[derive(Default)]
pub struct Builder {
    /// Edit freely, but add workloads, frames, stacks and rows through the methods.
    pub profile: Profile,
    workloads: FxHashMap<String, WorkloadId>,
    frames: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<Vec<FrameId>, StackId>,
    blame: FxHashMap<(SliceId, Cause), usize>,
    denials: FxHashMap<(SliceId, Refusal), usize>,
    samples: FxHashMap<(SliceId, Origin), usize>,
}

impl Builder {
    /// Goes on with a profile, without copying it. Rows that are added must be of new slices.
    pub fn resume(profile: Profile) -> Self {
        let paths = profile.workloads.iter().map(|it| it.identity.cgroup.clone());
        Builder {
            workloads: paths.zip(0..).collect(),
            frames: profile.frames.iter().cloned().zip(0..).collect(),
            stacks: profile.stacks.iter().cloned().zip(0..).collect(),
            profile,
            ..Builder::default()
        }
    }

    /// The workload with this cgroup path, added if it is new.
    pub fn workload(&mut self, identity: &Identity) -> WorkloadId {
        if let Some(&id) = self.workloads.get(&identity.cgroup) {
            return id;
        }
        let id = self.profile.workloads.len() as WorkloadId;
        self.profile.workloads.push(Workload { identity: identity.clone(), ..Workload::default() });
        self.workloads.insert(identity.cgroup.clone(), id);
        id
    }

    pub fn has_workload(&self, cgroup: &str) -> bool {
        self.workloads.contains_key(cgroup)
    }

    pub fn workload_mut(&mut self, id: WorkloadId) -> &mut Workload {
        &mut self.profile.workloads[id as usize]
    }

    pub fn frame(&mut self, frame: &Frame) -> FrameId {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let id = self.profile.frames.len() as FrameId;
        self.profile.frames.push(frame.clone());
        self.frames.insert(frame.clone(), id);
        id
    }

    pub fn stack(&mut self, frames: Vec<FrameId>) -> StackId {
        let stacks = &mut self.profile.stacks;
        *self.stacks.entry(frames).or_insert_with_key(|frames| {
            stacks.push(frames.clone());
            stacks.len() as StackId - 1
        })
    }

    pub fn stack_of(&mut self, frames: &[Frame]) -> StackId {
        let ids = frames.iter().map(|frame| self.frame(frame)).collect();
        self.stack(ids)
    }

    pub fn add_blame(&mut self, blame: Blame) {
        let rows = &mut self.profile.blame;
        let index = *self.blame.entry((blame.slice, blame.cause.clone())).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(row) => row.add(&blame),
            None => rows.push(blame),
        }
    }

    pub fn add_denial(&mut self, denial: Denial) {
        let rows = &mut self.profile.denials;
        let index =
            *self.denials.entry((denial.slice, denial.refusal.clone())).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(row) => row.add(&denial),
            None => rows.push(denial),
        }
    }

    pub fn add_sample(&mut self, sample: Sample) {
        let rows = &mut self.profile.samples;
        let index =
            *self.samples.entry((sample.slice, sample.origin.clone())).or_insert(rows.len());
        match rows.get_mut(index) {
            Some(row) => row.value = row.value.saturating_add(sample.value),
            None => rows.push(sample),
        }
    }

    pub fn finish(self) -> Profile {
        self.profile
    }
}
