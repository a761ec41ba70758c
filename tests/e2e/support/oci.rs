//! Real containers: a root of their own, with the host's `/usr` mounted read-only.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{Cgroup, own_cgroup, scratch};

pub struct Container {
    pub id: String,
    pub root: PathBuf,
    pub cgroup: Cgroup,
    /// The runtime's own processes run here.
    parent: Cgroup,
    runtime: Vec<&'static str>,
    bundle: tempfile::TempDir,
}

impl Container {
    /// `runtime` is a program and its global options.
    pub fn new(runtime: &[&'static str]) -> Self {
        let id =
            (0..4).map(|_| format!("{:016x}", RandomState::new().hash_one(0))).collect::<String>();
        let (bundle, parent) = (scratch(), Cgroup::new("runtime"));
        let root = bundle.path().join("rootfs");
        fs::create_dir_all(root.join("tmp")).unwrap();
        for name in ["bin", "lib", "lib64"] {
            std::os::unix::fs::symlink(format!("usr/{name}"), root.join(name)).unwrap();
        }
        Container { cgroup: parent.child(&id), id, root, parent, runtime: runtime.to_vec(), bundle }
    }

    /// A command that runs `args` in the container, and ends when they do.
    pub fn command(&self, args: &[&str]) -> Command {
        // Only a relative path stays beneath our own cgroup in every v1 hierarchy.
        let cgroup = if own_cgroup("cpu").is_some() { &self.id } else { &self.cgroup.path };
        let namespaces =
            ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
        // On a hybrid host, runc takes that path from the top of the v2 tree.
        let join = r#"sed 's/.*"pid":\([0-9]*\).*/\1/' >"$0/cgroup.procs""#;
        let hook =
            json!({"path": "/bin/sh", "args": ["sh", "-c", join, self.cgroup.directories[0]]});
        let config = json!({
            "hooks": {"prestart": [hook]},
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {"args": args, "env": ["PATH=/usr/bin"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"type": "proc", "source": "proc", "destination": "/proc"},
                {"type": "tmpfs", "source": "tmpfs", "destination": "/dev"},
                {"type": "bind", "source": "/usr", "destination": "/usr", "options": ["bind", "ro"]},
            ],
            "linux": {"namespaces": namespaces, "cgroupsPath": cgroup},
        });
        fs::write(self.bundle.path().join("config.json"), config.to_string()).unwrap();
        self.runtime_command(&["run"])
    }

    /// A shell's command line that does the same, in whichever cgroup the shell is.
    pub fn script(&self, args: &[&str]) -> String {
        self.command(args);
        let (bundle, runtime) = (self.bundle.path().display(), self.runtime.join(" "));
        format!("{runtime} --root '{bundle}/state' run --bundle '{bundle}' {}", self.id)
    }

    fn runtime_command(&self, words: &[&str]) -> Command {
        let mut command = self.parent.command(self.runtime[0]);
        command.args(&self.runtime[1..]).arg("--root").arg(self.bundle.path().join("state"));
        command.args(words).arg(&self.id).current_dir(self.bundle.path()).stdin(Stdio::null());
        command
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.runtime_command(&["delete", "--force"]).output();
        // A runtime that is killed as it starts has not noted the cgroups that it made.
        for (mount, own) in [
            "",
            "cpu",
            "cpuacct",
            "cpuset",
            "memory",
            "devices",
            "freezer",
            "blkio",
            "pids",
            "name=systemd",
        ]
        .into_iter()
        .filter_map(own_cgroup)
        {
            let _ = fs::remove_dir(mount.join(own.trim_start_matches('/')).join(&self.id));
        }
    }
}
