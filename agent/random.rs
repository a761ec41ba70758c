//! Chance, for names and pauses but not for secrets.

use std::hash::{BuildHasher, RandomState};

/// Never blocks. In a static binary the crate `getrandom` waits on `/dev/random`, which on a busy
/// host that has just booted may never be ready.
pub fn number() -> u64 {
    RandomState::new().hash_one(())
}
