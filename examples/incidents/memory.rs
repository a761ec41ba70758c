//! Programs that outgrow a memory limit, or meet at an address space's lock.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use memmap2::{Advice, MmapMut};

use super::repeat;

const DATA_BYTES: u64 = 128 << 20;
const CHUNK_BYTES: u64 = 64 << 10;
const TABLE_BYTES: u64 = 48 << 20;
const BURST_BYTES: usize = 64 << 20;
const BURST: Duration = Duration::from_millis(500);
const PID_FILE: &str = "mapper.pid";

#[inline(never)]
fn read_chunk(file: &File, buffer: &mut [u8], round: u64) -> io::Result<()> {
    file.read_exact_at(buffer, round * CHUNK_BYTES % DATA_BYTES)
}

/// The file is all holes, which fill the page cache like any data but need no disk.
pub fn rereader() -> io::Result<()> {
    let file =
        File::options().create(true).truncate(true).read(true).write(true).open("dataset")?;
    file.set_len(DATA_BYTES)?;
    let mut buffer = vec![0; CHUNK_BYTES as usize];
    (0..DATA_BYTES / CHUNK_BYTES).try_for_each(|round| read_chunk(&file, &mut buffer, round))?;
    repeat(|round| read_chunk(&file, &mut buffer, round))
}

/// Its table fits in memory, and is on a disk.
pub fn warm_reader() -> io::Result<()> {
    let file = File::options().create(true).truncate(true).read(true).write(true).open("table")?;
    let (mut buffer, chunks) = (vec![1; CHUNK_BYTES as usize], TABLE_BYTES / CHUNK_BYTES);
    (0..chunks).try_for_each(|chunk| file.write_all_at(&buffer, chunk * CHUNK_BYTES))?;
    file.sync_all()?;
    repeat(|round| read_chunk(&file, &mut buffer, round % chunks))
}

#[inline(never)]
fn load_into_memory(bytes: usize) -> io::Result<MmapMut> {
    let mut memory = MmapMut::map_anon(bytes)?;
    memory.chunks_mut(4096).for_each(|page| page[0] = 1);
    Ok(memory)
}

pub fn burster() -> io::Result<()> {
    repeat(|_| {
        sleep(BURST / 4);
        load_into_memory(BURST_BYTES).map(|_held| sleep(2 * BURST))
    })
}

/// It holds more than the burster, so the kernel chooses it. It ends with its input.
pub fn cache_holder() -> io::Result<()> {
    let _cache = load_into_memory(BURST_BYTES + (8 << 20))?;
    super::report();
    io::stdin().read(&mut [0]).map(drop)
}

/// Without its cache, each request takes long.
pub fn supervisor() -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["demo-actor", "cache-holder", "."]).stdin(Stdio::piped());
    let mut cache = command.stdout(Stdio::piped()).spawn()?;
    cache.stdout.as_mut().map(|ready| ready.read(&mut [0])).transpose()?;
    repeat(|_| {
        sleep(if cache.try_wait()?.is_some() { BURST } else { Duration::from_millis(1) });
        Ok(())
    })
}

#[inline(never)]
fn allocate_buffer(_round: u64) -> io::Result<()> {
    MmapMut::map_anon(1 << 20).map(drop)
}

pub fn mapper() -> io::Result<()> {
    let mut heap = MmapMut::map_anon(256 << 20)?;
    heap.advise(Advice::NoHugePage)?;
    heap.chunks_mut(4096).for_each(|page| page[0] = 1);
    fs::write(PID_FILE, std::process::id().to_string())?;
    repeat(allocate_buffer)
}

#[inline(never)]
fn collect_metrics(smaps: &str) -> io::Result<()> {
    fs::read(smaps).map(drop)
}

pub fn smaps_reader() -> io::Result<()> {
    let smaps = format!("/proc/{}/smaps", fs::read_to_string(PID_FILE)?);
    repeat(|_| collect_metrics(&smaps))
}
