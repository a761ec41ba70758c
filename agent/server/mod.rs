//! The HTTP servers of `kprof view` and `kprof agent`.

pub mod api;
pub mod assets;
pub mod guard;
pub mod metrics;
pub mod view;
