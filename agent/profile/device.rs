//! Block devices and filesystems, as the kernel numbers them and as people know them.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const MINOR_BITS: u32 = 20;

/// The kernel's own `dev_t`. Zero is none.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct DeviceNumber(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Device {
    pub number: DeviceNumber,
    /// Such as `vda at /var/lib`.
    pub name: Option<Arc<str>>,
}

impl DeviceNumber {
    pub const NONE: DeviceNumber = DeviceNumber(0);

    /// Filesystems that are on no one block device have a major number of zero.
    pub fn is_anonymous(self) -> bool {
        self.0 >> MINOR_BITS == 0
    }

    /// From `MAJOR:MINOR`.
    pub fn parse(text: &str) -> Option<DeviceNumber> {
        let (major, minor) = text.split_once(':')?;
        let (major, minor) = (major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?);
        let fits = major < 1 << (32 - MINOR_BITS) && minor < 1 << MINOR_BITS;
        fits.then_some(DeviceNumber(major << MINOR_BITS | minor))
    }
}

impl Display for DeviceNumber {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.0 >> MINOR_BITS, self.0 & ((1 << MINOR_BITS) - 1))
    }
}

impl Display for Device {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match (self.number, &self.name) {
            (DeviceNumber::NONE, _) => out.write_str("an unknown device"),
            (number, None) => write!(out, "device {number}"),
            (number, Some(name)) => write!(out, "device {number} ({name})"),
        }
    }
}

/// One key of `io.max` and its value, for each second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IoLimit {
    pub on_writes: bool,
    pub in_bytes: bool,
    pub value: u64,
}

impl IoLimit {
    pub fn key(self) -> &'static str {
        [["riops", "rbps"], ["wiops", "wbps"]][usize::from(self.on_writes)]
            [usize::from(self.in_bytes)]
    }

    /// The file that sets it under cgroup v1.
    pub fn v1_file(self) -> String {
        let direction = if self.on_writes { "write" } else { "read" };
        format!("blkio.throttle.{direction}_{}_device", &self.key()[1..])
    }

    pub fn of_each_kind(value: u64) -> [IoLimit; 4] {
        [0, 1, 2, 3].map(|kind| IoLimit { on_writes: kind & 1 > 0, in_bytes: kind & 2 > 0, value })
    }
}

impl Display for IoLimit {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}={}", self.key(), self.value)
    }
}
