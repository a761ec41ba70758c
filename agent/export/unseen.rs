//! What an answer from history could not see.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::finding::gaps_in_words;
use crate::profile::Gap;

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
        let gaps = gaps_in_words(self.gaps.iter()).into_iter();
        let unwatched = Vec::from_iter(self.unwatched.iter().map(String::as_str)).join(", ");
        gaps.chain((!unwatched.is_empty()).then(|| format!("it did not watch {unwatched}")))
            .collect()
    }
}
