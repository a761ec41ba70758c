//! kprof names which container slows which, through what kernel resource, and from which line of
//! code. The products are the `kprof` command and its kubectl plugin, whose entry points these are.

// The plugin alone uses only a part of the modules that it shares with the command.
#![cfg_attr(not(feature = "host"), allow(dead_code, unused_imports))]

mod atomic_file;
#[cfg(feature = "host")]
mod attribute;
#[cfg(feature = "host")]
mod cli;
#[cfg(feature = "host")]
mod cluster;
#[cfg(feature = "host")]
mod collect;
#[cfg(feature = "host")]
mod confirm;
#[cfg(feature = "host")]
mod control;
#[cfg(feature = "host")]
mod daemon;
#[cfg(feature = "host")]
mod demo;
mod environment;
mod export;
mod finding;
#[cfg(feature = "host")]
mod http;
#[cfg(feature = "host")]
#[path = "../examples/incidents/mod.rs"]
mod incidents;
mod kubectl;
#[cfg(test)]
mod layering;
#[cfg(feature = "host")]
mod memory;
mod pod;
#[cfg(feature = "host")]
mod probe;
mod profile;
mod proxy;
mod random;
#[cfg(feature = "host")]
mod raw;
mod secret;
#[cfg(feature = "host")]
mod server;
#[cfg(feature = "host")]
mod serving;
#[cfg(feature = "host")]
mod stack;
#[cfg(feature = "host")]
mod store;
mod sudo;
#[cfg(feature = "host")]
mod tax;
mod text;
mod time;
#[cfg(feature = "host")]
mod workload;

#[cfg(feature = "host")]
pub use cli::run;
pub use kubectl::run as run_kubectl;
