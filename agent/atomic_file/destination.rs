//! Resolves an output's path without following what another user has planted there.
//!
//! kprof often writes as root in `/tmp`, where a stranger's symlink could aim it at any file, and
//! a stranger's FIFO could take the profile. Each step holds its directory open, so a path that
//! changes afterwards changes nothing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, fstat, openat, readlinkat, statat};
use rustix::io::Errno;

use crate::sudo;

/// The kernel's own limit.
const MAX_LINKS: u32 = 40;
/// Opens a directory that may be entered but not listed.
#[cfg(target_os = "linux")]
const SEARCH: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Destination {
    pub directory: OwnedFd,
    pub name: OsString,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A regular file, or nothing yet.
    File,
    /// A device or a FIFO, which a rename would destroy.
    Stream,
    /// One that is open already, as in `/dev/fd/3`.
    Descriptor,
}

impl Destination {
    pub fn resolve(path: &Path) -> Result<Self> {
        let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut directory, mut walked) = (enter(CWD, ".".as_ref(), SEARCH)?, PathBuf::new());
        let (mut remaining, mut links) = (steps(path), 0);
        let procfs = rustix::fs::stat("/proc/self").ok().map(|it| it.st_dev);
        while let Some(name) = remaining.pop() {
            let (here, is_last) = (walked.join(&name), remaining.is_empty());
            let status = match statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(status) => status,
                Err(Errno::NOENT) if is_last => {
                    return Ok(Destination { directory, name, kind: Kind::File });
                }
                Err(Errno::NOENT) => bail!(
                    "there is no directory {}; choose a path in a directory that exists",
                    here.display()
                ),
                Err(error) => return Err(unwritable(error)),
            };
            let file_type = FileType::from_raw_mode(status.st_mode);
            // Only the kernel makes these links, and their text need not be a path.
            let is_in_procfs = file_type == FileType::Symlink && Some(status.st_dev) == procfs;
            if file_type == FileType::Symlink && !is_in_procfs {
                links += 1;
                ensure!(links <= MAX_LINKS, "its symlinks form a loop; choose another path");
                check_owner(&status, &here)?;
                let target = readlinkat(&directory, &name, []).map_err(unwritable)?;
                // The link that was read must be the one that was checked.
                let again = statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW);
                check_owner(&again.map_err(unwritable)?, &here)?;
                remaining.extend(steps(OsStr::from_bytes(target.as_bytes()).as_ref()));
            } else if !is_last {
                let flags = if is_in_procfs { SEARCH } else { SEARCH | OFlags::NOFOLLOW };
                (directory, walked) = (enter(&directory, &name, flags)?, here);
            } else {
                let kind = match file_type {
                    FileType::Directory => break,
                    FileType::RegularFile => Kind::File,
                    FileType::Symlink => Kind::Descriptor,
                    FileType::Fifo => check_owner(&status, &here).map(|()| Kind::Stream)?,
                    _ => Kind::Stream,
                };
                return Ok(Destination { directory, name, kind });
            }
        }
        bail!("it is a directory; give a file name")
    }

    /// For any kind but `File`.
    pub fn open_in_place(&self) -> Result<File> {
        let is_stream = self.kind == Kind::Stream;
        let how = if is_stream { OFlags::NOFOLLOW } else { OFlags::TRUNC };
        let flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOCTTY | how;
        let file = openat(&self.directory, &self.name, flags, Mode::empty()).map_err(unwritable)?;
        let status = fstat(&file)?;
        // It may have been replaced since it was resolved.
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Fifo if is_stream => check_owner(&status, self.name.as_ref())?,
            FileType::RegularFile if is_stream => bail!("it was replaced just now; try again"),
            _ => {}
        }
        Ok(file.into())
    }
}

fn enter(parent: impl AsFd, name: &OsStr, flags: OFlags) -> Result<OwnedFd> {
    openat(parent, name, flags, Mode::empty()).map_err(unwritable)
}

fn check_owner(status: &Stat, path: &Path) -> Result<()> {
    let is_link = FileType::from_raw_mode(status.st_mode) == FileType::Symlink;
    ensure!(
        sudo::is_trusted(status.st_uid),
        "{} is a {} that another user (uid {}) made; remove it, or choose another path",
        path.display(),
        if is_link { "symlink" } else { "FIFO" },
        status.st_uid
    );
    Ok(())
}

pub fn unwritable(error: Errno) -> anyhow::Error {
    let why = match error {
        Errno::NOENT => "no file can be made there".into(),
        _ => error.kind().to_string(),
    };
    anyhow!("{why}; choose a path in a directory that exists and is writable")
}
