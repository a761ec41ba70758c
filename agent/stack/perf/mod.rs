//! perf's rings, and the records in them.

pub mod record;
pub mod ring;
