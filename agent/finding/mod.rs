//! From the ledger to a verdict. `judge` finds the episodes, `words` makes findings of them, and
//! `range` gives those of one profile. `thresholds` has every number that a verdict turns on.

pub mod change;
mod fair_share;
mod family;
mod judge;
pub mod limits;
mod outlook;
mod range;
mod sizing;
#[cfg(test)]
mod sketch;
mod slowdown;
mod story;
mod stretch;
#[cfg(test)]
mod tests;
mod thresholds;
mod toll;
mod words;

pub use crate::profile::{Finding, Severity};
pub use judge::{Judge, Update};
pub use outlook::{Outlook, gaps_in_words};
pub use range::{
    MAX_EPISODES, episodes, keep_worst, occurrences, occurrences_of, within, worst_first,
};
pub use story::stories;
pub use toll::is_large_loss;
pub use words::{Sides, of_whole};

/// Every finding, with those that recur as one. Most severe first.
#[cfg(test)]
pub fn evaluate(profile: &crate::profile::Profile) -> Vec<Finding> {
    stories(occurrences(profile))
}
