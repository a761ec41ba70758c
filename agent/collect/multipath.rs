//! NVMe's own multipath. Each path takes requests as a hidden disk, but mounts and limits know only
//! the namespace.

use std::collections::BTreeMap;

use super::diskstats;
use crate::profile::DeviceNumber;

/// The namespace of each path.
#[derive(Default)]
pub struct Paths(BTreeMap<DeviceNumber, DeviceNumber>);

impl Paths {
    /// Any other disk is its own.
    pub fn namespace_of(&mut self, disk: DeviceNumber) -> DeviceNumber {
        if disk.is_anonymous() {
            return disk;
        }
        *self.0.entry(disk).or_insert_with(|| namespace_behind(disk).unwrap_or(disk))
    }
}

/// The path `nvme0c1n2` leads to `nvme0n2`.
fn namespace_behind(path: DeviceNumber) -> Option<DeviceNumber> {
    let disks = diskstats::read();
    let name = &disks.iter().find(|it| it.number == path)?.name;
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    let wanted = format!("nvme{subsystem}n{}", rest.split_once('n')?.1);
    disks.iter().find(|it| it.name == wanted).map(|it| it.number)
}
