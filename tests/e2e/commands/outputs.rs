//! Who owns the files that kprof writes, and where it refuses to write.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;
use std::process::Command;

use crate::support::*;

const SUDO_USER: u32 = 2;
const STRANGER: u32 = 65534;

fn under_sudo(directory: &Path, args: &[&str]) -> Command {
    let mut command = kprof(args);
    command.current_dir(directory).env("SUDO_UID", SUDO_USER.to_string()).env("SUDO_GID", "3");
    command
}

fn export(directory: &Path, output: &str) -> Command {
    let mut command = under_sudo(directory, &["report", "-o", output]);
    command.arg(repository("tests/fixtures/profile-v1.kprof"));
    command
}

fn rights(path: impl AsRef<Path>) -> (u32, u32, u32) {
    let status = fs::metadata(path).unwrap();
    (status.mode() & 0o7777, status.uid(), status.gid())
}

#[test]
fn profiles_and_exports_are_private_to_whoever_ran_sudo() {
    let directory = scratch();
    let (here, file) = (directory.path(), |name: &str| directory.path().join(name));
    // What it replaces lends it nothing, and is not itself given away.
    fs::write(file("old.html"), "old").unwrap();
    fs::set_permissions(file("old.html"), fs::Permissions::from_mode(0o666)).unwrap();
    fs::hard_link(file("old.html"), file("twin")).unwrap();
    stdout(&mut under_sudo(here, &["record", "--probes", "cpu", "--", "true"]));
    for name in ["new.json", "old.html"] {
        stdout(&mut export(here, name));
    }
    for name in ["profile.kprof", "new.json", "old.html"] {
        assert_eq!(rights(file(name)), (0o600, SUDO_USER, 3), "{name}");
    }
    assert_eq!(rights(file("twin")), (0o666, 0, 0));

    stdout(export(here, "own.json").env("SUDO_UID", "nonsense"));
    assert_eq!(rights(file("own.json")), (0o600, 0, 0));
    stdout(&mut under_sudo(here, &["man", "--directory", "."]));
    let usual_mode = {
        fs::write(file("usual"), "").unwrap();
        rights(file("usual")).0 & 0o644
    };
    assert_eq!(rights(file("kprof.1")), (usual_mode, 0, 0));
}

#[test]
fn what_another_user_planted_is_not_followed() {
    let directory = scratch();
    let (here, file) = (directory.path(), |name: &str| directory.path().join(name));
    fs::create_dir(file("etc")).unwrap();
    fs::write(file("etc/precious"), "precious").unwrap();
    for (link, target, owner) in [
        ("file", "etc/precious", STRANGER),
        ("dangling", "etc/new", STRANGER),
        ("folder", "etc", STRANGER),
        ("chain", "file", SUDO_USER),
        ("own", "etc/../mine", SUDO_USER),
        ("loop", "loop", SUDO_USER),
    ] {
        symlink(target, file(link)).unwrap();
        lchown(file(link), Some(owner), None).unwrap();
    }
    stdout(Command::new("mkfifo").arg(file("fifo")));
    lchown(file("fifo"), Some(STRANGER), None).unwrap();
    for output in ["file", "dangling", "folder/precious", "chain", "fifo"] {
        let message = refusal(&mut export(here, output), 1);
        assert!(message.contains("another user (uid 65534)"), "{output}: {message}");
    }
    assert!(refusal(&mut export(here, "loop"), 1).contains("form a loop"));
    assert_eq!(fs::read(file("etc/precious")).unwrap(), b"precious");
    assert_eq!(
        (fs::read_dir(file("etc")).unwrap().count(), rights(file("etc/precious")).1),
        (1, 0)
    );

    stdout(&mut export(here, "own"));
    assert!(file("own").is_symlink() && rights(file("mine")) == (0o600, SUDO_USER, 3));
    let piped = export(here, "/dev/fd/2").output().unwrap();
    assert_eq!(piped.stderr, fs::read(file("mine")).unwrap());
}
