//! All of one time window, symbolized and self-contained. Nothing here needs root or BPF.

mod builder;
pub mod counter;
mod model;
mod query;

pub use builder::Builder;
pub use model::*;
