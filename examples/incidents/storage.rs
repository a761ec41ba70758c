//! Programs that meet at a disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use memmap2::MmapMut;

use super::{repeat, repeat_on};

const PAGE_BYTES: u64 = 4096;
const TABLE_PAGES: u64 = 1024;
const CHUNK_BYTES: usize = 1 << 20;

/// With a buffer that is aligned as direct I/O needs it.
fn open_direct(path: &str, buffer_bytes: usize) -> io::Result<(File, MmapMut)> {
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(libc::O_DIRECT);
    Ok((options.open(path)?, MmapMut::map_anon(buffer_bytes)?))
}

#[inline(never)]
fn fetch_row(table: &File, page: &mut [u8], round: u64) -> io::Result<()> {
    table.read_exact_at(page, round * 389 % TABLE_PAGES * PAGE_BYTES)
}

pub fn row_reader() -> io::Result<()> {
    fs::write("table.db", vec![b'x'; (TABLE_PAGES * PAGE_BYTES) as usize])?;
    let (table, mut page) = open_direct("table.db", PAGE_BYTES as usize)?;
    table.sync_all()?;
    repeat(|round| fetch_row(&table, &mut page, round))
}

#[inline(never)]
fn write_chunk(file: &File, chunk: &[u8], position: u64) -> io::Result<()> {
    file.write_all_at(chunk, position * chunk.len() as u64)
}

pub fn direct_writer() -> io::Result<()> {
    repeat_on(8, |thread| {
        let (file, chunk) = open_direct(&format!("dump-{thread}"), CHUNK_BYTES)?;
        Ok(move |round| write_chunk(&file, &chunk, round % 4))
    })
}

/// Keeps 16 MiB dirty.
pub fn cache_writer() -> io::Result<()> {
    let (file, chunk) = (File::create("cache.bin")?, vec![b'x'; CHUNK_BYTES]);
    repeat(|round| write_chunk(&file, &chunk, round % 16))
}

#[inline(never)]
fn save_state(file: &File) -> io::Result<()> {
    file.write_all_at(b"saved", 0)?;
    Ok(rustix::fs::syncfs(file)?)
}

/// Flushes its whole filesystem, as a container's end does.
pub fn syncer() -> io::Result<()> {
    let file = File::create("state")?;
    repeat(|_| save_state(&file))
}
