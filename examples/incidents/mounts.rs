//! Programs that mount and unmount, each in a mount namespace of its own.

use std::{fs, io};

use rustix::mount::{
    MountPropagationFlags, UnmountFlags, mount_bind, mount_bind_recursive, mount_change, unmount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::repeat;

pub fn leave_namespace() -> io::Result<()> {
    // SAFETY: the descriptor table stays shared, which is all that Rust relies on.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

#[inline(never)]
fn mount_volume(source: &str, target: &str) -> io::Result<()> {
    mount_bind_recursive(source, target)?;
    Ok(unmount(target, UnmountFlags::DETACH)?)
}

/// Binds a tree with so many mounts beneath it, again and again.
pub fn mounter(submounts: u32) -> io::Result<()> {
    let [source, target] =
        ["volume", "target"].map(|name| format!("{name}-{}", std::process::id()));
    fs::create_dir(&source)?;
    fs::create_dir(&target)?;
    for index in 0..submounts {
        let path = format!("{source}/{index}");
        fs::create_dir(&path)?;
        mount_bind(&path, &path)?;
    }
    repeat(|_| mount_volume(&source, &target))
}
