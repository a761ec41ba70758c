//! `kprof agent`

mod api;
mod durability;
mod harness;
mod prometheus;
mod pyroscope;
