//! Keeps one agent to a data directory, even if that is deleted under it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, FlockOperation};
use rustix::io::Errno;
use tracing::warn;

use super::Store;
use super::database::FILE_NAME;

/// Locks the directory itself, which needs no space and ends with the process, however it ends.
pub fn claim(directory: &Path) -> Result<File> {
    let open = || -> std::io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        rustix::fs::access(directory, Access::WRITE_OK)?;
        File::open(directory)
    };
    let shown = directory.display();
    let handle = open().map_err(|error| {
        let is_confined = error.kind() == std::io::ErrorKind::ReadOnlyFilesystem && std::env::var_os("INVOCATION_ID").is_some();
        let advice = match is_confined {
            true => format!("make it, run `systemctl edit kprof`, and add ReadWritePaths={shown} under [Service]"),
            false => "give a writable directory as --data-dir".into(),
        };
        anyhow::Error::new(error).context(format!("cannot keep history in {shown} ({advice})"))
    })?;
    match rustix::fs::flock(&handle, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::WOULDBLOCK) => {
            bail!(
                "another kprof agent is already using {shown}; stop it, or give another --data-dir"
            )
        }
        locked => {
            locked.with_context(|| format!("cannot lock {shown} (give a local --data-dir)"))?
        }
    }
    Ok(handle)
}

impl Store {
    /// Takes a directory that has gone back, with the history that is still open. Call it often: until
    /// then, another agent could take it.
    pub fn tend(&self) -> Result<()> {
        let mut state = self.lock();
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        let held = state.claim.as_ref().and_then(|it| it.metadata().ok()).map(identity);
        if held != fs::metadata(&self.directory).ok().map(identity) {
            state.claim = Some(claim(&self.directory)?);
        }
        if let Some(database) =
            state.database.as_ref().filter(|_| !self.directory.join(FILE_NAME).exists())
        {
            database.copy_to(&self.directory)?;
            state.database = None;
            self.run(&mut state, |_| Ok(()))?;
            warn!(
                "the history in {} was deleted, and has been written there again",
                self.directory.display()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::store::Limits;

    #[test]
    fn history_is_closed_to_other_users_and_a_shared_directory_stays_open() {
        for (other_file, expected) in [("lost+found", 0o700), ("notes", 0o755)] {
            let directory = tempfile::tempdir().unwrap();
            let mode = |name: &str| directory.path().join(name).metadata().unwrap().mode() & 0o777;
            fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
            fs::write(directory.path().join(other_file), "").unwrap();
            let store =
                Store::open(directory.path(), Limits { age_ns: u64::MAX, disk_bytes: 1 << 30 })
                    .unwrap();
            store.append(crate::profile::synthetic::incident()).unwrap();
            assert_eq!(["", "history.db", "history.db-wal"].map(mode), [expected, 0o600, 0o600]);
        }
    }
}
