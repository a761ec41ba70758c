//! The BPF programs of the host, and who has them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::CgroupId;

/// Ends a CPU sample that was in one of kprof's own programs.
pub const OWN_PROGRAM: &str = "[kprof]";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub id: u32,
    /// A hash of its instructions, which is part of its frame's name.
    pub tag: u64,
    pub name: Arc<str>,
    pub place: Option<Arc<str>>,
    /// Who has it open, or else who was seen to load it.
    pub holder: Option<CgroupId>,
    pub is_own: bool,
    /// No sample is taken while it runs.
    pub is_hidden: bool,
    /// CPUs that it kept busy when that was last measured.
    pub load: Option<f64>,
}

/// The tag and the name in `bpf_prog_TAG_NAME`.
pub fn program_in(function: &str) -> Option<(u64, Option<&str>)> {
    let (tag, name) = function.strip_prefix("bpf_prog_")?.split_at_checked(16)?;
    Some((u64::from_str_radix(tag, 16).ok()?, name.strip_prefix('_')))
}
