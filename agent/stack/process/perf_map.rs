//! Names of generated code, from the `/tmp/perf-PID.map` that a runtime writes for profilers.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use lru::LruCache;

use crate::stack::binary::elf;
use crate::stack::binary::root::Root;
use crate::stack::limits::{KIB, MIB};

const MAX_NAME_BYTES: usize = KIB;
const CHUNK_BYTES: usize = 64 * KIB;
/// A longer backlog is worked off over several refreshes.
const BYTES_PER_REFRESH: u64 = 16 * MIB as u64;
/// The rest of a file is ignored.
const MAX_FILE_BYTES: u64 = 1 << 30;
const REFRESH_INTERVAL: Duration = Duration::from_millis(20);

pub struct PerfMapFile {
    id: u64,
    inode: (u64, u64),
    file: File,
}

impl PerfMapFile {
    /// `pid` is the process's id as it knows it itself.
    pub fn open(root: &Root, pid: u32) -> Option<Self> {
        Self::new(root.open(&format!("/tmp/perf-{pid}.map"))?)
    }

    fn new(file: File) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let found = file.metadata().ok()?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Some(PerfMapFile { id, inode: (found.dev(), found.ino()), file })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.inode == other.inode
    }
}

/// Names stay in the file.
struct Entry {
    size: u32,
    name_offset: u32,
    name_length: u16,
}

#[derive(Default)]
struct Index {
    entries: BTreeMap<u64, Entry>,
    parsed_to: u64,
    /// The bytes just before `parsed_to`. Node appends, but the JVM writes the file anew.
    last_bytes: Vec<u8>,
    refreshed: Option<Instant>,
}

impl Index {
    fn refresh(&mut self, file: &File, limit: usize) {
        let bytes_before = |end: u64| elf::read(file, end - end.min(256), end.min(256) as usize);
        if bytes_before(self.parsed_to).as_ref() != Some(&self.last_bytes) {
            *self = Index::default();
        }
        let started = Instant::now();
        let stop = (self.parsed_to + BYTES_PER_REFRESH).min(MAX_FILE_BYTES);
        let stop = stop.min(file.metadata().map_or(0, |found| found.len()));
        while self.parsed_to < stop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let length = file.read_at(&mut chunk, self.parsed_to).unwrap_or(0);
            // The last line may still be being written.
            match chunk[..length].iter().rposition(|&byte| byte == b'\n') {
                Some(last) => {
                    for line in chunk[..=last].split_inclusive(|&byte| byte == b'\n') {
                        self.add(line, limit);
                        self.parsed_to += line.len() as u64;
                    }
                }
                None if length == CHUNK_BYTES => self.parsed_to += length as u64,
                None => break,
            }
            self.last_bytes = bytes_before(self.parsed_to).unwrap_or_default();
        }
        // A file that is rewritten all the time gets no more than a twentieth of our time.
        self.refreshed = Some(Instant::now() + 20 * started.elapsed());
    }

    fn add(&mut self, line: &[u8], limit: usize) -> Option<()> {
        let mut rest = line;
        let mut number = || {
            let field = rest.trim_ascii_start();
            let digits;
            (digits, rest) = field.split_at(field.iter().position(u8::is_ascii_whitespace)?);
            u64::from_str_radix(str::from_utf8(digits).ok()?.trim_start_matches("0x"), 16).ok()
        };
        let (start, size) = (number()?, u32::try_from(number()?).ok().filter(|&size| size > 0)?);
        let end = start.checked_add(size.into())?;
        let name = rest.trim_ascii_start();
        let name_offset = (self.parsed_to as usize + line.len() - name.len()) as u32;
        let name_length = name.trim_ascii_end().len().min(MAX_NAME_BYTES) as u16;
        // Memory is reused for new code, so a line displaces those that it overlaps.
        while let Some((&old, entry)) = self.entries.range(..end).next_back()
            && old + u64::from(entry.size) > start
        {
            self.entries.remove(&old);
        }
        if name_length > 0 && self.entries.len() < limit {
            self.entries.insert(start, Entry { size, name_offset, name_length });
        }
        Some(())
    }

    fn find(&self, file: &File, address: u64) -> Option<String> {
        let (start, entry) = self.entries.range(..=address).next_back()?;
        (address - start < entry.size.into()).then_some(())?;
        let name = elf::read(file, entry.name_offset.into(), entry.name_length.into())?;
        Some(String::from_utf8_lossy(&name).into_owned())
    }
}

pub struct PerfMaps {
    indexes: LruCache<u64, Index>,
    /// On the entries of all indexes together.
    limit: usize,
}

impl PerfMaps {
    pub fn new(limit: usize) -> Self {
        PerfMaps { indexes: LruCache::unbounded(), limit }
    }

    pub fn find(&mut self, map: &PerfMapFile, address: u64) -> Option<String> {
        let index = self.indexes.get_or_insert_mut(map.id, Index::default);
        if index.refreshed.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL) {
            return index.find(&map.file, address);
        }
        index.refresh(&map.file, self.limit);
        let name = index.find(&map.file, address);
        self.evict();
        name
    }

    fn evict(&mut self) {
        let weight = |index: &Index| index.entries.len() + 64;
        let mut total: usize = self.indexes.iter().map(|(_, index)| weight(index)).sum();
        while total > self.limit && self.indexes.len() > 1 {
            total -= self.indexes.pop_lru().map_or(0, |(_, index)| weight(&index));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rewrite(file: &File, index: &mut Index, text: &[u8]) {
        file.set_len(0).unwrap();
        file.write_all_at(text, 0).unwrap();
        index.refresh(file, 8);
    }

    #[test]
    fn appended_and_rewritten_maps_are_followed() {
        let (file, mut index) = (tempfile::tempfile().unwrap(), Index::default());
        rewrite(&file, &mut index, b"100 20 JS:*hot a.js:1\r\n200 10 half");
        assert_eq!(index.find(&file, 0x11f).unwrap(), "JS:*hot a.js:1");
        assert_eq!((index.find(&file, 0x120), index.find(&file, 0x200)), (None, None));
        rewrite(&file, &mut index, b"100 20 JS:*hot a.js:1\r\n200 10 half done\n110 8 newer\n");
        assert_eq!(index.find(&file, 0x200).unwrap(), "half done");
        assert_eq!(
            (index.find(&file, 0x100), index.find(&file, 0x110)),
            (None, Some("newer".into()))
        );
        rewrite(
            &file,
            &mut index,
            b"0x0000000000000300 0x0000000000000010 long Hot.mix(long, int, int)\n",
        );
        assert_eq!(index.find(&file, 0x300).unwrap(), "long Hot.mix(long, int, int)");
        assert_eq!(index.find(&file, 0x200), None);
    }

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(256))]

        #[test]
        fn junk_neither_overfills_the_index_nor_hides_a_good_line(
            lines in prop::collection::vec(prop_oneof![
                prop::collection::vec(any::<u8>(), 0..60),
                "(0x)?[0-9a-f]{1,17} +[0-9a-f]{1,9} .{0,9}".prop_map(String::into_bytes),
                "f{15}[0-9a-f] [0-9a-f]{1,2} top".prop_map(String::into_bytes),
            ], 0..30),
        ) {
            let (file, mut index) = (tempfile::tempfile().unwrap(), Index::default());
            let mut text = lines.join(&b'\n');
            rewrite(&file, &mut index, &text);
            prop_assert!(index.entries.len() <= 8);
            text.extend(b"\n5000 10 good\n");
            file.write_all_at(&text, 0).unwrap();
            index.refresh(&file, usize::MAX);
            prop_assert_eq!(index.find(&file, 0x5008), Some("good".into()));
        }
    }
}
