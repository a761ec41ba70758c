//! Answers for the tabs that follow the present. They share each answer, and a budget.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::body::Bytes;

use crate::store::Latest;

/// All refreshes together take at most this share of a CPU. Past it, the last answer is given again.
const SHARE_OF_A_CPU: f64 = 0.008;
/// What may be saved up, so that one dear refresh does not hold up the next.
const SAVINGS: Duration = Duration::from_secs(5);
const MAX_RANGES: usize = 3;

#[derive(Default)]
pub struct Feed {
    length_ns: u64,
    pub latest: Latest,
    /// With the end of history that it was made for.
    pub answer: Option<(u64, Bytes)>,
}

#[derive(Default)]
pub struct Live {
    /// The last to be refreshed is last.
    feeds: VecDeque<Feed>,
    paid_until: Option<Instant>,
}

impl Live {
    /// The last answer for this length, unless a new one is both due and affordable.
    pub fn standing(&self, length_ns: u64, newest_unix_ns: u64) -> Option<Bytes> {
        let (made_for, answer) =
            self.feeds.iter().find(|it| it.length_ns == length_ns)?.answer.as_ref()?;
        (*made_for == newest_unix_ns || self.paid_until > Some(Instant::now()))
            .then(|| answer.clone())
    }

    pub fn refresh<T>(&mut self, length_ns: u64, work: impl FnOnce(&mut Feed) -> T) -> T {
        let known = self
            .feeds
            .iter()
            .position(|it| it.length_ns == length_ns)
            .and_then(|at| self.feeds.remove(at));
        let mut feed = known.unwrap_or(Feed { length_ns, ..Feed::default() });
        let (before, had_answer) = (crate::serving::cpu_time(), feed.answer.is_some());
        let outcome = work(&mut feed);
        // The first answer is a query like any other.
        if had_answer {
            let earliest = Instant::now().checked_sub(SAVINGS);
            let cost = crate::serving::cpu_time().saturating_sub(before).div_f64(SHARE_OF_A_CPU);
            self.paid_until = self.paid_until.max(earliest).map(|it| it + cost);
        }
        self.feeds.push_back(feed);
        self.feeds.drain(..self.feeds.len().saturating_sub(MAX_RANGES));
        outcome
    }
}
