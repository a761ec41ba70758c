//! Fills in an address space from `/proc`. Any step may block, so it runs under the watchdog.

use std::sync::Arc;

use super::address_space::{AddressSpace, Contents, Mapping};
use super::binaries::Binaries;
use super::perf_map::PerfMapFile;
use super::procfs::LiveProcess;
use crate::stack::binary::root::Root;

pub struct Inspection {
    pub space: AddressSpace,
    /// The process, then a thread of it in case its first has exited. Empty once it has gone on to
    /// another program.
    pub ids: Vec<u32>,
    pub parent: Option<u32>,
    /// Perf has not reported all of its mappings.
    pub read_maps: bool,
    pub read_arguments: bool,
}

impl Inspection {
    pub fn run(self, binaries: &Binaries) -> AddressSpace {
        let process = self.ids.iter().find_map(|&id| LiveProcess::find(id));
        let parent = std::cell::LazyCell::new(|| LiveProcess::find(self.parent?));
        let mut space = self.space;
        if self.read_maps {
            // A child that never ran a program of its own has its parent's mappings.
            let inherited = || parent.as_ref().filter(|_| space.mappings.is_empty());
            let source = process.as_ref().or_else(inherited);
            if let Some(current) = source.and_then(LiveProcess::address_space) {
                space = AddressSpace { perf_map: space.perf_map, ..current };
            }
        }
        space.root = process.as_ref().and_then(|it| it.root.id()).or(space.root);
        for mapping in &mut space.mappings {
            if !matches!(mapping.contents, Contents::NotOpened) {
                continue;
            }
            let through = |process: &LiveProcess, mapping: &Mapping| {
                let file = (mapping.key.inode != 0).then(|| process.open_mapped(mapping))??;
                Some(binaries.adopt(&mapping.key, file, &process.root))
            };
            let within = |root: &Root| {
                Some(binaries.adopt(&mapping.key, root.open_mapped(&mapping.key)?, root))
            };
            mapping.contents = (binaries.recall_held(&mapping.key).map(Contents::Binary))
                .or_else(|| through(process.as_ref()?, mapping))
                .or_else(|| binaries.recall(&mapping.key).map(Contents::Binary))
                .or_else(|| within(&parent.as_ref()?.root))
                .or_else(|| within(&Root::at("/")?))
                .unwrap_or(Contents::Unreachable);
        }
        if self.read_arguments && space.arguments.is_none() {
            space.arguments = process.as_ref().and_then(LiveProcess::arguments);
        }
        if let Some(process) = process.filter(|_| space.has_generated_code) {
            let current =
                process.innermost_pid().and_then(|pid| PerfMapFile::open(&process.root, pid));
            let is_new = |new: &PerfMapFile| !space.perf_map.iter().any(|old| old.is_same(new));
            if let Some(new) = current.filter(is_new) {
                space.perf_map = Some(Arc::new(new));
            }
        }
        space
    }
}
