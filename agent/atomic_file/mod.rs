//! Output files that appear whole or not at all, and that only their user may read.

mod destination;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, fchown, openat, renameat, unlinkat};

use crate::sudo;
use destination::{Destination, Kind, unwritable};

const PRIVATE: Mode = Mode::from_raw_mode(0o600);
const PUBLIC: Mode = Mode::from_raw_mode(0o644);

/// Fails if [`write`] could not create `path`, so that a long job can refuse before it starts.
pub fn check_writable(path: &Path) -> Result<()> {
    let destination = resolve(path)?;
    if destination.kind == Kind::File {
        Temporary::beside(&destination, PRIVATE).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// Replaces `path` with what `fill` writes. On any failure an existing file stays as it was.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_with(PRIVATE, path, fill)
}

/// The same for what tells nothing of the host, and is installed for all to read.
pub fn write_public(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    write_with(PUBLIC, path, fill)
}

/// Gives a file that this process has just created to the user who ran `sudo`.
pub fn hand_over(file: &File) {
    if let Some(user) = sudo::user() {
        // Only root may, and not on every filesystem. The file is then still private.
        let _ = fchown(file, Some(user), sudo::group());
    }
}

fn write_with(
    mode: Mode,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let advice = || format!("{} (free some space, or choose another path)", cannot_write(path));
    let destination = resolve(path)?;
    if destination.kind != Kind::File {
        let stream = destination.open_in_place().with_context(|| cannot_write(path))?;
        return fill_file(&stream, fill).with_context(advice);
    }
    let temporary = Temporary::beside(&destination, mode).with_context(|| cannot_write(path))?;
    if mode == PRIVATE {
        hand_over(&temporary.file);
    }
    fill_file(&temporary.file, fill).with_context(advice)?;
    temporary.file.sync_all().with_context(advice)?;
    let Destination { directory, name, .. } = &destination;
    renameat(directory, &temporary.name, directory, name).with_context(advice)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn resolve(path: &Path) -> Result<Destination> {
    let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!names_directory, "{}: it is a directory; give a file name", cannot_write(path));
    Destination::resolve(path).with_context(|| cannot_write(path))
}

fn fill_file(file: &File, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut buffered = BufWriter::new(file);
    fill(&mut buffered)?;
    Ok(buffered.flush()?)
}

/// Not `tempfile`'s, which would look its directory up by name again.
struct Temporary<'a> {
    destination: &'a Destination,
    name: String,
    file: File,
}

impl<'a> Temporary<'a> {
    fn beside(destination: &'a Destination, mode: Mode) -> Result<Self> {
        let random = crate::random::number();
        let name = format!(".kprof-{random:016x}");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&destination.directory, &name, flags, mode).map_err(unwritable)?;
        Ok(Temporary { destination, name, file: file.into() })
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        // It is gone already if it was renamed.
        let _ = unlinkat(&self.destination.directory, &self.name, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_no_litter() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        write(&path, |out| Ok(out.write_all(b"old")?)).unwrap();
        let failed = write(&path, |out| {
            out.write_all(b"new")?;
            bail!("interrupted")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
