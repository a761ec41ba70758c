//! The frames of language runtimes. Python's and Ruby's are walked in the event itself, or for an
//! unknown version polled later. Java's and Node's lie on the native stack, and are named from outside.

mod hotspot;
pub mod interpreter;
pub mod language;
pub mod layout;
pub mod machines;
pub mod poller;
mod python;
mod ruby;
mod v8;
mod vm_structs;
pub mod walked;
