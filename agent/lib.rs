//! kprof names which container slows which, through what kernel resource, and from which line of
//! code. The product is the `kprof` command; [`run`] is its entry point.

mod atomic_file;
mod attribute;
mod cli;
mod collect;
mod daemon;
mod demo;
mod export;
mod finding;
mod http;
#[path = "../examples/incidents/mod.rs"]
mod incidents;
#[cfg(test)]
mod layering;
mod memory;
mod probe;
mod profile;
mod raw;
mod server;
mod serving;
mod stack;
mod store;
mod tax;
mod text;
mod time;
mod workload;

pub use cli::run;
