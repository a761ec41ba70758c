//! Time of which a profile can say nothing, or less than usual.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Profile;
use super::reduce::follows;

const MAX_GAPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    /// The one that was shed, or that rested. `None` where nothing was recorded at all.
    pub probe: Option<Arc<str>>,
}

/// Past the limit, the latest gap of the same kind grows to take it in.
fn add(gaps: &mut Vec<Gap>, gap: Gap) {
    let is_full = gaps.len() >= MAX_GAPS;
    match gaps.iter_mut().rfind(|it| it.probe == gap.probe) {
        Some(last) if is_full || follows(last.end_unix_ns, gap.start_unix_ns) => {
            last.end_unix_ns = last.end_unix_ns.max(gap.end_unix_ns);
        }
        _ => gaps.push(gap),
    }
}

impl Profile {
    pub fn add_gap(&mut self, gap: Gap) {
        add(&mut self.gaps, gap);
    }

    pub fn add_rest(&mut self, rest: Gap) {
        add(&mut self.rests, rest);
    }

    /// With those between its slices, oldest first.
    pub fn all_gaps(&self) -> Vec<Gap> {
        let ends =
            self.slices.windows(2).map(|pair| (pair[0].end_unix_ns(), pair[1].start_unix_ns));
        let apart = ends.filter(|&(end, next)| end < next && !follows(end, next));
        let unrecorded = apart.map(|(start_unix_ns, end_unix_ns)| Gap {
            start_unix_ns,
            end_unix_ns,
            probe: None,
        });
        let mut gaps: Vec<Gap> = unrecorded.chain(self.gaps.iter().cloned()).collect();
        gaps.sort();
        gaps
    }
}
