//! The executable mappings of one process.

use std::ops::Range;
use std::sync::Arc;

use super::perf_map::PerfMapFile;
use crate::stack::binary::executable::Binary;
use crate::stack::binary::root::{FileKey, RootId};

const MAX_MAPPINGS: usize = 4096;

#[derive(Clone)]
pub enum Contents {
    NotOpened,
    Binary(Arc<Binary>),
    /// The process was gone, or access was denied.
    Unreachable,
    /// Not a 64-bit ELF file.
    Foreign,
}

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub key: FileKey,
    pub contents: Contents,
}

impl Mapping {
    pub fn new(range: Range<u64>, offset: u64, key: FileKey) -> Self {
        Mapping { range, offset, key, contents: Contents::NotOpened }
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.range.start)
    }

    /// A line of `/proc/PID/maps`, if it is executable.
    pub fn from_maps_line(line: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        fields.next().filter(|permissions| permissions.contains('x'))?;
        let offset = hex(fields.next()?)?;
        let (major, minor) = fields.next()?.split_once(':')?;
        let key = FileKey {
            device: libc::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode: fields.next()?.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_start().into(),
        };
        Some(Mapping::new(hex(start)?..hex(end)?, offset, key))
    }
}

#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint. Only files are listed: run-time compilers remap too often to follow.
    pub mappings: Vec<Mapping>,
    pub has_generated_code: bool,
    pub root: Option<RootId>,
    pub perf_map: Option<Arc<PerfMapFile>>,
    /// Its command line, where that was asked for.
    pub arguments: Option<Arc<str>>,
}

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.contains(&address))
    }

    /// Perf reports no unmapping, so a new mapping displaces whatever it covers.
    pub fn insert(&mut self, new: Mapping) {
        if new.range.is_empty() {
            return;
        }
        let first = self.mappings.partition_point(|old| old.range.end <= new.range.start);
        let last = self.mappings.partition_point(|old| old.range.start < new.range.end);
        let covered = &self.mappings[first..last];
        let before = covered.first().filter(|old| old.range.start < new.range.start);
        let before =
            before.map(|old| Mapping { range: old.range.start..new.range.start, ..old.clone() });
        let after = covered.last().filter(|old| old.range.end > new.range.end).map(|old| Mapping {
            range: new.range.end..old.range.end,
            offset: old.file_offset(new.range.end),
            ..old.clone()
        });
        let is_anonymous = new.key.is_anonymous();
        self.has_generated_code |= is_anonymous || new.key.path.starts_with("/memfd:");
        let new = (!is_anonymous).then_some(new);
        self.mappings.splice(first..last, [before, new, after].into_iter().flatten());
        self.mappings.truncate(MAX_MAPPINGS);
    }

    /// What it would be without the files that were opened beneath these roots, if it has any.
    pub fn without_files_from(&self, roots: &[RootId]) -> Option<AddressSpace> {
        let is_theirs = |it: &Mapping| matches!(&it.contents, Contents::Binary(binary) if binary.is_from(roots));
        let mut space = self.mappings.iter().any(is_theirs).then(|| self.clone())?;
        for mapping in space.mappings.iter_mut().filter(|it| is_theirs(it)) {
            mapping.contents = Contents::NotOpened;
        }
        Some(space)
    }

    pub fn unopened(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter().filter(|mapping| matches!(mapping.contents, Contents::NotOpened))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn maps_lines_keep_spaces_in_paths() {
        let line = "7f00-7f80 r-xp 00002000 fe:01 42      /opt/my app/lib.so (deleted)";
        let mapping = Mapping::from_maps_line(line).unwrap();
        assert_eq!((mapping.key.file_name(), mapping.file_offset(0x7f10)), ("lib.so", 0x2010));
        assert_eq!(mapping.key.live_path(), "/opt/my app/lib.so");
        assert!(Mapping::from_maps_line(&line.replace("r-xp", "rw-p")).is_none());
    }

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(256))]

        #[test]
        fn the_latest_mapping_of_an_address_wins(
            maps in prop::collection::vec((0u64..50, 0u64..20, 0u64..4), 0..12),
        ) {
            let mut space = AddressSpace::default();
            for &(start, length, inode) in &maps {
                let key = FileKey { device: 1, inode, path: "/lib".into() };
                space.insert(Mapping::new(start..start + length, 100, key));
            }
            for address in 0..70 {
                let latest = maps.iter().rfind(|map| (map.0..map.0 + map.1).contains(&address));
                let expected = latest.filter(|map| map.2 != 0).map(|map| (map.2, 100 + address - map.0));
                let found = space.find(address).map(|map| (map.key.inode, map.file_offset(address)));
                prop_assert_eq!(found, expected);
            }
        }
    }
}
