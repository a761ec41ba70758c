//! `record`, `demo` and `doctor` as a user meets them.

mod demo;
mod doctor;
mod outputs;
mod pipelines;
mod record;
mod refusals;
mod variables;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::*;

/// A copy of kprof that the user `nobody` runs, in a directory that it may write.
pub fn unprivileged() -> (tempfile::TempDir, impl Fn(&[&str]) -> Command) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(directory.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
    let (place, copy) = (directory.path().to_owned(), directory.path().join("kprof"));
    std::fs::copy(KPROF, &copy).unwrap();
    (directory, move |args: &[&str]| {
        let mut command = Command::new(&copy);
        command.args(args).current_dir(&place).uid(65534).gid(65534);
        command
    })
}
