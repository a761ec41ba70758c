//! The HTTP servers of `kprof view` and `kprof agent`.

pub mod access;
pub mod api;
pub mod assets;
pub mod metrics;
pub mod view;
