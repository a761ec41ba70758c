//! Reaches a process's files without trusting what it has put in their place.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use rustix::fs::Mode;
use rustix::process::{Pid, PidfdFlags};

use super::address_space::{AddressSpace, Mapping};
use crate::stack::binary::root::{PATH_ONLY, Root, open_regular};

const MAX_ARGUMENT_BYTES: u64 = 256;

/// `/proc` may belong to an outer PID namespace, where processes have other numbers.
static IS_OURS: LazyLock<bool> = LazyLock::new(|| {
    let own = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == own.as_str())
});

/// A process or thread that was alive a moment ago.
pub struct LiveProcess {
    directory: String,
    pub root: Root,
}

impl LiveProcess {
    pub fn find(pid: u32) -> Option<Self> {
        let directory = format!("/proc/{}", pid_in_procfs(pid)?);
        Some(LiveProcess { root: Root::at(&format!("{directory}/root"))?, directory })
    }

    /// Blocks for as long as the process's `mmap_lock` is held, as does [`Self::open_mapped`].
    pub fn address_space(&self) -> Option<AddressSpace> {
        let maps = BufReader::new(File::open(format!("{}/maps", self.directory)).ok()?);
        let mut space = AddressSpace::default();
        for line in maps.split(b'\n').map_while(Result::ok) {
            if let Some(mapping) = Mapping::from_maps_line(&String::from_utf8_lossy(&line)) {
                space.insert(mapping);
            }
        }
        (!space.mappings.is_empty()).then_some(space)
    }

    /// Works for a deleted file too.
    pub fn open_mapped(&self, mapping: &Mapping) -> Option<File> {
        let Mapping { range, key, .. } = mapping;
        let link = format!("{}/map_files/{:x}-{:x}", self.directory, range.start, range.end);
        let through = |link: &str| {
            let location = File::from(rustix::fs::open(link, PATH_ONLY, Mode::empty()).ok()?);
            // Something else may have been mapped there since.
            let is_same = location.metadata().ok()?.ino() as u32 == key.inode as u32
                || fs::read_link(link).ok()?.as_os_str() == &*key.path;
            is_same.then(|| open_regular(&location))?
        };
        through(&link)
            .or_else(|| self.root.open_mapped(key))
            .or_else(|| through(&format!("{}/exe", self.directory)))
    }

    /// Reading either may block too.
    pub fn memory(&self) -> Option<File> {
        File::open(format!("{}/mem", self.directory)).ok()
    }

    pub fn arguments(&self) -> Option<Arc<str>> {
        let (file, mut bytes) =
            (File::open(format!("{}/cmdline", self.directory)).ok()?, Vec::new());
        file.take(MAX_ARGUMENT_BYTES).read_to_end(&mut bytes).ok().filter(|&length| length > 0)?;
        Some(String::from_utf8_lossy(&bytes).trim_end_matches('\0').replace('\0', " ").into())
    }

    pub fn private_bytes(&self) -> Option<u64> {
        last_number(&format!("{}/status", self.directory), "RssAnon:")
            .map(|kib| u64::from(kib) << 10)
    }

    /// The process's id as it knows it itself.
    pub fn innermost_pid(&self) -> Option<u32> {
        last_number(&format!("{}/status", self.directory), "NStgid:")
    }
}

/// The last number on the line of a status file that begins with `label`.
pub fn last_number(path: &str, label: &str) -> Option<u32> {
    let status = fs::read(path).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix(label))?
        .split_whitespace()
        .rev()
        .find_map(|word| word.parse().ok())
}

/// The processes whose program has such a file name.
pub fn running(is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().filter(|_| *IS_OURS).flatten().flatten();
    entries.filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        is_wanted(fs::read_link(entry.path().join("exe")).ok()?.file_name()?.to_str()?)
            .then_some(pid)
    })
}

fn pid_in_procfs(pid: u32) -> Option<u32> {
    if *IS_OURS {
        return Some(pid);
    }
    let pid = Pid::from_raw(i32::try_from(pid).ok()?)?;
    let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
    last_number(&format!("/proc/self/fdinfo/{}", handle.as_raw_fd()), "Pid:")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_regular_files_inside_the_root_are_opened() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        fs::create_dir(&inner).unwrap();
        fs::write(outer.path().join("outside"), "x").unwrap();
        fs::write(inner.join("inside"), "x").unwrap();
        symlink(outer.path().join("outside"), inner.join("absolute")).unwrap();
        symlink("../outside", inner.join("relative")).unwrap();
        symlink("/inside", inner.join("honest")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inner.join("fifo"), Mode::RWXU).unwrap();

        let root = Root::at(inner.to_str().unwrap()).unwrap();
        assert!(root.open("/inside").is_some() && root.open("/honest").is_some());
        for path in ["/absolute", "/relative", "/../outside", "/fifo", "/"] {
            assert!(root.open(path).is_none(), "{path}");
        }
    }
}
