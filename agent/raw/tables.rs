//! How full the shared tables are, and who holds them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::CgroupId;
use crate::profile::{DeviceNumber, Level, Limit};

/// Who share one limit. Namespaces go by their inode numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Host,
    Cgroup(CgroupId),
    User {
        namespace: u32,
        uid: u32,
    },
    Network(u32),
    /// Those in a namespace who connect to one of a group of addresses.
    Peer {
        network: u32,
        group: u32,
    },
    /// Those who connect to a server's.
    Port(u16),
    Filesystem(DeviceNumber),
}

/// A table that is nearly full, or that has refused someone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tight {
    pub limit: Limit,
    pub scope: Scope,
    pub level: Level,
    /// The largest first, as of the last census. What has no known holder is left out.
    pub holders: Vec<Holder>,
    /// They are scaled from a sample, or known only by their network namespace.
    pub inferred: bool,
    #[serde(default)]
    pub volume: Option<Volume>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub mount: Arc<str>,
    /// Where each holder has most of its part.
    pub objects: Vec<(CgroupId, Arc<str>)>,
    /// Since the first census.
    pub grew: u64,
    /// Seconds until it is full at this rate, and whether the kubelet's line is what it reaches then.
    pub deadline: Option<(u64, bool)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub cgroup: CgroupId,
    pub held: u64,
    /// Since the first census. `None` in that one.
    pub grew: Option<u64>,
}

impl Scope {
    pub fn cgroup(self) -> Option<CgroupId> {
        if let Scope::Cgroup(id) = self { Some(id) } else { None }
    }
}
