//! Builds a profile while keeping its tables free of repeats.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::*;

#[derive(Default)]
pub struct Builder {
    /// Edit freely, but add workloads, frames, stacks and rows through the methods.
    pub profile: Profile,
    workloads: Index,
    frames: Index,
    stacks: Index,
    blame: Index,
    denials: Index,
    samples: Index,
    counts: Index,
    measures: FxHashSet<Arc<Measure>>,
}

/// The hashes and positions of a table's rows. The keys stay in the table alone.
#[derive(Default)]
struct Index(HashTable<(u64, u32)>);

impl Index {
    fn of(keys: impl ExactSizeIterator<Item: Hash>) -> Self {
        let mut index = Index(HashTable::with_capacity(keys.len()));
        for (key, position) in keys.zip(0..) {
            let hash = FxBuildHasher.hash_one(key);
            index.0.insert_unique(hash, (hash, position), |it| it.0);
        }
        index
    }

    /// The position of the row with this key. A new key gets the end, where the caller puts its row.
    fn place<'a, T, K: Hash + Eq>(&mut self, rows: &'a [T], key: K, key_of: fn(&'a T) -> K) -> u32 {
        let hash = FxBuildHasher.hash_one(&key);
        let is_it = |it: &(u64, u32)| it.0 == hash && key_of(&rows[it.1 as usize]) == key;
        self.0.entry(hash, is_it, |it| it.0).or_insert((hash, rows.len() as u32)).get().1
    }
}

impl Builder {
    /// Goes on with a profile, without copying it. Rows that are added must be of new slices.
    pub fn resume(profile: Profile) -> Self {
        Builder {
            workloads: Index::of(profile.workloads.iter().map(|it| &it.identity.cgroup)),
            frames: Index::of(profile.frames.iter()),
            stacks: Index::of(profile.stacks.iter()),
            profile,
            ..Builder::default()
        }
    }

    /// The workload with this cgroup path, added if it is new.
    pub fn workload(&mut self, identity: &Arc<Identity>) -> WorkloadId {
        let rows = &mut self.profile.workloads;
        let id = self.workloads.place(rows, &identity.cgroup, |it| &it.identity.cgroup);
        if id as usize == rows.len() {
            rows.push(Workload::new(identity.clone()));
        }
        id
    }

    pub fn has_workload(&self, cgroup: &str) -> bool {
        let is_it = |it: &(u64, u32)| self.profile.workload(it.1).identity.cgroup == cgroup;
        self.workloads.0.find(FxBuildHasher.hash_one(cgroup), is_it).is_some()
    }

    pub fn workload_mut(&mut self, id: WorkloadId) -> &mut Workload {
        &mut self.profile.workloads[id as usize]
    }

    pub fn frame(&mut self, frame: &Frame) -> FrameId {
        let rows = &mut self.profile.frames;
        let id = self.frames.place(rows, frame, |it| it);
        if id as usize == rows.len() {
            rows.push(frame.clone());
        }
        id
    }

    pub fn stack(&mut self, frames: Vec<FrameId>) -> StackId {
        let rows = &mut self.profile.stacks;
        let id = self.stacks.place(rows, &frames, |it| it);
        if id as usize == rows.len() {
            rows.push(frames);
        }
        id
    }

    pub fn stack_of(&mut self, frames: &[Frame]) -> StackId {
        let ids = frames.iter().map(|frame| self.frame(frame)).collect();
        self.stack(ids)
    }

    pub fn add_blame(&mut self, blame: Blame) {
        let rows = &mut self.profile.blame;
        let at = self.blame.place(rows, (blame.slice, &blame.cause), |it| (it.slice, &it.cause));
        match rows.get_mut(at as usize) {
            Some(row) => row.add(&blame),
            None => rows.push(blame),
        }
    }

    pub fn add_denial(&mut self, denial: Denial) {
        let (rows, key) = (&mut self.profile.denials, (denial.slice, &denial.refusal));
        let at = self.denials.place(rows, key, |it| (it.slice, &it.refusal));
        match rows.get_mut(at as usize) {
            Some(row) => row.add(&denial),
            None => rows.push(denial),
        }
    }

    pub fn add_sample(&mut self, sample: Sample) {
        let (rows, key) = (&mut self.profile.samples, (sample.slice, &sample.origin));
        let at = self.samples.place(rows, key, |it| (it.slice, &it.origin));
        match rows.get_mut(at as usize) {
            Some(row) => row.value = row.value.saturating_add(sample.value),
            None => rows.push(sample),
        }
    }

    /// Adds to a counter in one slice, and to the workload's total.
    pub fn count(&mut self, slice: SliceId, workload: WorkloadId, name: &str, value: u64) {
        self.measure(slice, workload, Measure { name: name.into(), label: None }, value);
    }

    /// The same for one label of a tally.
    pub fn tally(
        &mut self,
        slice: SliceId,
        workload: WorkloadId,
        name: &str,
        label: &str,
        value: u64,
    ) {
        self.measure(
            slice,
            workload,
            Measure { name: name.into(), label: Some(label.into()) },
            value,
        );
    }

    fn measure(&mut self, slice: SliceId, workload: WorkloadId, measure: Measure, value: u64) {
        if value == 0 {
            return;
        }
        self.workload_mut(workload).add_to_totals(&measure, value);
        let measure = self.measures.get(&measure).cloned().unwrap_or_else(|| {
            let shared = Arc::new(measure);
            self.measures.insert(shared.clone());
            shared
        });
        self.add_count(Count { slice, workload, measure, value });
    }

    /// It leaves the workload's totals as they are.
    pub(super) fn add_count(&mut self, count: Count) {
        let (rows, key) = (&mut self.profile.counts, (count.slice, count.workload, &count.measure));
        let at = self.counts.place(rows, key, |it| (it.slice, it.workload, &it.measure));
        match rows.get_mut(at as usize) {
            Some(row) => row.value = row.value.saturating_add(count.value),
            None => rows.push(count),
        }
    }

    pub fn finish(self) -> Profile {
        self.profile
    }
}
