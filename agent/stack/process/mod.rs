//! Live processes: their mappings and files, and kprof's own helpers.

pub mod address_space;
pub mod binaries;
pub mod helper;
pub mod inspect;
pub mod perf_map;
pub mod procfs;
pub mod watchdog;
