//! The programs that the probe tests watch.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Cgroup, KPROF, Process, repository, stdout};

/// Builds a file of `tests/programs` unless it is built already, as it is when a guest asks.
pub fn program(source: &str) -> PathBuf {
    let source = repository("tests/programs").join(source);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs");
    let built = directory.join(source.file_stem().unwrap());
    let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    if modified(&built) < modified(&source) {
        fs::create_dir_all(directory).unwrap();
        let is_cpp = source.extension().unwrap() == "cc";
        let mut compiler = Command::new(if is_cpp { "g++" } else { "gcc" });
        compiler.args(["-O1", "-g", "-Wall", "-Werror", "-pthread", "-o"]).arg(&built).arg(&source);
        stdout(compiler.args(is_cpp.then_some("-lglog")));
    }
    built
}

/// Keeps a command to the first (0) or the second (1) of the CPUs that the test may use.
pub fn on_cpu(mut command: Command, position: usize) -> Command {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let allowed = sched_getaffinity(None).unwrap();
    let cpu = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(position);
    let mut only = CpuSet::new();
    only.set(cpu.expect("these tests need two CPUs"));
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &only)?)) };
    command
}

/// Returns once the program has printed a line.
pub fn started(command: &mut Command) -> Process {
    let mut process = Process::spawn(command.stdout(Stdio::piped()));
    let mut line = String::new();
    BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(!line.is_empty(), "{command:?} ended before it was ready");
    process
}

impl Cgroup {
    /// Starts one of the demo's actors, on one CPU or on any.
    pub fn play(&self, actor: &str, directory: &Path, cpu: Option<usize>) -> Process {
        let mut command = self.command(KPROF);
        command.args(["demo-actor", actor]).arg(directory);
        started(&mut if let Some(cpu) = cpu { on_cpu(command, cpu) } else { command })
    }

    /// A command for one of `tests/programs`, with a path as its first argument.
    pub fn program(&self, source: &str, path: &Path, args: &[&str]) -> Command {
        let mut command = self.command(program(source));
        command.arg(path).args(args);
        command
    }

    /// The directory that has this cgroup's CPU controller.
    fn cpu_directory(&self) -> &Path {
        let directory = self.directories.last().unwrap();
        let ours = directory
            .ancestors()
            .skip(1)
            .take_while(|it| it.to_string_lossy().contains("kprof-test-"));
        for parent in ours.collect::<Vec<_>>().into_iter().rev() {
            // Only v2 has this file.
            let _ = fs::write(parent.join("cgroup.subtree_control"), "+cpu +memory");
        }
        directory
    }

    pub fn set_cpu_quota(&self, quota_us: u64) {
        let directory = self.cpu_directory();
        let v1 = fs::write(directory.join("cpu.cfs_quota_us"), quota_us.to_string());
        v1.or_else(|_| fs::write(directory.join("cpu.max"), format!("{quota_us} 100000")))
            .expect("this test needs the cpu controller in its own cgroup");
    }

    /// Against the test's other cgroups.
    pub fn set_least_cpu_weight(&self) {
        let own = self.cpu_directory().parent().unwrap();
        let v1 = fs::write(own.join("cpu.shares"), "2");
        v1.or_else(|_| fs::write(own.join("cpu.weight"), "1")).unwrap();
    }

    pub fn throttled_ns(&self) -> f64 {
        let statistics = fs::read_to_string(self.cpu_directory().join("cpu.stat")).unwrap();
        let field =
            |name| statistics.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok());
        field("throttled_time ").or(field("throttled_usec ").map(|us| us * 1e3)).unwrap()
    }

    /// Under v2, gives this cgroup controllers of its own.
    pub fn enable_controllers(&self) {
        self.cpu_directory();
    }
}

impl Process {
    /// The number that it prints on SIGUSR1.
    pub fn ask(&mut self) -> f64 {
        self.signal(libc::SIGUSR1);
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim().parse().unwrap()
    }

    /// An actor's own count, over one second.
    pub fn operations_per_second(&mut self) -> f64 {
        let mut ask = || {
            let count = self.ask();
            (std::time::Instant::now(), count)
        };
        let (began, before) = ask();
        std::thread::sleep(std::time::Duration::from_secs(1));
        let (ended, after) = ask();
        (after - before) / (ended - began).as_secs_f64()
    }

    /// The kernel's own account of all its threads: nanoseconds running, and waiting for a CPU.
    pub fn schedstat(&self) -> (f64, f64) {
        self.schedstat_of("")
    }

    /// The same for those whose name starts with `name`.
    pub fn schedstat_of(&self, name: &str) -> (f64, f64) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let threads = threads.map(|thread| thread.unwrap().path());
        let named =
            threads.filter(|it| fs::read(it.join("comm")).unwrap().starts_with(name.as_bytes()));
        named.fold((0.0, 0.0), |(ran, waited), thread| {
            let line = fs::read_to_string(thread.join("schedstat")).unwrap();
            let fields: Vec<f64> = line.split_whitespace().map(|it| it.parse().unwrap()).collect();
            (ran + fields[0], waited + fields[1])
        })
    }
}

#[track_caller]
pub fn assert_within(share: f64, found: f64, truth: f64, what: &str) {
    assert!(
        (found - truth).abs() <= share * truth,
        "{what}: kprof says {found}, the truth is {truth}"
    );
}
