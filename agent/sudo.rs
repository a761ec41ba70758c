//! The user behind `sudo`.

use rustix::fs::{Gid, Uid};
use rustix::process::geteuid;

fn id_in(variable: &str) -> Option<u32> {
    // The system calls take -1 for "no change".
    std::env::var(variable).ok()?.parse().ok().filter(|&id| id != u32::MAX)
}

pub fn user() -> Option<Uid> {
    id_in("SUDO_UID").map(Uid::from_raw)
}

pub fn group() -> Option<Gid> {
    id_in("SUDO_GID").map(Gid::from_raw)
}

/// Whether this is root, the user that kprof runs as, or the one who ran `sudo`.
pub fn is_trusted(uid: u32) -> bool {
    [Some(Uid::ROOT), Some(geteuid()), user()].iter().flatten().any(|it| it.as_raw() == uid)
}
