//! The demo's cgroups, which go when it ends.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::workload::{Hierarchy, Layout};

pub struct Cgroups {
    /// The demo's own parent cgroup in each hierarchy that it uses. The first names the workloads.
    parents: Vec<(Hierarchy, String)>,
    made: Vec<PathBuf>,
}

impl Cgroups {
    pub fn create(controller: Option<&str>) -> Result<Self> {
        let layout = Layout::discover();
        let naming = *layout
            .identifying()
            .first()
            .context("no cgroup filesystem is mounted; run the demo on the host")?;
        let limiting = controller.and_then(|name| layout.with_controller(name));
        let mut cgroups = Cgroups { parents: Vec::new(), made: Vec::new() };
        for hierarchy in
            [naming].into_iter().chain(limiting.filter(|it| it.number != naming.number))
        {
            let own =
                hierarchy.path_of(std::process::id()).context("cannot find kprof's own cgroup")?;
            let v2_controller = controller.filter(|_| limiting.is_some_and(|it| it.number == 0));
            let above = v2_controller
                .map_or(Ok(own.as_str()), |name| nearest_granting(hierarchy, &own, name))?;
            let parent =
                format!("{}/kprof-demo-{}", above.trim_end_matches('/'), std::process::id());
            cgroups.make(hierarchy.directory(&parent))?;
            if let Some(name) = v2_controller {
                fs::write(
                    hierarchy.directory(&parent).join("cgroup.subtree_control"),
                    format!("+{name}"),
                )?;
            }
            cgroups.parents.push((hierarchy.clone(), parent));
        }
        Ok(cgroups)
    }

    fn make(&mut self, directory: PathBuf) -> Result<()> {
        let advice = || {
            format!(
                "cannot create {}; the demo needs root and a writable cgroup filesystem",
                directory.display()
            )
        };
        fs::create_dir(&directory).with_context(advice)?;
        self.made.push(directory);
        Ok(())
    }

    pub fn add(&mut self, name: &str) -> Result<()> {
        self.directories(name).into_iter().try_for_each(|directory| self.make(directory))
    }

    /// The parent's directory under the controller, where an actor will make a cgroup of this name.
    pub fn lend(&mut self, name: &str) -> PathBuf {
        let (hierarchy, parent) = self.limiting();
        let parent = hierarchy.directory(parent);
        self.made.push(parent.join(name));
        parent
    }

    pub fn are_v2(&self) -> bool {
        self.limiting().0.number == 0
    }

    fn limiting(&self) -> &(Hierarchy, String) {
        &self.parents[self.parents.len() - 1]
    }

    /// As reports show it. With an empty name, the parent of all.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.parents[0].1).trim_end_matches('/').into()
    }

    pub fn directories(&self, name: &str) -> Vec<PathBuf> {
        self.parents
            .iter()
            .map(|(hierarchy, parent)| hierarchy.directory(parent).join(name))
            .collect()
    }

    pub fn limit_cpu(&self, name: &str, quota_us: u64, period_us: u64) -> Result<()> {
        let v1 = [("cpu.cfs_period_us", period_us), ("cpu.cfs_quota_us", quota_us)];
        self.limit(name, ("cpu.max", format!("{quota_us} {period_us}")), &v1)
    }

    pub fn limit_memory(&self, name: &str, bytes: u64) -> Result<()> {
        self.limit(name, ("memory.max", bytes.to_string()), &[("memory.limit_in_bytes", bytes)])
    }

    fn limit(&self, name: &str, v2: (&str, String), v1: &[(&str, u64)]) -> Result<()> {
        let (hierarchy, parent) = self.limiting();
        let set = |(file, value): (&str, String)| {
            let path = hierarchy.directory(parent).join(name).join(file);
            fs::write(&path, value).with_context(|| format!("cannot set {}", path.display()))
        };
        match hierarchy.number {
            0 => set(v2),
            _ => v1.iter().try_for_each(|&(file, value)| set((file, value.to_string()))),
        }
    }
}

/// Under v2, a cgroup with processes of its own cannot hand a controller down, so a limit needs a
/// place further up.
fn nearest_granting<'a>(hierarchy: &Hierarchy, own: &'a str, controller: &str) -> Result<&'a str> {
    for path in std::path::Path::new(own).ancestors().filter_map(|path| path.to_str()) {
        let granted = fs::read_to_string(hierarchy.directory(path).join("cgroup.subtree_control"));
        if granted.unwrap_or_default().split_whitespace().any(|name| name == controller) {
            return Ok(path);
        }
    }
    bail!(
        "this scenario needs the {controller} controller; enable it in the root's cgroup.subtree_control, or try another"
    )
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for directory in self.made.iter().rev() {
            // A process leaves its cgroup a moment after it is reaped.
            for _ in 0..200 {
                if fs::remove_dir(directory).is_ok() || !directory.exists() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
