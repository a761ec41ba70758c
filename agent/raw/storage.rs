//! What the host says of its block devices.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::profile::{DeviceNumber, IoLimit};

/// A disk, or a filesystem or other device on top of disks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Storage {
    /// Such as `vda at /var/lib`.
    pub name: Option<Arc<str>>,
    /// Those that make requests for it, the nearest first. A loop device makes its own as well.
    pub disks: Vec<DeviceNumber>,
    /// Its reads and its writes from the host's start to the window's.
    pub history: [History; 2],
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub requests: u64,
    pub bytes: u64,
    pub took_ns: u64,
}

/// One value of a cgroup's `io.max`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cap {
    pub cgroup: String,
    pub device: DeviceNumber,
    pub limit: IoLimit,
}
