//! Chance, for names, nonces and pauses, but not for what grants access.

use std::hash::{BuildHasher, RandomState};

/// Never blocks. In a static binary the crate `getrandom` waits on `/dev/random`, which on a busy
/// host that has just booted may never be ready.
pub fn number() -> u64 {
    RandomState::new().hash_one(())
}
