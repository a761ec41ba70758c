//! `kprof agent`

mod api;
mod durability;
pub mod harness;
mod prometheus;
mod pyroscope;
