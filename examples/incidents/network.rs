//! Programs that use the network stack, each in a network namespace of its own.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{FromRawFd, OwnedFd};

use rustix::mount::{MountFlags, mount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::repeat;

const IFLA_IFNAME: u16 = 3;
const IFLA_LINKINFO: u16 = 18;
const IFLA_INFO_KIND: u16 = 1;

/// A routing netlink socket in a new network namespace.
pub struct Links(OwnedFd);

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

impl Links {
    pub fn in_new_namespace() -> io::Result<Self> {
        // SAFETY: the descriptor table stays shared, which is all that Rust relies on.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        // SAFETY: it takes no pointers.
        match unsafe { libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nobody else has it.
            socket => Ok(Links(unsafe { OwnedFd::from_raw_fd(socket) })),
        }
    }

    fn request(&self, kind: u16, flags: i32, is_up: bool, attributes: &[u8]) -> io::Result<()> {
        let up = libc::IFF_UP as u32;
        let link =
            [&[0; 8][..], &(u32::from(is_up) * up).to_ne_bytes(), &up.to_ne_bytes(), attributes];
        self.send(kind, flags, &link.concat())
    }

    pub fn send(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let length = 16 + body.len() as u32;
        let message =
            [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
        rustix::io::write(&self.0, &message.concat())?;
        let mut answer = [0u8; 512];
        rustix::io::read(&self.0, &mut answer)?;
        match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }

    #[inline(never)]
    pub fn set_loopback(&self, is_up: bool) -> io::Result<()> {
        self.request(libc::RTM_SETLINK, 0, is_up, &attribute(IFLA_IFNAME, b"lo\0"))
    }

    #[inline(never)]
    fn add_and_delete_veth(&self, name: &str) -> io::Result<()> {
        let name = attribute(IFLA_IFNAME, format!("{name}\0").as_bytes());
        let veth = attribute(IFLA_LINKINFO, &attribute(IFLA_INFO_KIND, b"veth"));
        self.request(libc::RTM_NEWLINK, libc::NLM_F_CREATE, false, &[&name[..], &veth].concat())?;
        self.request(libc::RTM_DELLINK, 0, false, &name)
    }
}

pub fn link_toggler() -> io::Result<()> {
    let links = Links::in_new_namespace()?;
    repeat(|round| links.set_loopback(round % 2 == 0))
}

pub fn veth_churner() -> io::Result<()> {
    super::repeat_on(16, |_| {
        let links = Links::in_new_namespace()?;
        Ok(move |_| links.add_and_delete_veth("pod"))
    })
}

#[inline(never)]
fn send_packet(socket: &UdpSocket) -> io::Result<()> {
    socket.send(&[0; 64]).map(drop)
}

/// Floods its own loopback, whose packets are steered to its parent's first CPU, as a network card's
/// queues would. Left alone, a sender does its own softirq work and harms nobody.
pub fn udp_flooder() -> io::Result<()> {
    Links::in_new_namespace()?.set_loopback(true)?;
    mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None)?;
    let parent = rustix::thread::sched_getaffinity(rustix::process::getppid())?;
    let first = (0..rustix::thread::CpuSet::MAX_CPU).find(|&cpu| parent.is_set(cpu)).unwrap_or(0);
    let mask = format!("{:x}{}", 1u32 << (first % 32), ",00000000".repeat(first / 32));
    std::fs::write("/sys/class/net/lo/queues/rx-0/rps_cpus", mask)?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(socket.local_addr()?)?;
    repeat(|_| send_packet(&socket))
}
