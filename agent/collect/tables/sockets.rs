//! Tables that have no gauge: local ports, translated ports and accept queues. Their entries are
//! listed once a connection has failed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use netlink_packet_sock_diag::inet::{InetResponseHeader, StateFlags};

use super::Place;
use crate::collect::namespaces::{Network, in_each};
use crate::collect::netlink;
use crate::probe::decode::peer_group;
use crate::probe::privileges::sysctl;
use crate::profile::{Level, Limit, Table};
use crate::raw::Scope;

const TCP: u8 = libc::IPPROTO_TCP as u8;
const MOST_CONNECTIONS: usize = 1 << 17;
/// A few translated ports may lie side by side by chance.
const LEAST_TRANSLATED: usize = 16;

pub struct Listing {
    pub level: Level,
    /// The namespace that it is in, and the protocol and the client of each entry.
    pub network: u32,
    pub clients: Vec<(u8, SocketAddr)>,
}

pub fn limit_of(table: Table) -> Option<Limit> {
    [Limit::Ports, Limit::SnatPorts, Limit::ListenQueue].into_iter().find(|it| it.table() == table)
}

pub fn list(
    places: &BTreeSet<Place>,
    networks: &BTreeMap<u32, Network>,
) -> BTreeMap<Place, Listing> {
    let mut listings = BTreeMap::new();
    let has_servers = places.iter().any(|it| it.0 == Limit::ListenQueue);
    in_each(networks, |here| {
        let listeners =
            if has_servers { netlink::tcp_sockets(StateFlags::LISTEN) } else { Vec::new() };
        let others = std::cell::LazyCell::new(|| netlink::tcp_sockets(!StateFlags::LISTEN));
        for &place in places {
            let found = match place.1 {
                Scope::Peer { network, group } if network == here => local_ports(&others, group),
                Scope::Network(network) if network == here => translated_ports(),
                Scope::Port(port) => {
                    full_listener(&listeners, port).map(|level| (level, unaccepted(&others, port)))
                }
                _ => None,
            };
            listings.extend(
                found.map(|(level, clients)| (place, Listing { level, network: here, clients })),
            );
        }
    });
    listings
}

type Found = Option<(Level, Vec<(u8, SocketAddr)>)>;

fn ends(socket: &InetResponseHeader) -> [SocketAddr; 2] {
    let id = &socket.socket_id;
    [(id.source_address, id.source_port), (id.destination_address, id.destination_port)]
        .map(|(address, port)| (address.to_canonical(), port).into())
}

fn largest_group<K: Ord, T>(entries: impl Iterator<Item = (K, T)>) -> Option<Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    entries.for_each(|(key, entry)| groups.entry(key).or_default().push(entry));
    groups.into_values().max_by_key(Vec::len)
}

/// A port can serve once for each peer.
fn local_ports(sockets: &[InetResponseHeader], group: u32) -> Found {
    let range = sysctl(Limit::Ports.about().setting)?;
    let mut bounds = range.split_whitespace().filter_map(|it| it.parse::<u16>().ok());
    let range = bounds.next()?..=bounds.next()?;
    let is_its = |[own, peer]: &[SocketAddr; 2]| {
        range.contains(&own.port()) && peer_group(peer.ip()) == group
    };
    let clients = largest_group(
        sockets.iter().map(ends).filter(is_its).map(|[own, peer]| ((own.ip(), peer), (TCP, own))),
    )?;
    Some((Level { used: clients.len() as u64, capacity: range.len() as u64 }, clients))
}

/// The range is a rule's, and shows in the ports that were given out.
fn translated_ports() -> Found {
    let all = netlink::connections(MOST_CONNECTIONS)
        .into_iter()
        .filter(|it| it.translated.ip() != it.client.ip());
    let entries = largest_group(all.map(|it| ((it.protocol, it.translated.ip(), it.server), it)))?;
    let ports = entries.iter().map(|it| u64::from(it.translated.port()));
    let level =
        Level { used: entries.len() as u64, capacity: 1 + ports.clone().max()? - ports.min()? };
    (entries.len() >= LEAST_TRANSLATED)
        .then(|| (level, entries.iter().map(|it| (it.protocol, it.client)).collect()))
}

/// For a listener, the two queues' fields are its connections and its backlog, which they may pass by one.
fn full_listener(listeners: &[InetResponseHeader], port: u16) -> Option<Level> {
    let on_port = listeners.iter().filter(|it| it.socket_id.source_port == port);
    let mut levels = on_port
        .map(|it| Level { used: it.recv_queue.into(), capacity: u64::from(it.send_queue) + 1 });
    levels.find(|it| it.is_nearly_full())
}

/// They have no file yet. Nor have those that the server has closed, which are in other states.
fn unaccepted(sockets: &[InetResponseHeader], port: u16) -> Vec<(u8, SocketAddr)> {
    let waits = |it: &&InetResponseHeader| {
        let state = StateFlags::from_bits_truncate(1 << it.state);
        it.inode == 0
            && it.socket_id.source_port == port
            && state.intersects(StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT)
    };
    sockets.iter().filter(waits).map(|it| (TCP, ends(it)[1])).collect()
}
