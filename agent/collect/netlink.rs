//! The lists that are asked of the current thread's network namespace. One that cannot be had is empty.

use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable,
};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::nftables::{ChainAttribute, ChainMessage, NfTablesMessage};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_packet_route::address::AddressAttribute;
use netlink_packet_route::neighbour::{NeighbourMessage, NeighbourState};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags,
};
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE, NETLINK_SOCK_DIAG};

use crate::profile::Chain;

const MOST_ENTRIES: usize = 1 << 18;

/// An entry of conntrack.
pub struct Connection {
    pub protocol: u8,
    pub client: SocketAddr,
    pub server: SocketAddr,
    /// The client, as the server sees it.
    pub translated: SocketAddr,
}

/// Those that count against the limit.
pub fn neighbours(of_ipv6: bool) -> u64 {
    let mut request = NeighbourMessage::default();
    request.header.family = if of_ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let counts = |it| {
        matches!(it, RouteNetlinkMessage::NewNeighbour(it) if it.header.state != NeighbourState::Permanent).then_some(())
    };
    dump(NETLINK_ROUTE, RouteNetlinkMessage::GetNeighbour(request), MOST_ENTRIES, counts).len()
        as u64
}

pub fn addresses() -> Vec<IpAddr> {
    let local = |message| {
        let RouteNetlinkMessage::NewAddress(found) = message else { return None };
        // On a link with two ends, the other's address comes first.
        found.attributes.into_iter().rev().find_map(|it| match it {
            AddressAttribute::Local(address) | AddressAttribute::Address(address) => Some(address),
            _ => None,
        })
    };
    dump(NETLINK_ROUTE, RouteNetlinkMessage::GetAddress(Default::default()), MOST_ENTRIES, local)
}

pub fn tcp_sockets(states: StateFlags) -> Vec<InetResponseHeader> {
    let of_family =
        |(family, socket_id)| {
            let request = InetRequest {
                family,
                protocol: IPPROTO_TCP,
                extensions: ExtensionFlags::empty(),
                states: states.clone(),
                socket_id,
            };
            dump(NETLINK_SOCK_DIAG, SockDiagMessage::InetRequest(request), MOST_ENTRIES, |it| {
                match it {
                    SockDiagMessage::InetResponse(found) => Some(found.header),
                    _ => None,
                }
            })
        };
    [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())]
        .into_iter()
        .flat_map(of_family)
        .collect()
}

/// These two take `CAP_NET_ADMIN`, and have the kernel load their module.
pub fn connections(most: usize) -> Vec<Connection> {
    dump(NETLINK_NETFILTER, of_all_families(ConntrackMessage::Get(Vec::new())), most, |message| {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = message.inner
        else {
            return None;
        };
        let mut tuples = attributes.iter().filter_map(|it| match it {
            ConntrackAttribute::CtaTupleOrig(tuple) | ConntrackAttribute::CtaTupleReply(tuple) => {
                ends(tuple)
            }
            _ => None,
        });
        let ((protocol, [client, _]), (_, [server, translated])) = (tuples.next()?, tuples.next()?);
        Some(Connection { protocol, client, server, translated })
    })
}

pub fn chains(least_rules: u32) -> Vec<Chain> {
    let request = NfTablesMessage::GetChain(ChainMessage { attributes: Vec::new() });
    dump(NETLINK_NETFILTER, of_all_families(request), MOST_ENTRIES, |message| {
        let NetfilterMessageInner::NfTables(NfTablesMessage::NewChain(chain)) = message.inner
        else {
            return None;
        };
        let family = match message.header.family {
            NetfilterProtoFamily::IPv4 => "ip".into(),
            NetfilterProtoFamily::IPv6 => "ip6".into(),
            other => format!("{other:?}").to_lowercase(),
        };
        let (mut names, mut rules) = (vec![family], 0);
        for attribute in chain.attributes {
            match attribute {
                ChainAttribute::Table(name) | ChainAttribute::Name(name) => names.push(name),
                // Its rules, and the jumps to it.
                ChainAttribute::Use(count) => rules = count,
                _ => {}
            }
        }
        (rules >= least_rules).then(|| Chain { name: names.join(" ").into(), rules })
    })
}

fn of_all_families(request: impl Into<NetfilterMessageInner>) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0), request)
}

/// Its protocol, source and destination.
fn ends(tuple: &[Tuple]) -> Option<(u8, [SocketAddr; 2])> {
    let (mut protocol, mut hosts, mut ports) = (None, [None; 2], [0; 2]);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.iter().for_each(|it| match *it {
                IPTuple::SourceAddress(address) => hosts[0] = Some(address),
                IPTuple::DestinationAddress(address) => hosts[1] = Some(address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|it| match *it {
                ProtoTuple::Protocol(number) => protocol = Some(number.into()),
                ProtoTuple::SourcePort(port) => ports[0] = port,
                ProtoTuple::DestinationPort(port) => ports[1] = port,
                _ => {}
            }),
            _ => {}
        }
    }
    Some((protocol?, [(hosts[0]?, ports[0]).into(), (hosts[1]?, ports[1]).into()]))
}

fn dump<M: NetlinkSerializable + NetlinkDeserializable, T>(
    protocol: isize,
    request: M,
    most: usize,
    pick: impl Fn(M) -> Option<T>,
) -> Vec<T> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    let mut request = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let mut found = Vec::new();
    let mut read_all = || {
        let socket = Socket::new(protocol).ok()?;
        // Once it is connected, only the kernel can send to it.
        socket.connect(&netlink_sys::SocketAddr::new(0, 0)).ok()?;
        socket.send(&bytes, 0).ok()?;
        let mut buffer = Vec::with_capacity(32 << 10);
        while found.len() < most {
            buffer.clear();
            socket.recv(&mut buffer, libc::MSG_DONTWAIT).ok()?;
            let mut rest = &buffer[..];
            while let Some(&length) = rest.first_chunk() {
                // A container chooses some of the names, and one that is not text must not hide the others.
                match NetlinkMessage::<M>::deserialize(rest).map(|it| it.payload) {
                    Ok(NetlinkPayload::InnerMessage(message)) => found.extend(pick(message)),
                    Ok(_) => return None,
                    Err(_) => {}
                }
                rest = rest
                    .get((u32::from_ne_bytes(length) as usize).max(1).next_multiple_of(4)..)
                    .unwrap_or_default();
            }
        }
        Some(())
    };
    read_all();
    found.truncate(most);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_among_the_addresses_and_a_listener_among_the_sockets() {
        assert!(addresses().iter().any(IpAddr::is_loopback));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        assert!(tcp_sockets(StateFlags::LISTEN).iter().any(|it| it.socket_id.source_port == port));
    }
}
