//! Whose the entries of the network's tables are. The kernel keeps no owner for them, so they go by
//! a socket's port, or by a namespace that is one workload's.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;

use super::holdings::Holdings;
use crate::collect::namespaces::{Network, in_each};
use crate::collect::netlink::{self, Connection};
use crate::profile::Limit;
use crate::raw::CgroupId;
use crate::workload::Registry;

/// The kernel lists entries in the order of their hashes, so the first are a fair sample.
const SAMPLED_CONNECTIONS: usize = 10_000;

/// By namespace, protocol and local port.
pub type Ports = FxHashMap<(u32, u8, u16), CgroupId>;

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

/// Finds the workload at an end of a connection.
pub struct Directory<'a> {
    ports: &'a Ports,
    homes: FxHashMap<IpAddr, Vec<u32>>,
    owners: BTreeMap<u32, Option<CgroupId>>,
}

impl<'a> Directory<'a> {
    pub fn new(networks: &BTreeMap<u32, Network>, ports: &'a Ports, registry: &Registry) -> Self {
        let mut homes = FxHashMap::<IpAddr, Vec<u32>>::default();
        in_each(networks, |id| {
            netlink::addresses()
                .into_iter()
                .for_each(|address| homes.entry(address).or_default().push(id));
        });
        let owners = networks.iter().map(|(&id, it)| (id, it.owner(registry))).collect();
        Directory { ports, homes, owners }
    }

    pub fn holder_of(&self, network: u32, protocol: u8, port: u16) -> Option<CgroupId> {
        self.ports.get(&(network, protocol, port)).copied()
    }

    /// As seen from the namespace `here`. The outer `None` is for an end on another machine.
    pub fn owner_of(&self, here: u32, protocol: u8, end: SocketAddr) -> Option<Option<CgroupId>> {
        let address = end.ip().to_canonical();
        let home = match self.homes.get(&address).map(Vec::as_slice) {
            _ if address.is_loopback() => here,
            Some(homes) if homes.contains(&here) => here,
            Some(&[only]) => only,
            Some(_) => return Some(None),
            None => return None,
        };
        Some(self.holder_of(home, protocol, end.port()).or_else(|| *self.owners.get(&home)?))
    }
}

pub fn connections(
    table: u32,
    used: u64,
    networks: &BTreeMap<u32, Network>,
    directory: &Directory,
) -> Holdings {
    let mut sample = Vec::new();
    in_each(networks, |id| {
        if id == table {
            sample = netlink::connections(SAMPLED_CONNECTIONS);
        }
    });
    let mut holdings =
        Holdings { inferred: sample.len() == SAMPLED_CONNECTIONS, ..Holdings::default() };
    for &Connection { protocol, client, server, .. } in &sample {
        let owner_of = |end| directory.owner_of(table, protocol, end);
        if let Some(Some(owner)) = owner_of(client).or_else(|| owner_of(server)) {
            holdings.add(owner, 1);
        }
    }
    if holdings.inferred {
        holdings.held.values_mut().for_each(|held| *held = *held * used / sample.len() as u64);
    }
    holdings
}
