//! Reads the I/O limits that may be what a workload waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::profile::{DeviceNumber, IoLimit};
use crate::raw::{Blocked, Cap, Cgroup, CgroupId, Event, RawSlice, WaitKind};
use crate::workload::Hierarchy;

/// Less in a window is not worth the reading of files.
const LEAST_WAIT_NS: u64 = 20_000_000;

pub fn of_waiters(
    slices: &[RawSlice],
    cgroups: &BTreeMap<CgroupId, Cgroup>,
    io: &Hierarchy,
) -> Vec<Cap> {
    let mut waited = BTreeMap::<CgroupId, u64>::new();
    for entry in slices.iter().flat_map(|slice| &slice.entries) {
        if let Event::Blocked(Blocked {
            kind: WaitKind::Io | WaitKind::Disk | WaitKind::HeldBack,
            ..
        }) = entry.event
        {
            *waited.entry(entry.cgroup).or_default() += entry.amount;
        }
    }
    let waiters =
        waited.iter().filter(|&(_, &ns)| ns >= LEAST_WAIT_NS).filter_map(|(id, _)| cgroups.get(id));
    let paths = waiters.filter(|it| it.selected).filter_map(|it| it.path.as_deref());
    let paths: BTreeSet<&str> =
        paths.flat_map(|path| Path::new(path).ancestors()).filter_map(Path::to_str).collect();
    paths.into_iter().flat_map(|path| caps_on(path, io)).collect()
}

pub fn caps_on(cgroup: &str, io: &Hierarchy) -> Vec<Cap> {
    let read = |file: &str| fs::read_to_string(io.directory(cgroup).join(file)).unwrap_or_default();
    let v2 = (io.number == 0).then(|| read("io.max"));
    let limits = IoLimit::of_each_kind(0).into_iter().flat_map(|kind| match &v2 {
        Some(text) => parse(text, &format!("{}=", kind.key()), kind),
        None => parse(&read(&kind.v1_file()), "", kind),
    });
    limits.map(|(device, limit)| Cap { cgroup: cgroup.into(), device, limit }).collect()
}

/// Each line has a device, and among its other words a value after `prefix`.
fn parse(text: &str, prefix: &str, kind: IoLimit) -> Vec<(DeviceNumber, IoLimit)> {
    let limit = |line: &str| {
        let (device, rest) = line.split_once(' ')?;
        let value = rest.split(' ').find_map(|word| word.strip_prefix(prefix)?.parse().ok())?;
        Some((DeviceNumber::parse(device)?, IoLimit { value, ..kind }))
    };
    text.lines().filter_map(limit).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_limit_is_read_back_and_max_is_none(device: u32, value: u64, kind in 0..4usize, noise: String) {
            let (device, limit) = (DeviceNumber(device), IoLimit::of_each_kind(value)[kind]);
            let v2 = format!("1:1 rbps=max wbps=max riops=max wiops=max\n{device} other=7 {limit}\n");
            prop_assert_eq!(parse(&v2, &format!("{}=", limit.key()), limit), [(device, limit)]);
            prop_assert_eq!(parse(&format!("{device} {value}\n"), "", limit), [(device, limit)]);
            prop_assert!(parse(&noise, "rbps=", limit).is_empty());
        }
    }
}
