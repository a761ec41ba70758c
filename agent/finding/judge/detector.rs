//! Follows one victim, or one storm, from slice to slice.

use super::cusum::Cusum;
use super::suspects::Suspects;
use crate::finding::thresholds::{DECISION_INTERVAL, STALL_DECISION_INTERVAL};
use crate::finding::toll::Levels;
use crate::profile::{Severity, Slice};

/// The slices of trouble that are kept for the moment when their culprit is named.
const MAX_SLICES: usize = 90;

#[derive(Clone, Default)]
pub struct Detector {
    throughput: Cusum,
    tail: Cusum,
    critical: Cusum,
    /// With their levels.
    pub troubled: Vec<(Slice, f64)>,
    pub suspects: Suspects,
}

impl Detector {
    /// Returns whether the slice was troubled.
    pub fn add(&mut self, slice: Slice, levels: Levels, is_doubtful: bool) -> bool {
        let seconds = slice.duration_ns as f64 / 1e9;
        self.throughput.add(levels.throughput, seconds, is_doubtful, DECISION_INTERVAL);
        self.tail.add(levels.tail, seconds, is_doubtful, STALL_DECISION_INTERVAL);
        self.critical.add(levels.critical, seconds, is_doubtful, DECISION_INTERVAL);
        self.throughput.alarm_at_a_standstill();
        let is_troubled = levels.highest() >= 1.0;
        if is_troubled {
            self.troubled.push((slice, levels.highest()));
            self.troubled.drain(..self.troubled.len().saturating_sub(MAX_SLICES));
        }
        is_troubled
    }

    fn tests(&mut self) -> [&mut Cusum; 3] {
        [&mut self.throughput, &mut self.tail, &mut self.critical]
    }

    pub fn end_doubt(&mut self) {
        self.tests().into_iter().for_each(Cusum::end_doubt);
    }

    pub fn end_short_recording(&mut self, seconds: f64) {
        self.tests().into_iter().for_each(|it| it.alarm_if_most_of(seconds));
    }

    pub fn severity(&self) -> Option<Severity> {
        let severity =
            if self.critical.is_alarmed { Severity::Critical } else { Severity::Warning };
        (self.throughput.is_alarmed || self.tail.is_alarmed).then_some(severity)
    }

    pub fn is_calm(&self) -> bool {
        self.throughput.is_zero() && self.tail.is_zero()
    }

    /// In seconds.
    pub fn patience(&self) -> f64 {
        self.throughput.patience().max(self.tail.patience())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_near_their_threshold_must_last_longer_than_those_far_above_it() {
        let seconds_to_warn = |tail| {
            let mut detector = Detector::default();
            let slice = Slice { start_unix_ns: 0, duration_ns: 1_000_000_000 };
            (1..60).find(|_| {
                detector.add(slice, Levels { tail, ..Levels::default() }, false);
                detector.severity().is_some()
            })
        };
        assert_eq!([4.0, 1.25, 0.9].map(seconds_to_warn), [Some(3), Some(12), None]);
    }
}
