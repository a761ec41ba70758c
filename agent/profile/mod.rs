//! All of one time window, symbolized and self-contained. Nothing here needs root or BPF.

mod builder;
pub mod cgroup_path;
pub mod counter;
mod dentries;
pub mod file;
mod merge;
mod mitigation_code;
mod model;
mod pairing;
mod plumbing;
mod query;
mod reduce;
#[cfg(test)]
pub mod synthetic;

pub use builder::Builder;
pub use mitigation_code::{MitigationSamples, mitigation_at};
pub use model::*;
pub use plumbing::is_plumbing;
pub use reduce::total;
