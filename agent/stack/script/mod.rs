//! Python and Ruby frames: walked in the event itself, or for an unknown version, polled later.

pub mod interpreter;
pub mod language;
pub mod layout;
pub mod poller;
mod python;
mod ruby;
pub mod walked;
