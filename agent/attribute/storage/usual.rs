//! What a request takes when its owner has the disk to itself.

use std::collections::BTreeMap;

use super::{BYTES_PER_REQUEST, Flow, Traffic};
use crate::raw::{History, Operation, Requests};

/// Others have requests at a quiet disk for less than this share of the time.
const QUIET: f64 = 0.05;
const LEAST_REQUESTS: f64 = 8.0;
/// Older ones fade.
const REMEMBERED_REQUESTS: f64 = 2000.0;
const REMEMBERED_SLICES: u64 = 6 * 3600;
const MAX_REMEMBERED: usize = 8192;
/// A shorter history may be mostly the incident itself.
const LEAST_HISTORY: u64 = 5000;
/// The mean of all a disk's requests is only a rough guide to one workload's.
const HISTORY_MARGIN: f64 = 2.0;

#[derive(Default)]
pub struct Usual {
    seen: BTreeMap<Requests, Seen>,
    slices: u64,
}

#[derive(Default)]
struct Seen {
    requests: f64,
    took_ns: f64,
    in_slice: u64,
}

/// On a network volume or a modest SSD.
fn typical_ns(bytes: f64) -> f64 {
    1e6 + 4.0 * bytes
}

impl Usual {
    pub fn learn(&mut self, traffic: &Traffic) {
        self.slices += 1;
        for (&disk, flows) in &traffic.flows {
            let mut busy_ns = BTreeMap::<_, f64>::new();
            // A loop device is not quiet while the disk beneath it is not.
            for flow in traffic.disks_of(disk).into_iter().flat_map(|it| traffic.flows_on(it)) {
                *busy_ns.entry(flow.workload).or_default() += flow.in_device_ns;
            }
            let all_ns: f64 = busy_ns.values().sum();
            let is_alone = |flow: &&Flow| {
                all_ns - busy_ns.get(&flow.workload).unwrap_or(&0.0) < QUIET * traffic.duration_ns
            };
            flows.iter().filter(is_alone).for_each(|flow| self.add(flow));
        }
        if self.slices.is_multiple_of(60) {
            let span = if self.seen.len() < MAX_REMEMBERED { REMEMBERED_SLICES } else { 60 };
            self.seen.retain(|_, seen| seen.in_slice + span > self.slices);
        }
    }

    fn add(&mut self, flow: &Flow) {
        let seen = self.seen.entry(flow.like).or_default();
        let kept = (REMEMBERED_REQUESTS / seen.requests.max(1.0)).min(1.0);
        seen.requests = seen.requests * kept + flow.requests;
        seen.took_ns = seen.took_ns * kept + flow.took_ns;
        seen.in_slice = self.slices;
    }

    /// As it was seen on a quiet disk; or else by the disk's history; or else on a typical disk.
    pub(super) fn ns_for_one(&self, flow: &Flow, traffic: &Traffic) -> f64 {
        if let Some(seen) = self.seen.get(&flow.like).filter(|it| it.requests >= LEAST_REQUESTS) {
            return seen.took_ns / seen.requests;
        }
        let typical = typical_ns(flow.bytes_each);
        let storage = traffic.window.storage.get(&flow.like.disk);
        let history =
            storage.map(|it| it.history[usize::from(flow.like.operation != Operation::Read)]);
        let Some(History { requests, bytes, took_ns }) =
            history.filter(|it| it.requests >= LEAST_HISTORY)
        else {
            return typical;
        };
        let mean = HISTORY_MARGIN * took_ns as f64 / requests as f64;
        let size =
            (BYTES_PER_REQUEST + flow.bytes_each) / (BYTES_PER_REQUEST + (bytes / requests) as f64);
        // A smaller request is quicker, but not without end.
        (mean * size).max(mean.min(typical))
    }
}
