//! What the memory controller's cheap counters say.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::CgroupId;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryReading {
    pub host_bytes: u64,
    /// kswapd has freed pages meanwhile.
    pub host_is_short: bool,
    /// The innermost cgroups of which there is news.
    pub uses: Vec<MemoryUse>,
    /// Those that were removed a window or more ago. Each is given once.
    pub gone: Vec<CgroupId>,
    /// The PID and name of each process that was killed.
    pub killed: Vec<(u32, Arc<str>)>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryUse {
    pub cgroup: CgroupId,
    /// At the reading before, and zero for a cgroup that is new.
    pub before: u64,
    pub now: u64,
    /// What is no page cache. It is read seldom, and only for large cgroups during a shortage.
    pub pinned: Option<u64>,
    /// These two are read after a kill.
    pub limit: Option<u64>,
    pub request: Option<u64>,
}
