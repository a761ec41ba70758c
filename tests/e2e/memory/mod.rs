//! Memory pressure, which only a guest may be put under.

mod causes;
pub mod eviction;
mod headroom;
mod kills;

use std::fs;

use crate::support::*;

pub const PROBES: [&str; 2] = ["--probes", "cpu,sched,reclaim,eviction,oom,disk"];

/// A victim, a culprit and a bystander under one limit, as pods are under `kubepods`.
pub struct Node {
    pub victim: Cgroup,
    pub culprit: Cgroup,
    pub bystander: Cgroup,
    parent: Cgroup,
}

impl Node {
    pub fn new(limit: &str) -> Self {
        assert!(guest().is_some(), "memory pressure needs a guest");
        let parent = Cgroup::new("pods");
        let [victim, culprit, bystander] =
            ["v", "a", "b"].map(|name| parent.child(name).with_memory_controller());
        let node = Node { victim, culprit, bystander, parent };
        node.parent.set_memory("max", limit);
        node
    }

    /// It takes and frees a little memory all the time.
    fn start_bystander(&self) -> Repeater {
        self.bystander.repeat(
            "/".as_ref(),
            "dd if=/dev/zero of=/dev/null bs=256k count=1 status=none; sleep 0.5",
        )
    }

    #[track_caller]
    fn assert_named(&self, recording: &Recording, id: &str) -> serde_json::Value {
        let is_it =
            |it: &&serde_json::Value| it["id"] == id && it["culprit"] == self.culprit.path.as_str();
        let finding = recording.warnings_for(&self.victim).into_iter().find(is_it);
        let is_about_memory = |it: &&serde_json::Value| it["resource"] != "cpu";
        let is_innocent = !recording.warnings_against(&self.bystander).iter().any(is_about_memory);
        finding
            .filter(|_| is_innocent)
            .unwrap_or_else(|| panic!("no {id}, or a wrong one:\n{}", recording.text()))
            .clone()
    }
}

impl Cgroup {
    fn with_memory_controller(mut self) -> Self {
        match own_cgroup("memory") {
            Some((mount, _)) => {
                self.directories.insert(0, mount.join(&self.path[1..]));
                fs::create_dir_all(&self.directories[0]).unwrap();
            }
            None => self.enable_controllers(),
        }
        self
    }

    pub fn set_memory(&self, file: &str, value: &str) {
        let path = match own_cgroup("memory") {
            Some(_) if value == "max" => return,
            Some((mount, _)) => mount.join(&self.path[1..]).join("memory.limit_in_bytes"),
            None => self.directories[0].join(format!("memory.{file}")),
        };
        fs::write(path, value).unwrap();
    }

    fn hold(&self, mebibytes: &str, how: &str) -> Process {
        started(&mut self.program("toucher.c", mebibytes.as_ref(), &[how]))
    }
}

pub fn sparse_file(directory: &std::path::Path, name: &str, mebibytes: u64) {
    fs::File::create(directory.join(name)).unwrap().set_len(mebibytes << 20).unwrap();
}
