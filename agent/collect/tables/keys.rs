//! Each user's quotas on keys.

use crate::probe::decode::user_scope;
use crate::profile::Level;
use crate::raw::Scope;

pub fn users() -> Vec<(u32, [Level; 2])> {
    let users = std::fs::read_to_string("/proc/key-users").unwrap_or_default();
    users.lines().filter_map(key_user).collect()
}

/// How many count against a user's quota.
pub fn held_by(user: Scope) -> Option<u64> {
    let found = users().into_iter().find(|&(uid, _)| user_scope(uid.into()) == user);
    found.map(|(_, [keys, _])| keys.used)
}

/// A user, and the quotas on its keys and their bytes.
pub(super) fn key_user(line: &str) -> Option<(u32, [Level; 2])> {
    let [uid, _, _, keys, bytes] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let level = |pair: &str| {
        let (used, capacity) = pair.split_once('/')?;
        Some(Level { used: used.parse().ok()?, capacity: capacity.parse().ok()? })
    };
    Some((uid.strip_suffix(':')?.parse().ok()?, [level(keys)?, level(bytes)?]))
}
