//! The host's cgroup hierarchies, and which of them tells workloads apart.

use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::shape::claim;
use crate::profile::Kind;
use crate::text::distinct_name;

/// The id of a hierarchy's root, which is also its directory's inode number.
const ROOT_ID: u64 = 1;
/// The v1 controllers that every runtime sets up, best first.
const IDENTIFYING: [&str; 5] = ["cpu", "cpuacct", "memory", "pids", "cpuset"];

#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// As in `/proc/PID/cgroup`: 0 for v2.
    pub number: u32,
    pub controllers: Vec<String>,
    pub mount: PathBuf,
    /// False where only a cgroup namespace's own subtree can be seen.
    pub shows_root: bool,
}

impl Hierarchy {
    pub fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    pub fn directory(&self, path: &str) -> PathBuf {
        self.mount.join(path.trim_start_matches('/'))
    }

    /// Every cgroup's id and path.
    pub fn walk(&self) -> Vec<(u64, String)> {
        let root = fs::metadata(&self.mount).map_or(ROOT_ID, |root| root.ino());
        let mut found = vec![(root, "/".to_owned())];
        let mut pending = vec![(self.mount.clone(), String::new())];
        while let Some((directory, path)) = pending.pop() {
            // Two links mean no children, which saves listing the many files of each leaf.
            if fs::metadata(&directory).is_ok_and(|it| it.nlink() == 2) {
                continue;
            }
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let path =
                        format!("{path}/{}", distinct_name(entry.file_name().as_encoded_bytes()));
                    found.push((entry.ino(), path.clone()));
                    pending.push((entry.path(), path));
                }
            }
        }
        found
    }

    pub fn members(&self, path: &str) -> Vec<u32> {
        let list =
            fs::read_to_string(self.directory(path).join("cgroup.procs")).unwrap_or_default();
        list.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid != 0).collect()
    }

    /// One of a cgroup's memory files, by its names in v2 and v1. `None` for "max" too.
    pub fn memory_figure(&self, path: &str, v2: &str, v1: &str) -> Option<u64> {
        let name = if self.number == 0 { v2 } else { v1 };
        let number: u64 =
            fs::read_to_string(self.directory(path).join(name)).ok()?.trim().parse().ok()?;
        // That is how v1 says "max".
        (number < 1 << 60).then_some(number)
    }

    pub fn memory_used(&self, path: &str) -> Option<u64> {
        self.memory_figure(path, "memory.current", "memory.usage_in_bytes")
    }

    pub fn memory_limit(&self, path: &str) -> Option<u64> {
        self.memory_figure(path, "memory.max", "memory.limit_in_bytes")
    }

    /// Reading it takes a lock that the whole host shares.
    pub fn page_cache(&self, path: &str) -> Option<u64> {
        let statistics = fs::read_to_string(self.directory(path).join("memory.stat")).ok()?;
        Some(sum_of(&statistics, &["active_file", "inactive_file"]))
    }

    /// A process's path. In a cgroup namespace `/proc` shows a relative one, so the tree is searched.
    pub fn path_of(&self, pid: u32) -> Option<String> {
        let listed = listed_path(pid, self.number)?;
        if self.members(&listed).contains(&pid) {
            return Some(listed);
        }
        self.walk().into_iter().map(|(_, path)| path).find(|path| self.members(path).contains(&pid))
    }
}

/// Adds up some of a file's lines, each of which is a name and a number.
pub fn sum_of(counters: &str, names: &[&str]) -> u64 {
    let pairs = counters.lines().filter_map(|line| line.split_once(' '));
    pairs
        .filter(|(name, _)| names.contains(name))
        .filter_map(|(_, value)| value.parse::<u64>().ok())
        .sum()
}

fn listed_path(pid: u32, hierarchy: u32) -> Option<String> {
    let lines = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let prefix = format!("{hierarchy}:");
    let lines = String::from_utf8_lossy(&lines);
    Some(lines.lines().find_map(|line| line.strip_prefix(&prefix))?.split_once(':')?.1.to_owned())
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub all: Vec<Hierarchy>,
    /// Names the tasks that sit in v2's root.
    pub v1: Option<Hierarchy>,
    /// It names the other tasks too, since v2 lumps containers together.
    pub prefer_v1: bool,
}

impl Layout {
    pub fn discover() -> Layout {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut mounts = cgroup_mounts("self", "");
        mounts.extend(cgroup_mounts("1", "/proc/1/root"));
        let all: Vec<Hierarchy> =
            own.lines().filter_map(|line| find_hierarchy(line, &mounts)).collect();
        let v1 = IDENTIFYING.iter().find_map(|name| all.iter().find(|it| it.has(name))).cloned();
        let mut layout = Layout { all, v1, prefer_v1: false };
        layout.prefer_v1 = layout.v2().is_some() && layout.v2_lumps_containers();
        layout
    }

    pub fn v2(&self) -> Option<&Hierarchy> {
        self.all.iter().find(|hierarchy| hierarchy.number == 0)
    }

    pub fn with_controller(&self, controller: &str) -> Option<&Hierarchy> {
        self.all.iter().find(|hierarchy| hierarchy.has(controller)).or(self.v2())
    }

    /// The hierarchies that name tasks, in the order in which they are asked.
    pub fn identifying(&self) -> Vec<&Hierarchy> {
        let (v2, v1) = (self.v2(), self.v1.as_ref());
        if self.prefer_v1 { [v1, v2] } else { [v2, v1] }.into_iter().flatten().collect()
    }

    /// The path under which a process is reported.
    pub fn path_of(&self, pid: u32) -> Option<String> {
        let paths: Vec<String> =
            self.identifying().iter().filter_map(|it| it.path_of(pid)).collect();
        paths.iter().find(|path| *path != "/").or(paths.first()).cloned()
    }

    /// The position of the identifying v1 controller among the kernel's controllers.
    pub fn v1_controller_index(&self) -> Option<u32> {
        let v1 = self.v1.as_ref()?;
        let btf = libbpf_rs::btf::Btf::from_vmlinux().ok()?;
        let ids = btf.type_by_name::<libbpf_rs::btf::types::Enum>("cgroup_subsys_id")?;
        let is_ours = |name: &str| {
            let name = name.trim_end_matches("_cgrp_id");
            v1.has(if name == "io" { "blkio" } else { name })
        };
        let found =
            ids.iter().find(|id| id.name.and_then(|name| name.to_str()).is_some_and(is_ours));
        found.map(|id| id.value as u32)
    }

    pub fn describe(&self) -> String {
        let controller = self.v1.as_ref().map(|v1| v1.controllers.join(","));
        let mode = match (self.v2(), controller) {
            (Some(_), None) => "v2".into(),
            (None, None) => return "none mounted".into(),
            (None, Some(name)) => format!("v1; workloads go by {name}"),
            (Some(_), Some(name)) if self.prefer_v1 => format!("hybrid; workloads go by v1 {name}"),
            (Some(_), Some(name)) => {
                format!("hybrid; workloads go by v2, and by v1 {name} in its root")
            }
        };
        if self.identifying().iter().all(|hierarchy| hierarchy.shows_root) {
            return mode;
        }
        format!("{mode}; only a namespace's subtree is visible, so mount the host's /sys/fs/cgroup")
    }

    /// Older runtimes on hybrid hosts leave every container in their daemon's v2 cgroup.
    fn v2_lumps_containers(&self) -> bool {
        let Some(v1) = &self.v1 else { return false };
        let containers = v1.walk().into_iter().map(|(_, path)| (claim(&path), path));
        let mut containers =
            containers.filter(|(identity, _)| identity.kind == Kind::Container).take(32);
        containers.any(|(identity, path)| {
            let in_v2 = v1.members(&path).first().and_then(|&pid| listed_path(pid, 0));
            in_v2.is_some_and(|it| it != "/" && claim(&it).container_id != identity.container_id)
        })
    }
}

struct Mount {
    point: PathBuf,
    /// `None` for v2.
    options: Option<String>,
}

fn cgroup_mounts(process: &str, root: &str) -> Vec<Mount> {
    let mounts = super::Mount::all_of(process).into_iter();
    let of_cgroups = mounts.filter(|it| matches!(it.kind.as_str(), "cgroup" | "cgroup2"));
    let placed = |it: super::Mount| Mount {
        point: format!("{root}{}", it.point).into(),
        options: (it.kind == "cgroup").then_some(it.options),
    };
    of_cgroups.map(placed).collect()
}

/// The mount for one line of `/proc/self/cgroup`: one that shows the true root, if there is any.
fn find_hierarchy(line: &str, mounts: &[Mount]) -> Option<Hierarchy> {
    let [number, list, _] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return None };
    let controllers: Vec<String> =
        list.split(',').filter(|it| !it.is_empty()).map(Into::into).collect();
    let matches = |mount: &&Mount| match (&mount.options, controllers.first()) {
        (Some(options), Some(first)) => options.split(',').any(|option| option == first),
        (options, first) => options.is_none() && first.is_none(),
    };
    let inode = |point: &Path| {
        fs::metadata(point.join("cgroup.procs"))
            .and_then(|_| fs::metadata(point))
            .ok()
            .map(|it| it.ino())
    };
    let usable =
        mounts.iter().filter(matches).filter_map(|mount| Some((inode(&mount.point)?, mount)));
    let (inode, mount) = usable.min_by_key(|&(inode, _)| inode)?;
    Some(Hierarchy {
        number: number.parse().ok()?,
        controllers,
        mount: mount.point.clone(),
        shows_root: inode == ROOT_ID,
    })
}
