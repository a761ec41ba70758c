//! Whose the entries of the network's tables are. The kernel keeps no owner for them, so they go by
//! a socket's port, or by a namespace that is one workload's.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::holdings::Holdings;
use super::netlink::{self, End};
use crate::profile::{Level, Limit};
use crate::raw::CgroupId;
use crate::workload::Registry;

/// The kernel lists entries in the order of their hashes, so the first are a fair sample.
const SAMPLED_CONNECTIONS: usize = 10_000;

pub struct Network {
    /// Of a process in it.
    pub pid: u32,
    /// Their threads in it.
    pub members: BTreeMap<CgroupId, u64>,
}

/// By namespace, protocol and local port.
pub type Ports = FxHashMap<(u32, u8, u16), CgroupId>;

impl Network {
    /// Its only workload, or the largest of its only pod's.
    fn owner(&self, registry: &Registry) -> Option<CgroupId> {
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
        let namespace = File::open(format!("/proc/{}/ns/net", network.pid));
        if namespace.is_ok_and(|it| id_of(&it) == id && enter(&it).is_ok()) {
            work(id);
        }
    }
    // Only a failed allocation can refuse it.
    while enter(&home) == Err(rustix::io::Errno::NOMEM) {}
}

pub fn neighbours(
    limit: Limit,
    networks: &BTreeMap<u32, Network>,
    registry: &Registry,
) -> Holdings {
    let mut counts = Vec::new();
    in_each(networks, |id| counts.push((id, netlink::neighbours(limit == Limit::Ndisc))));
    let mut holdings = Holdings::default();
    for (id, count) in counts {
        if let Some(owner) = networks.get(&id).and_then(|it| it.owner(registry)) {
            holdings.add(owner, count);
        }
    }
    holdings
}

pub fn connections(
    table: u32,
    level: Level,
    networks: &BTreeMap<u32, Network>,
    ports: &Ports,
    registry: &Registry,
) -> Holdings {
    let (mut sample, mut homes) = (Vec::new(), FxHashMap::<IpAddr, Vec<u32>>::default());
    in_each(networks, |id| {
        netlink::addresses()
            .into_iter()
            .for_each(|address| homes.entry(address).or_default().push(id));
        if id == table {
            sample = netlink::connections(SAMPLED_CONNECTIONS);
        }
    });
    let owners: BTreeMap<u32, Option<CgroupId>> =
        networks.iter().map(|(&id, it)| (id, it.owner(registry))).collect();
    // The outer `None` is for an end on another machine.
    let owner_of = |protocol: u8, End { address, port }: End| {
        let home = match homes.get(&address).map(Vec::as_slice) {
            _ if address.is_loopback() => table,
            Some(homes) if homes.contains(&table) => table,
            Some(&[only]) => only,
            Some(_) => return Some(None),
            None => return None,
        };
        Some(ports.get(&(home, protocol, port)).copied().or_else(|| *owners.get(&home)?))
    };
    let mut holdings =
        Holdings { inferred: sample.len() == SAMPLED_CONNECTIONS, ..Holdings::default() };
    for &(protocol, [client, server]) in &sample {
        if let Some(Some(owner)) = owner_of(protocol, client).or_else(|| owner_of(protocol, server))
        {
            holdings.add(owner, 1);
        }
    }
    if holdings.inferred {
        holdings
            .held
            .values_mut()
            .for_each(|held| *held = *held * level.used / sample.len() as u64);
    }
    holdings
}
