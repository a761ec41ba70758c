//! Finds out what each device number is called, and which disks lie beneath it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::diskstats;
use super::multipath::Paths;
use crate::profile::DeviceNumber;
use crate::raw::{History, Storage};
use crate::workload::Mount;

/// Reading a long table of mounts holds up those who mount.
const MOUNTS_LAST: Duration = Duration::from_secs(300);
const MAX_STACKED: u32 = 8;
const MAX_NAMED_MOUNTS: usize = 2;

#[derive(Default)]
pub struct Devices {
    /// The block device of each, where it has one.
    mounts: Vec<(Mount, Option<DeviceNumber>)>,
    read_at: Option<Instant>,
    /// Those that were in use when the mounts were last read.
    seen: BTreeSet<DeviceNumber>,
    /// From before the window, whose own trouble would pass for a disk's usual pace.
    histories: BTreeMap<DeviceNumber, [History; 2]>,
    pub paths: Paths,
}

impl Devices {
    pub fn new() -> Self {
        Devices { histories: histories(), ..Devices::default() }
    }

    /// The devices that are asked for, and the disks beneath them. Each window ends with one call.
    pub fn describe(
        &mut self,
        mut wanted: BTreeSet<DeviceNumber>,
    ) -> BTreeMap<DeviceNumber, Storage> {
        wanted.remove(&DeviceNumber::NONE);
        if self.read_at.is_none_or(|at| at.elapsed() > MOUNTS_LAST) {
            self.seen.clear();
        }
        // Each new container brings anonymous devices, but they are on no disk.
        let is_new = |it: &DeviceNumber| {
            !self.seen.contains(it) && (!it.is_anonymous() || self.seen.is_empty() || has_btrfs())
        };
        if wanted.iter().any(is_new) {
            self.read_mounts();
            self.seen.extend(&wanted);
        }
        let mut stacks = BTreeMap::new();
        for device in self.mounts.iter().filter_map(|&(_, device)| device) {
            stacks.entry(device).or_insert_with(|| self.disks_of(device, 0));
        }
        let beneath: Vec<_> =
            wanted.iter().flat_map(|&it| self.disks_of(self.block_device(it), 0)).collect();
        wanted.extend(beneath);
        let described = wanted
            .into_iter()
            .filter_map(|number| Some((number, self.storage(number, &stacks)?)))
            .collect();
        self.histories = histories();
        described
    }

    fn read_mounts(&mut self) {
        self.mounts.clear();
        self.paths = Paths::default();
        for process in ["1", "self"] {
            for mount in Mount::all_of(process) {
                let device = match mount.kind.as_str() {
                    "btrfs" => device_at(&format!("/proc/{process}/root{}", mount.source)),
                    _ => Some(mount.device).filter(|it| !it.is_anonymous()),
                };
                self.mounts.push((mount, device));
            }
        }
        self.read_at = Some(Instant::now());
    }

    fn block_device(&self, number: DeviceNumber) -> DeviceNumber {
        let mounted = self.mounts.iter().find(|(mount, _)| mount.device == number);
        mounted.and_then(|&(_, device)| device).unwrap_or(number)
    }

    fn storage(
        &self,
        number: DeviceNumber,
        stacks: &BTreeMap<DeviceNumber, Vec<DeviceNumber>>,
    ) -> Option<Storage> {
        let device = self.block_device(number);
        let directory = directory_of(device).canonicalize().ok()?;
        let name =
            read(directory.join("dm/name")).or(Some(directory.file_name()?.to_str()?.into()))?;
        let is_on_it = |it: DeviceNumber| it == device || stacks[&it].first() == Some(&device);
        let mounts = self.mounts.iter().filter(|(_, on)| on.is_some_and(is_on_it));
        // The best known place of each filesystem.
        let mut places: Vec<_> =
            mounts.map(|(it, _)| (!it.is_whole, it.point.len(), it.device, &it.point)).collect();
        places.sort();
        let mut filesystems = BTreeSet::new();
        places.retain(|&(_, _, filesystem, _)| filesystems.insert(filesystem));
        let points: Vec<&str> =
            places.iter().take(MAX_NAMED_MOUNTS).map(|(.., point)| point.as_str()).collect();
        let name =
            if points.is_empty() { name } else { format!("{name} at {}", points.join(", ")) };
        let history = self.histories.get(&device).copied().unwrap_or_default();
        Some(Storage { name: Some(name.into()), disks: self.disks_of(device, 0), history })
    }

    fn disks_of(&self, device: DeviceNumber, depth: u32) -> Vec<DeviceNumber> {
        let directory = directory_of(device);
        if depth > MAX_STACKED || !directory.exists() {
            return Vec::new();
        }
        let number_in = |directory: PathBuf| DeviceNumber::parse(&read(directory.join("dev"))?);
        let mut beneath: Vec<DeviceNumber> = Vec::new();
        if directory.join("partition").exists() {
            beneath.extend(number_in(directory.join("..")));
        }
        let slaves = fs::read_dir(directory.join("slaves")).into_iter().flatten().flatten();
        beneath.extend(slaves.filter_map(|slave| number_in(slave.path())));
        beneath.extend(
            read(directory.join("loop/backing_file")).and_then(|file| self.device_holding(&file)),
        );
        // An NVMe namespace stands for its paths, which have the queues.
        let has_queues = ["mq", "nsid"].iter().any(|file| directory.join(file).exists());
        has_queues
            .then_some(device)
            .into_iter()
            .chain(beneath.into_iter().flat_map(|it| self.disks_of(it, depth + 1)))
            .collect()
    }

    /// By the mounts alone, since a look at the file itself may hang.
    fn device_holding(&self, file: &str) -> Option<DeviceNumber> {
        let above =
            self.mounts.iter().filter(|(mount, _)| Path::new(file).starts_with(&mount.point));
        above.max_by_key(|(mount, _)| mount.point.len())?.1
    }
}

fn histories() -> BTreeMap<DeviceNumber, [History; 2]> {
    diskstats::read().into_iter().map(|it| (it.number, it.history)).collect()
}

fn has_btrfs() -> bool {
    let entries = fs::read_dir("/sys/fs/btrfs").into_iter().flatten().flatten();
    entries.into_iter().any(|entry| entry.path().join("devices").exists())
}

fn directory_of(device: DeviceNumber) -> PathBuf {
    format!("/sys/dev/block/{device}").into()
}

fn read(path: PathBuf) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_end().into())
}

fn device_at(path: &str) -> Option<DeviceNumber> {
    let device = fs::metadata(path).ok()?.rdev();
    DeviceNumber::parse(&format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device)))
}
