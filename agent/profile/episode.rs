//! A verdict as typed data, with the part of the ledger that it rests on. Its figures, words and
//! commands are made from that when it is shown. Files store the names of the fields, as JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub topic: Topic,
    pub severity: Severity,
    /// Cgroup paths, as are `accused`.
    pub victims: Vec<String>,
    /// Its culprit, and those further up its chain of causes.
    pub accused: Vec<String>,
    /// The start and end of each stretch of trouble, in Unix nanoseconds and oldest first.
    pub spells: Vec<(u64, u64)>,
    pub worst_unix_ns: u64,
    pub goes_on: bool,
    /// What concerns it from its start to its end, as one slice. It outlasts the detail of history.
    #[serde(skip)]
    pub evidence: Arc<Profile>,
    /// In place of evidence, where it comes from a version 1 file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worded: Option<Box<Finding>>,
}

/// What stays the same for as long as it is the same incident.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Topic {
    pub culprit: Culprit,
    pub harm: Harm,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Culprit {
    Unknown,
    Workload(String),
    /// The pods of one controller.
    Owner {
        namespace: String,
        owner: String,
    },
    /// Many workloads beneath this cgroup.
    Beneath(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Harm {
    /// Time lost on any resource that has no storms.
    Time,
    /// Time lost on one resource: one with storms, or any where the culprit is not known.
    TimeOn(Resource),
    /// To be killed at one's own limit is another incident than to get others killed.
    Refusals { table: Table, is_own: bool },
}

impl Harm {
    pub fn of_loss(resource: Resource, has_culprit: bool) -> Harm {
        use Resource::*;
        let has_storms = matches!(resource, PageCache | Dentry | Ipi | Softirq);
        if has_culprit && !has_storms { Harm::Time } else { Harm::TimeOn(resource) }
    }

    pub fn of_refusal(refusal: &Refusal) -> Harm {
        let table = refusal.limit.table();
        Harm::Refusals {
            table,
            is_own: table == Table::Memory && refusal.victim == refusal.culprit,
        }
    }
}

impl Culprit {
    pub fn includes(&self, it: &Identity) -> bool {
        match self {
            Culprit::Unknown => false,
            Culprit::Workload(path) => it.cgroup == *path,
            Culprit::Owner { namespace, owner } => {
                (it.namespace.as_ref(), it.owner.as_ref()) == (Some(namespace), Some(owner))
            }
            Culprit::Beneath(path) => cgroup_path::is_within(&it.cgroup, path),
        }
    }
}

impl Episode {
    pub fn start_unix_ns(&self) -> u64 {
        self.spells.first().map_or(0, |it| it.0)
    }

    pub fn end_unix_ns(&self) -> u64 {
        self.spells.last().map_or(0, |it| it.1)
    }

    pub fn overlaps(&self, from_unix_ns: u64, to_unix_ns: u64) -> bool {
        self.start_unix_ns() < to_unix_ns && self.end_unix_ns() > from_unix_ns
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &String> {
        self.victims.iter().chain(&self.accused)
    }

    /// Whether either side is this cgroup or lies beneath it.
    pub fn involves(&self, cgroup: &str) -> bool {
        self.cgroups().any(|it| cgroup_path::is_within(it, cgroup))
    }

    /// Version 1 of the formats stored the finished words.
    pub fn from_worded(mut finding: Finding) -> Episode {
        // It may stop a service or name a PID that is long since another's, and has no undo.
        finding.particulars.command = None;
        let Particulars { start_unix_ns, end_unix_ns, worst_unix_ns, goes_on, table, .. } =
            finding.particulars;
        let is_own = finding.culprit.as_ref() == finding.victims.first();
        let harm = match table {
            Some(table) => Harm::Refusals { table, is_own: is_own && table == Table::Memory },
            None => Harm::of_loss(
                finding.resource.unwrap_or(Resource::Other),
                finding.culprit.is_some(),
            ),
        };
        Episode {
            topic: Topic {
                culprit: finding.culprit.clone().map_or(Culprit::Unknown, Culprit::Workload),
                harm,
            },
            severity: finding.severity,
            victims: finding.victims.clone(),
            accused: finding.culprit.iter().cloned().collect(),
            spells: vec![(start_unix_ns, end_unix_ns)],
            worst_unix_ns,
            goes_on,
            evidence: Arc::default(),
            worded: Some(Box::new(finding)),
        }
    }
}
