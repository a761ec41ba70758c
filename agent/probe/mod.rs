//! The kernel side: choosing, loading and attaching the BPF programs, and reading what they keep.

pub mod attached;
pub mod catalog;
pub mod cpus;
pub mod decode;
pub mod dentry_table;
pub mod event;
pub mod feeds;
pub mod host_mitigations;
pub mod ledger;
mod load;
pub mod object;
mod parts;
pub mod perf;
pub mod privileges;
pub mod request;
pub mod samplers;
mod skeleton;
pub mod tracefs;
pub mod trial;

pub use skeleton::{Plain, types};
