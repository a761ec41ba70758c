//! Programs that outgrow a memory limit, or meet at an address space's lock.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Advice, MmapMut};

use super::repeat;

const DATA_BYTES: u64 = 128 << 20;
const CHUNK_BYTES: u64 = 64 << 10;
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
