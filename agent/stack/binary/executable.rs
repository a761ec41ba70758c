//! One open executable or library, and its debug file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::elf::Elf;
use super::root::{Root, RootId};
use crate::stack::limits::MIB;

const MAX_CHECKSUMMED: u64 = 64 * MIB as u64;

pub struct Binary {
    /// Never reused.
    pub id: u64,
    pub name: Arc<str>,
    pub build_id: Option<Arc<str>>,
    pub elf: Elf,
    /// The separate debug file, from the first root that had one.
    pub debug: OnceLock<Elf>,
    pub version: Version,
    /// The roots beneath which the file and its debug file were opened.
    pub homes: [OnceLock<RootId>; 2],
}

/// Changes when a file is replaced or rewritten.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    modified: (i64, i64),
}

impl Version {
    pub fn of(file: &File) -> Option<Self> {
        let found = file.metadata().ok()?;
        let modified = (found.mtime(), found.mtime_nsec());
        Some(Version { device: found.dev(), inode: found.ino(), size: found.len(), modified })
    }
}

impl Binary {
    pub fn new(name: &str, elf: Elf) -> Option<Arc<Binary>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Some(Arc::new(Binary {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            build_id: elf.build_id.as_deref().map(Arc::from),
            version: Version::of(&elf.file)?,
            debug: OnceLock::new(),
            homes: Default::default(),
            elf,
        }))
    }

    pub fn is_from(&self, roots: &[RootId]) -> bool {
        self.homes.iter().filter_map(OnceLock::get).any(|it| roots.contains(it))
    }

    pub fn is_unchanged(&self) -> bool {
        Version::of(&self.elf.file) == Some(self.version)
    }

    pub fn find_debug_file(&self, path: &str, root: &Root) -> Option<Elf> {
        let is_useful = |debug: &Elf| debug.symtab.is_some() || debug.debug_info().is_some();
        let open = |root: &Root, path: &str| Elf::parse(root.open(path)?).filter(is_useful);
        let by_build_id = self.build_id.as_ref().and_then(|id| {
            let path = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
            let on_host = Root::at("/").and_then(|host| open(&host, &path));
            let debug = on_host.map(Elf::trusted).or_else(|| open(root, &path))?;
            (debug.build_id == self.elf.build_id).then_some(debug)
        });
        by_build_id.or_else(|| {
            let (name, checksum) = self.elf.debug_link()?;
            let directory = path.rsplit_once('/')?.0;
            let candidates = [
                format!("{directory}/{name}"),
                format!("{directory}/.debug/{name}"),
                format!("/usr/lib/debug{directory}/{name}"),
            ];
            candidates.iter().filter_map(|path| open(root, path)).find(|debug| {
                debug.build_id == self.elf.build_id
                    && (self.build_id.is_some() || crc32(&debug.file) == Some(checksum))
            })
        })
    }
}

fn crc32(file: &File) -> Option<u32> {
    let mut reader = flate2::CrcReader::new(file.take(MAX_CHECKSUMMED));
    std::io::copy(&mut reader, &mut std::io::sink()).ok()?;
    Some(reader.crc().sum())
}
