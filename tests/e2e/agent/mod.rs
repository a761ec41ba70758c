//! `kprof agent`

mod api;
mod durability;
mod episodes;
pub mod harness;
mod prometheus;
mod pyroscope;
