//! A wait for another workload on this host.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::CgroupId;
use crate::profile::Channel;

/// Stands for a daemon within one slice. Its work there says which it is.
pub type DaemonKey = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DaemonWait {
    pub daemon: DaemonKey,
    pub channel: Channel,
    pub meanwhile: Meanwhile,
    /// With [`Meanwhile::Client`]. `None` is one on another host.
    pub client: Option<CgroupId>,
    /// About the length of the whole wait. Zero under 1 ms.
    pub stall_ns: u64,
}

/// What the daemon did during a part of a wait, in the order of the programs' numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray)]
pub enum Meanwhile {
    /// It worked for the one that waited, or that chose to wait.
    Own,
    /// It had read the request, and set it aside to wait for something.
    Aside,
    /// It had handed the request to another of its threads.
    Handed,
    Client,
    /// It worked for clients that cannot be told apart.
    Shared,
    Itself,
    /// It waited for a CPU.
    Starved,
}
