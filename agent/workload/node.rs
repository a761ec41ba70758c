//! Which cgroups the node's own runtime made, where a path alone cannot tell.

use std::os::unix::fs::MetadataExt;

use super::shape::{Delegation, Place, ancestors};
use super::{Hierarchy, Layout};

pub struct Node {
    /// kprof's own cgroups, and `root`.
    anchors: Vec<String>,
    /// The kernel's path of the cgroup that is mounted, where that is only a subtree.
    root: Option<String>,
}

impl Node {
    pub fn new(layout: &Layout) -> Node {
        let own = layout.identifying().into_iter().filter_map(|it| it.path_of(std::process::id()));
        Node { anchors: own.collect(), root: None }
    }

    /// The kernel gives a new cgroup's whole path. Where the mount has that very cgroup under a
    /// shorter one, the rest leads to the node.
    pub fn meet(&mut self, hierarchy: &Hierarchy, is_its_inode: impl Fn(u64) -> bool, path: &str) {
        if hierarchy.shows_root || self.root.is_some() {
            return;
        }
        let is_root = |above: &&str| {
            hierarchy
                .directory(&path[above.len()..])
                .metadata()
                .is_ok_and(|it| is_its_inode(it.ino()))
        };
        self.root = ancestors(path).find(is_root).map(Into::into);
        self.anchors.extend(self.root.clone());
    }

    /// The outermost cgroup above this one that belongs to a user, unless root made this one.
    pub fn delegation(&self, hierarchy: &Hierarchy, path: &str) -> Option<Delegation> {
        let owner = |path: &str| {
            let mounted = path.strip_prefix(self.root.as_deref().unwrap_or_default());
            Some(hierarchy.directory(mounted.unwrap_or(path)).metadata().ok()?.uid())
        };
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

        let mut node = Node { anchors: Vec::new(), root: None };
        node.meet(&hierarchy, |it| it == inode + 1, &forged);
        node.meet(&hierarchy, |it| it == inode, &own_pod);
        let container = |path| node.place(path, None).into_identity().container_id.unwrap();
        assert_eq!([&pod, &own_pod, &forged].map(|it| container(it)), [id.clone(), id, other]);
    }
}
