//! The stored tables. Each is a [`Heading`] and then its rows, all in postcard encoding.
//!
//! Any change to a row, a table or a list of codes takes a new version.

use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::profile::{self, Basis, FrameKind, Kind, Mode};

/// An index into the `Names` table.
pub type Name = u32;

/// The discriminants are stored.
#[derive(Clone, Copy)]
pub enum Table {
    /// Rows of `&str`.
    Names = 0,
    Summary = 1,
    /// Rows of start and duration.
    Slices = 2,
    Workloads = 3,
    Entries = 4,
    Frames = 5,
    /// Rows of a depth, then that many frame indices.
    Stacks = 6,
    Blame = 7,
    Samples = 8,
    /// Rows of a [`profile::Detail`] in JSON.
    Details = 9,
    /// Rows of a slice, the events, and in JSON a [`profile::Refusal`] with its [`profile::Figures`].
    Denials = 10,
    /// Rows of a [`profile::Episode`] in JSON, and the tables of its evidence.
    Episodes = 11,
    /// Rows of a counter's name, or a tally's and a label.
    Measures = 12,
    /// Rows of a slice, a workload, a measure and a value.
    Counts = 13,
}

const TABLE_COUNT: usize = 14;

pub fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, Refusal> {
    serde_json::from_str(json).map_err(|_| Refusal::Corrupt("a table cannot be parsed"))
}
const MAX_TABLES: usize = 256;

// A value is stored as its position in one of these lists.
pub const KINDS: [Kind; 5] =
    [Kind::Cgroup, Kind::Container, Kind::Pod, Kind::Service, Kind::Machine];
pub const FRAME_KINDS: [FrameKind; 5] =
    [FrameKind::User, FrameKind::Kernel, FrameKind::Jit, FrameKind::Interpreted, FrameKind::Marker];
pub const BASES: [Basis; 2] = [Basis::Inferred, Basis::Measured];
pub const MODES: [Mode; 6] =
    [Mode::Off, Mode::Fentry, Mode::Kprobe, Mode::Tracepoint, Mode::PerfEvent, Mode::Procfs];

pub fn code<T: PartialEq>(list: &[T], value: T) -> u8 {
    list.iter().position(|listed| *listed == value).unwrap_or(0) as u8
}

pub const UNKNOWN_CODE: Refusal = Refusal::Corrupt("it has a code that means nothing");

pub fn value<T: Copy>(list: &[T], code: u8) -> Result<T, Refusal> {
    list.get(usize::from(code)).copied().ok_or(UNKNOWN_CODE)
}

#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub table: u32,
    pub rows: u32,
    pub bytes: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Summary<'a> {
    pub host: &'a str,
    pub kernel: &'a str,
    pub cpus: u32,
    /// Dentries, negative ones, buckets, and whether the last is an estimate.
    pub dentry_table: Option<(u64, u64, u64, bool)>,
    pub cpu_ns: u64,
    pub bpf_ns: Option<u64>,
    pub memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Workload<'a> {
    pub cgroup: &'a str,
    pub name: &'a str,
    pub kind: u8,
    pub selected: bool,
    /// Runtime, container id, pod UID, QoS class, namespace, pod, container and owner.
    pub details: [Option<&'a str>; 8],
}

/// One item of a map or list. `kind` is from [`entry`], and says what the other fields mean.
#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    pub kind: u8,
    pub key: &'a str,
    pub text: Option<&'a str>,
    pub numbers: [u64; 2],
}

pub mod entry {
    /// `text` is the setting.
    pub const FACT: u8 = 0;
    /// The first number is 1 for an estimate.
    pub const MEASURED: u8 = 1;
    /// `text` is the reason, and the first number the mode.
    pub const PROBE: u8 = 2;
    pub const DROPPED: u8 = 3;
    /// Runs, then nanoseconds.
    pub const PROGRAM: u8 = 4;
    // In the rest, the numbers are the value and the workload.
    pub const COUNTER: u8 = 5;
    pub const GAUGE: u8 = 6;
    /// `text` is the label.
    pub const TALLY: u8 = 7;
    pub const STACK_HINT: u8 = 8;
    /// Of the host: the key is a limit's setting, and the numbers are its use and its capacity.
    pub const LEVEL: u8 = 9;
    /// `text` is the probe, and the numbers are the start and the end.
    pub const GAP: u8 = 10;
    /// The same.
    pub const REST: u8 = 11;
    // These two have no fields.
    pub const JUDGED: u8 = 12;
    pub const COUNTS_ARE_ESTIMATES: u8 = 13;
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    pub name: Name,
    pub kind: u8,
    pub module: Option<Name>,
    pub build_id: Option<Name>,
    pub file: Option<Name>,
    pub line: Option<u32>,
    pub named: bool,
    pub inlined: bool,
}

/// After each come its `stall_ns` and `longest_ns`, which version 1 lacks.
#[derive(Serialize, Deserialize)]
pub struct Blame {
    pub slice: u32,
    pub victim: u32,
    pub culprit: Option<u32>,
    pub resource: u8,
    /// An index into `Details`. In version 1, into `Names` too, which has its words.
    pub detail: u32,
    pub basis: u8,
    pub lost_ns: u64,
    pub events: u64,
    pub holder_throttled_ns: u64,
    pub holder_preempted_ns: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub slice: u32,
    pub view: Name,
    pub workload: u32,
    pub peer: Option<u32>,
    pub resource: Option<u8>,
    pub process: Name,
    pub stack: u32,
    pub value: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    pub count: usize,
    bytes: &'a [u8],
}

impl<'a> Rows<'a> {
    pub fn take<T: Deserialize<'a>>(&mut self) -> Result<T, Refusal> {
        let (row, rest) = postcard::take_from_bytes(self.bytes)
            .map_err(|_| Refusal::Corrupt("a table cannot be parsed"))?;
        self.bytes = rest;
        Ok(row)
    }
}

/// The tables of a body, found but not yet parsed.
pub struct Tables<'a>([Rows<'a>; TABLE_COUNT]);

impl<'a> Tables<'a> {
    pub fn split(body: &'a [u8]) -> Result<Self, Refusal> {
        let mut tables = [Rows::default(); TABLE_COUNT];
        let mut rest = Rows { count: 0, bytes: body };
        for _ in 0..MAX_TABLES {
            if rest.bytes.is_empty() {
                return Ok(Tables(tables));
            }
            let heading: Heading = rest.take()?;
            let split = rest.bytes.split_at_checked(heading.bytes as usize);
            let (bytes, after) = split
                .filter(|_| heading.rows <= heading.bytes)
                .ok_or(Refusal::Corrupt("a table is shorter than it claims"))?;
            *tables.get_mut(heading.table as usize).ok_or(UNKNOWN_CODE)? =
                Rows { count: heading.rows as usize, bytes };
            rest.bytes = after;
        }
        Err(Refusal::Corrupt("it has too many tables"))
    }

    pub fn rows(&self, table: Table) -> Rows<'a> {
        self.0[table as usize]
    }

    /// An upper estimate of what the tables take once built, the allocator's overhead included.
    pub fn memory(&self) -> usize {
        let per_row_and_byte = [
            (Table::Names, 56, 1),
            (Table::Summary, 0, 1),
            (Table::Slices, size_of::<profile::Slice>(), 0),
            (Table::Workloads, size_of::<profile::Workload>() + 384, 1),
            // An entry may be the first of its map, and so pay for a whole tree node.
            (Table::Entries, 512, 1),
            (Table::Frames, size_of::<profile::Frame>(), 0),
            (Table::Stacks, 56, 4),
            (Table::Blame, size_of::<profile::Blame>(), 0),
            (Table::Samples, size_of::<profile::Sample>(), 0),
            (Table::Details, size_of::<profile::Detail>() + 32, 1),
            (Table::Denials, 2 * size_of::<profile::Denial>() + 64, 1),
            // Evidence has tables of its own.
            (Table::Episodes, size_of::<profile::Profile>(), 64),
            (Table::Measures, 96, 1),
            (Table::Counts, size_of::<profile::Count>(), 0),
        ];
        let sizes = per_row_and_byte.map(|(table, per_row, per_byte)| {
            self.rows(table).count * per_row + self.rows(table).bytes.len() * per_byte
        });
        sizes.iter().sum()
    }
}
