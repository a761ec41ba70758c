//! `kprof agent`

mod access;
mod api;
mod durability;
mod episodes;
pub mod harness;
mod otlp;
mod prometheus;
mod pyroscope;
mod rest;
mod service;
