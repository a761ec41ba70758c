//! A finding as it is shown. The JSON report has the names of the fields.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Basis, Identity, Resource, Table};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

/// The text fields hold names from containers as they came: escape them on the way out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Cow<'static, str>,
    pub severity: Severity,
    /// A cgroup path, as are `victims`.
    pub culprit: Option<String>,
    pub victims: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    pub resource: Option<Resource>,
    pub basis: Basis,
    /// What the victims lost together, where that is known.
    pub lost_ns: Option<u64>,
    #[serde(flatten)]
    pub particulars: Particulars,
}

/// What only some rules know, and what is added once a rule has spoken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Particulars {
    /// The file, directory, device or setting that is fought over.
    pub object: Option<String>,
    /// The daemon between the victims and the culprit, as a cgroup path.
    pub via: Option<String>,
    /// The fix, to paste into a shell.
    pub command: Option<String>,
    /// Takes `command` back. One is never there without the other.
    pub undo: Option<String>,
    /// The share of the loss that `command` should give back.
    pub expected_gain: Option<f64>,
    /// What else `command` does: what the neighbour gives up, and whether anything restarts.
    pub effect: Option<String>,
    /// Where no setting helps: an anti-affinity, as YAML for the victim's pod template.
    pub placement: Option<String>,
    /// How many times slower the worst victim is, as its own clock would give it.
    pub slowdown: Option<f64>,
    pub longest_stall_ns: Option<u64>,
    /// What the victims lost to the culprit on each resource, that of the finding first.
    pub resources: Vec<Through>,
    pub table: Option<Table>,
    /// How often the victims were refused or killed.
    pub denied: Option<u64>,
    /// The trouble behind this one: the culprit's own first, then that of its culprit.
    pub chain: Vec<Link>,
    /// From its first moment in the range to its last.
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    pub worst_unix_ns: u64,
    pub occurrences: u32,
    /// Whether it reaches past the range's start, and past its end or up to now.
    pub began_earlier: bool,
    pub goes_on: bool,
    pub processes: Vec<Process>,
    /// The heaviest of each side, root first.
    pub victim_stack: Vec<String>,
    pub culprit_stack: Vec<String>,
    pub via_stack: Vec<String>,
    /// Those of its cgroups that are in pods, which may be long gone when it is read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<InPod>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InPod {
    pub cgroup: String,
    pub namespace: String,
    pub pod: String,
    pub uid: Option<String>,
    pub container: Option<String>,
    pub owner: Option<String>,
}

impl InPod {
    pub fn of(identity: &Identity) -> Option<InPod> {
        let Identity { cgroup, namespace, pod, pod_uid: uid, container, owner, .. } =
            identity.clone();
        Some(InPod { cgroup, namespace: namespace?, pod: pod?, uid, container, owner })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Through {
    pub resource: Resource,
    pub lost_ns: u64,
}

/// One workload's own trouble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub workload: String,
    pub resource: Resource,
    /// May be the workload itself.
    pub culprit: Option<String>,
    pub basis: Basis,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Culprit,
    Victim,
}

/// All of one name on one side. The last three fields are of the application's own frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub role: Role,
    pub name: String,
    /// On the host. `None` where no one process did most of it.
    pub pid: Option<u32>,
    /// The same process as its container numbers it, if that differs.
    pub container_pid: Option<u32>,
    pub parent: Option<String>,
    pub parent_pid: Option<u32>,
    /// Only where they were asked for.
    pub arguments: Option<String>,
    pub share: f64,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl std::fmt::Display for Process {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} (", self.arguments.as_ref().unwrap_or(&self.name))?;
        match (self.pid, self.container_pid, self.parent.as_ref().zip(self.parent_pid)) {
            (Some(pid), Some(inner), _) => write!(out, "PID {pid}, {inner} in its container; ")?,
            (Some(pid), ..) => write!(out, "PID {pid}; ")?,
            (.., Some((parent, pid))) => write!(out, "started by {parent}, PID {pid}; ")?,
            _ => {}
        }
        write!(out, "{})", crate::text::percent(self.share))
    }
}

impl Process {
    /// Such as `scan (app.py:12)`.
    pub fn place(&self) -> Option<String> {
        let (function, file) =
            (self.function.as_ref()?, self.file.as_ref().and_then(|it| it.rsplit('/').next()));
        Some(
            file.zip(self.line)
                .map_or(function.clone(), |(file, line)| format!("{function} ({file}:{line})")),
        )
    }
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Critical => "critical",
        }
    }
}

impl Particulars {
    /// Such as `It should give back about 85% of the loss. Nothing restarts.`
    pub fn outcome(&self) -> Option<String> {
        let gain = self.expected_gain.map(|it| {
            format!("It should give back about {:.0}% of the loss.", (it * 20.0).floor() * 5.0)
        });
        gain.into_iter()
            .chain(self.effect.clone())
            .reduce(|gain, effect| format!("{gain} {effect}"))
    }
}

impl Finding {
    pub fn cgroups(&self) -> impl Iterator<Item = &String> {
        self.victims.iter().chain(&self.culprit)
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.resource.into_iter().chain(self.particulars.resources.iter().map(|it| it.resource))
    }

    /// A pod that is its own culprit is a victim.
    pub fn pods(&self) -> impl Iterator<Item = (Role, &InPod)> {
        self.particulars.pods.iter().map(|it| {
            (if self.victims.contains(&it.cgroup) { Role::Victim } else { Role::Culprit }, it)
        })
    }

    /// Most first.
    pub fn processes(&self, role: Role) -> impl Iterator<Item = &Process> {
        self.particulars.processes.iter().filter(move |it| it.role == role)
    }

    pub fn overlaps(&self, from_unix_ns: u64, to_unix_ns: u64) -> bool {
        self.particulars.start_unix_ns < to_unix_ns && self.particulars.end_unix_ns > from_unix_ns
    }

    /// With those further up its chain of causes.
    pub fn parties(&self) -> impl Iterator<Item = &String> {
        self.cgroups().chain(self.particulars.chain.iter().flat_map(|link| &link.culprit))
    }
}
