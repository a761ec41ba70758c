//! What the readers of all runtimes share. All that they read is untrusted, and bounded.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::profile::{Frame, FrameKind};

pub const MAX_NAME_CHARS: u64 = 512;
/// Of a longer function, the later lines are not known.
pub const MAX_TABLE_BYTES: u64 = 16 << 10;
const MAX_LINE_CHANGES: usize = 1024;

/// `struct interpreter` of `bpf/record.h`, which explains it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FrameLayout {
    pub threads: u64,
    pub next_thread: u16,
    pub native: u16,
    pub thread_id: u16,
    pub context: u16,
    pub frame: u16,
    pub caller: u16,
    pub stride: u16,
    pub code: u16,
    pub position: u16,
    pub frame_bytes: u16,
    pub padding: u32,
}

/// One known build of an interpreter, as one process has it loaded.
pub trait Reader: Send + Sync {
    /// `None` until it has started up.
    fn layout(&self, memory: &Memory) -> Option<FrameLayout>;
    /// `None` for what is no script's function.
    fn code(&self, memory: &Memory, address: u64) -> Option<Code>;
}

pub struct Memory(pub File);

impl Memory {
    pub fn bytes(&self, address: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.min(MAX_TABLE_BYTES) as usize];
        self.0.read_exact_at(&mut bytes, address.checked_add(offset)?).ok().map(|()| bytes)
    }

    /// Once its process has ended, a read gives no bytes and no error.
    pub fn is_alive(&self) -> bool {
        !matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }

    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(address, offset, 8)?.first_chunk()?))
    }

    /// An unsigned one of up to eight bytes.
    pub fn number(&self, address: u64, offset: u64, width: u64) -> Option<u64> {
        Some(
            self.bytes(address, offset, width)?
                .iter()
                .rfold(0, |number, &byte| number << 8 | u64::from(byte)),
        )
    }

    /// As much of that as is mapped.
    pub fn up_to(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length.min(MAX_TABLE_BYTES) as usize];
        let read = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    pub fn pointer(&self, address: u64, offset: u64) -> Option<u64> {
        self.word(address, offset).filter(|&it| it != 0)
    }
}

pub struct Code {
    pub function: Arc<str>,
    pub file: Arc<str>,
    /// What a frame's position is counted from.
    pub start: u64,
    pub lines: Lines,
}

/// Where each run of one line ends, and that line, or zero for none.
#[derive(Debug, Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    pub fn push(&mut self, end: u32, line: Option<i64>) {
        let (line, is_full) =
            (line.and_then(|it| it.try_into().ok()).unwrap_or(0), self.0.len() >= MAX_LINE_CHANGES);
        match self.0.last_mut() {
            _ if is_full => {}
            Some(last) if last.1 == line => last.0 = end,
            _ => self.0.push((end, line)),
        }
    }

    pub fn at(&self, offset: u32) -> Option<u32> {
        self.0
            .get(self.0.partition_point(|&(end, _)| end <= offset))
            .map(|it| it.1)
            .filter(|&line| line > 0)
    }
}

impl Code {
    pub fn frame(&self, position: u64) -> Frame {
        let line = self.lines.at(position.wrapping_sub(self.start) as u32);
        Frame {
            file: Some(self.file.clone()),
            line,
            ..Frame::new(&self.function, FrameKind::Interpreted)
        }
    }
}

pub fn words_in(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it)).collect()
}
