//! When a filesystem will be full, if it goes on as it has.

use std::collections::VecDeque;

use crate::profile::Level;

/// The spans of the past that are tried, in seconds.
const SPANS: [f64; 7] = [6.0, 12.0, 25.0, 50.0, 100.0, 200.0, 400.0];
/// Both halves of a span must have grown, and neither this many times faster.
const UNEVEN: f64 = 3.0;

/// Seconds, and what was in use then.
#[derive(Default)]
pub struct Trend(VecDeque<(f64, u64)>);

impl Trend {
    pub fn add(&mut self, now: f64, used: u64) {
        if self.0.iter().rev().take(2).filter(|it| it.1 == used).count() == 2 {
            self.0.pop_back();
        }
        self.0.push_back((now, used));
        while self.0.get(1).is_some_and(|it| it.0 < now - SPANS[SPANS.len() - 1]) {
            self.0.pop_front();
        }
    }

    pub fn has_moved(&self) -> bool {
        self.0
            .iter()
            .rev()
            .take(2)
            .map(|it| it.1)
            .collect::<Vec<_>>()
            .windows(2)
            .all(|it| it[0] != it[1])
    }

    fn at(&self, time: f64) -> Option<f64> {
        let after = self.0.partition_point(|it| it.0 <= time);
        let &(since, before) = self.0.get(after.checked_sub(1)?)?;
        let Some(&(until, later)) = self.0.get(after) else { return Some(before as f64) };
        Some(before as f64 + (later as f64 - before as f64) * (time - since) / (until - since))
    }

    /// Seconds until `room` is used up. It looks at most `reach` times as far ahead as the growth has
    /// lasted, since a download or a build soon ends by itself.
    pub fn time_for(&self, room: u64, reach: f64) -> Option<u64> {
        let &(now, used) = self.0.back()?;
        let over = |&span: &f64| {
            let (start, middle) = (self.at(now - span)?, self.at(now - span / 2.0)?);
            let (earlier, later) = (middle - start, used as f64 - middle);
            let is_steady =
                earlier.min(later) > 0.0 && earlier.max(later) <= UNEVEN * earlier.min(later);
            let left = room as f64 * span / (earlier + later);
            (is_steady && left <= reach * span).then_some(left as u64)
        };
        let goes_on = self.at(now - SPANS[1]).is_none_or(|then| then < used as f64);
        SPANS.iter().rev().find_map(over).filter(|_| goes_on)
    }
}

/// What is left below the next of these shares, and whether it is one of them or the whole.
pub fn room(Level { used, capacity }: Level, lines: &[f64]) -> (u64, bool) {
    let line = lines.iter().map(|share| (share * capacity as f64) as u64).find(|&it| it > used);
    (line.unwrap_or(capacity).saturating_sub(used), line.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: u64, used: impl Fn(u64) -> u64) -> Trend {
        let mut trend = Trend::default();
        (0..=seconds).for_each(|time| trend.add(time as f64, used(time)));
        trend
    }

    #[test]
    fn only_growth_that_lasts_has_a_deadline() {
        assert_eq!(after(120, |time| 1000 * time).time_for(1_200_000, 20.0), Some(1200));
        assert_eq!(after(20, |time| 1000 * time).time_for(1_200_000, 20.0), None);
        assert_eq!(after(600, |_| 850).time_for(150, 20.0), None);
        assert_eq!(after(600, |time| if time > 598 { 900 } else { 0 }).time_for(100, 20.0), None);
        assert_eq!(after(150, |time| 1000 * time.min(135)).time_for(100_000, 20.0), None);
    }

    #[test]
    fn the_kubelets_lines_come_first() {
        let left = |used| room(Level { used, capacity: 100 }, &[0.85, 0.9]);
        assert_eq!([left(80), left(87), left(95)], [(5, true), (3, true), (5, false)]);
    }
}
