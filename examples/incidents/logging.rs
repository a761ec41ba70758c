//! A logger that asks for its whole file to leave the page cache after each line, as old glog did.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::num::NonZeroU64;

use memmap2::MmapMut;
use rustix::fs::{Advice, fadvise};

use super::repeat;

const LINE: [u8; 200] = [b'x'; 200];
const ROTATE_AT: u64 = 4 << 20;

struct Log {
    file: File,
    length: u64,
    dropped_up_to: u64,
    /// How much to write between calls.
    interval: u64,
}

impl Log {
    #[inline(never)]
    fn write_line(&mut self) -> io::Result<()> {
        self.file.write_all(&LINE)?;
        self.length += LINE.len() as u64;
        if self.length - self.dropped_up_to >= self.interval {
            fadvise(&self.file, 0, NonZeroU64::new(self.length), Advice::DontNeed)?;
            self.dropped_up_to = self.length;
        }
        if self.length >= ROTATE_AT {
            self.file.set_len(0)?;
            self.file.rewind()?;
            (self.length, self.dropped_up_to) = (0, 0);
        }
        Ok(())
    }
}

pub fn logger(interval: u64) -> io::Result<()> {
    let file = File::create(format!("service-{}.log", std::process::id()))?;
    let mut log = Log { file, length: 0, dropped_up_to: 0, interval };
    repeat(|_| log.write_line())
}

/// Fresh pages wait in their CPU's batch before they join the LRU lists, so a CPU that allocates
/// always has something to drain.
#[inline(never)]
fn answer_query(_round: u64) -> io::Result<()> {
    let mut scratch = MmapMut::map_anon(64 << 10)?;
    scratch.chunks_mut(4096).for_each(|page| page.fill(1));
    std::hint::black_box(&scratch);
    Ok(())
}

pub fn query_server() -> io::Result<()> {
    repeat(answer_query)
}
