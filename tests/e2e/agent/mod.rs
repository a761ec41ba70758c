//! `kprof agent`

mod access;
mod api;
mod durability;
mod episodes;
pub mod harness;
mod otlp;
mod prometheus;
mod pyroscope;
pub mod rest;
mod service;
