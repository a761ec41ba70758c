//! From an address to frames and a way to the caller.

pub mod debuginfod;
pub mod dwarf;
pub mod kernel;
mod own_code;
pub mod sites;
pub mod tables;
