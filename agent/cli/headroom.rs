//! Keeps a recording from getting an agent killed whose memory limit it shares, as it does under
//! `kubectl exec`. Kubernetes has the kernel kill all of a container's processes together.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::note;
use crate::text::bytes;
use crate::workload::{Hierarchy, Layout};

const TO_START: u64 = 192 << 20;
/// Ending a recording takes memory too, and the agent must still answer queries.
const TO_GO_ON: u64 = 96 << 20;
const INTERVAL: Duration = Duration::from_millis(500);

pub struct Headroom {
    hierarchy: Hierarchy,
    cgroup: String,
    checked_at: Instant,
}

impl Headroom {
    /// `None` where there is no agent in this cgroup. Fails if too little memory is left.
    pub fn claim() -> Result<Option<Headroom>> {
        let Some(headroom) = Self::beside_agent() else { return Ok(None) };
        // Where the kernel picks one process, it is to be this one.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        ensure!(
            headroom.has(TO_START),
            "under {} are left of the memory limit that this shares with a running agent; read what \
             that records instead, with `kubectl kprof record` or `kprof report --agent`",
            bytes(TO_START)
        );
        Ok(Some(headroom))
    }

    fn beside_agent() -> Option<Headroom> {
        let hierarchy = Layout::discover().with_controller("memory")?.clone();
        let cgroup = hierarchy.path_of(std::process::id())?;
        hierarchy.memory_limit(&cgroup)?;
        let is_agent = |pid: &u32| {
            let line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let mut words = line.split('\0');
            words.next().is_some_and(|program| program.ends_with("kprof"))
                && words.next() == Some("agent")
        };
        hierarchy.members(&cgroup).iter().any(is_agent).then(|| Headroom {
            hierarchy,
            cgroup,
            checked_at: Instant::now(),
        })
    }

    /// Says so when it is.
    pub fn is_used_up(&mut self) -> bool {
        if self.checked_at.elapsed() < INTERVAL {
            return false;
        }
        self.checked_at = Instant::now();
        let is_used_up = !self.has(TO_GO_ON);
        if is_used_up {
            note(
                "kprof: ending early, since the memory limit that this shares with a running agent is near",
            );
        }
        is_used_up
    }

    fn has(&self, wanted: u64) -> bool {
        let Headroom { hierarchy, cgroup, .. } = self;
        let Some((limit, used)) = hierarchy.memory_limit(cgroup).zip(hierarchy.memory_used(cgroup))
        else {
            return true;
        };
        used + wanted <= limit
            || used.saturating_sub(hierarchy.page_cache(cgroup).unwrap_or(0)) + wanted <= limit
    }
}
