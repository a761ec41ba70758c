//! Where the containers' cgroups go, and their removal when a runtime fails to do it.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::workload::{Hierarchy, Layout};

/// Our own cgroup in each hierarchy.
pub struct Cgroups(Vec<(Hierarchy, String)>);

impl Cgroups {
    pub fn discover() -> Self {
        let with_own = |hierarchy: Hierarchy| {
            let own = hierarchy.path_of(std::process::id())?;
            Some((hierarchy, own))
        };
        Cgroups(Layout::discover().all.into_iter().filter_map(with_own).collect())
    }

    /// A runtime that is killed before it has saved a container's state cannot delete it.
    pub fn remove(&self, id: &str) {
        for (hierarchy, own) in &self.0 {
            let path = Path::new(own).join(path_for(id)).to_string_lossy().into_owned();
            let directory = hierarchy.directory(&path);
            for _ in 0..100 {
                if fs::remove_dir(&directory).is_ok() || !directory.exists() {
                    break;
                }
                let members = hierarchy.members(&path).into_iter();
                for member in members.filter_map(|pid| Pid::from_raw(pid as i32)) {
                    let _ = kill_process(member, Signal::KILL);
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// A relative path is beneath our own cgroup on v1, and beside it on v2. There it is spelled out,
/// since runsc fails on a relative path at the top of the tree.
pub fn path_for(id: &str) -> String {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    match own.strip_prefix("0::").and_then(|path| path.rsplit_once('/')) {
        Some((parent, _)) => format!("{parent}/{id}"),
        None => id.to_owned(),
    }
}
