//! Who has lately been filling each journal, and who has been taking memory.

use rustc_hash::FxHashMap;

use crate::probe::ledger::{Entry, Party};
use crate::probe::types::kind;

/// Smaller contributors are passed over: they did not make the difference.
const LEAST_SHARE: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    Dirtying { device: u32 },
    Allocating,
}

/// Pages by party. Each slice keeps three quarters of the earlier ones' weight, since a commit or a
/// shortage follows its cause by a few seconds.
#[derive(Default)]
pub struct Shares(FxHashMap<(Activity, Party), u64>);

impl Shares {
    pub fn advance(&mut self, entries: &[Entry]) {
        self.0.retain(|_, pages| {
            *pages = *pages * 3 / 4;
            *pages > 0
        });
        for Entry { key, amount, .. } in entries {
            let activity = match key.kind() {
                kind::KIND_DIRTIED => Activity::Dirtying { device: key.detail() },
                kind::KIND_ALLOCATED => Activity::Allocating,
                _ => continue,
            };
            *self.0.entry((activity, key.victim)).or_default() += amount;
        }
    }

    /// The main contributors among those that `counts` accepts, or nobody.
    pub fn of(&self, activity: Activity, counts: impl Fn(Party) -> bool) -> Vec<(Party, u64)> {
        let all = self.0.iter().filter(|((it, party), _)| *it == activity && counts(*party));
        let mut parts: Vec<(Party, u64)> =
            all.map(|(&(_, party), &pages)| (party, pages)).collect();
        let whole: u64 = parts.iter().map(|(_, pages)| pages).sum();
        parts.retain(|&(_, pages)| pages as f64 >= LEAST_SHARE * whole as f64);
        // Where the small ones add up, their part stays unexplained and is not laid on the large.
        let rest = whole - parts.iter().map(|(_, pages)| pages).sum::<u64>();
        if rest as f64 >= LEAST_SHARE * whole as f64 {
            parts.push((Party::NOBODY, rest.max(1)));
        }
        parts.sort();
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::{Activity, Party, Shares};

    #[test]
    fn small_contributors_are_not_named() {
        let shares = |pages: &[u64]| {
            let parties =
                (1..).zip(pages).map(|(id, &pages)| ((Activity::Allocating, Party(id)), pages));
            Shares(parties.collect()).of(Activity::Allocating, |_| true)
        };
        assert_eq!(shares(&[]), [(Party::NOBODY, 1)]);
        assert_eq!(shares(&[95, 5]), [(Party(1), 95)]);
        assert_eq!(shares(&[76, 8, 8, 8]), [(Party::NOBODY, 24), (Party(1), 76)]);
    }
}
