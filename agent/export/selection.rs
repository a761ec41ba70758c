//! The part of a profile that an export is about.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::finding::{self, Finding};
use crate::profile::{Profile, Sample, View, cgroup_path};
use crate::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub view: View,
    /// A path as people paste it. Descendants are included.
    pub cgroup: Option<String>,
}

impl Default for Selection {
    fn default() -> Self {
        Selection { view: View::Cpu, cgroup: None }
    }
}

impl Selection {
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
                "the profile has no view named \"{name}\"; choose from cpu, wait, cause, fadvise, \
                 dentry, denied, growth{counters}, or record a perf event with --counter"
            );
        }
        let Some(path) = self.path_in(profile) else { return Ok(()) };
        if profile.workloads_within(&path).contains(&true) || profile.episodes.iter().flatten().any(|it| it.involves(&path)) {
            return Ok(());
        }
        let identities = || profile.workloads.iter().map(|workload| &workload.identity);
        let named = identities().filter(|identity| identity.name == path[1..]);
        let mut near: Vec<&str> = named.map(|identity| identity.cgroup.as_str()).take(3).collect();
        if near.is_empty() {
            near = cgroup_path::near_matches(&path, identities().map(|it| it.cgroup.as_str()));
        }
        if near.is_empty() {
            bail!("the profile has no cgroup {path}; `--format json` lists those that it has");
        }
        bail!("the profile has no cgroup {path}; did you mean {}?", near.join(" or "))
    }

    pub(super) fn path_in(&self, profile: &Profile) -> Option<String> {
        let mut readings = cgroup_path::readings(self.cgroup.as_ref()?);
        // `/sys/fs/cgroup/cpu` may read as `/`, which always matches, so the longer goes first.
        let found = readings.iter().rposition(|it| profile.workloads_within(it).contains(&true));
        Some(readings.swap_remove(found.unwrap_or(0)))
    }

    pub(super) fn narrow<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        self.path_in(profile).map_or(Cow::Borrowed(profile), |it| Cow::Owned(profile.focus(&it)))
    }

    /// The samples of the view whose stacks ran in the cgroup.
    pub fn samples<'a>(&self, profile: &'a Profile) -> impl Iterator<Item = &'a Sample> {
        let inside = self.path_in(profile).map(|path| profile.workloads_within(&path));
        profile.samples.iter().filter(move |Sample { origin, .. }| {
            origin.view == self.view
                && inside.as_ref().is_none_or(|inside| inside[origin.workload as usize])
        })
    }
}

/// A profile narrowed to the selected cgroup, with the findings that involve it.
pub struct Excerpt<'a> {
    pub profile: Cow<'a, Profile>,
    pub findings: Vec<Finding>,
    /// The same, with one for each time that it happened.
    pub occurrences: Vec<Finding>,
}

impl<'a> Excerpt<'a> {
    pub fn of(profile: &'a Profile, selection: &Selection) -> Self {
        // The rules see the whole host, so that narrowing a report never changes a verdict.
        let mut occurrences = finding::occurrences(profile);
        if let Some(path) = selection.path_in(profile) {
            occurrences.retain(|finding| finding.involves(&path));
        }
        Excerpt { profile: selection.narrow(profile), findings: finding::stories(occurrences.clone()), occurrences }
    }
}

impl View {
    /// What a sample's value counts.
    pub fn unit(&self) -> &'static str {
        match self {
            View::Cpu => "samples",
            View::Wait | View::Cause => "ns",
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
