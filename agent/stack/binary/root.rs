//! Opens files under a root directory without trusting what its owner has put in their place.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

/// A mapped file as the kernel reports it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub device: u64,
    pub inode: u64,
    pub path: Arc<str>,
}

impl FileKey {
    pub fn is_vdso(&self) -> bool {
        &*self.path == "[vdso]"
    }

    /// Run-time compilers also keep their code in shared memory, which has an inode.
    pub fn is_anonymous(&self) -> bool {
        let shared = ["/dev/zero", "/anon_hugepage", "/SYSV", "[anon"];
        (self.inode == 0 && !self.is_vdso() && &*self.path != "[vsyscall]")
            || shared.iter().any(|prefix| self.path.starts_with(prefix))
    }

    pub fn live_path(&self) -> &str {
        self.path.strip_suffix(" (deleted)").unwrap_or(&self.path)
    }

    pub fn file_name(&self) -> &str {
        self.live_path().rsplit('/').next().unwrap_or_default()
    }
}

pub const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A root directory. Neither `..` nor a symbolic link leads out of it.
pub struct Root(OwnedFd);

/// Tells one container's root from another's.
pub type RootId = (u64, u64);

impl Root {
    pub fn id(&self) -> Option<RootId> {
        rustix::fs::fstat(&self.0).ok().map(|it| (it.st_dev, it.st_ino))
    }

    pub fn at(path: &str) -> Option<Root> {
        rustix::fs::open(path, PATH_ONLY | OFlags::DIRECTORY, Mode::empty()).ok().map(Root)
    }

    fn locate(&self, path: &str) -> Option<File> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let open = || rustix::fs::openat2(&self.0, path, PATH_ONLY, Mode::empty(), confined);
        // The kernel asks for another try when a mount or rename elsewhere races with the look-up.
        let mut attempts = std::iter::repeat_with(open).take(4);
        attempts
            .find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)))?
            .ok()
            .map(File::from)
    }

    pub fn open(&self, path: &str) -> Option<File> {
        open_regular(&self.locate(path)?)
    }

    /// The file at the mapped path, unless it has been replaced.
    pub fn open_mapped(&self, key: &FileKey) -> Option<File> {
        const OVERLAYFS: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        let location = self.locate(key.live_path())?;
        let found = location.metadata().ok()?;
        // On these two, stat and the memory map disagree about the device.
        let is_same = if found.dev() == key.device {
            found.ino() == key.inode
        } else {
            let filesystem = rustix::fs::fstatfs(&location).ok()?.f_type as u32;
            [OVERLAYFS, BTRFS].contains(&filesystem) && found.ino() as u32 == key.inode as u32
        };
        is_same.then(|| open_regular(&location))?
    }
}

/// Opening a FIFO would block, opening a device may act on it, and so may reading a kernel file.
pub fn open_regular(location: &File) -> Option<File> {
    location.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?;
    let path = format!("/proc/self/fd/{}", location.as_raw_fd());
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}
