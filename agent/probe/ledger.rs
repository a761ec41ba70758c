//! Reads the totals that the programs keep, and the tags that travel with stacks.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapOptions};
use rustc_hash::FxHashMap;
use rustix::thread::{MembarrierCommand, membarrier};

use super::object::{Constants, Object};
use super::skeleton::Plain;
use super::skeleton::types::{self, activity, capture_flag, flag, kind, meta_layout, party_layout};
use crate::text::from_kernel;

/// A cgroup, and the kernel activity that stood in for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Party(pub u64);

impl Party {
    pub const NOBODY: Party = Party(0);

    pub fn of_cgroup(hierarchy: u32, id: u64) -> Party {
        Party(u64::from(hierarchy & 0xfff) << party_layout::HIERARCHY_SHIFT.0 | id)
    }

    pub fn activity(self) -> activity {
        activity((self.0 >> party_layout::ACTIVITY_SHIFT.0) as u32)
    }

    /// The cgroup alone.
    pub fn cgroup(self) -> Party {
        match self.activity() {
            activity::ACTIVITY_JOURNAL => Party::NOBODY,
            _ => Party(self.0 & ((1 << party_layout::ACTIVITY_SHIFT.0) - 1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub victim: Party,
    pub culprit: Party,
    meta: u64,
}

impl Key {
    pub fn kind(&self) -> kind {
        kind(u32::from(self.meta as u8))
    }

    pub fn has(&self, wanted: flag) -> bool {
        (self.meta >> meta_layout::FLAGS_SHIFT.0) as u32 & wanted.0 != 0
    }

    pub fn detail(&self) -> u32 {
        (self.meta >> meta_layout::DETAIL_SHIFT.0) as u32
    }
}

impl From<types::key> for Key {
    fn from(key: types::key) -> Self {
        Key { victim: Party(key.victim), culprit: Party(key.culprit), meta: key.meta }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: Key,
    pub amount: u64,
    pub events: u64,
}

/// What a stack was taken for.
pub struct Tag {
    pub key: Key,
    pub epoch: u32,
    pub weight: u64,
    pub process: String,
    /// A file or directory, relative to its filesystem.
    pub path: Option<String>,
}

impl Tag {
    pub fn parse(bytes: &[u8]) -> Option<Tag> {
        let tag = types::tag::from_bytes(bytes)?;
        Some(Tag {
            key: tag.key.into(),
            epoch: tag.epoch,
            weight: tag.weight,
            process: from_kernel(&tag.process).into_owned(),
            path: types::tag_with_path::from_bytes(bytes).and_then(|tagged| path_of(&tagged)),
        })
    }
}

fn path_of(tagged: &types::tag_with_path) -> Option<String> {
    let names = tagged.path.chunks(types::path_layout::PATH_NAME_BYTES.0 as usize).rev();
    let names = names.filter(|name| name[0] != 0).map(from_kernel);
    let path = names.collect::<Vec<_>>().join("/");
    match tagged.tag.flags & capture_flag::CAPTURE_WHOLE_PATH.0 {
        0 if path.is_empty() => None,
        0 => Some(format!("…/{path}")),
        _ => Some(format!("/{path}")),
    }
}

pub struct Ledger {
    memory: MmapMut,
    epoch: u32,
    /// How many keys the last half had, which is the best guess at the next.
    last_keys: usize,
}

impl Ledger {
    pub fn map(object: &Object, constants: &Constants) -> Result<Self> {
        let entries = 2 * constants.possible_cpus as usize * constants.table_length();
        let descriptor = object.skeleton().maps.kprof_ledger.as_fd().as_raw_fd();
        // SAFETY: a BPF array cannot shrink, and we touch only the half that no program writes.
        let memory = unsafe {
            MmapOptions::new().len(entries * size_of::<types::entry>()).map_mut(descriptor)
        };
        Ok(Ledger { memory: memory.context("cannot map the ledger")?, epoch: 0, last_keys: 0 })
    }

    pub fn mapped_bytes(&self) -> u64 {
        self.memory.len() as u64
    }

    /// Turns the programs to the other half. Returns the epoch that this ends.
    pub fn flip(&mut self, object: &mut Object) -> u32 {
        let ended = self.epoch;
        self.epoch = ended.wrapping_add(1);
        object.update_control(|control| control.epoch = self.epoch);
        ended
    }

    /// Empties the half that [`Self::flip`] has ended, adding up its CPUs. The entries come
    /// sorted by kind.
    pub fn drain(&mut self) -> Vec<Entry> {
        // This waits for an RCU grace period, and so for every program still in the old half.
        if membarrier(MembarrierCommand::Global).is_err() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let half = self.memory.len() / 2;
        let ended = &mut self.memory[(!self.epoch & 1) as usize * half..][..half];
        let mut totals: FxHashMap<Key, Entry> = FxHashMap::default();
        totals.reserve(self.last_keys);
        for bytes in ended.chunks_exact_mut(size_of::<types::entry>()) {
            let Some(entry) = types::entry::from_bytes(bytes).filter(|it| it.key.meta != 0) else {
                continue;
            };
            let key = entry.key.into();
            let total = totals.entry(key).or_insert(Entry { key, amount: 0, events: 0 });
            total.amount = total.amount.saturating_add(entry.amount);
            total.events += entry.events;
            bytes.fill(0);
        }
        self.last_keys = totals.len();
        let mut entries: Vec<Entry> = totals.into_values().collect();
        entries.sort_unstable_by_key(|entry| entry.key.kind().0);
        entries
    }
}
