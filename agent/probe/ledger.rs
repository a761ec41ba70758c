//! Reads the totals that the programs keep, and the tags that travel with stacks.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use anyhow::{Context, Result};
use memmap2::{MmapMut, MmapOptions};
use rustc_hash::FxHashMap;
use rustix::thread::{MembarrierCommand, membarrier};

use super::decode::Key;
use super::object::{Constants, Object};
use super::skeleton::Plain;
use super::skeleton::types::{self, capture_flag};
use crate::text::from_kernel;

#[derive(Clone, Copy, Default)]
pub struct Total {
    pub amount: u64,
    pub count: u64,
}

/// What a stack was taken for.
pub struct Tag {
    pub key: Key,
    pub epoch: u32,
    pub weight: u64,
    pub process: String,
    pub pid: u32,
    pub inner_pid: u32,
    pub parent: (String, u32),
    /// A file or directory as the process sees it, or the process behind an `mmap_lock`.
    pub path: Option<String>,
}

impl Tag {
    pub fn parse(bytes: &[u8]) -> Option<Tag> {
        let tag = types::tag::from_bytes(bytes)?;
        Some(Tag {
            key: tag.key.into(),
            epoch: tag.epoch,
            weight: tag.weight,
            pid: tag.pid,
            inner_pid: tag.inner_pid,
            parent: (from_kernel(&tag.parent).into_owned(), tag.parent_pid),
            process: from_kernel(&tag.process).into_owned(),
            path: types::tag_with_path::from_bytes(bytes).and_then(|tagged| path_of(&tagged)),
        })
    }
}

fn path_of(tagged: &types::tag_with_path) -> Option<String> {
    let names = tagged.path.chunks(types::path_layout::PATH_NAME_BYTES.0 as usize).rev();
    let names = names.filter(|name| name[0] != 0).map(from_kernel);
    let path = names.collect::<Vec<_>>().join("/");
    if tagged.tag.flags & capture_flag::CAPTURE_PROCESS.0 != 0 {
        return Some(format!("{path} (PID {})", tagged.tag.object_pid));
    }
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
        let entries = constants.ledger_entries() as usize;
        let descriptor = object.map("kprof_ledger")?.as_fd().as_raw_fd();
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

    /// Empties the half that [`Self::flip`] has ended, adding up its CPUs.
    pub fn drain(&mut self) -> FxHashMap<Key, Total> {
        // This waits for an RCU grace period, and so for every program still in the old half.
        if membarrier(MembarrierCommand::Global).is_err() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let half = self.memory.len() / 2;
        let ended = &mut self.memory[(!self.epoch & 1) as usize * half..][..half];
        let mut totals: FxHashMap<Key, Total> = FxHashMap::default();
        totals.reserve(self.last_keys);
        for bytes in ended.chunks_exact_mut(size_of::<types::entry>()) {
            let Some(entry) = types::entry::from_bytes(bytes).filter(|it| it.key.meta != 0) else {
                continue;
            };
            let total = totals.entry(entry.key.into()).or_default();
            total.amount = total.amount.saturating_add(entry.amount);
            total.count += entry.events;
            bytes.fill(0);
        }
        self.last_keys = totals.len();
        totals
    }
}
