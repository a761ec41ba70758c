//! Each service's p99 while it is calm, against which its own clock measures an incident.

use rustc_hash::FxHashMap;

use crate::profile::counter::gauge;
use crate::profile::{Histogram, Profile, SliceId, WorkloadId};

const MAX_SERVICES: usize = 4096;
/// A slice with fewer replies has no p99 to speak of.
const LEAST_REPLIES: u64 = 20;
/// The median of so many calm slices. The start of an incident, or one hiccup, does not move it.
const SLICES: usize = 15;

#[derive(Clone, Default)]
pub struct Usual(FxHashMap<String, Vec<u64>>);

impl Usual {
    pub fn learn(&mut self, window: &Profile, is_calm: impl Fn(SliceId, WorkloadId) -> bool) {
        if self.0.len() >= MAX_SERVICES {
            self.0.clear();
        }
        for ((slice, id), histogram) in Histogram::each(window) {
            let times =
                histogram.times().filter(|it| it.replies >= LEAST_REPLIES && is_calm(slice, id));
            let Some(times) = times else { continue };
            let latest = self.0.entry(window.workload(id).identity.cgroup.clone()).or_default();
            latest.push(times.p99_ns);
            latest.drain(..latest.len().saturating_sub(SLICES));
        }
    }

    /// Gives the workloads that have none yet their usual p99.
    pub fn note_in(&self, evidence: &mut Profile) {
        for workload in &mut evidence.workloads {
            let Some(mut latest) = self.0.get(&workload.identity.cgroup).cloned() else { continue };
            latest.sort_unstable();
            workload
                .gauges
                .entry(gauge::USUAL_P99_NS.into())
                .or_insert(latest[(latest.len() - 1) / 2]);
        }
    }
}
