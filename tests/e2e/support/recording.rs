//! Runs `kprof record` and reads its reports.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{ChildStderr, Command, Stdio};

use serde_json::Value;

use super::{Cgroup, Process, kprof, scratch, stdout};

/// A recording under way.
pub struct Recorder {
    pub process: Process,
    stderr: BufReader<ChildStderr>,
    directory: tempfile::TempDir,
}

pub struct Recording {
    pub file: PathBuf,
    pub json: Value,
    _directory: tempfile::TempDir,
}

impl Recorder {
    /// Returns once the probes are attached.
    pub fn start(args: &[&str]) -> Self {
        Self::start_with(kprof(&[]), args)
    }

    /// `launcher` ends in the kprof binary, as in `unshare -p kprof`.
    pub fn start_with(mut launcher: Command, args: &[&str]) -> Self {
        let directory = scratch();
        launcher.args(["record", "-o"]).arg(directory.path().join("profile.kprof")).args(args);
        let mut process = Process::spawn(launcher.stdout(Stdio::null()).stderr(Stdio::piped()));
        let mut stderr = BufReader::new(process.0.stderr.take().unwrap());
        let mut printed = String::new();
        while !printed.lines().any(|line| line.starts_with("Recording")) {
            assert!(stderr.read_line(&mut printed).unwrap() > 0, "kprof did not start: {printed}");
        }
        Recorder { process, stderr, directory }
    }

    pub fn stop(self) -> Recording {
        self.stop_after(|| {})
    }

    /// `tidy` runs once the file is written, and before any program reads it.
    pub fn stop_after(mut self, tidy: impl FnOnce()) -> Recording {
        self.process.signal(libc::SIGINT);
        self.await_end();
        tidy();
        Recording::open(self.directory)
    }

    pub fn wait(mut self) -> Recording {
        self.await_end();
        Recording::open(self.directory)
    }

    fn await_end(&mut self) {
        let mut printed = String::new();
        self.stderr.read_to_string(&mut printed).unwrap();
        assert!(self.process.0.wait().unwrap().success(), "kprof record failed: {printed}");
    }
}

/// Records until the arguments (`-d`, or a command) say that it is over.
pub fn record(args: &[&str]) -> Recording {
    Recorder::start(args).wait()
}

impl Recording {
    /// Reads `profile.kprof` in this directory.
    pub fn open(directory: tempfile::TempDir) -> Self {
        let file = directory.path().join("profile.kprof");
        let json = stdout(kprof(&["report", "--format", "json"]).arg(&file));
        Recording { file, json: serde_json::from_str(&json).unwrap(), _directory: directory }
    }

    pub fn report(&self, args: &[&str]) -> String {
        stdout(kprof(&["report"]).arg(&self.file).args(args))
    }

    pub fn text(&self) -> String {
        self.report(&["--full"])
    }

    /// The folded lines of one cgroup in one view.
    pub fn stacks(&self, view: &str, cgroup: &Cgroup) -> Vec<(String, u64)> {
        let folded = self.report(&["--format", "folded", "--view", view, "--cgroup", &cgroup.path]);
        let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
        lines.map(|(stack, value)| (stack.to_owned(), value.parse().unwrap())).collect()
    }

    /// The share of a view's weight in stacks that hold all of `frames`, in this order.
    pub fn share(&self, view: &str, cgroup: &Cgroup, frames: &[&str]) -> f64 {
        let stacks = self.stacks(view, cgroup);
        let holds = |stack: &str| {
            frames.iter().try_fold(stack, |rest, frame| Some(rest.split_once(frame)?.1)).is_some()
        };
        let total: u64 = stacks.iter().map(|(_, value)| value).sum();
        assert!(total > 0, "{} has no stacks in the {view} view", cgroup.path);
        let matched: u64 =
            stacks.iter().filter(|(stack, _)| holds(stack)).map(|(_, value)| value).sum();
        matched as f64 / total as f64
    }

    pub fn list(&self, field: &str) -> &[Value] {
        self.json[field].as_array().unwrap()
    }

    pub fn workload(&self, path: &str) -> &Value {
        let found = self.list("workloads").iter().find(|workload| workload["cgroup"] == path);
        found.unwrap_or_else(|| panic!("no workload {path} in\n{}", self.text()))
    }

    pub fn counter(&self, cgroup: &Cgroup, name: &str) -> f64 {
        let value = &self.workload(&cgroup.path)["counters"][name];
        value.as_f64().unwrap_or_else(|| panic!("{name} was not measured: {}", self.json["probes"]))
    }

    pub fn duration_ns(&self) -> f64 {
        self.json["duration_ns"].as_f64().unwrap()
    }

    /// The finding with this id that names `culprit`, of any severity.
    #[track_caller]
    pub fn finding(&self, id: &str, culprit: &Cgroup) -> &Value {
        let found = self
            .list("findings")
            .iter()
            .find(|it| it["id"] == id && it["culprit"] == culprit.path.as_str());
        found.unwrap_or_else(|| panic!("no {id} against {}:\n{}", culprit.path, self.text()))
    }

    pub fn has_finding(&self, id: &str, culprit: &Cgroup) -> bool {
        self.list("findings")
            .iter()
            .any(|it| it["id"] == id && it["culprit"] == culprit.path.as_str())
    }

    pub fn probe(&self, name: &str) -> &Value {
        self.list("probes").iter().find(|probe| probe["name"] == name).unwrap()
    }

    /// Nanoseconds that `victim` lost on `resource`: to `culprit`, or to anyone.
    pub fn lost(&self, victim: &Cgroup, resource: &str, culprit: Option<&Cgroup>) -> f64 {
        let lines = self.list("blame").iter().filter(|line| {
            line["victim"] == victim.path.as_str()
                && line["resource"] == resource
                && culprit.is_none_or(|culprit| line["culprit"] == culprit.path.as_str())
        });
        lines.map(|line| line["lost_ns"].as_f64().unwrap()).sum()
    }

    /// The findings of at least warning severity in which `victim` suffers.
    pub fn warnings_for(&self, victim: &Cgroup) -> Vec<&Value> {
        let suffers =
            |it: &Value| it["victims"].as_array().unwrap().contains(&victim.path.as_str().into());
        self.list("findings").iter().filter(|it| it["severity"] != "info" && suffers(it)).collect()
    }

    /// The findings of at least warning severity that name `culprit`.
    pub fn warnings_against(&self, culprit: &Cgroup) -> Vec<&Value> {
        let findings = self.list("findings").iter();
        findings
            .filter(|finding| {
                finding["severity"] != "info" && finding["culprit"] == culprit.path.as_str()
            })
            .collect()
    }
}
