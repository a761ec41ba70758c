//! A server with one thread, as Redis has, and its clients.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use super::repeat;

const SOCKET: &str = "store.socket";
const GET: u8 = b'g';
const SCAN: u8 = b's';
const KEYS: u64 = 20_000_000;

#[inline(never)]
fn scan_all_keys() {
    (0..KEYS).for_each(|key| _ = black_box(key));
}

fn answer(mut client: &UnixStream) -> io::Result<()> {
    let mut command = [0];
    client.read_exact(&mut command)?;
    if command == [SCAN] {
        scan_all_keys();
    }
    client.write_all(&command)
}

pub fn store() -> io::Result<()> {
    let (listener, mut clients) = (UnixListener::bind(SOCKET)?, Vec::new());
    repeat(|_| {
        let mut watched = Vec::from_iter(clients.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        watched.push(PollFd::new(&listener, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let mut ready =
            Vec::from_iter(watched.iter().map(|it| !it.revents().is_empty())).into_iter();
        clients.retain(|it| ready.next() != Some(true) || answer(it).is_ok());
        if ready.next() == Some(true) {
            clients.push(listener.accept()?.0);
        }
        Ok(())
    })
}

#[inline(always)]
fn ask(mut store: &UnixStream, command: u8) -> io::Result<()> {
    store.write_all(&[command])?;
    store.read_exact(&mut [0])
}

#[inline(never)]
fn load_basket(store: &UnixStream) -> io::Result<()> {
    ask(store, GET).map(|()| std::thread::sleep(Duration::from_micros(500)))
}

#[inline(never)]
fn build_report(store: &UnixStream) -> io::Result<()> {
    ask(store, SCAN).map(black_box)
}

pub fn shopper() -> io::Result<()> {
    let store = UnixStream::connect(SOCKET)?;
    repeat(|_| load_basket(&store))
}

pub fn reporter() -> io::Result<()> {
    let store = UnixStream::connect(SOCKET)?;
    repeat(|_| build_report(&store))
}
