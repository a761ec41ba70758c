//! Every cgroup's path and workload by its id, kept for a while after the cgroup is removed.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::node::Node;
use super::shape::{Delegation, Place};
use super::target::Selector;
use super::{Hierarchy, Layout, Names, Target};
use crate::raw::{self, CgroupId};

const RESCAN_INTERVAL: Duration = Duration::from_secs(60);

pub struct Registry {
    pub layout: Layout,
    node: Node,
    names: Names,
    selectors: Vec<Selector>,
    cgroups: FxHashMap<CgroupId, Cgroup>,
    scanned_at: Instant,
    /// Counts the calls of [`Registry::expire`].
    age: u32,
}

struct Cgroup {
    path: String,
    removed_at_age: Option<u32>,
    /// Looked up when first needed, by when a runtime has set its owner.
    delegation: OnceCell<Option<Delegation>>,
}

impl Cgroup {
    fn at(path: String) -> Cgroup {
        Cgroup { path, removed_at_age: None, delegation: OnceCell::new() }
    }
}

impl Registry {
    pub fn new(targets: &[Target], may_wait: bool) -> Result<Self> {
        let mut layout = Layout::discover();
        if layout.identifying().is_empty() {
            bail!(
                "no cgroup filesystem is mounted; in a container, mount the host's /sys/fs/cgroup"
            );
        }
        if let Some(index) = targets.iter().find_map(|target| target.only_in(&layout)) {
            layout.v1 = Some(layout.all[index].clone());
            layout.prefer_v1 = true;
        }
        let mut registry = Registry {
            node: Node::new(&layout),
            layout,
            names: Names::new(),
            selectors: Vec::new(),
            cgroups: FxHashMap::default(),
            scanned_at: Instant::now(),
            age: 0,
        };
        if !targets.is_empty() {
            registry.select(targets, may_wait)?;
        }
        Ok(registry)
    }

    fn select(&mut self, targets: &[Target], may_wait: bool) -> Result<()> {
        self.scan();
        let identify_all = || {
            let identify = |(&id, it)| self.names.enrich(self.place(id, it));
            Vec::from_iter(self.cgroups.iter().map(|it| (it.1.path.as_str(), identify(it))))
        };
        if targets.iter().any(|target| matches!(target, Target::Container(_) | Target::Pod(_))) {
            // The first round asks the sources, and the second reads their answers.
            self.names.ready();
            identify_all();
            self.names.ready();
        }
        let identities = identify_all();
        let known: Vec<_> = identities.iter().map(|(path, identity)| (*path, identity)).collect();
        let resolve = |target: &Target| target.resolve(&self.layout, &known, may_wait);
        self.selectors = targets.iter().map(resolve).collect::<Result<_>>()?;
        Ok(())
    }

    /// Reads the hierarchies whose ids the probes report: those that name workloads, and those
    /// that own quotas and limits.
    pub fn scan(&mut self) {
        let owners = ["cpu", "memory", "blkio", "pids"]
            .map(|controller| self.layout.with_controller(controller));
        let mut hierarchies = self.layout.identifying();
        hierarchies.extend(owners.into_iter().flatten());
        hierarchies.sort_by_key(|hierarchy| hierarchy.number);
        hierarchies.dedup_by_key(|hierarchy| hierarchy.number);
        for hierarchy in hierarchies {
            for (id, path) in hierarchy.walk() {
                let id = CgroupId::new(hierarchy.number, id);
                self.cgroups.entry(id).or_insert(Cgroup::at(path));
            }
        }
        // A host with no v2 mount still has its root, which is where unnamed tasks are.
        self.cgroups.entry(CgroupId::new(0, 1)).or_insert(Cgroup::at("/".into()));
        self.scanned_at = Instant::now();
    }

    /// Catches up after the kernel has dropped some changes.
    pub fn rescan(&mut self) {
        if self.scanned_at.elapsed() < RESCAN_INTERVAL && self.age > 0 {
            return;
        }
        let mut earlier = std::mem::take(&mut self.cgroups);
        self.scan();
        // A scan cannot see what lies outside the node.
        let seen = earlier.values_mut().filter(|it| self.node.holds(Some(&it.path)));
        seen.for_each(|gone| _ = gone.removed_at_age.get_or_insert(self.age));
        earlier.extend(std::mem::take(&mut self.cgroups));
        self.cgroups = earlier;
    }

    /// A cgroup has a new path, or none any more.
    pub fn update(&mut self, id: CgroupId, path: Option<String>) {
        let path = path.map(|path| match hierarchy_of(&self.layout, id) {
            Some(it) => self.node.localize(it, |inode| CgroupId::new(it.number, inode) == id, path),
            None => path,
        });
        match (path, self.cgroups.get_mut(&id)) {
            (Some(path), _) => _ = self.cgroups.insert(id, Cgroup::at(path)),
            (None, Some(cgroup)) => cgroup.removed_at_age = Some(self.age),
            (None, None) => {}
        }
    }

    /// Forgets the cgroups that were already gone at the last call.
    pub fn expire(&mut self) {
        self.cgroups.retain(|_, cgroup| cgroup.removed_at_age.is_none_or(|age| age == self.age));
        self.age = self.age.wrapping_add(1);
    }

    /// The cgroup of the same path in the hierarchy that names workloads, or else this one.
    pub fn namesake(&self, id: CgroupId) -> CgroupId {
        let naming = self.layout.identifying();
        if naming.iter().any(|hierarchy| hierarchy.number == id.hierarchy()) {
            return id;
        }
        let found = naming.iter().find_map(|hierarchy| {
            let directory = hierarchy.directory(&self.cgroups.get(&id)?.path);
            Some(CgroupId::new(hierarchy.number, directory.metadata().ok()?.ino()))
        });
        found.unwrap_or(id)
    }

    /// Those that tasks can be known by.
    pub fn live(&self) -> impl Iterator<Item = (CgroupId, &str)> {
        let naming = self.layout.identifying().first().map(|it| it.number);
        let live = self.cgroups.iter().filter(|(_, it)| it.removed_at_age.is_none());
        let named = live
            .filter(move |&(&id, _)| Some(id.hierarchy()) == naming || self.has_no_better_name(id));
        named.map(|(&id, it)| (id, it.path.as_str()))
    }

    fn has_no_better_name(&self, id: CgroupId) -> bool {
        let is_there =
            |it: &&Hierarchy| self.path(id).is_some_and(|path| it.directory(path).exists());
        self.layout
            .identifying()
            .into_iter()
            .find(is_there)
            .is_some_and(|it| it.number == id.hierarchy())
    }

    pub fn live_in(&self, hierarchy: &Hierarchy) -> usize {
        self.cgroups
            .iter()
            .filter(|(id, it)| id.hierarchy() == hierarchy.number && it.removed_at_age.is_none())
            .count()
    }

    pub fn path(&self, id: CgroupId) -> Option<&str> {
        Some(&self.cgroups.get(&id)?.path)
    }

    pub fn resolve(&self, id: CgroupId) -> raw::Cgroup {
        let path = self.cgroups.get(&id).map(|cgroup| cgroup.path.clone());
        let shown = path.clone().unwrap_or_else(|| match id {
            CgroupId::OVERFLOW => "/[overflow]".into(),
            CgroupId(number) => format!("/[cgroup {number}]"),
        });
        let place = self.cgroups.get(&id).map(|it| self.place(id, it));
        let identity = self.names.enrich(place.unwrap_or_else(|| self.node.place(&shown, None)));
        let matches = |selector: &Selector| selector.matches(&shown, &identity);
        let is_target = self.selectors.is_empty() || self.selectors.iter().any(matches);
        let selected = is_target && self.node.holds(path.as_deref());
        raw::Cgroup { path, identity: identity.into(), selected }
    }

    fn place(&self, id: CgroupId, Cgroup { path, delegation, .. }: &Cgroup) -> Place {
        let look_up = || match hierarchy_of(&self.layout, id) {
            Some(hierarchy) => self.node.delegation(hierarchy, path),
            None => Delegation::by_name(path),
        };
        self.node.place(path, *delegation.get_or_init(look_up))
    }

    pub fn is_selected(&self, id: CgroupId) -> bool {
        if self.selectors.is_empty() {
            self.node.holds(self.path(id))
        } else {
            self.resolve(id).selected
        }
    }

    /// The live cgroups that the targets select. Empty when the target is the whole host.
    pub fn targeted(&self) -> Vec<CgroupId> {
        let live = self
            .cgroups
            .iter()
            .filter(|(_, it)| !self.selectors.is_empty() && it.removed_at_age.is_none());
        live.map(|(&id, _)| id).filter(|&id| self.is_selected(id)).collect()
    }
}

fn hierarchy_of(layout: &Layout, id: CgroupId) -> Option<&Hierarchy> {
    layout.all.iter().find(|it| it.number == id.hierarchy())
}
