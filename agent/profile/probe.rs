//! The probes, in the order in which they attach and are listed.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Probe {
    Cpu,
    Fadvise,
    Lock,
    Dentry,
    Sched,
    Reclaim,
    Eviction,
    Oom,
    Writeback,
    Disk,
    Journal,
    FileLock,
    Daemon,
    Network,
    Tables,
    Space,
    Softirq,
    Ipi,
    Counters,
    Mitigation,
}

impl Probe {
    pub fn all() -> impl Iterator<Item = Probe> + Clone {
        Probe::VARIANTS.iter().copied()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }
}
