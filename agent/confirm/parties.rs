//! Finds the suspect's and the victim's cgroups, and refuses a suspect that must not be paused.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::profile::cgroup_path::is_within;
use crate::workload::{Hierarchy, Layout, Registry, Target, identify};

pub struct Parties {
    pub suspect: String,
    pub victim: String,
    /// The file that freezes the suspect.
    pub freezer: PathBuf,
    pub layout: Layout,
}

impl Parties {
    pub fn find(suspect: &str, victim: &str) -> Result<Parties> {
        let suspect = cgroup_of(suspect).context("cannot find the suspect")?;
        let victim = cgroup_of(victim).context("cannot find the victim")?;
        let layout = Layout::discover();
        let freezer = freezer_of(&layout, &suspect, &victim)
            .with_context(|| format!("{suspect} will not be paused"))?;
        Ok(Parties { suspect, victim, freezer, layout })
    }

    /// The victim's processes, as they are now.
    pub fn victims_processes(&self) -> BTreeSet<u32> {
        let hierarchies = self.layout.identifying().into_iter();
        hierarchies.flat_map(|it| processes_in(&it.directory(&self.victim))).collect()
    }
}

/// Of a path, a container or a pod.
fn cgroup_of(typed: &str) -> Result<String> {
    let readings = [Target::Container, Target::Pod, Target::Cgroup].map(|it| it(typed.into()));
    if typed.trim().starts_with('/')
        && let Ok(registry) = Registry::new(&[Target::Cgroup(typed.into())], false)
    {
        return top_of(&registry);
    }
    let mut refusals = Vec::new();
    for target in readings {
        match Registry::new(&[target], false) {
            Ok(registry) => return top_of(&registry),
            Err(error) => refusals.push(format!("{error:#}")),
        }
    }
    let telling = ["ambiguous", "did you mean"]
        .iter()
        .find_map(|words| refusals.iter().rfind(|it| it.contains(words)));
    match telling {
        Some(refusal) => bail!("{refusal}"),
        None => bail!("no cgroup, container or pod is called {typed}; copy its path from a report"),
    }
}

fn top_of(registry: &Registry) -> Result<String> {
    let paths: BTreeSet<&str> =
        registry.targeted().into_iter().filter_map(|id| registry.path(id)).collect();
    let first = *paths.first().context("it has just ended")?;
    let mut above = Path::new(first).ancestors().filter_map(Path::to_str);
    let top = above.find(|top| paths.iter().all(|path| is_within(path, top))).unwrap_or("/");
    if top != first && identify(top).pod_uid.is_none() {
        bail!("it is in several cgroups; give one by its path, such as {first}");
    }
    Ok(top.into())
}

/// A process outside our PID namespace is listed as 0.
fn processes_in(directory: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    let children = fs::read_dir(directory).into_iter().flatten().flatten();
    let children = children.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let own = listed.lines().filter_map(|pid| pid.parse().ok());
    own.chain(children.flat_map(|it| processes_in(&it.path()))).collect()
}

fn freezer_of(layout: &Layout, suspect: &str, victim: &str) -> Result<PathBuf> {
    const NARROWER: &str = "name one container or service";
    if suspect == "/" {
        bail!("it is the root, which holds the whole host; {NARROWER}");
    }
    if is_within(victim, suspect) {
        bail!("it is the victim or an ancestor of the victim; {NARROWER} beside it");
    }
    if is_within(suspect, victim) {
        bail!("it is a part of the victim; give a narrower --victim");
    }
    let v1 = layout.all.iter().find(|it| it.has("freezer"));
    let freezers = || layout.v2().into_iter().chain(v1);
    let members = |it: &Hierarchy| processes_in(&it.directory(suspect));
    let Some(hierarchy) = freezers().find(|it| !members(it).is_empty()) else {
        bail!("it has no processes that a cgroup freezer holds; check that it still runs");
    };
    let paused = BTreeSet::from_iter(members(hierarchy));
    let victims = layout.all.iter().flat_map(|it| processes_in(&it.directory(victim)));
    let victims = BTreeSet::from_iter(victims);
    let is_frozen = |it: &Hierarchy| super::freezer::is_frozen(&it.directory(suspect));
    match () {
        _ if paused.contains(&0) => {
            bail!("its processes are hidden from this PID namespace; run kprof on the host")
        }
        _ if paused.contains(&1) => bail!("it holds PID 1; {NARROWER}"),
        _ if paused.contains(&std::process::id()) => {
            bail!("it holds kprof itself; run kprof from another cgroup")
        }
        _ if victims.is_empty() => bail!("the victim has no processes; check that it still runs"),
        _ if !paused.is_disjoint(&victims) => bail!("it holds the victim's processes; {NARROWER}"),
        _ if freezers().any(is_frozen) => {
            bail!("it is frozen already, and kprof would wake it; resume it first")
        }
        _ => {}
    }
    let file = if hierarchy.number == 0 { "cgroup.freeze" } else { "freezer.state" };
    Ok(hierarchy.directory(suspect).join(file))
}
