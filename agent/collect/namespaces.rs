//! The host's network namespaces, and work inside them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::probe::types::counted_process;
use crate::raw::CgroupId;
use crate::workload::Registry;

pub struct Network {
    /// A file that opens it.
    pub handle: PathBuf,
    /// Their threads in it.
    pub members: BTreeMap<CgroupId, u64>,
}

impl Network {
    /// Its only workload, or the largest of its only pod's.
    pub fn owner(&self, registry: &Registry) -> Option<CgroupId> {
        let (&largest, _) = self.members.iter().max_by_key(|&(_, threads)| threads)?;
        let own = registry.resolve(largest).identity;
        let is_one_with = |&id: &CgroupId| {
            let other = registry.resolve(id).identity;
            other.cgroup == own.cgroup || (own.pod_uid.is_some() && other.pod_uid == own.pod_uid)
        };
        self.members.keys().all(is_one_with).then_some(largest)
    }
}

/// Works inside each namespace that may be entered. It takes no new thread, as tasks may have run out.
pub fn in_each(networks: &BTreeMap<u32, Network>, mut work: impl FnMut(u32)) {
    let enter = |namespace: &File| {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
    };
    let id_of = |namespace: &File| namespace.metadata().map_or(0, |it| it.ino() as u32);
    let Ok(home) = File::open("/proc/thread-self/ns/net") else { return };
    work(id_of(&home));
    let mut others = networks.iter().filter(|&(&id, _)| id != id_of(&home)).peekable();
    // This proves that there is a way back.
    if others.peek().is_none() || enter(&home).is_err() {
        return;
    }
    for (&id, network) in others {
        let namespace = File::open(&network.handle);
        if namespace.is_ok_and(|it| id_of(&it) == id && enter(&it).is_ok()) {
            work(id);
        }
    }
    // Only a failed allocation can refuse it.
    while enter(&home) == Err(rustix::io::Errno::NOMEM) {}
}

/// Those of these processes, and those that `ip netns` keeps.
pub fn of(processes: &[counted_process]) -> BTreeMap<u32, Network> {
    let mut networks = BTreeMap::new();
    let new = |handle| Network { handle, members: BTreeMap::new() };
    for process in processes.iter().filter(|it| it.network != 0) {
        let network = networks
            .entry(process.network)
            .or_insert_with(|| new(format!("/proc/{}/ns/net", process.pid).into()));
        *network.members.entry(CgroupId(process.party)).or_default() += u64::from(process.threads);
    }
    for handle in fs::read_dir("/run/netns").into_iter().flatten().flatten().map(|it| it.path()) {
        if let Ok(file) = handle.metadata() {
            networks.entry(file.ino() as u32).or_insert(new(handle));
        }
    }
    networks
}
