//! Careful reading of runtimes' state, some of which unprivileged users write.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_DIRECTORY_ENTRIES: usize = 4096;
/// The longest name that Kubernetes allows.
pub const MAX_NAME_BYTES: usize = 253;

pub fn file_names(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().take(MAX_DIRECTORY_ENTRIES);
    entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// `None` unless `path` is a regular file of a sane size that parses.
pub fn json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    // Checked before opening, since opening a device can have effects.
    fs::metadata(path).ok().filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).ok()
}

/// The ids and homes of users who have a session, and so may be running rootless containers.
pub fn homes(root: &Path) -> Vec<(u32, PathBuf)> {
    let active: Vec<String> = file_names(&root.join("run/user")).collect();
    if active.is_empty() {
        return Vec::new();
    }
    let accounts = fs::read_to_string(root.join("etc/passwd")).unwrap_or_default();
    let home = |account: &str| {
        let fields: Vec<&str> = account.split(':').collect();
        let (uid, home) = (fields.get(2)?, fields.get(5)?);
        Some((active.iter().find(|active| active == uid)?.parse().ok()?, beneath(root, home)))
    };
    accounts.lines().filter_map(home).collect()
}

pub fn beneath(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}
