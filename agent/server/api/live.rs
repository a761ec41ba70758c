//! Answers for the tabs that follow the present. All tabs on one length share one reading of it.

use std::collections::VecDeque;

use axum::body::Bytes;

use crate::store::{Latest, TIMELINE_SLICES};

/// As many as the page offers. Only those that someone is watching are kept.
const MAX_RANGES: usize = 7;
/// So much history may come in before a feed that nobody asks for is let go.
const IDLE_NS: u64 = 120 * crate::store::SECOND;

#[derive(Default)]
pub struct Feed {
    length_ns: u64,
    /// The end of history that it was read for.
    end_unix_ns: u64,
    pub latest: Latest,
    /// Without stacks, and with them.
    pub answers: [Option<Bytes>; 2],
}

impl Feed {
    /// A long range moves on by a slice of its timeline at a time.
    fn step_ns(&self) -> u64 {
        (self.length_ns / TIMELINE_SLICES).max(1)
    }

    fn is_current(&self, newest_unix_ns: u64) -> bool {
        newest_unix_ns.abs_diff(self.end_unix_ns) < self.step_ns()
    }
}

#[derive(Default)]
pub struct Live {
    /// The last to be refreshed is last.
    feeds: VecDeque<Feed>,
}

impl Live {
    pub fn standing(&self, length_ns: u64, newest_unix_ns: u64, stacks: bool) -> Option<Bytes> {
        let feed = self.feeds.iter().find(|it| it.length_ns == length_ns)?;
        feed.answers[usize::from(stacks)].clone().filter(|_| feed.is_current(newest_unix_ns))
    }

    pub fn feed(&mut self, length_ns: u64, newest_unix_ns: u64) -> &mut Feed {
        let known = self.feeds.iter().position(|it| it.length_ns == length_ns);
        let known = known.and_then(|at| self.feeds.remove(at));
        let mut feed = known.unwrap_or(Feed { length_ns, ..Feed::default() });
        if !feed.is_current(newest_unix_ns) {
            (feed.end_unix_ns, feed.answers) = (newest_unix_ns, Default::default());
        }
        self.forget_idle(newest_unix_ns);
        self.feeds.drain(..self.feeds.len().saturating_sub(MAX_RANGES - 1));
        self.feeds.push_back(feed);
        self.feeds.back_mut().expect("it was just added")
    }

    fn forget_idle(&mut self, newest_unix_ns: u64) {
        self.feeds.retain(|it| newest_unix_ns.abs_diff(it.end_unix_ns) < it.step_ns() + IDLE_NS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::SECOND;

    #[test]
    fn an_answer_stands_only_until_its_timeline_would_move() {
        let mut live = Live::default();
        let lengths = [60, 300, 900, 3600, 86_400].map(|it| it * SECOND);
        lengths.iter().for_each(|&it| live.feed(it, 1000 * SECOND).answers[0] = Some("old".into()));
        let stands =
            |now, stacks| lengths.map(|it| live.standing(it, now * SECOND, stacks).is_some());
        assert_eq!(stands(1000, false), [true; 5]);
        assert_eq!(stands(1000, true), [false; 5]);
        assert_eq!(stands(1010, false), [false, false, false, false, true]);
    }
}
