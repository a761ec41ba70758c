//! Open executables and libraries, shared by all the processes that map the same build.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::address_space::{Contents, Mapping};
use crate::stack::binary::elf::{self, Elf};
use crate::stack::binary::executable::{Binary, Version};
use crate::stack::binary::root::{FileKey, Root, RootId};
use crate::stack::limits::MIB;
use crate::stack::system::lock;

/// An open file keeps its filesystem busy and its blocks allocated, so let go soon.
const LINGER: Duration = Duration::from_secs(30);
const RECENT_FILES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

/// Linkers leave symbol names out of the build id, so renaming or stripping does not change it.
fn names_checksum(elf: &Elf) -> Option<u32> {
    let names = elf.symtab?.names;
    let mut checksum = flate2::Crc::new();
    checksum.update(&elf::read(&elf.file, names.offset, names.size.min(MIB as u64) as usize)?);
    Some(checksum.sum())
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Build { id: String, size: u64, names: Option<u32> },
    File(Version),
}

struct Recent {
    binary: Arc<Binary>,
    /// Of the file that was mapped, which may be another copy than the one that is open.
    version: Version,
    used: Instant,
}

/// No lock here is held across I/O, since a thread that does I/O may never come back.
pub struct Binaries {
    open: Mutex<FxHashMap<Identity, Weak<Binary>>>,
    recent: Mutex<LruCache<FileKey, Recent>>,
    vdso: OnceLock<Option<Arc<Binary>>>,
}

impl Binaries {
    pub fn new() -> Self {
        let recent = Mutex::new(LruCache::sparse(RECENT_FILES));
        Binaries { open: Mutex::default(), recent, vdso: OnceLock::new() }
    }

    pub fn has_seen(&self, key: &FileKey) -> bool {
        key.inode == 0 || lock(&self.recent).contains(key)
    }

    /// What an earlier process mapped under this key, for one that is already gone.
    pub fn recall(&self, key: &FileKey) -> Option<Arc<Binary>> {
        if key.is_vdso() {
            return self.vdso.get_or_init(own_vdso).clone();
        }
        self.recall_if(key, |_| true)
    }

    /// The file that we hold open under this very device and inode, which nothing else can have.
    pub fn recall_held(&self, key: &FileKey) -> Option<Arc<Binary>> {
        let is_it = |version: Version| (version.device, version.inode) == (key.device, key.inode);
        self.recall_if(key, is_it).filter(|binary| is_it(binary.version))
    }

    fn recall_if(&self, key: &FileKey, accept: impl Fn(Version) -> bool) -> Option<Arc<Binary>> {
        let binary = lock(&self.recent).get_mut(key).and_then(|recent| {
            recent.used = Instant::now();
            accept(recent.version).then(|| recent.binary.clone())
        })?;
        binary.is_unchanged().then_some(binary)
    }

    pub fn adopt(&self, key: &FileKey, file: File, root: &Root) -> Contents {
        let Some(version) = Version::of(&file) else { return Contents::Unreachable };
        if let Some(binary) = self.recall_if(key, |known| known == version) {
            return Contents::Binary(binary);
        }
        let Some(elf) = Elf::parse(file) else { return Contents::Foreign };
        let identity = match &elf.build_id {
            Some(id) => {
                Identity::Build { id: id.clone(), size: version.size, names: names_checksum(&elf) }
            }
            None => Identity::File(version),
        };
        let known = lock(&self.open).get(&identity).and_then(Weak::upgrade);
        let known = known.filter(|binary| binary.is_unchanged());
        let Some(binary) = known.or_else(|| self.add(identity, key, elf)) else {
            return Contents::Unreachable;
        };
        let settle = |place: &OnceLock<RootId>| _ = root.id().map(|id| place.set(id));
        settle(&binary.homes[0]);
        if binary.elf.debug_info().is_none()
            && binary.debug.get().is_none()
            && let Some(debug) = binary.find_debug_file(key.live_path(), root)
        {
            if !debug.is_trusted {
                settle(&binary.homes[1]);
            }
            let _ = binary.debug.set(debug);
        }
        let recent = Recent { binary: binary.clone(), version, used: Instant::now() };
        let _evicted = lock(&self.recent).push(key.clone(), recent);
        Contents::Binary(binary)
    }

    fn add(&self, identity: Identity, key: &FileKey, elf: Elf) -> Option<Arc<Binary>> {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = (descriptors / 3).min(4096) as usize;
        if lock(&self.open).len() >= most {
            self.release(Duration::ZERO);
        }
        let binary = Binary::new(key.file_name(), elf)?;
        let mut open = lock(&self.open);
        (open.len() < most).then(|| open.insert(identity, Arc::downgrade(&binary)))?;
        Some(binary)
    }

    /// Closes the files that no process maps and none has asked for lately.
    pub fn expire(&self) {
        self.release(LINGER);
    }

    /// Whoever else runs one of their files gets it from a copy of their own from now on.
    pub fn forget_those_from(&self, roots: &[RootId]) {
        let known = Vec::from_iter(lock(&self.open).values().filter_map(Weak::upgrade));
        let gone = Vec::from_iter(known.iter().filter(|it| it.is_from(roots)).map(Arc::as_ptr));
        lock(&self.open).retain(|_, it| !gone.contains(&it.as_ptr()));
        let mut recent = lock(&self.recent);
        let theirs = recent.iter().filter(|(_, it)| it.binary.is_from(roots));
        let keys = Vec::from_iter(theirs.map(|(key, _)| key.clone()));
        let forgotten = Vec::from_iter(keys.iter().map(|key| recent.pop(key)));
        drop(recent);
        drop(forgotten);
    }

    fn release(&self, unused_for: Duration) {
        let mut expired = Vec::new();
        let mut recent = lock(&self.recent);
        while recent.peek_lru().is_some_and(|(_, oldest)| oldest.used.elapsed() >= unused_for) {
            expired.push(recent.pop_lru());
        }
        drop(recent);
        drop(expired);
        lock(&self.open).retain(|_, binary| binary.strong_count() > 0);
    }
}

/// Every 64-bit process has the same one.
fn own_vdso() -> Option<Arc<Binary>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let vdso = maps.lines().filter_map(Mapping::from_maps_line).find(|map| map.key.is_vdso())?;
    let length = (vdso.range.end - vdso.range.start) as usize;
    let image = elf::read(&File::open("/proc/self/mem").ok()?, vdso.range.start, length)?;
    Binary::new("[vdso]", Elf::from_bytes(&image)?)
}
