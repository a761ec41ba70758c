//! Page's CUSUM test, which finds when a level rose above 1 and when it fell back.

use crate::finding::thresholds::*;

#[derive(Clone, Copy, Default)]
pub struct Cusum {
    /// Seconds times the level above 1.
    sum: f64,
    /// Seconds at a level of 1 or more since the sum left zero, and those of them that may not count.
    troubled: f64,
    doubtful: f64,
    lull: f64,
    longest_lull: f64,
    pub is_alarmed: bool,
}

impl Cusum {
    /// Trouble that `is_doubtful` raises no alarm until some that is not follows it.
    pub fn add(&mut self, level: f64, seconds: f64, is_doubtful: bool, decision_interval: f64) {
        let most = if self.is_alarmed { self.patience() } else { MEMORY };
        self.sum = (self.sum + (level - 1.0) * seconds).min(most);
        if level >= 1.0 {
            self.troubled += seconds;
            self.doubtful = if is_doubtful { self.doubtful + seconds } else { 0.0 };
            self.longest_lull = self.longest_lull.max(std::mem::take(&mut self.lull));
        } else {
            self.lull += seconds;
        }
        if self.sum <= 0.0 {
            *self = Cusum::default();
        }
        self.is_alarmed |=
            self.sum >= decision_interval && self.troubled - self.doubtful >= PERSISTENCE;
    }

    pub fn end_doubt(&mut self) {
        self.doubtful = 0.0;
    }

    pub fn alarm_at_a_standstill(&mut self) {
        self.is_alarmed |= self.sum >= STANDSTILL && self.doubtful == 0.0;
    }

    /// A recording of so few seconds has ended.
    pub fn alarm_if_most_of(&mut self, seconds: f64) {
        let troubled = self.troubled - self.doubtful;
        self.is_alarmed |= troubled > 0.0 && troubled >= PERSISTENCE.min(MOST_OF_IT * seconds);
    }

    pub fn is_zero(&self) -> bool {
        self.sum == 0.0
    }

    /// Seconds of calm after which it is over.
    pub fn patience(&self) -> f64 {
        (1.5 * self.longest_lull).clamp(PATIENCE, MEMORY)
    }
}
