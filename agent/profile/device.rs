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

    /// From `MAJOR:MINOR`.
    pub fn parse(text: &str) -> Option<DeviceNumber> {
        let (major, minor) = text.split_once(':')?;
        let (major, minor) = (major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?);
        let fits = major < 1 << (32 - MINOR_BITS) && minor < 1 << MINOR_BITS;
        fits.then(|| DeviceNumber(major << MINOR_BITS | minor))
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
