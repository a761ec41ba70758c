//! Tells the kernel side where each interpreter keeps its frames, and names those that it sends.

use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::language::Language;
use super::layout::{Code, FrameLayout, Memory, Reader, words_in};
use super::python::Python;
use super::ruby::Ruby;
use crate::profile::{Frame, FrameKind};
use crate::stack::batch::Draft;
use crate::stack::binary::executable::Binary;
use crate::stack::binary::symbol_table;
use crate::stack::limits::Limits;
use crate::stack::perf::record::Sample;
use crate::stack::process::address_space::{AddressSpace, Contents};
use crate::stack::process::procfs::LiveProcess;
use crate::stack::process::watchdog::{Overdue, Watchdog};

const PATIENCE: Duration = Duration::from_millis(500);
/// A process whose stacks have no frames may not have started up, or have run another program. It is
/// looked into again at pauses that double from this.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_DOUBLINGS: u32 = 12;
/// That many stacks in the evaluator with no frames mean that the layout is not what it was taken for.
const MAX_MISSES: u32 = 200;
/// Functions are freed, and others take their addresses.
const CODE_LIFETIME: Duration = Duration::from_secs(10);
/// As in `bpf/record.h`.
const MAX_FRAMES: usize = 128;
const KNOWN_BINARIES: usize = 64;

type Teach = Box<dyn Fn(BorrowedFd, &FrameLayout) -> bool + Send>;

/// The kernel side.
pub struct ScriptWalker {
    /// Takes a pidfd.
    pub teach: Teach,
    /// Where a tag has the number of its frames, which they follow.
    pub depth_in_tag: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// It may be a build of an interpreter that has to be polled.
    Unknown,
}

/// A process, and the id and the address of its interpreter.
type Instance = (u32, u64, u64);

#[derive(Clone, Copy)]
enum Symbols {
    Python([Option<u64>; 3]),
    Ruby([Option<u64>; 2]),
}

#[derive(Default)]
struct Known {
    reader: Option<Arc<dyn Reader>>,
    tried: Option<Instant>,
    tries: u32,
    misses: u32,
    overdue: Overdue,
}

pub struct Scripts {
    walker: Option<ScriptWalker>,
    /// Met before the kernel side was there.
    early: Vec<(u32, Arc<AddressSpace>)>,
    symbols: LruCache<u64, Option<Symbols>>,
    processes: LruCache<Instance, Known>,
    codes: LruCache<(Instance, u64), (Instant, Option<Code>)>,
    watchdog: Watchdog,
}

struct Loaded {
    instance: Instance,
    language: Language,
    binary: Arc<Binary>,
    symbols: Symbols,
}

impl Scripts {
    pub fn new(limits: Limits) -> Self {
        fn cache<K: std::hash::Hash + Eq, V>(most: usize) -> LruCache<K, V> {
            LruCache::sparse(NonZeroUsize::new(most).unwrap_or(NonZeroUsize::MIN))
        }
        let (walker, early, watchdog) = Default::default();
        Scripts {
            walker,
            early,
            watchdog,
            symbols: cache(KNOWN_BINARIES),
            processes: cache(limits.processes),
            codes: cache(limits.script_functions),
        }
    }

    pub fn start(&mut self, walker: ScriptWalker) {
        self.walker = Some(walker);
        std::mem::take(&mut self.early).into_iter().for_each(|(pid, space)| self.meet(pid, space));
    }

    pub fn meet(&mut self, pid: u32, space: Arc<AddressSpace>) {
        match self.interpreter_in(pid, &space) {
            Some(_) if self.walker.is_none() => self.early.push((pid, space)),
            Some(loaded) => self.teach(&loaded),
            None => {}
        }
    }

    pub fn add_frames(
        &mut self,
        sample: &Sample,
        space: &AddressSpace,
        draft: &mut Draft,
    ) -> Outcome {
        let Some(loaded) = self.interpreter_in(sample.pid, space) else { return Outcome::Unknown };
        let (walked, place) = (self.walked_in(&sample.tag), loaded.language.place_in(draft));
        let known = self.processes.get_or_insert_mut(loaded.instance, Known::default);
        known.misses =
            if walked.is_empty() { known.misses.saturating_add(place.is_some().into()) } else { 0 };
        if !walked.is_empty() {
            known.tries = 0;
        }
        let is_due = known
            .tried
            .is_none_or(|it| it.elapsed() > FIRST_PAUSE * (1 << known.tries.min(MAX_DOUBLINGS)));
        let is_hopeless = known.misses > MAX_MISSES;
        if (known.misses > 0 || known.reader.is_none()) && is_due {
            self.teach(&loaded);
        }
        let reader = self.processes.peek(&loaded.instance).and_then(|it| it.reader.clone());
        match self.name(loaded.instance, reader.clone(), &walked) {
            Some(frames) => _ = draft.user.splice(place.unwrap_or(0)..place.unwrap_or(0), frames),
            None => draft
                .hints
                .push("a script's frames could not be named: its process was gone or stuck".into()),
        }
        if reader.is_none() || is_hopeless { Outcome::Unknown } else { Outcome::Done }
    }

    /// The code and the position of each, innermost first.
    fn walked_in(&self, tag: &[u8]) -> Vec<[u64; 2]> {
        let bytes =
            self.walker.as_ref().and_then(|it| tag.get(it.depth_in_tag..)).unwrap_or_default();
        let words = words_in(bytes);
        words
            .split_first()
            .map(|(&depth, rest)| rest.as_chunks().0.iter().take(depth as usize).copied().collect())
            .unwrap_or_default()
    }

    fn interpreter_in(&mut self, pid: u32, space: &AddressSpace) -> Option<Loaded> {
        space.mappings.iter().find_map(|mapping| {
            let (language, Contents::Binary(binary)) =
                (Language::of_module(mapping.key.file_name())?, &mapping.contents)
            else {
                return None;
            };
            let symbols = (*self.symbols.get_or_insert(binary.id, || match language {
                Language::Python => Some(symbol_table::variables(&binary.elf, Python::SYMBOLS))
                    .filter(|it| it[0].is_some())
                    .map(Symbols::Python),
                Language::Ruby => Some(symbol_table::variables(&binary.elf, Ruby::SYMBOLS))
                    .filter(|it| it[0].is_some())
                    .map(Symbols::Ruby),
            }))?;
            let base = binary.elf.load_bias(mapping.range.start, mapping.offset)?;
            Some(Loaded {
                instance: (pid, binary.id, base),
                language,
                binary: binary.clone(),
                symbols,
            })
        })
    }

    /// Reading a process waits for its `mmap_lock`, and for any page that it must fetch.
    fn read<T: Send + 'static>(
        &mut self,
        instance: Instance,
        work: impl FnOnce(&Memory) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let known = self.processes.get_or_insert_mut(instance, Known::default);
        if known.overdue.is_running() {
            return None;
        }
        let work = move || work(&Memory(LiveProcess::find(instance.0)?.memory()?));
        self.watchdog.run(PATIENCE, work).map_err(|overdue| known.overdue = overdue).ok()?
    }

    fn teach(&mut self, Loaded { instance, binary, symbols, .. }: &Loaded) {
        let ((pid, _, base), symbols, name) = (*instance, *symbols, binary.name.clone());
        let bss = binary.elf.section(".bss").unwrap_or_default();
        let bss =
            bss.address.wrapping_add(base)..bss.address.wrapping_add(base).saturating_add(bss.size);
        let handle =
            Pid::from_raw(pid as i32).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let found = self.read(*instance, move |memory| {
            let place = |address: Option<u64>| Some(address?.wrapping_add(base));
            let reader: Arc<dyn Reader> = match symbols {
                Symbols::Python(it) => Arc::new(Python::find(memory, &name, it.map(place))?),
                Symbols::Ruby(it) => Arc::new(Ruby::find(memory, it.map(place), bss)?),
            };
            Some((reader.layout(memory), reader))
        });
        let known = self.processes.get_or_insert_mut(*instance, Known::default);
        (known.tried, known.tries) = (Some(Instant::now()), known.tries.saturating_add(1));
        if let (Some((layout, reader)), Some(handle), Some(walker)) = (found, handle, &self.walker)
            && layout.is_none_or(|layout| (walker.teach)(handle.as_fd(), &layout))
        {
            known.reader = Some(reader);
        }
    }

    /// Root first. `None` where some could not be read, since the rest would blame a caller.
    fn name(
        &mut self,
        instance: Instance,
        reader: Option<Arc<dyn Reader>>,
        walked: &[[u64; 2]],
    ) -> Option<Vec<Frame>> {
        let mut wanted: Vec<u64> = walked.iter().map(|&[code, _]| code).collect();
        wanted.retain(|&code| {
            self.codes.get(&(instance, code)).is_none_or(|(read, _)| read.elapsed() > CODE_LIFETIME)
        });
        wanted.sort_unstable();
        wanted.dedup();
        if let Some(reader) = reader.filter(|_| !wanted.is_empty()) {
            let read = self.read(instance, move |memory| {
                let codes: Vec<_> = wanted
                    .into_iter()
                    .map(|address| (address, reader.code(memory, address)))
                    .collect();
                // It may have ended meanwhile.
                memory.is_alive().then_some(codes)
            });
            for (address, code) in read.into_iter().flatten() {
                self.codes.put((instance, address), (Instant::now(), code));
            }
        }
        let mut frames = Vec::from_iter(
            (walked.len() == MAX_FRAMES).then(|| Frame::new("[outer frames]", FrameKind::Marker)),
        );
        for &[code, position] in walked.iter().rev() {
            frames.extend(
                self.codes.peek(&(instance, code))?.1.as_ref().map(|it| it.frame(position)),
            );
        }
        Some(frames)
    }
}
