//! Python and Ruby frames.

pub mod interpreter;
pub mod language;
pub mod poller;
