//! What an answer from history could not see.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::profile::Gap;
use crate::text::rough_duration;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unseen {
    /// Oldest first.
    pub gaps: Vec<Gap>,
    /// The resources whose probes were off, for all of the time or a part.
    pub unwatched: BTreeSet<String>,
}

/// An answer with those two fields beside its own.
#[derive(Serialize, Deserialize)]
pub struct WithUnseen<T> {
    #[serde(flatten)]
    pub answer: T,
    #[serde(flatten)]
    pub unseen: Unseen,
}

impl Unseen {
    /// A clause for each kind, time that was not recorded first.
    pub fn in_words(&self) -> Vec<String> {
        let mut lengths = BTreeMap::<_, u64>::new();
        for gap in &self.gaps {
            let length = lengths.entry(&gap.probe).or_default();
            *length = length.saturating_add(gap.end_unix_ns.saturating_sub(gap.start_unix_ns));
        }
        let gaps = lengths.into_iter().map(|(probe, ns)| match probe {
            Some(probe) => format!("the {probe} probe was shed for {}", rough_duration(ns)),
            None => format!("nothing was recorded for {}", rough_duration(ns)),
        });
        let unwatched = Vec::from_iter(self.unwatched.iter().map(String::as_str)).join(", ");
        gaps.chain((!unwatched.is_empty()).then(|| format!("it did not watch {unwatched}")))
            .collect()
    }
}
