//! How much later one workload's requests were for the others at a disk, and who those were.

use std::collections::BTreeMap;

use super::{Doer, Flow, Traffic, Usual};
use crate::attribute::shares::main_shares;
use crate::profile::DeviceNumber;
use crate::raw::{CgroupId, Operation};

/// Requests vary by this much on their own.
const LEAST_SLOWDOWN: f64 = 1.25;
/// What a healthy device needs at most for a request, and for a byte.
const SLOWEST_NS: (f64, f64) = (20e6, 100.0);

#[derive(Clone)]
pub struct Crowd {
    pub disk: DeviceNumber,
    /// What the workload's requests took in all; zero where none has ended.
    pub took_ns: f64,
    /// The share of that which they would not have taken alone.
    pub late: f64,
    /// The same for a wait to get a request in at all, or for one that has not ended.
    pub shut_out: f64,
    /// The share of the device's time that no healthy one would have needed.
    pub slow: f64,
    pub doers: Vec<(Option<Doer>, u64)>,
}

fn sum<'a>(flows: &[&Flow<'a>], of: impl Fn(&Flow<'a>) -> f64) -> f64 {
    flows.iter().map(|flow| of(flow)).sum()
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

impl Traffic<'_> {
    /// At the worst of a device's disks. `None` where no request has ended on any.
    pub fn crowd(
        &self,
        device: DeviceNumber,
        victim: (CgroupId, &str),
        usual: &Usual,
    ) -> Option<Crowd> {
        let disks = self.disks_of(device).into_iter().filter(|&it| !self.flows_on(it).is_empty());
        let rank = |it: &Crowd| (it.late * it.took_ns, it.took_ns, it.shut_out);
        let crowds = disks.map(|disk| self.crowd_at(disk, victim, usual));
        crowds.reduce(|worst, next| if rank(&next) > rank(&worst) { next } else { worst })
    }

    pub fn crowd_at(&self, disk: DeviceNumber, victim: (CgroupId, &str), usual: &Usual) -> Crowd {
        let mut judged = self.crowds.borrow_mut();
        judged.entry((disk, victim.0)).or_insert_with(|| self.judge(disk, victim, usual)).clone()
    }

    fn judge(&self, disk: DeviceNumber, (victim, path): (CgroupId, &str), usual: &Usual) -> Crowd {
        let all: Vec<&Flow> = self.flows_on(disk).iter().collect();
        // Under dm-crypt or RAID 5, a workload's requests may all come with no owner.
        let has_none = !all.iter().any(|flow| flow.belongs_to(path));
        let is_own = |flow: &Flow| flow.belongs_to(path) || (has_none && flow.owner.is_none());

        let (mut weights, mut own_weight) = (BTreeMap::<Option<Doer>, f64>::new(), 0.0);
        let (mut others_ns, mut others_requests) = (0.0, 0.0);
        for flow in &all {
            let parts = match flow.owner {
                Some(owner) if flow.is_background() => self.with_flushers(owner, 1.0, disk, victim),
                Some(owner) if flow.like.operation == Operation::Buffered => {
                    vec![(Doer::Dirtier(owner), 1.0)]
                }
                _ => vec![(Doer::Submitter(flow.owner.unwrap_or(victim)), 1.0)],
            };
            for (doer, part) in parts {
                if is_own(flow) && !matches!(doer, Doer::Flusher(_)) {
                    own_weight += part * flow.weight();
                } else {
                    *weights.entry(flow.owner.and(Some(doer))).or_default() += part * flow.weight();
                    others_ns += part * flow.in_device_ns;
                    others_requests += part * flow.requests;
                }
            }
        }
        let whole_weight = sum(&all, Flow::weight);
        let (own_share, presence) =
            (ratio(own_weight, whole_weight), ratio(others_ns, self.duration_ns));

        let mut own: Vec<&Flow> = all.iter().copied().filter(|flow| is_own(flow)).collect();
        if own.iter().any(|flow| !flow.is_background()) {
            own.retain(|flow| !flow.is_background());
        }
        let took_ns = sum(&own, |flow| flow.took_ns);
        // Alone it is no quicker than with its own share of the device's work ahead of it.
        let alone_ns = sum(&own, |flow| {
            (flow.requests * usual.ns_for_one(flow, self))
                .max(flow.took_ns * own_share)
                .min(flow.took_ns)
        });
        // A request is held up only if it meets another's, and for about as long as that one lasts.
        let met_ns = sum(&own, |flow| flow.requests) * others_ns / others_requests.max(1.0);
        let late_ns = (took_ns - alone_ns).min(presence * took_ns.max(met_ns));
        let allowed_ns =
            sum(&all, |it| it.requests * (SLOWEST_NS.0 + SLOWEST_NS.1 * it.bytes_each));
        let busy_ns = sum(&all, |flow| flow.in_device_ns).min(self.duration_ns);
        Crowd {
            disk,
            took_ns,
            late: if took_ns < LEAST_SLOWDOWN * alone_ns { 0.0 } else { ratio(late_ns, took_ns) },
            shut_out: presence * (1.0 - own_share),
            slow: ratio((busy_ns - allowed_ns).max(0.0), busy_ns),
            doers: main_shares(weights.into_iter().collect()),
        }
    }
}
