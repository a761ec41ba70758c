//! NVMe's own multipath. Each path takes requests as a hidden disk, but mounts and limits know only
//! the namespace.

use std::collections::BTreeMap;
use std::fs;

use crate::profile::DeviceNumber;

/// The namespace of each path.
#[derive(Default)]
pub struct Paths(BTreeMap<DeviceNumber, DeviceNumber>);

impl Paths {
    /// Any other disk is its own.
    pub fn namespace_of(&mut self, disk: DeviceNumber) -> DeviceNumber {
        let look_up =
            || namespace_in(&fs::read_to_string("/proc/diskstats").unwrap_or_default(), disk);
        if disk.is_anonymous() {
            return disk;
        }
        *self.0.entry(disk).or_insert_with(|| look_up().unwrap_or(disk))
    }
}

/// The path `nvme0c1n2` leads to `nvme0n2`.
fn namespace_in(diskstats: &str, path: DeviceNumber) -> Option<DeviceNumber> {
    let mut disks = diskstats.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        let number = DeviceNumber::parse(&format!("{}:{}", fields.next()?, fields.next()?))?;
        Some((number, fields.next()?))
    });
    let (_, name) = disks.clone().find(|&(number, _)| number == path)?;
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    let wanted = format!("nvme{subsystem}n{}", rest.split_once('n')?.1);
    disks.find(|&(_, name)| name == wanted).map(|(number, _)| number)
}
