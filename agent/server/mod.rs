//! The HTTP servers of `kprof view` and `kprof agent`.

pub mod assets;
pub mod guard;
