//! Which cgroups are the node's, and which of them its own runtime made.

use std::os::unix::fs::MetadataExt;

use super::shape::{Delegation, Place, ancestors};
use super::{Hierarchy, Layout};
use crate::profile::cgroup_path::is_within;

/// Where a node is itself a container, as with kind, the machine's other cgroups lie beneath this.
const OUTSIDE: &str = "/[outside]";

pub struct Node {
    /// kprof's own cgroups.
    anchors: Vec<String>,
    /// Only a subtree is mounted, and there is more in it than kprof.
    is_contained: bool,
    /// For each hierarchy, the kernel's path of the cgroup that is mounted.
    roots: Vec<(u32, String)>,
}

impl Node {
    pub fn new(layout: &Layout) -> Node {
        let naming = layout.identifying();
        let anchors = Vec::from_iter(naming.iter().filter_map(|it| it.path_of(std::process::id())));
        let is_contained =
            naming.first().is_some_and(|it| !it.shows_root) && anchors.iter().any(|it| it != "/");
        Node { anchors, is_contained, roots: Vec::new() }
    }

    /// The kernel gives a cgroup's whole path. Where the mount has that very cgroup under a shorter
    /// one, the rest leads to the node, and the shorter one is the node's name for it.
    pub fn localize(
        &mut self,
        hierarchy: &Hierarchy,
        is_its_inode: impl Fn(u64) -> bool,
        path: String,
    ) -> String {
        if hierarchy.shows_root || !self.is_contained {
            return path;
        }
        let is_root = |above: &&str| {
            hierarchy
                .directory(&path[above.len()..])
                .metadata()
                .is_ok_and(|it| is_its_inode(it.ino()))
        };
        if self.root_of(hierarchy).is_none() {
            let root = ancestors(&path).chain([&*path]).find(is_root);
            self.roots.extend(root.map(|it| (hierarchy.number, it.to_owned())));
        }
        match self.root_of(hierarchy).filter(|root| is_within(&path, root)) {
            Some(root) if root == path => "/".into(),
            Some(root) => path[root.len()..].into(),
            None => format!("{OUTSIDE}{path}"),
        }
    }

    fn root_of(&self, hierarchy: &Hierarchy) -> Option<&str> {
        self.roots.iter().find(|it| it.0 == hierarchy.number).map(|it| &*it.1)
    }

    /// Another node's workload can be a culprit here, but its own agent tells of its losses.
    pub fn holds(&self, path: Option<&str>) -> bool {
        !self.is_contained || path.is_some_and(|it| !is_within(it, OUTSIDE))
    }

    /// The outermost cgroup above this one that belongs to a user, unless root made this one.
    pub fn delegation(&self, hierarchy: &Hierarchy, path: &str) -> Option<Delegation> {
        let owner = |path: &str| Some(hierarchy.directory(path).metadata().ok()?.uid());
        if owner(path) == Some(0) {
            return None;
        }
        let by_owner = ancestors(path).find_map(|above| {
            Some(Delegation { end: above.len(), uid: owner(above).filter(|&uid| uid != 0)? })
        });
        by_owner.into_iter().chain(Delegation::by_name(path)).min_by_key(|it| it.end)
    }

    pub fn place(&self, path: &str, delegation: Option<Delegation>) -> Place {
        Place::of(path, &self.anchors, delegation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_is_a_container_is_known_by_its_mount() {
        let mount = tempfile::tempdir().unwrap();
        let [own, other, id] = ["a", "b", "c"].map(|it| it.repeat(64));
        let pod = format!("/kubepods/pod{:032x}/{id}", 1);
        let hierarchy = Hierarchy {
            number: 0,
            controllers: Vec::new(),
            mount: mount.path().into(),
            shows_root: false,
        };
        std::fs::create_dir_all(hierarchy.directory(&pod)).unwrap();
        let inode = hierarchy.directory(&pod).metadata().unwrap().ino();
        let [own_pod, forged] = [&own, &other].map(|it| format!("/docker/{it}{pod}"));

        let mut node = Node { anchors: Vec::new(), is_contained: true, roots: Vec::new() };
        let forged = node.localize(&hierarchy, |it| it == inode + 1, forged);
        assert_eq!(node.localize(&hierarchy, |it| it == inode, own_pod), pod);
        assert_eq!([&pod, &forged].map(|it| node.holds(Some(it))), [true, false]);
        let container = |path| node.place(path, None).into_identity().container_id.unwrap();
        assert_eq!([&pod, &forged].map(|it| container(it)), [id, other]);
    }
}
