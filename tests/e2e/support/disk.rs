//! Filesystems that a test may saturate, and fio on them.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Cgroup, Process, guest, stdout, wait_until};

pub struct Filesystem {
    directory: tempfile::TempDir,
}

/// A guest's disk that moves 32 MiB a second.
pub fn capped_device() -> String {
    std::env::var("KPROF_TEST_DEVICE").expect("this test saturates a disk, so it needs a guest")
}

impl Filesystem {
    pub fn new(kind: &str, device: &str) -> Self {
        let options: &[&str] = match kind {
            "ext4" => &["-F", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"],
            _ => &["-f", "-K"],
        };
        stdout(Command::new(format!("mkfs.{kind}")).arg("-q").args(options).arg(device));
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let options = match kind {
            "ext4" => "noinit_itable",
            // Checksums would make an emulated CPU the limit.
            "btrfs" => "nodatasum",
            _ => "rw",
        };
        stdout(
            Command::new("mount").args(["-t", kind, "-o", options, device]).arg(directory.path()),
        );
        Filesystem { directory }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// A file whose blocks are on the disk.
    pub fn file(&self, name: &str, mebibytes: usize) -> PathBuf {
        let path = self.path().join(name);
        std::fs::write(&path, vec![1; mebibytes << 20]).unwrap();
        File::open(&path).unwrap().sync_all().unwrap();
        path
    }
}

impl Drop for Filesystem {
    fn drop(&mut self) {
        // What was killed may still be finishing its requests.
        let mut unmount = Command::new("umount");
        unmount.arg(self.path()).stderr(Stdio::null());
        wait_until("it is unmounted", || unmount.status().unwrap().success());
    }
}

/// A device of the device mapper, in a guest.
pub struct MappedDevice(&'static str);

impl MappedDevice {
    pub fn new(table: &str) -> Self {
        stdout(Command::new("modprobe").arg("dm-mod"));
        let device = MappedDevice("volume");
        device.control(&["create", "--table", table]);
        device.control(&["mknodes"]);
        device
    }

    pub fn path(&self) -> String {
        format!("/dev/mapper/{}", self.0)
    }

    pub fn control(&self, arguments: &[&str]) {
        stdout(Command::new("dmsetup").arg("--noudevsync").args(arguments).arg(self.0));
    }
}

impl Drop for MappedDevice {
    fn drop(&mut self) {
        self.control(&["remove", "--retry"]);
    }
}

/// A loop device on a file that goes with it.
pub struct LoopDevice {
    pub path: String,
    _file: tempfile::NamedTempFile,
}

impl LoopDevice {
    pub fn new(directory: &Path, mebibytes: u64) -> Self {
        let file = tempfile::NamedTempFile::new_in(directory).unwrap();
        file.as_file().set_len(mebibytes << 20).unwrap();
        if guest().is_some() {
            stdout(Command::new("modprobe").arg("loop"));
        }
        let path = stdout(Command::new("losetup").args(["--find", "--show"]).arg(file.path()));
        // An older tmpfs refuses this, and has no need of it.
        Command::new("losetup").args(["--direct-io=on", path.trim()]).output().unwrap();
        LoopDevice { path: path.trim().into(), _file: file }
    }

    pub fn in_memory() -> Self {
        LoopDevice::new(Path::new("/dev/shm"), 128)
    }
}

impl Drop for LoopDevice {
    fn drop(&mut self) {
        stdout(Command::new("losetup").args(["--detach", &self.path]));
    }
}

/// A file of a device's folder in sysfs.
pub fn about_device(device: &str, file: &str) -> String {
    let name = device.rsplit('/').next().unwrap();
    std::fs::read_to_string(format!("/sys/class/block/{name}/{file}")).unwrap().trim().into()
}

impl Cgroup {
    /// Runs a script in a directory again and again.
    pub fn repeat(&self, directory: &Path, script: &str) -> Repeater {
        let mut shell = self.command("sh");
        shell.args(["-c", &format!("set -e; while :; do {script}; done")]).current_dir(directory);
        Repeater(Process::spawn(shell.process_group(0)))
    }

    /// Returns once it reads or writes.
    pub fn fio(&self, file: &Path, options: &str) -> Process {
        let mut fio = self.command("fio");
        fio.args(["--name=job", "--thread", "--time_based", "--runtime=600", "--size=16m"]);
        fio.arg(format!("--filename={}", file.display())).args(options.split(' '));
        let process = Process::spawn(fio.stdout(Stdio::null()));
        wait_until("fio is at work", || process.bytes_moved() > 0.0);
        process
    }
}

/// Its children end with it.
pub struct Repeater(Process);

impl Drop for Repeater {
    fn drop(&mut self) {
        // SAFETY: kill takes no pointers, and the group is that of our own unreaped child.
        unsafe { libc::kill(-(self.0.0.id() as i32), libc::SIGKILL) };
    }
}

impl Process {
    /// What its worker thread has sent to the disk or dirtied, by the kernel's account.
    pub fn bytes_moved(&self) -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap().skip(1);
        let accounts =
            threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("io")).ok());
        let field = |line: &str| {
            let bytes = line.strip_prefix("read_bytes: ").or(line.strip_prefix("write_bytes: "));
            bytes?.parse::<f64>().ok()
        };
        accounts.map(|account| account.lines().filter_map(field).sum::<f64>()).sum()
    }
}
