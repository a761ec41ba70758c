//! Files, lines and inlined functions, read by blazesym in a helper process for each file.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use blazesym::symbolize::source::{Elf as ElfSource, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use lru::LruCache;
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::stack::binary::elf::Elf;
use crate::stack::binary::symbol_table::demangle;
use crate::stack::limits::{Limits, MIB};
use crate::stack::priority;
use crate::stack::process::helper::{self, Helper};

const PATIENCE: Duration = Duration::from_secs(4);
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// An answer that comes sooner has parsed nothing new.
const QUICK_ANSWER: Duration = Duration::from_micros(500);
const MAX_INLINE_DEPTH: usize = 64;
const MAX_TEXT_CHARS: usize = 1024;

/// A function, and the position reached in it.
#[derive(Serialize, Deserialize)]
pub struct Position {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

struct Reader {
    socket: BufReader<UnixStream>,
    used: Instant,
    /// Its memory after its last slow answer.
    bytes: u64,
    helper: Helper,
}

impl Reader {
    fn start(elf: &Elf, memory_bytes: usize) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let task: &[&str] = if elf.is_trusted { &["dwarf", "--follow-links"] } else { &["dwarf"] };
        let (input, output) = (elf.file.try_clone()?.into(), OwnedFd::from(theirs).into());
        let helper = Helper::spawn(task, memory_bytes, input, output)?;
        Ok(Reader { socket: BufReader::new(ours), used: Instant::now(), bytes: 0, helper })
    }

    fn ask(&mut self, address: u64) -> Option<Vec<Position>> {
        self.used = Instant::now();
        self.socket.get_ref().write_all(&address.to_ne_bytes()).ok()?;
        // The time that it gets to answer in begins only when it has its usual priority again.
        let idling = self.helper.id().map(|id| priority::idle(Some(id)));
        self.socket.get_ref().set_read_timeout(Some(PATIENCE / 4)).ok()?;
        let _ = self.socket.fill_buf();
        drop(idling);
        self.socket.get_ref().set_read_timeout(Some(PATIENCE)).ok()?;
        let mut line = String::new();
        self.socket.by_ref().take(MIB as u64).read_line(&mut line).ok()?;
        if self.used.elapsed() > QUICK_ANSWER {
            self.bytes = self.helper.private_bytes().unwrap_or(self.bytes);
        }
        serde_json::from_str(&line).ok()
    }
}

pub struct Dwarf {
    limits: Limits,
    readers: LruCache<u64, Reader>,
}

impl Dwarf {
    pub fn new(limits: Limits) -> Self {
        Dwarf { limits, readers: LruCache::unbounded() }
    }

    /// Outermost first. `None` if the file cannot be read within the limits.
    pub fn find(&mut self, id: u64, elf: &Elf, address: u64) -> Option<Vec<Position>> {
        (elf.debug_info()?.size <= self.limits.debug_info_bytes).then_some(())?;
        // The helper maps the sections, which its memory limit does not count.
        (elf.dwarf_bytes <= self.limits.dwarf_reader_bytes as u64).then_some(())?;
        let start = || Reader::start(elf, self.limits.dwarf_reader_bytes).ok();
        let mut reader = self.readers.pop(&id).or_else(start)?;
        if self.readers.len() >= self.limits.dwarf_readers {
            self.readers.pop_lru();
        }
        let positions = reader.ask(address)?;
        self.readers.put(id, reader);
        while self.readers.iter().map(|(_, it)| it.bytes).sum::<u64>()
            > self.limits.dwarf_bytes as u64
        {
            self.readers.pop_lru();
        }
        Some(positions)
    }

    pub fn stop_idle(&mut self) {
        while self.readers.peek_lru().is_some_and(|(_, reader)| reader.used.elapsed() > IDLE_LIMIT)
        {
            self.readers.pop_lru();
        }
    }
}

/// The helper's side: the file is on stdin, and stdout is a socket that brings addresses.
pub fn serve(follow_links: bool) -> Result<()> {
    if !follow_links {
        // A container's file may name any path as its supplement. With one descriptor to spare,
        // blazesym can open the file itself and nothing else.
        let spare = rustix::io::dup(io::stdin())?;
        helper::lower_limit(Resource::Nofile, std::os::fd::AsRawFd::as_raw_fd(&spare) as u64 + 1)?;
    }
    let symbolizer =
        Symbolizer::builder().enable_auto_reload(false).enable_demangling(false).build();
    let source = Source::Elf(ElfSource::new("/proc/self/fd/0"));
    let mut request = [0; 8];
    while rustix::io::read(io::stdout(), &mut request)? == request.len() {
        let address = Input::VirtOffset(u64::from_ne_bytes(request));
        let mut positions = Vec::new();
        if let Some(symbol) = symbolizer.symbolize_single(&source, address)?.into_sym() {
            positions.push(position(&symbol.name, symbol.code_info.as_deref()));
            let inlined = symbol.inlined.iter().take(MAX_INLINE_DEPTH);
            positions.extend(inlined.map(|call| position(&call.name, call.code_info.as_ref())));
        }
        writeln!(io::stdout(), "{}", serde_json::to_string(&positions)?)?;
    }
    Ok(())
}

fn position(symbol: &str, code: Option<&CodeInfo>) -> Position {
    let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect();
    Position {
        function: cut(&demangle(symbol)),
        file: code.map(|code| cut(&code.to_path().to_string_lossy())),
        line: code.and_then(|code| code.line).filter(|&line| line > 0),
    }
}
