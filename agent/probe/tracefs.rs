//! The ids of classic tracepoints, found without mounting anything where others can see it.

use std::fs;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

const USUAL_MOUNTS: [&str; 3] =
    ["/sys/kernel/tracing", "/sys/kernel/debug/tracing", "/proc/1/root/sys/kernel/tracing"];

/// `event` is as in `syscalls/sys_enter_fadvise64`.
pub fn event_id(event: &str) -> Result<u64> {
    // arm64 names the same system call `fadvise64_64`.
    let read_id = |root: &str| {
        let read = |suffix| fs::read_to_string(format!("{root}/events/{event}{suffix}/id")).ok();
        ["", "_64"].into_iter().find_map(read)?.trim().parse().ok()
    };
    if let Some(id) = USUAL_MOUNTS.into_iter().find_map(read_id) {
        return Ok(id);
    }
    // A mount that is attached nowhere vanishes with its descriptor.
    let mount = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)
        .and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
        })
        .map_err(|_| anyhow!("tracefs is not mounted at {}", USUAL_MOUNTS[0]))?;
    read_id(&format!("/proc/self/fd/{}", mount.as_raw_fd()))
        .with_context(|| format!("there is no {event} tracepoint"))
}
