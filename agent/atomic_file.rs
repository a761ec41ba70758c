//! Output files that appear whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::NamedTempFile;

/// Fails if [`write`] could not create `path`, so that a long job can refuse before it starts.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stream(path) { Ok(()) } else { sibling_temporary(path).map(drop) }
}

/// Replaces `path` with what `fill` writes. On any failure an existing file stays as it was.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let advice =
        || format!("cannot write {} (free some space, or choose another path)", path.display());
    if is_stream(path) {
        let stream = OpenOptions::new().write(true).open(path).with_context(advice)?;
        return fill_file(&stream, fill).with_context(advice);
    }
    let (temporary, destination) = sibling_temporary(path)?;
    fill_file(temporary.as_file(), fill).with_context(advice)?;
    temporary.as_file().sync_all().with_context(advice)?;
    temporary.persist(destination).map_err(|failure| failure.error).with_context(advice)?;
    Ok(())
}

fn fill_file(file: &File, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut buffered = BufWriter::new(file);
    fill(&mut buffered)?;
    Ok(buffered.flush()?)
}

/// Renaming over `/dev/null` or a FIFO would destroy it, so those are written in place.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn sibling_temporary(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        bail!("cannot write {}: it is a directory; give a file name", path.display());
    }
    let destination = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let directory = destination.parent().filter(|parent| parent != &Path::new(""));
    let directory = directory.unwrap_or(Path::new("."));
    let permissions = fs::metadata(&destination)
        .map_or(Permissions::from_mode(0o644), |existing| existing.permissions());
    let temporary = tempfile::Builder::new()
        .prefix(".kprof-")
        .permissions(permissions)
        .tempfile_in(directory)
        .map_err(|error| {
            let why = match error.kind() {
                ErrorKind::NotFound => format!("there is no directory {}", directory.display()),
                kind => kind.to_string(),
            };
            anyhow!(
                "cannot write {}: {why}; choose a path in a directory that exists and is writable",
                path.display()
            )
        })?;
    Ok((temporary, destination))
}

#[cfg(test)]
mod tests {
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
