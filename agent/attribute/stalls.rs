//! Which waits are stalls: long beside the bursts in which their workload works.

use rustc_hash::FxHashMap;

use crate::raw::{Blocked, CgroupId, Event, LockWait, Meanwhile, RawSlice};

/// A shorter wait is lost in the jitter of any request.
const SHORTEST_NS: u64 = 1_000_000;
/// A wait of fewer bursts than this at most doubles or triples a request's time.
const LEAST_BURSTS: u8 = 4;

/// How long each wait of a line was, as far as that is known.
#[derive(Clone, Copy)]
pub struct Length {
    pub ns: u64,
    /// The longest that is sure. A sample sees only the part of a wait that has passed.
    pub sure_ns: u64,
    pub is_stall: bool,
    /// How many such waits go on at once. Together they are one stall of the wall clock.
    pub side_by_side: f64,
}

/// Each cgroup's CPU time in one slice, and how often it slept.
#[derive(Default)]
pub struct Bursts {
    bursts: FxHashMap<CgroupId, (u64, u64)>,
    /// How many requests to daemons each had open, on average.
    requests: FxHashMap<CgroupId, f64>,
    /// The time that its requests take alone, which is part of its bursts.
    asking: FxHashMap<CgroupId, u64>,
}

impl Bursts {
    pub fn of(slice: &RawSlice) -> Bursts {
        let mut bursts = Bursts::default();
        for entry in &slice.entries {
            match entry.event {
                Event::Ran => bursts.bursts.entry(entry.cgroup).or_default().0 += entry.amount,
                Event::Bursts => bursts.bursts.entry(entry.cgroup).or_default().1 += entry.amount,
                Event::DaemonWait(wait) => {
                    let is_own = matches!(
                        wait.meanwhile,
                        Meanwhile::Own | Meanwhile::Aside | Meanwhile::Handed | Meanwhile::Shared
                    );
                    *bursts.asking.entry(entry.cgroup).or_default() +=
                        if is_own { entry.amount } else { 0 };
                    *bursts.requests.entry(entry.cgroup).or_default() +=
                        entry.amount as f64 / slice.time.duration_ns.max(1) as f64
                }
                _ => {}
            }
        }
        bursts
    }

    pub fn length(&self, cgroup: CgroupId, event: Event, lost_ns: u64, events: u64) -> Length {
        let bursts = self.bursts.get(&cgroup).copied();
        let asking = bursts
            .and_then(|(_, sleeps)| self.asking.get(&cgroup)?.checked_div(sleeps))
            .unwrap_or(0);
        let ns = match event {
            // The probes have held it against the bursts of its own thread.
            Event::RunQueue { manner, inferred, .. } => {
                let ns = u64::from(manner.stall_us) * 1000;
                let is_stall = manner.bursts >= LEAST_BURSTS
                    && !manner.idle
                    && ns >= asking.saturating_mul(LEAST_BURSTS.into());
                return Length {
                    ns,
                    sure_ns: if inferred { ns / 2 } else { ns },
                    is_stall,
                    side_by_side: 1.0,
                };
            }
            // A sweep books a wait once it is this old.
            Event::Blocked(Blocked { still_open: true, .. })
            | Event::Lock(LockWait { still_open: true, .. }) => lost_ns.min(500_000_000),
            Event::DaemonWait(wait) => wait.stall_ns,
            Event::QueueWait { length, .. } => length.middle(),
            _ => lost_ns.checked_div(events).unwrap_or(0),
        };
        let burst_ns =
            bursts.and_then(|(ran_ns, sleeps)| Some(ran_ns.checked_div(sleeps)? + asking));
        let least_ns = burst_ns.map(|it| it.saturating_mul(LEAST_BURSTS.into()).max(SHORTEST_NS));
        let requests = self.requests.get(&cgroup).filter(|_| matches!(event, Event::DaemonWait(_)));
        let side_by_side = requests.map_or(1.0, |it| it.max(1.0));
        Length {
            ns,
            sure_ns: ns,
            is_stall: least_ns.is_some_and(|least_ns| ns >= least_ns),
            side_by_side,
        }
    }
}

impl Length {
    /// Its bucket in the histogram of stalls: microseconds, to three significant bits.
    pub fn bucket(self) -> u64 {
        let micros = (self.ns / 1000).max(8);
        let spare_bits = micros.ilog2() - 2;
        micros >> spare_bits << spare_bits | 1 << spare_bits >> 1
    }
}
