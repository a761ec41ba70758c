//! Programs that share a network namespace, as pods on the host's network do. It has only a loopback.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::network::{Links, attribute};
use super::{repeat, report};

const NAMESPACE: &str = "network";
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 80);
const BYTES_A_SECOND: u32 = 12_500_000;
const RULES: u32 = 20_000;

/// As `tc qdisc add dev lo root tbf rate 100mbit burst 128k latency 50ms`.
fn shape(links: &Links) -> io::Result<()> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|it| it.to_ne_bytes()));
    let (ethernet, limit) = (u32::from_ne_bytes([0, 1, 0, 0]), BYTES_A_SECOND / 20);
    let parameters = words(&[ethernet, 0, BYTES_A_SECOND, 0, 0, 0, limit, 0, 0]);
    let options = [attribute(1, &parameters), attribute(6, &words(&[128 << 10]))].concat();
    let at_root = words(&[0, 1, 0, u32::MAX, 0]);
    let request =
        [at_root, attribute(libc::TCA_KIND, b"tbf\0"), attribute(libc::TCA_OPTIONS, &options)];
    links.send(libc::RTM_NEWQDISC, libc::NLM_F_CREATE, &request.concat())
}

/// Makes the namespace. It echoes datagrams, and discards what comes over TCP.
pub fn gateway(is_shaped: bool) -> io::Result<()> {
    let links = Links::in_new_namespace()?;
    links.set_loopback(true)?;
    if is_shaped {
        shape(&links)?;
    }
    fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40199")?;
    std::os::unix::fs::symlink(format!("/proc/{}/ns/net", std::process::id()), NAMESPACE)?;
    let (listener, socket) = (TcpListener::bind(SERVER)?, UdpSocket::bind(SERVER)?);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            std::thread::spawn(move || {
                client.write_all(b"!").and_then(|()| io::copy(&mut client, &mut io::sink()))
            });
        }
    });
    repeat(|_| socket.send_to(b"!", socket.recv_from(&mut [0])?.1).map(drop))
}

fn join() -> io::Result<()> {
    Ok(move_into_link_name_space(File::open(NAMESPACE)?.as_fd(), Some(LinkNameSpaceType::Network))?)
}

#[inline(never)]
fn look_up_price(socket: &UdpSocket) -> io::Result<()> {
    socket.send(b"?")?;
    match rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut [0])) {
        Ok(_) | Err(rustix::io::Errno::AGAIN) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// One that echoes its own questions needs no second CPU.
pub fn asker(is_own_server: bool) -> io::Result<()> {
    join()?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(if is_own_server { socket.local_addr()? } else { SERVER.into() })?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    repeat(|_| look_up_price(&socket))
}

#[inline(never)]
fn upload_part(mut server: &TcpStream) -> io::Result<()> {
    server.write_all(&[0; 1 << 16]).map(std::hint::black_box)
}

pub fn bulk_sender() -> io::Result<()> {
    join()?;
    super::repeat_on(4, |_| {
        let server = TcpStream::connect(SERVER)?;
        Ok(move |_| upload_part(&server))
    })
}

#[inline(never)]
fn open_session() -> io::Result<TcpStream> {
    let mut server = TcpStream::connect(SERVER)?;
    server.read_exact(&mut [0]).map(|()| server)
}

/// It resets each connection, so that its own leave no port in TIME_WAIT.
pub fn caller() -> io::Result<()> {
    join()?;
    repeat(|_| {
        for _ in 0..500 {
            std::thread::sleep(Duration::from_millis(2));
            if let Ok(session) = open_session() {
                return Ok(rustix::net::sockopt::set_socket_linger(
                    &session,
                    Some(Duration::ZERO),
                )?);
            }
        }
        Ok(())
    })
}

pub fn port_hoarder() -> io::Result<()> {
    join()?;
    let mut leaked = Vec::new();
    repeat(|_| {
        open_session()
            .map_or_else(|_| std::thread::sleep(Duration::from_millis(20)), |it| leaked.push(it));
        Ok(())
    })
}

/// A rule for each address that it blocks. Then it has nothing more to do.
pub fn rule_loader() -> io::Result<()> {
    join()?;
    let rules: String =
        (0..RULES).map(|it| format!("ip saddr {} drop\n", Ipv4Addr::from(10 << 24 | it))).collect();
    fs::write(
        "rules",
        format!(
            "table ip guard {{\nchain blocked {{\ntype filter hook input priority 0\n{rules}}}\n}}\n"
        ),
    )?;
    let nft = Command::new("nft").args(["-f", "rules"]).status();
    if !nft.is_ok_and(|it| it.success()) {
        return Err(io::Error::other("nft could not load the rules; install nftables"));
    }
    report();
    loop {
        std::thread::park();
    }
}
