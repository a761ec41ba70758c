//! Harm that is not time: a call refused, a packet dropped, a process killed.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Basis, Limit, Profile, SliceId, WorkloadId};

/// One victim's refusals at one limit, within one slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub slice: SliceId,
    pub refusal: Refusal,
    pub events: u64,
    pub figures: Figures,
}

/// What sets one denial apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Refusal {
    /// `None` where the table is only nearly full.
    pub victim: Option<WorkloadId>,
    /// May be the victim itself. `None` where nobody is known to hold much of it.
    pub culprit: Option<WorkloadId>,
    pub limit: Limit,
    pub sharers: Sharers,
    pub basis: Basis,
    /// The name and PID of a process that was killed.
    pub killed: Option<(Arc<str>, u32)>,
    /// The file or directory in which the culprit has most of what it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<str>>,
}

/// Who live under one limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sharers {
    Host,
    Cgroup(Arc<str>),
    User(u32),
    /// A network namespace's inode number.
    Network(u32),
    /// Those who send to it, by its name.
    Queue(Arc<str>),
    /// A filesystem's mount point.
    Mount(Arc<str>),
}

/// In the limit's unit, and `None` where not measured. The largest wins on merge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub used: Option<u64>,
    pub capacity: Option<u64>,
    /// By the culprit, as is the rest.
    pub held: Option<u64>,
    /// Before a kill, within a minute. Otherwise since the table was first nearly full.
    pub grew: Option<u64>,
    /// By nobody who was seen to take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unowned: Option<u64>,
    /// The soonest wins on merge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
}

/// Where a filesystem's steady growth leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Forecast {
    pub seconds: u64,
    /// It is the time until the kubelet evicts pods, and not until it is full.
    pub evicts: bool,
    /// The culprit's part of the growth.
    pub percent: u8,
}

/// How full a table is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Level {
    pub used: u64,
    pub capacity: u64,
}

impl Level {
    pub fn share(self) -> f64 {
        self.used as f64 / self.capacity.max(1) as f64
    }

    pub fn is_nearly_full(self) -> bool {
        self.share() >= 0.8
    }
}

impl Figures {
    pub fn add(&mut self, other: &Figures) {
        *self = Figures {
            used: self.used.max(other.used),
            capacity: self.capacity.max(other.capacity),
            held: self.held.max(other.held),
            grew: self.grew.max(other.grew),
            unowned: self.unowned.max(other.unowned),
            forecast: self.forecast.into_iter().chain(other.forecast).min(),
        };
    }
}

impl Denial {
    pub fn add(&mut self, other: &Denial) {
        self.events = self.events.saturating_add(other.events);
        self.figures.add(&other.figures);
    }
}

impl Refusal {
    pub fn workloads(&self) -> impl Iterator<Item = WorkloadId> + use<> {
        self.victim.into_iter().chain(self.culprit)
    }

    pub fn renumber(&mut self, mut new_id: impl FnMut(WorkloadId) -> WorkloadId) {
        (self.victim, self.culprit) = (self.victim.map(&mut new_id), self.culprit.map(&mut new_id));
    }
}

impl Profile {
    /// The denials of all slices added up, most events first. `slice` is 0 in each.
    pub fn denial_totals(&self) -> Vec<Denial> {
        let mut totals: FxHashMap<&Refusal, Denial> = FxHashMap::default();
        for row in &self.denials {
            let first = || Denial { slice: 0, ..row.clone() };
            totals.entry(&row.refusal).and_modify(|total| total.add(row)).or_insert_with(first);
        }
        let mut lines: Vec<Denial> = totals.into_values().collect();
        lines.sort_by_cached_key(|line| (Reverse(line.events), line.refusal.clone()));
        lines
    }
}
