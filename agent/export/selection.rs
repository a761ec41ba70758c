//! The part of a profile that an export is about. `ui/selection.js` is its twin, and a browser test
//! holds the two together.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::finding::{self, Finding, Outlook};
use crate::profile::counter::tally;
use crate::profile::*;
use crate::text::{self, printable};

/// Stands for a culprit that is not known.
const UNKNOWN: &str = "?";

/// Workloads are given as people paste them: a path, a name, a pod, a container or a PID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub view: View,
    pub cgroup: Option<String>,
    /// Leaves its descendants out.
    pub own: bool,
    /// A second cgroup, for a page that compares the two.
    pub rival: Option<String>,
    pub victims: Vec<String>,
    /// With no victims, what it lost to itself is left out.
    pub culprit: Option<String>,
    pub resource: Option<Resource>,
    pub table: Option<Table>,
    pub invert: bool,
    /// A text report has more than its first screen.
    pub full: bool,
    /// Keeps the stacks that pass through this function.
    pub function: Option<String>,
    /// Keeps those that begin so, or inverted, end so. Each name has a letter and a colon before it.
    /// With a function, they are its callers from it outwards.
    pub zoom: Vec<String>,
    /// The same from the function inwards.
    pub callees: Vec<String>,
    /// What a zoom calls each workload, where that is not its own name.
    pub names: Vec<String>,
}

/// A selection's workloads in one profile.
struct Parties<'a> {
    selection: &'a Selection,
    inside: Vec<bool>,
    victims: Vec<Option<WorkloadId>>,
    /// `Some(None)` is an unknown culprit, and one that the profile lacks is past its last workload.
    culprit: Option<Option<WorkloadId>>,
}

pub fn named<T: DeserializeOwned>(name: &str) -> Result<T, String> {
    let name = name.trim().to_lowercase();
    T::deserialize(name.as_str().into_deserializer()).map_err(|error: serde::de::value::Error| {
        error.to_string().replace("unknown variant", "there is no")
    })
}

impl Selection {
    /// As in a URL.
    pub const PARAMETERS: [&str; 12] = [
        "view", "cgroup", "own", "victim", "culprit", "resource", "table", "invert", "function",
        "zoom", "callees", "full",
    ];

    pub fn of(view: View) -> Self {
        Selection { view, ..Selection::default() }
    }

    /// Several victims, or the names of a zoom, are on a line each.
    pub fn set(&mut self, parameter: &str, value: &str) -> Result<(), String> {
        let (lines, is_on) = (value.lines().map(str::to_owned), !["0", "false"].contains(&value));
        match parameter {
            "view" => self.view = View::from_name(value),
            "cgroup" => self.cgroup = Some(value.into()),
            "own" => self.own = is_on,
            "victim" => self.victims = lines.collect(),
            "culprit" => self.culprit = Some(value.into()),
            "resource" => self.resource = Some(named(value)?),
            "table" => self.table = Some(named(value)?),
            "invert" => self.invert = is_on,
            "full" => self.full = is_on,
            "function" => self.function = Some(value.into()),
            "zoom" => self.zoom = lines.collect(),
            "callees" => self.callees = lines.collect(),
            _ => return Err(format!("there is no parameter {parameter:?}")),
        }
        Ok(())
    }

    /// Fails, with the alternatives, if the profile has no such cgroup or counter.
    pub fn check(&self, profile: &Profile) -> Result<()> {
        if let View::Counter(name) = &self.view
            && !profile.samples.iter().any(|sample| sample.origin.view == self.view)
        {
            let sampled: BTreeSet<&View> =
                profile.samples.iter().map(|sample| &sample.origin.view).collect();
            let counters = sampled.into_iter().filter(|view| matches!(view, View::Counter(_)));
            let counters: String = counters.map(|view| format!(", {}", view.name())).collect();
            bail!(
                "the profile has no view named \"{name}\"; choose from cpu, wait, cause, via, fadvise, \
                 dentry, denied, growth{counters}, or record a perf event with --counter"
            );
        }
        let others = self.victims.iter().chain(&self.culprit).filter(|it| *it != UNKNOWN);
        self.cgroup
            .iter()
            .chain(others)
            .try_for_each(|typed| check_workload(profile, &path_of(profile, typed)))
    }

    pub fn path_in(&self, profile: &Profile) -> Option<String> {
        Some(path_of(profile, self.cgroup.as_ref()?))
    }

    fn paths_in(&self, profile: &Profile) -> Vec<String> {
        let typed = self.cgroup.iter().flat_map(|it| [it].into_iter().chain(&self.rival));
        typed.map(|it| path_of(profile, it)).collect()
    }

    fn is_inside(&self, paths: &[String], cgroup: &str) -> bool {
        let holds =
            |path: &String| path == cgroup || !self.own && cgroup_path::is_within(cgroup, path);
        paths.is_empty() || paths.iter().any(holds)
    }

    fn parties(&self, profile: &Profile) -> Parties<'_> {
        let id = |typed: &String| {
            profile.workload_at(typed).or_else(|| profile.workload_at(&path_of(profile, typed)))
        };
        let paths = self.paths_in(profile);
        let is_inside = |it: &Workload| self.is_inside(&paths, &it.identity.cgroup);
        let inside = profile.workloads.iter().map(is_inside).collect();
        let culprit = self
            .culprit
            .as_ref()
            .map(|it| (it != UNKNOWN).then(|| id(it).unwrap_or(WorkloadId::MAX)));
        Parties { selection: self, inside, victims: self.victims.iter().map(id).collect(), culprit }
    }

    /// For each workload, whether it is the cgroup's.
    pub fn inside(&self, profile: &Profile) -> Vec<bool> {
        self.parties(profile).inside
    }

    fn picks_lines(&self) -> bool {
        !self.victims.is_empty()
            || self.culprit.is_some()
            || self.resource.is_some()
            || self.table.is_some()
    }

    /// Whether its figures are only a part of each workload's.
    pub(super) fn narrows(&self) -> bool {
        self.cgroup.is_some() || self.picks_lines()
    }

    /// `findings` are the selection's own. Of other workloads, only their evidence stays.
    fn narrow<'a>(
        &self,
        profile: &'a Profile,
        episodes: &[Episode],
        findings: &[Finding],
    ) -> Cow<'a, Profile> {
        let (parties, mut narrowed) = (self.parties(profile), Cow::Borrowed(profile));
        if self.picks_lines() || self.function.is_some() || !self.zoom.is_empty() {
            let cut = narrowed.to_mut();
            cut.blame.retain(|Blame { cause, .. }| {
                parties.has_line(cause.victim, cause.culprit, Some(cause.resource))
                    && self.table.is_none()
            });
            cut.denials.retain(|Denial { refusal, .. }| {
                refusal.victim.is_some_and(|it| parties.has_line(it, refusal.culprit, None))
                    && self.table.is_none_or(|it| it == refusal.limit.table())
            });
            cut.samples.retain(|Sample { origin, .. }| {
                parties.has_stack(profile, origin)
                    && (origin.view != self.view || self.has_path(profile, origin))
            });
        }
        // What is left might be judged otherwise, so it takes the verdicts along.
        let kept = || {
            let is_its = |it: &&Episode| {
                finding::of_whole(it).is_some_and(|it| self.has_finding(profile, &it))
            };
            Some(episodes.iter().filter(is_its).cloned().collect())
        };
        if let Cow::Owned(cut) = &mut narrowed {
            cut.episodes = kept();
        }
        let Some(subjects) = parties.subjects() else { return narrowed };
        let mut cut = narrowed.focus_on(&subjects);
        // To pick a culprit alone is to ask where it made all others wait.
        let is_about_others = self.cgroup.is_none() && self.victims.is_empty();
        cut.keep_only_evidence(
            subjects.iter().filter(|&&it| it).count(),
            findings,
            is_about_others,
        );
        cut.episodes = kept();
        Cow::Owned(cut)
    }

    /// The samples of the view whose stacks ran in the cgroup.
    pub fn samples<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Sample> {
        let parties = self.parties(profile);
        profile.samples.iter().filter(move |Sample { origin, .. }| {
            origin.view == self.view
                && parties.inside[origin.workload as usize]
                && parties.has_stack(profile, origin)
                && self.has_path(profile, origin)
        })
    }

    fn has_path(&self, profile: &Profile, origin: &Origin) -> bool {
        if self.function.is_none() && self.zoom.is_empty() {
            return true;
        }
        let has = |kind| self.zoom.iter().chain(&self.callees).any(|it| it.starts_with(kind));
        let workload = has("w:").then(|| self.name_of(profile, origin.workload));
        let process = has("p:").then_some(&*origin.process);
        let frames = profile.frames_of(origin.stack).map(|frame| &*frame.name);
        let names =
            Vec::from_iter(workload.into_iter().chain(process).chain(frames).map(printable));
        let begins = |keys: &[String], names: &mut dyn Iterator<Item = &Cow<str>>| {
            keys.iter().all(|key| names.next().is_some_and(|it| key.get(2..) == Some(it)))
        };
        match &self.function {
            Some(function) => {
                let roots = usize::from(workload.is_some()) + usize::from(process.is_some());
                (roots..names.len()).find(|&at| names[at] == *function).is_some_and(|at| {
                    begins(&self.zoom, &mut names[..=at].iter().rev())
                        && begins(&self.callees, &mut names[at..].iter())
                })
            }
            None if self.invert => begins(&self.zoom, &mut names.iter().rev()),
            None => begins(&self.zoom, &mut names.iter()),
        }
    }

    fn name_of<'a>(&'a self, profile: &'a Profile, id: WorkloadId) -> &'a str {
        self.names.get(id as usize).unwrap_or(&profile.workload(id).identity.name)
    }

    /// A zoom into a workload selects that workload.
    fn resolved(&self, profile: &Profile) -> Selection {
        let mut all = self.clone();
        let Some(name) = self.zoom.iter().find_map(|it| it.strip_prefix("w:")) else { return all };
        let inside = self.inside(profile);
        let mut called = profile
            .workload_ids()
            .filter(|&id| inside[id as usize] && printable(self.name_of(profile, id)) == name);
        if let (Some(id), None) = (called.next(), called.next()) {
            (all.cgroup, all.own) = (Some(profile.workload(id).identity.cgroup.clone()), true);
        }
        all
    }

    /// Who and when it is about.
    pub fn title(&self, profile: &Profile) -> String {
        let name = |typed: &String| {
            let id = profile.workload_at(&path_of(profile, typed));
            id.map_or(typed.clone(), |id| profile.workload(id).identity.name.clone())
        };
        let Selection { cgroup, victims, culprit, .. } = self.resolved(profile);
        let culprit = culprit.filter(|it| it != UNKNOWN).map(|it| format!("culprit {}", name(&it)));
        let words = cgroup.iter().chain(&victims).map(name).chain(culprit);
        let words =
            words.chain(self.resource.map(|it| it.name().into())).chain(self.function.clone());
        Vec::from_iter(words.chain([provenance(profile)])).join(", ")
    }

    fn has_finding(&self, profile: &Profile, finding: &Finding) -> bool {
        let (paths, path) = (self.paths_in(profile), |typed: &String| path_of(profile, typed));
        (paths.is_empty() || finding.parties().any(|it| self.is_inside(&paths, it)))
            && (self.victims.is_empty()
                || self.victims.iter().any(|it| finding.victims.contains(&path(it))))
            && self
                .culprit
                .as_ref()
                .is_none_or(|it| finding.culprit == (it != UNKNOWN).then(|| path(it)))
            && self.resource.is_none_or(|it| finding.resource == Some(it))
            && self.table.is_none_or(|it| finding.particulars.table == Some(it))
    }
}

impl Parties<'_> {
    /// For each workload, whether the selection is about it. `None` where it is about the host.
    fn subjects(&self) -> Option<Vec<bool>> {
        let named: Vec<_> = self.victims.iter().copied().chain(self.culprit).flatten().collect();
        match self.selection.cgroup {
            Some(_) => Some(self.inside.clone()),
            None if named.is_empty() => None,
            None => Some((0..).zip(&self.inside).map(|(id, _)| named.contains(&id)).collect()),
        }
    }

    fn has_line(
        &self,
        victim: WorkloadId,
        culprit: Option<WorkloadId>,
        resource: Option<Resource>,
    ) -> bool {
        let has_victim = if self.victims.is_empty() {
            self.culprit != Some(Some(victim))
        } else {
            self.victims.contains(&Some(victim))
        };
        has_victim
            && self.culprit.is_none_or(|it| it == culprit)
            && self.selection.resource.is_none_or(|it| Some(it) == resource)
    }

    fn has_stack(&self, profile: &Profile, origin: &Origin) -> bool {
        let &Origin { workload, peer, resource, .. } = origin;
        let is_marked = |table: Table| {
            profile.frames_of(origin.stack).next_back().is_some_and(|it| *it.name == table.marker())
        };
        let is_party = match (&origin.view, self.culprit) {
            (View::Wait | View::Denied, _) => self.has_line(workload, peer, resource),
            // A stack that was folded has lost its other side.
            (View::Cause, _) => {
                self.has_line(peer.unwrap_or(WorkloadId::MAX - 1), Some(workload), resource)
            }
            (View::Via, _) => {
                (self.victims.is_empty() || self.victims.contains(&peer))
                    && self.selection.resource.is_none_or(|it| Some(it) == resource)
            }
            (_, Some(Some(culprit))) => workload == culprit,
            _ => self.victims.is_empty() || self.victims.contains(&Some(workload)),
        };
        is_party && self.selection.table.is_none_or(is_marked)
    }
}

/// When and where, such as `4.0 s on node-1 from 2023-11-14 22:13:20 UTC`.
pub fn provenance(profile: &Profile) -> String {
    let start = crate::time::moment(profile.start_unix_ns());
    format!(
        "{} on {} from {start}",
        text::duration(profile.duration_ns()),
        printable(&profile.host.name)
    )
}

/// A path that the profile has, if the text can be read as one.
fn path_of(profile: &Profile, typed: &str) -> String {
    let mut readings = cgroup_path::readings(typed);
    // `/sys/fs/cgroup/cpu` may read as `/`, which always matches, so the longer goes first.
    match readings.iter().rposition(|it| profile.workloads_within(it).contains(&true)) {
        Some(found) => readings.swap_remove(found),
        None => by_name(profile, typed.trim()).unwrap_or_else(|| readings.swap_remove(0)),
    }
}

/// `None` too where it names several that are not one pod.
fn by_name(profile: &Profile, name: &str) -> Option<String> {
    let id = name.rsplit("://").next().unwrap_or(name);
    let is_called = |Workload { identity: it, tallies, .. }: &&Workload| {
        let pod = it
            .namespace
            .as_ref()
            .zip(it.pod.as_ref())
            .map(|(namespace, pod)| format!("{namespace}/{pod}"));
        let pids = tallies.get(tally::PROCESSES).into_iter().flat_map(|it| it.keys());
        [Some(&it.name), pod.as_ref(), it.pod.as_ref(), it.pod_uid.as_ref(), it.container.as_ref()]
            .contains(&Some(&name.to_owned()))
            || (id.len() >= 4
                && it.container_id.as_ref().is_some_and(|whole| whole.starts_with(id)))
            || pids.filter_map(|label| label.split_once(' ')).any(|(pid, _)| pid == name)
    };
    let found: Vec<&Identity> =
        profile.workloads.iter().filter(is_called).map(|it| &*it.identity).collect();
    let first = found.first()?;
    let is_one = found.len() == 1
        || found
            .iter()
            .all(|it| it.container_id.is_some() && it.container_id == first.container_id)
        || found.iter().all(|it| it.pod_uid.is_some() && it.pod_uid == first.pod_uid);
    let mut above = std::path::Path::new(&first.cgroup).ancestors().filter_map(|it| it.to_str());
    above
        .find(|path| is_one && found.iter().all(|it| cgroup_path::is_within(&it.cgroup, path)))
        .map(Into::into)
}

fn check_workload(profile: &Profile, path: &str) -> Result<()> {
    if profile.workloads_within(path).contains(&true)
        || profile.episodes.iter().flatten().any(|it| it.involves(path))
        || profile.slices.is_empty()
    {
        return Ok(());
    }
    let identities = || profile.workloads.iter().map(|workload| &workload.identity);
    let named = identities().filter(|identity| identity.name == path[1..]);
    let mut near: Vec<&str> = named.map(|identity| identity.cgroup.as_str()).take(3).collect();
    if near.is_empty() {
        near = cgroup_path::near_matches(path, identities().map(|it| it.cgroup.as_str()));
    }
    if near.is_empty() {
        bail!("the profile has no cgroup {path}; `--format json` lists those that it has");
    }
    bail!("the profile has no cgroup {path}; did you mean {}?", near.join(" or "))
}

/// A profile narrowed to a selection, with the findings that involve it.
pub struct Excerpt<'a> {
    pub profile: Cow<'a, Profile>,
    /// What it was cut from. A workload's figures come from here, so that no filter changes one.
    pub whole: &'a Profile,
    /// Of the whole's workloads.
    pub losses: Vec<Losses>,
    /// For each of its workloads, the id in the whole.
    pub ids: Vec<WorkloadId>,
    pub findings: Vec<Finding>,
    /// The same, with one for each time that it happened.
    pub occurrences: Vec<Finding>,
    pub is_narrowed: bool,
}

impl<'a> Excerpt<'a> {
    pub fn of(profile: &'a Profile, selection: &Selection) -> Self {
        let selection = &selection.resolved(profile);
        // The judge sees the whole host, so that narrowing a report never changes a verdict.
        let episodes = finding::episodes(profile);
        let mut occurrences = finding::occurrences_of(profile, &episodes);
        occurrences.retain(|finding| selection.has_finding(profile, finding));
        let findings = finding::stories(occurrences.clone());
        let narrowed = selection.narrow(profile, &episodes, &occurrences);
        let ids = profile.workloads_at(narrowed.workloads.iter().map(|it| &it.identity.cgroup));
        Excerpt {
            profile: narrowed,
            whole: profile,
            losses: Losses::of(profile),
            ids,
            findings,
            occurrences,
            is_narrowed: selection.narrows(),
        }
    }

    pub fn losses_of(&self, id: WorkloadId) -> &Losses {
        &self.losses[self.ids[id as usize] as usize]
    }

    /// Its targets, by their ids in the whole.
    pub fn targets(&self) -> impl Iterator<Item = WorkloadId> {
        self.profile.workloads.iter().zip(&self.ids).filter(|it| it.0.selected).map(|it| *it.1)
    }

    pub fn outlook(&self) -> Outlook {
        Outlook::of(
            self.whole,
            &self.findings,
            self.targets().map(|id| (id, &self.losses[id as usize])),
        )
    }
}

impl View {
    /// What a sample's value counts.
    pub fn unit(&self) -> &'static str {
        match self {
            View::Cpu => "samples",
            View::Wait | View::Cause | View::Via => "ns",
            View::Fadvise => "calls",
            View::Dentry => "dentries",
            View::Denied => "refusals",
            View::Growth => "entries",
            View::Counter(_) => "events",
        }
    }

    /// A value with its unit, for people.
    pub fn amount(&self, value: u64) -> String {
        match self {
            View::Wait | View::Cause => text::duration(value),
            _ => format!("{} {}", text::count(value), self.unit()),
        }
    }
}
