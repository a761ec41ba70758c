//! Turns a user address into frames and a way to the caller, and remembers the answer.

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::debuginfod::Debuginfod;
use super::dwarf::Dwarf;
use super::tables::Tables;
use crate::profile::{Frame, FrameKind};
use crate::stack::binary::executable::Binary;
use crate::stack::limits::{Limits, TimeBudget};
use crate::stack::process::address_space::{AddressSpace, Contents, Mapping};
use crate::stack::process::perf_map::PerfMaps;
use crate::stack::unwind::walker::{Site, Step};

/// The start-up code of a program or of the dynamic loader fits in this much.
const ENTRY_CODE_BYTES: u64 = 64;

/// Where threads begin, in code that has no unwind table to say so.
const ROOT_FUNCTIONS: [&str; 12] = [
    "_start",
    "__clone",
    "clone",
    "clone3",
    "start_thread",
    "__libc_start_main",
    "__libc_start_call_main",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
    "runtime.morestack",
];

impl Site {
    fn without_tables(frame: Frame, hint: Option<String>) -> Rc<Site> {
        let (frames, hint) = (vec![frame], hint.map(Arc::from));
        Rc::new(Site { frames, address: 1, step: Step::FramePointer, is_root: false, hint })
    }
}

pub struct Sites {
    limits: Limits,
    /// By binary, whether it had its debug file yet, and address.
    known: LruCache<(u64, bool, u64), Rc<Site>, FxBuildHasher>,
    tables: LruCache<u64, Rc<Tables>>,
    table_bytes: usize,
    indexing: TimeBudget,
    dwarf: Dwarf,
    reading_dwarf: TimeBudget,
    debuginfod: Option<Debuginfod>,
    perf_maps: PerfMaps,
}

impl Sites {
    pub fn new(limits: Limits) -> Self {
        let capacity = NonZeroUsize::new(limits.sites).unwrap_or(NonZeroUsize::MIN);
        Sites {
            limits,
            known: LruCache::with_hasher(capacity, FxBuildHasher),
            tables: LruCache::unbounded(),
            table_bytes: 0,
            indexing: TimeBudget::new(limits.indexing_share),
            dwarf: Dwarf::new(limits),
            reading_dwarf: TimeBudget::new(limits.indexing_share / 2.0),
            debuginfod: Debuginfod::from_environment(limits.download_wait),
            perf_maps: PerfMaps::new(limits.jit_symbols),
        }
    }

    /// `None` where there is no code at this address.
    pub fn at(&mut self, space: &AddressSpace, address: u64) -> Option<Rc<Site>> {
        let Some(mapping) = space.find(address) else {
            return space.has_generated_code.then(|| self.generated(space, address));
        };
        let name = mapping.key.file_name();
        let hint = match &mapping.contents {
            Contents::Binary(binary) => return self.in_binary(binary, mapping, address),
            Contents::Foreign if space.perf_map.is_some() => {
                return Some(self.generated(space, address));
            }
            Contents::Foreign => format!("{name} is not a 64-bit ELF file, so it has no names"),
            Contents::Unreachable | Contents::NotOpened => format!(
                "{name} could not be opened: its process was gone or stuck, or kprof lacks \
                 CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH or CAP_CHECKPOINT_RESTORE"
            ),
        };
        let frame = unnamed(name.into(), None, mapping.file_offset(address));
        Some(Site::without_tables(frame, Some(hint)))
    }

    fn generated(&mut self, space: &AddressSpace, address: u64) -> Rc<Site> {
        match space.perf_map.as_ref().and_then(|file| self.perf_maps.find(file, address)) {
            Some(name) => Site::without_tables(Frame::new(&name, FrameKind::Jit), None),
            None => {
                let frame =
                    Frame { named: false, ..Frame::new("[generated code]", FrameKind::Jit) };
                let hint = "kprof cannot read this runtime, so its code needs a perf map: run node with \
                    --perf-basic-prof, or java with -XX:+PreserveFramePointer and \
                    `jcmd PID Compiler.perfmap`";
                Site::without_tables(frame, Some(hint.into()))
            }
        }
    }

    fn in_binary(&mut self, binary: &Arc<Binary>, mapping: &Mapping, at: u64) -> Option<Rc<Site>> {
        let address = binary.elf.address_of(mapping.file_offset(at))?;
        if let Some(site) = self.known.get(&(binary.id, binary.debug.get().is_some(), address)) {
            return Some(site.clone());
        }
        let Some(tables) = self.tables_of(binary) else {
            let frame = unnamed(binary.name.clone(), binary.build_id.clone(), address);
            let hint = "more binaries ran than kprof may index; record fewer workloads at once";
            return Some(Site::without_tables(frame, Some(hint.into())));
        };
        let site = Rc::new(self.describe(binary, &tables, address));
        self.known.put((binary.id, tables.has_debug_file, address), site.clone());
        Some(site)
    }

    fn tables_of(&mut self, binary: &Arc<Binary>) -> Option<Rc<Tables>> {
        let is_current =
            |tables: &&Rc<Tables>| tables.has_debug_file == binary.debug.get().is_some();
        if let Some(tables) = self.tables.get(&binary.id).filter(is_current) {
            return Some(tables.clone());
        }
        let is_stripped = binary.elf.symtab.is_none() && binary.debug.get().is_none();
        if let Some(debuginfod) = self.debuginfod.as_mut().filter(|_| is_stripped) {
            debuginfod.fetch(binary);
        }
        // More binaries than the cache holds would otherwise be indexed over and over.
        let limit = self.limits.section_bytes;
        let tables = Rc::new(self.indexing.spend(|| {
            let _idling = crate::stack::priority::idle(None);
            Tables::index(binary, limit)
        })?);
        self.table_bytes += tables.bytes;
        self.table_bytes -= self.tables.put(binary.id, tables.clone()).map_or(0, |old| old.bytes);
        while self.table_bytes > self.limits.table_bytes && self.tables.len() > 1 {
            self.table_bytes -= self.tables.pop_lru().map_or(0, |(_, old)| old.bytes);
        }
        Some(tables)
    }

    fn describe(&mut self, binary: &Arc<Binary>, tables: &Tables, address: u64) -> Site {
        let file = &binary.elf.file;
        let go = tables.go.as_ref().and_then(|table| table.find(file, address));
        let (start, step) = tables.call_frames.find(file, address).unwrap_or_else(|| {
            // glibc's clone ends its tables one instruction earlier, at the system call.
            let before = address.saturating_sub(if cfg!(target_arch = "x86_64") { 3 } else { 5 });
            if let Some((start, _)) = tables.call_frames.find(file, before).filter(|_| go.is_none())
            {
                return (start, Step::Frameless);
            }
            let step = match go.as_ref().and_then(|function| function.frame_bytes) {
                // Assembly routines use the frame pointer's register for their own ends.
                Some(bytes) if cfg!(target_arch = "x86_64") => Step::Sized(u64::from(bytes) + 8),
                Some(0) => Step::Frameless,
                _ => Step::FramePointer,
            };
            (address, step)
        });
        // Naming it after the function's start keeps all of its samples together.
        let mut frame = unnamed(binary.name.clone(), binary.build_id.clone(), start);
        if let Some(function) = go {
            (frame.name, frame.named) = (function.name.into(), true);
            (frame.file, frame.line) = (function.file.map(Arc::from), function.line);
        } else if let Some(name) = tables.symbol(binary, address) {
            (frame.name, frame.named) = (name.into(), true);
        }
        let mut frames = vec![frame];
        let has_lines = self.add_dwarf(binary, tables, address, &mut frames).is_some();
        let name = &binary.name;
        let hint = if !frames[0].named && &**name != "[vdso]" {
            Some(format!("{name} is stripped: install its debug symbols, or set DEBUGINFOD_URLS"))
        } else {
            (!has_lines && frames[0].line.is_none()).then(|| {
                format!(
                    "{name} shows no source lines: its DWARF is malformed or over kprof's limits"
                )
            })
        };
        let hint = hint.map(Arc::from);
        let is_root = ROOT_FUNCTIONS.contains(&&*frames[0].name)
            || (address.wrapping_sub(binary.elf.entry) < ENTRY_CODE_BYTES
                && matches!(step, Step::FramePointer | Step::Sized(_)));
        Site { frames, address, step, is_root, hint }
    }

    /// `None` where there is DWARF that cannot be read.
    fn add_dwarf(
        &mut self,
        binary: &Binary,
        tables: &Tables,
        address: u64,
        frames: &mut Vec<Frame>,
    ) -> Option<()> {
        let mut files = binary.debug.get().into_iter().chain([&binary.elf]);
        let Some(elf) = files.find(|elf| elf.debug_info().is_some()) else { return Some(()) };
        if tables.is_dwarf_unreadable.get() {
            return None;
        }
        let positions = self.reading_dwarf.spend(|| self.dwarf.find(binary.id, elf, address))?;
        tables.is_dwarf_unreadable.set(positions.is_none());
        let mut positions = positions?.into_iter();
        let Some(outer) = positions.next() else { return Some(()) };
        let mut function = frames.pop()?;
        if !function.named && !outer.function.is_empty() {
            (function.name, function.named) = (outer.function.into(), true);
        }
        if outer.line.is_some() {
            (function.file, function.line) = (outer.file.map(Arc::from), outer.line);
        }
        frames.push(function.clone());
        frames.extend(positions.filter(|call| !call.function.is_empty()).map(|call| Frame {
            name: call.function.into(),
            file: call.file.map(Arc::from),
            line: call.line,
            named: true,
            inlined: true,
            ..function.clone()
        }));
        Some(())
    }

    pub fn stop_idle_helpers(&mut self) {
        self.dwarf.stop_idle();
    }
}

fn unnamed(module: Arc<str>, build_id: Option<Arc<str>>, offset: u64) -> Frame {
    let frame = Frame::new(&format!("{module}+{offset:#x}"), FrameKind::User);
    Frame { module: Some(module), build_id, named: false, ..frame }
}
