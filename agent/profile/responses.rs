//! A service's response times: from a request's arrival to the first byte of its reply.

use std::collections::BTreeMap;

use serde::Serialize;

use super::counter::{OVERLAPPING_REQUESTS, tally};
use super::{Profile, SliceId, Workload, WorkloadId, total};

/// Where more of its requests come before the last has its reply, it streams or multiplexes.
const MOST_OVERLAPPING: f64 = 0.1;

/// Replies by their time in microseconds, which is rounded by an eighth at most.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub replies: BTreeMap<u64, u64>,
    overlapping: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ResponseTimes {
    pub replies: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub longest_ns: u64,
}

impl Histogram {
    pub fn of(workload: &Workload) -> Histogram {
        let overlapping = workload.counters.get(OVERLAPPING_REQUESTS).copied().unwrap_or(0);
        let mut histogram = Histogram { overlapping, ..Histogram::default() };
        for (label, &count) in workload.tallies.get(tally::RESPONSES).into_iter().flatten() {
            histogram.add(tally::RESPONSES, Some(label), count);
        }
        histogram
    }

    /// One for each slice in which a workload answered.
    pub fn each(profile: &Profile) -> BTreeMap<(SliceId, WorkloadId), Histogram> {
        let mut all = BTreeMap::<_, Histogram>::new();
        let is_its = |name: &str| [tally::RESPONSES, OVERLAPPING_REQUESTS].contains(&name);
        for it in profile.counts.iter().filter(|it| is_its(&it.measure.name)) {
            let histogram = all.entry((it.slice, it.workload)).or_default();
            histogram.add(&it.measure.name, it.measure.label.as_deref(), it.value);
        }
        all
    }

    fn add(&mut self, name: &str, label: Option<&str>, count: u64) {
        let sum = match label.map(str::parse::<u32>) {
            _ if name == OVERLAPPING_REQUESTS => &mut self.overlapping,
            Some(Ok(micros)) => self.replies.entry(micros.into()).or_default(),
            _ => return,
        };
        *sum = sum.saturating_add(count);
    }

    /// `None` where it answered nothing, or its requests cannot be paired with their replies.
    pub fn times(&self) -> Option<ResponseTimes> {
        let replies = total(self.replies.values().copied());
        let quantile = |share: f64| {
            let mut left = share * replies as f64;
            let reached = self.replies.iter().find(|&(_, &count)| {
                left -= count as f64;
                left <= 0.0
            });
            Some(reached.or(self.replies.last_key_value())?.0 * 1000)
        };
        (self.overlapping as f64 <= MOST_OVERLAPPING * replies as f64).then_some(ResponseTimes {
            replies,
            p50_ns: quantile(0.5)?,
            p99_ns: quantile(0.99)?,
            longest_ns: quantile(1.0)?,
        })
    }
}

impl Workload {
    pub fn response_times(&self) -> Option<ResponseTimes> {
        Histogram::of(self).times()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_by_replies_and_unknown_for_a_stream() {
        let mut service = Workload::default();
        assert_eq!(service.response_times(), None);
        for (micros, replies) in [("144", 980), ("2304", 19), ("90112", 1)] {
            service.tally(tally::RESPONSES, micros, replies);
        }
        let times = ResponseTimes {
            replies: 1000,
            p50_ns: 144_000,
            p99_ns: 2_304_000,
            longest_ns: 90_112_000,
        };
        assert_eq!(service.response_times(), Some(times));
        service.count(OVERLAPPING_REQUESTS, 200);
        assert_eq!(service.response_times(), None);
    }
}
