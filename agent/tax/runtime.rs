//! Runs the worker in an OCI runtime, with the host's programs mounted read-only.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::cgroups::{self, Cgroups};
use super::child::{Finished, PATIENCE, Runner};

const SHARED: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt"];
const WORKER: &str = "/kprof";
const WORKING_DIRECTORY: &str = "/work";

pub struct Runtime {
    program: PathBuf,
    options: Vec<String>,
    bundle: TempDir,
    mounts: Vec<Value>,
    cgroups: Cgroups,
}

/// Deleted when dropped, however far it got.
struct Container<'a> {
    runtime: &'a Runtime,
    id: String,
}

impl Runtime {
    pub fn prepare(words: &str) -> Result<Self> {
        let mut words = words.split_whitespace().map(str::to_owned);
        let program = words.next().context("--runtime is empty; give a program, such as runc")?;
        ensure!(
            rustix::process::geteuid().is_root(),
            "--runtime starts containers; run it as root"
        );
        // The runtime runs in the bundle's directory.
        let program: PathBuf =
            if program.contains('/') { std::path::absolute(program)? } else { program.into() };
        let mut options: Vec<String> = words.collect();
        if program.ends_with("runsc") {
            // The container has no network, and runsc can fail to set up an empty one.
            options.insert(0, "--network=none".into());
        }
        // As a container manager does; otherwise `delete` would be timing the host's init.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let bundle = tempfile::Builder::new().prefix("kprof-tax-").tempdir()?;
        let root = bundle.path().join("rootfs");
        let inside = |path: &str| root.join(&path[1..]);
        // Without submounts, which `ro` would not reach.
        let bind = |source: &Path, destination: &str| json!({"type": "bind", "source": source.to_string_lossy(), "destination": destination, "options": ["bind", "ro"]});
        let mut mounts = Vec::new();
        for (kind, path) in
            [("proc", "/proc"), ("tmpfs", "/dev"), ("tmpfs", "/dev/shm"), ("tmpfs", "/tmp")]
        {
            fs::create_dir_all(inside(path))?;
            mounts.push(json!({"type": kind, "source": kind, "destination": path}));
        }
        for path in SHARED {
            if let Ok(target) = fs::read_link(path) {
                std::os::unix::fs::symlink(target, inside(path))?;
            } else if Path::new(path).is_dir() {
                fs::create_dir(inside(path))?;
                mounts.push(bind(Path::new(path), path));
            }
        }
        fs::write(inside(WORKER), "")?;
        mounts.push(bind(&std::env::current_exe()?, WORKER));
        fs::create_dir(inside(WORKING_DIRECTORY))?;
        mounts.push(bind(&std::env::current_dir()?, WORKING_DIRECTORY));
        Ok(Runtime { program, options, bundle, mounts, cgroups: Cgroups::discover() })
    }

    /// What the worker printed.
    pub fn run(
        &self,
        runner: &Runner,
        arguments: &[OsString],
        patience: Option<Duration>,
    ) -> Result<String> {
        let container = self.configure(arguments)?;
        Ok(runner
            .run(container.command(&["run"]).current_dir(self.bundle.path()), patience)?
            .printed)
    }

    /// Nanoseconds for each step in the life of an idle container.
    pub fn time_lifecycle(&self, runner: &Runner) -> Result<Vec<(String, f64)>> {
        let container = self.configure(&["tax-worker".into(), "--idle".into()])?;
        let mut timings = Vec::new();
        for step in ["create", "start", "kill", "delete"] {
            let mut command = container.command(&[step]);
            match step {
                "kill" => drop(command.arg("KILL")),
                "delete" => container.wait_until_stopped(runner)?,
                _ => {}
            }
            let finished = runner.run_step(command.current_dir(self.bundle.path()));
            let Finished { elapsed, .. } =
                finished.with_context(|| format!("cannot {step} a container"))?;
            timings.push((step.to_owned(), elapsed.as_nanos() as f64));
        }
        Ok(timings)
    }

    fn configure(&self, arguments: &[OsString]) -> Result<Container<'_>> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let id =
            format!("kprof-tax-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let words = arguments.iter().map(|word| word.to_string_lossy());
        let words: Vec<_> = std::iter::once(WORKER.into()).chain(words).collect();
        let namespaces =
            ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs", "readonly": true},
            "process": {
                "args": words,
                "env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
                "cwd": WORKING_DIRECTORY,
                "user": {"uid": 0, "gid": 0},
                // The working directory often belongs to the user who ran sudo.
                "capabilities": {
                    "bounding": ["CAP_DAC_OVERRIDE"],
                    "effective": ["CAP_DAC_OVERRIDE"],
                    "permitted": ["CAP_DAC_OVERRIDE"],
                },
            },
            "mounts": self.mounts,
            "linux": {"namespaces": namespaces, "cgroupsPath": cgroups::path_for(&id)},
        });
        fs::write(self.bundle.path().join("config.json"), config.to_string())?;
        Ok(Container { runtime: self, id })
    }
}

impl Container<'_> {
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.runtime.program);
        command.args(&self.runtime.options).args(words).arg(&self.id);
        command
    }

    fn wait_until_stopped(&self, runner: &Runner) -> Result<()> {
        let started = Instant::now();
        loop {
            let state = runner.run_step(&mut self.command(&["state"]))?.printed;
            let state: Value = serde_json::from_str(&state).context("it is not an OCI runtime")?;
            if state["status"] == "stopped" {
                return Ok(());
            }
            ensure!(
                started.elapsed() < PATIENCE && !(runner.interrupted)(),
                "a killed container did not stop"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        let runner = Runner { interrupted: &|| false };
        let _ = runner.run_step(&mut self.command(&["delete", "--force"]));
        self.runtime.cgroups.remove(&self.id);
    }
}
