//! Keeps history from other users.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Stacks show what tenants run, and the kubelet makes a directory that anyone may read. One that
/// holds anything else is not ours to close. SQLite gives its logs the database's mode.
pub fn close_to_others(directory: &Path, database: &str) {
    let _ = File::options().write(true).create_new(true).mode(0o600).open(directory.join(database));
    let mut is_ours = true;
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(database.as_bytes())
            && entry.file_type().is_ok_and(|it| it.is_file())
        {
            let _ = fs::set_permissions(entry.path(), Permissions::from_mode(0o600));
        } else {
            is_ours &= name == "lost+found";
        }
    }
    // A sticky one, such as /tmp, is shared even while it is empty.
    if is_ours && fs::metadata(directory).is_ok_and(|it| it.mode() & 0o1000 == 0) {
        let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
    }
}
