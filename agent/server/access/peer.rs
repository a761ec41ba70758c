//! Asks the kernel who owns the other end of a TCP connection within this network namespace.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

/// The same in every namespace. Naming it also finds a client that is bound to the device.
const LOOPBACK_INTERFACE: u32 = 1;
const ANY_COOKIE: [u8; 8] = [0xff; 8];

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub server: SocketAddr,
    pub client: SocketAddr,
}

impl Connection {
    pub fn of(stream: &tokio::net::TcpStream) -> Option<Self> {
        Some(Connection { server: stream.local_addr().ok()?, client: stream.peer_addr().ok()? })
    }

    /// The user who made the client's socket. It takes one look-up in the kernel's hash table,
    /// however many sockets there are.
    pub fn client_uid(self) -> Result<u32> {
        // An IPv4 connection is filed as such, even where either end is an IPv6 socket.
        let [client, server] = [self.client, self.server].map(|it| it.ip().to_canonical());
        let socket_id = SocketId {
            source_address: client,
            source_port: self.client.port(),
            destination_address: server,
            destination_port: self.server.port(),
            interface_id: LOOPBACK_INTERFACE,
            cookie: ANY_COOKIE,
        };
        let request = InetRequest {
            family: if client.is_ipv4() { AF_INET } else { AF_INET6 },
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states: StateFlags::all(),
            socket_id,
        };
        let found = match ask(request).context("sock_diag failed")? {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(found)) => found.header,
            NetlinkPayload::Error(error) if error.raw_code() != -libc::ENOENT => {
                return Err(error.to_io()).context("sock_diag failed");
            }
            _ => bail!("the client is not on this host, or the kernel lacks tcp_diag"),
        };
        // With no such connection the kernel gives whoever listens on the client's port. A socket
        // that was closed has no inode, and may claim to be root's.
        let is_open = found.socket_id.destination_port == self.server.port() && found.inode != 0;
        ensure!(is_open, "the client has closed its socket");
        Ok(found.uid)
    }
}

fn ask(request: InetRequest) -> Result<NetlinkPayload<SockDiagMessage>> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST;
    let mut message = NetlinkMessage::new(header, SockDiagMessage::InetRequest(request).into());
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = Socket::new(NETLINK_SOCK_DIAG)?;
    // Once it is connected, only the kernel can send to it.
    socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    socket.send(&bytes, 0)?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = Vec::with_capacity(8192);
    socket.recv(&mut answer, libc::MSG_DONTWAIT)?;
    Ok(NetlinkMessage::deserialize(&answer)?.payload)
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    fn connect(listen: &str, host: &str) -> (TcpStream, TcpStream, Connection) {
        let listener = TcpListener::bind((listen, 0)).unwrap();
        let near = TcpStream::connect((host, listener.local_addr().unwrap().port())).unwrap();
        let (far, client) = listener.accept().unwrap();
        let server = far.local_addr().unwrap();
        (near, far, Connection { server, client })
    }

    #[test]
    fn the_owner_is_found_in_every_address_family() {
        let (v4, mapped) = ("127.0.0.1", "::ffff:127.0.0.1");
        let pairs = [(v4, v4), ("::1", "::1"), (v4, mapped), (mapped, v4), (mapped, mapped)];
        for (listen, host) in pairs.into_iter().chain([("127.0.0.2", "127.0.0.2")]) {
            let (near, _far, connection) = connect(listen, host);
            let me = rustix::process::geteuid().as_raw();
            assert_eq!(connection.client_uid().unwrap(), me, "{host} to {listen}");
            near.shutdown(Shutdown::Write).unwrap();
            assert_eq!(connection.client_uid().unwrap(), me, "half closed, {host} to {listen}");
        }
    }

    #[test]
    fn neither_a_closed_socket_nor_a_listener_passes_for_the_client() {
        let (near, _far, connection) = connect("127.0.0.1", "127.0.0.1");
        drop(near);
        // A child that another test forks holds a copy until it execs.
        let is_refused = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            connection.client_uid().is_err()
        };
        assert!((0..100).any(is_refused));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = listener.local_addr().unwrap();
        assert!(Connection { client, ..connection }.client_uid().is_err());
    }
}
