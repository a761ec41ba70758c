//! Test cgroups, made beneath the test's own and removed with it.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub struct Cgroup {
    /// As kprof reports it.
    pub path: String,
    /// One for each hierarchy: v2 first where there is one, then the v1 `cpu` controller.
    pub directories: Vec<PathBuf>,
    /// How many levels of the path this value created.
    depth: usize,
}

/// The mount point of a v1 controller, or of v2 for `""`, and this process's cgroup in it.
pub fn own_cgroup(controller: &str) -> Option<(PathBuf, String)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>()).find(|fields| {
        if controller.is_empty() {
            fields[2] == "cgroup2"
        } else {
            fields[2] == "cgroup" && lists(fields[3])
        }
    })?;
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = cgroups
        .lines()
        .map(|line| line.splitn(3, ':').collect::<Vec<_>>())
        .find(|fields| lists(fields[1]))?;
    Some((mount[1].into(), own[2].trim_end_matches('/').to_owned()))
}

impl Cgroup {
    /// `name` may have several levels.
    pub fn new(name: &str) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let relative = format!(
            "kprof-test-{}-{}/{name}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed)
        );
        let hierarchies: Vec<_> = ["", "cpu"].into_iter().filter_map(own_cgroup).collect();
        let directories = hierarchies
            .iter()
            .map(|(mount, own)| mount.join(own.trim_start_matches('/')).join(&relative));
        Self::create(format!("{}/{relative}", hierarchies[0].1), directories.collect(), &relative)
    }

    pub fn child(&self, name: &str) -> Self {
        let directories = self.directories.iter().map(|directory| directory.join(name));
        Self::create(format!("{}/{name}", self.path), directories.collect(), name)
    }

    /// It has no CPU controller of its own, so each of its threads competes by itself.
    pub fn bare_child(&self, name: &str) -> Self {
        self.child(name).bare()
    }

    pub fn bare(mut self) -> Self {
        if self.directories.len() > 1 {
            let directory = self.directories.pop().unwrap();
            directory.ancestors().take(self.depth).for_each(|it| _ = fs::remove_dir(it));
        }
        self
    }

    pub fn with_read_limit(mut self, device: &str, requests: u32) -> Self {
        if let Some((mount, _)) = own_cgroup("blkio") {
            let directory = mount.join(&self.path[1..]);
            fs::create_dir_all(&directory).unwrap();
            fs::write(
                directory.join("blkio.throttle.read_iops_device"),
                format!("{device} {requests}"),
            )
            .unwrap();
            self.directories.insert(0, directory);
        } else {
            fs::write(self.directories[0].join("../cgroup.subtree_control"), "+io").unwrap();
            fs::write(self.directories[0].join("io.max"), format!("{device} riops={requests}"))
                .unwrap();
        }
        self
    }

    /// Without v2, it then has a cgroup in the freezer too.
    pub fn freezable(mut self) -> Self {
        if let (None, Some((mount, _))) = (own_cgroup(""), own_cgroup("freezer")) {
            self.directories.insert(0, mount.join(&self.path[1..]));
            fs::create_dir_all(&self.directories[0]).unwrap();
        }
        self
    }

    fn create(path: String, directories: Vec<PathBuf>, relative: &str) -> Self {
        for directory in &directories {
            fs::create_dir_all(directory).expect("the end-to-end tests need root");
        }
        Cgroup { path, directories, depth: relative.split('/').count() }
    }

    pub fn members(&self) -> Vec<u32> {
        members_of(&self.directories[0])
    }

    pub fn kill_all(&self) {
        kill_members(&self.directories[0]);
    }

    /// Under v2.
    pub fn set_frozen(&self, frozen: bool) {
        fs::write(self.directories[0].join("cgroup.freeze"), u8::from(frozen).to_string()).unwrap();
    }

    pub fn is_frozen(&self) -> bool {
        let read = |file| fs::read_to_string(self.directories[0].join(file));
        let state = read("cgroup.freeze").or_else(|_| read("freezer.state")).unwrap();
        !matches!(state.trim(), "0" | "THAWED")
    }

    /// A command whose process starts inside this cgroup.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        join_on_start(&mut command, &self.directories);
        command
    }
}

pub fn join_on_start(command: &mut Command, directories: &[PathBuf]) {
    let open = |directory: &PathBuf| {
        fs::File::options().write(true).open(directory.join("cgroup.procs")).unwrap()
    };
    let files: Vec<fs::File> = directories.iter().map(open).collect();
    // SAFETY: the closure only calls write(2), which is safe between fork and exec.
    unsafe { command.pre_exec(move || files.iter().try_for_each(|mut file| file.write_all(b"0"))) };
}

fn members_of(directory: &Path) -> Vec<u32> {
    let members = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    members.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0).collect()
}

/// Only processes that this test started, and their children, are in its cgroups.
fn kill_members(directory: &Path) {
    for pid in members_of(directory) {
        // SAFETY: kill takes no pointers.
        unsafe { libc::kill(pid as i32, libc::SIGKILL) };
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for directory in &self.directories {
            for _ in 0..500 {
                kill_members(directory);
                if fs::remove_dir(directory).is_ok() || !directory.exists() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            for parent in directory.ancestors().take(self.depth).skip(1) {
                let _ = fs::remove_dir(parent);
            }
        }
    }
}
