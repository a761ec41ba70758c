pub mod event;
pub mod host_mitigations;
