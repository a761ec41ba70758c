//! The three lists that a census asks of the current thread's network namespace. One that cannot be
//! had is empty.

use std::fs::File;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::os::fd::FromRawFd;

const HEADER_BYTES: usize = 16;
const GET_CONNECTIONS: u16 = 0x101;
const ORIGINAL_TUPLE: u16 = 1;
const REPLY_TUPLE: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub address: IpAddr,
    pub port: u16,
}

/// Those that count against the limit.
pub fn neighbours(of_ipv6: bool) -> u64 {
    let mut request = [0; 12];
    request[0] = if of_ipv6 { libc::AF_INET6 } else { libc::AF_INET } as u8;
    let counts = |body: &[u8]| {
        (u16::from_ne_bytes(*body.get(8..)?.first_chunk()?) & libc::NUD_PERMANENT == 0)
            .then_some(())
    };
    dump(libc::NETLINK_ROUTE, libc::RTM_GETNEIGH, &request, 1 << 20, counts).len() as u64
}

pub fn addresses() -> Vec<IpAddr> {
    let local = |body: &[u8]| {
        address(
            [libc::IFA_LOCAL, libc::IFA_ADDRESS]
                .into_iter()
                .find_map(|it| attribute(body.get(8..)?, it))?,
        )
    };
    dump(libc::NETLINK_ROUTE, libc::RTM_GETADDR, &[0; 8], 1 << 16, local)
}

/// Each one's protocol, client and server. It takes `CAP_NET_ADMIN`.
pub fn connections(most: usize) -> Vec<(u8, [End; 2])> {
    dump(libc::NETLINK_NETFILTER, GET_CONNECTIONS, &[0; 4], most, connection)
}

fn connection(body: &[u8]) -> Option<(u8, [End; 2])> {
    let source = |direction| {
        let tuple = attribute(body.get(4..)?, direction)?;
        let (hosts, transport) = (attribute(tuple, 1)?, attribute(tuple, 2)?);
        let port =
            attribute(transport, 2).and_then(|it| it.try_into().ok()).map_or(0, u16::from_be_bytes);
        let address = address(attribute(hosts, 1).or(attribute(hosts, 3))?)?;
        Some((*attribute(transport, 1)?.first()?, End { address, port }))
    };
    let ((protocol, client), (_, server)) = (source(ORIGINAL_TUPLE)?, source(REPLY_TUPLE)?);
    Some((protocol, [client, server]))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

fn attribute(mut list: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [length, kind] = bytemuck::pod_read_unaligned::<[u16; 2]>(list.get(..4)?);
        let value = list.get(4..length.into())?;
        if kind & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        list = list.get(usize::from(length).next_multiple_of(4)..)?;
    }
}

fn dump<T>(
    protocol: i32,
    kind: u16,
    request: &[u8],
    most: usize,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Vec<T> {
    let mut found = Vec::new();
    let mut read_all = || {
        // SAFETY: it takes no pointers.
        let descriptor = unsafe {
            libc::socket(libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_CLOEXEC, protocol)
        };
        // SAFETY: the descriptor is new, and nobody else has it.
        let mut socket = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
        let (length, flags) = (
            (HEADER_BYTES + request.len()) as u32,
            (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16,
        );
        socket
            .write_all(
                &[
                    &length.to_ne_bytes()[..],
                    &kind.to_ne_bytes(),
                    &flags.to_ne_bytes(),
                    &[0; 8],
                    request,
                ]
                .concat(),
            )
            .ok()?;
        let mut buffer = vec![0; 32 << 10];
        while found.len() < most {
            let received = socket.read(&mut buffer).ok()?;
            let mut rest = &buffer[..received];
            while let Some(&[a, b, c, d, low, high]) = rest.first_chunk() {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                // The end of the list, or an error.
                (i32::from(u16::from_ne_bytes([low, high])) >= libc::NLMSG_MIN_TYPE)
                    .then_some(())?;
                found.extend(parse(rest.get(HEADER_BYTES..length)?));
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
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
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    fn packed(kind: u16, value: &[u8]) -> Vec<u8> {
        let mut bytes =
            [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_connection_is_read_back_and_noise_is_harmless(address: [u8; 16], port: u16, noise: Vec<u8>) {
            let transport = [packed(1, &[17]), packed(2, &port.to_be_bytes())].concat();
            let tuple = [packed(0x8001, &packed(3, &address)), packed(0x8002, &transport)].concat();
            let body = [vec![0; 4], packed(9, &noise), packed(0x8001, &tuple), packed(0x8002, &tuple)].concat();
            prop_assert_eq!(connection(&body), Some((17, [End { address: address.into(), port }; 2])));
            prop_assert_eq!(connection(&noise), None);
        }
    }

    #[test]
    fn loopback_is_among_the_addresses() {
        assert!(addresses().iter().any(IpAddr::is_loopback));
    }
}
