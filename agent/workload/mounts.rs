//! A process's table of mounts.

use crate::profile::DeviceNumber;

#[derive(Clone)]
pub struct Mount {
    pub device: DeviceNumber,
    /// Whether it shows its filesystem from the root, as against a bind mount of a part.
    pub is_whole: bool,
    pub point: String,
    pub kind: String,
    pub source: String,
    /// The filesystem's.
    pub options: String,
}

impl Mount {
    /// `process` is as in `/proc`. One that cannot be read has none.
    pub fn all_of(process: &str) -> Vec<Mount> {
        let table = std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
        String::from_utf8_lossy(&table).lines().filter_map(Mount::parse).collect()
    }

    fn parse(line: &str) -> Option<Mount> {
        let (mount, filesystem) = line.split_once(" - ")?;
        let [_, _, device, root, point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let [kind, source, options] = filesystem.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Mount {
            device: DeviceNumber::parse(device)?,
            is_whole: root == "/",
            point: point.replace("\\040", " "),
            kind: kind.into(),
            source: source.into(),
            options: options.into(),
        })
    }
}
