//! The profile file: a header, then one zstd frame that holds the tables of [`wire`].
//!
//! The header is the magic, then four little-endian `u32`: the version, the packed and unpacked
//! lengths, and a CRC-32 of the frame.

mod pack;
#[cfg(test)]
mod tests;
mod unpack;
mod version_1;
mod wire;

use std::borrow::Cow;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};

use super::Profile;
use super::reduce::{self, SizeLimit};
use crate::atomic_file;

const MAGIC: &[u8; 8] = b"\x89KPROF\r\n";
const VERSION: u32 = 2;
const HEADER_BYTES: usize = MAGIC.len() + 16;

/// The most that a profile may hold, packed or unpacked.
const MAX_BYTES: usize = 256 << 20;
/// The most memory that its tables may need, judged from their sizes before any is built.
const MAX_MEMORY: usize = 1 << 30;
const MAX_DEPTH: usize = 2048;
const MAX_NAME_BYTES: usize = 16 << 10;

/// Why some bytes are no usable profile.
#[derive(Debug, PartialEq)]
enum Refusal {
    Empty,
    Foreign(&'static str),
    Newer(u32),
    Truncated,
    Corrupt(&'static str),
    PastLimit(&'static str),
    NoMemory(usize),
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const AGAIN: &str = "copy it again from where it was recorded, or record a new one";
        match self {
            Refusal::Empty => write!(out, "the file is empty; {AGAIN}"),
            Refusal::Foreign(hint) => write!(out, "not a kprof profile; {hint}"),
            Refusal::Newer(version) => write!(
                out,
                "the profile is from a newer kprof (format version {version}, and this one reads \
                 up to {VERSION}); upgrade kprof"
            ),
            Refusal::Truncated => write!(out, "the profile is truncated; {AGAIN}"),
            Refusal::Corrupt(how) => write!(out, "the profile is corrupt ({how}); {AGAIN}"),
            Refusal::PastLimit(limit) => write!(
                out,
                "the profile is too large: the limit is {limit}; record a shorter time or fewer \
                 workloads"
            ),
            Refusal::NoMemory(bytes) => write!(
                out,
                "the profile is too large for the memory at hand: it needs about {}; raise the \
                 memory limit, or read it on another machine",
                crate::text::bytes(*bytes as u64)
            ),
        }
    }
}

impl std::error::Error for Refusal {}

const TOO_MANY_BYTES: Refusal = Refusal::PastLimit("256 MiB, packed or unpacked");

/// Writes what [`decode`] will accept: a profile past the limits loses detail, never totals.
pub fn encode(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let mut current = Cow::Borrowed(profile);
    let mut lines = profile.blame.len() + profile.denials.len() + profile.samples.len();
    loop {
        let body = pack::tables(&current)?;
        let fits = body.len() <= MAX_BYTES / 2
            && wire::Tables::split(&body).is_ok_and(|tables| tables.memory() <= MAX_MEMORY);
        if fits {
            return Ok(out.write_all(&seal(&body)?)?);
        }
        if lines <= 1 {
            bail!(TOO_MANY_BYTES);
        }
        lines /= 2;
        let limit = SizeLimit { lines, ..SizeLimit::NONE };
        current = Cow::Owned(reduce::fit(current.into_owned(), limit));
    }
}

fn seal(body: &[u8]) -> Result<Vec<u8>> {
    let frame = zstd::bulk::compress(body, 3)?;
    let fields = [VERSION, frame.len() as u32, body.len() as u32, checksum(&frame)];
    Ok([MAGIC, fields.map(u32::to_le_bytes).as_flattened(), &frame].concat())
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Every index in the result is valid.
pub fn decode(bytes: &[u8]) -> Result<Profile> {
    let (version, body) = unseal(bytes)?;
    Ok(unpack::profile(&body, version)?)
}

struct Header {
    version: u32,
    packed: usize,
    unpacked: usize,
    checksum: u32,
}

fn header(bytes: &[u8]) -> Result<Header, Refusal> {
    if bytes.is_empty() {
        return Err(Refusal::Empty);
    }
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        return Err(Refusal::Foreign(foreign_hint(bytes)));
    }
    let field = |index: usize| {
        let rest = bytes.get(MAGIC.len() + 4 * index..).unwrap_or_default();
        rest.first_chunk().map(|chunk| u32::from_le_bytes(*chunk)).ok_or(Refusal::Truncated)
    };
    let version = match field(0)? {
        0 => return Err(Refusal::Corrupt("it has no version")),
        known @ 1..=VERSION => known,
        newer => return Err(Refusal::Newer(newer)),
    };
    let header = Header {
        version,
        packed: field(1)? as usize,
        unpacked: field(2)? as usize,
        checksum: field(3)?,
    };
    if header.packed.max(header.unpacked) > MAX_BYTES { Err(TOO_MANY_BYTES) } else { Ok(header) }
}

fn foreign_hint(bytes: &[u8]) -> &'static str {
    match bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start() {
        start if start.starts_with(b"PERFILE") => {
            "it is a perf.data file, which `perf report` reads"
        }
        [0x1f, 0x8b, ..] => {
            "it is gzip data: open a pprof export with `go tool pprof`, or unpack it with gunzip"
        }
        [b'{', ..] => "it looks like a JSON report; give the .kprof file that it was made from",
        [b'<', ..] => "it looks like an HTML or SVG export; open it in a browser",
        _ => "give a file that `kprof record` wrote",
    }
}

/// Its version and its tables.
fn unseal(bytes: &[u8]) -> Result<(u32, Vec<u8>), Refusal> {
    let header = header(bytes)?;
    let frame = &bytes[HEADER_BYTES..];
    if frame.len() < header.packed {
        return Err(Refusal::Truncated);
    }
    if frame.len() > header.packed {
        return Err(Refusal::Corrupt("other data follows its end"));
    }
    if checksum(frame) != header.checksum {
        return Err(Refusal::Corrupt("its checksum does not match"));
    }
    let mut body = Vec::new();
    body.try_reserve_exact(header.unpacked).map_err(|_| Refusal::NoMemory(header.unpacked))?;
    // This stops at the buffer's capacity, however much the frame would give.
    match zstd::bulk::Decompressor::new().and_then(|mut z| z.decompress_to_buffer(frame, &mut body))
    {
        Ok(length) if length == header.unpacked => Ok((header.version, body)),
        _ => Err(Refusal::Corrupt("it does not unpack to its stated size")),
    }
}

pub fn write(profile: &Profile, path: &Path) -> Result<()> {
    atomic_file::write(path, |out| encode(profile, out))
}

pub fn read(path: &Path) -> Result<Profile> {
    let bytes = read_bytes(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("no such file; check the path, or make a profile with `kprof record`")
        }
        ErrorKind::IsADirectory => anyhow!("it is a directory; give a .kprof file"),
        ErrorKind::PermissionDenied => {
            anyhow!("permission denied; make it readable, or run as its owner")
        }
        _ => error.into(),
    });
    let body = bytes.and_then(|bytes| Ok(unseal(&bytes)?));
    body.and_then(|(version, body)| Ok(unpack::profile(&body, version)?))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Reads no further than the header asks, so a huge or endless file is refused at once.
fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut file: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
    if let Ok(header) = header(&bytes) {
        bytes.try_reserve_exact(header.packed + 1)?;
        file.take(header.packed as u64 + 1).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
