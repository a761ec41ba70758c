//! Names the frames of Java and Node as a stack is walked, by reading their processes' memory.

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::hotspot::{Blob, HotSpot, Method};
use super::layout::Memory;
use super::v8::V8;
use super::vm_structs::Structs;
use crate::profile::{Frame, FrameKind};
use crate::stack::binary::symbol_table;
use crate::stack::limits::{Limits, TimeBudget};
use crate::stack::process::address_space::{AddressSpace, Contents};
use crate::stack::process::procfs::LiveProcess;
use crate::stack::process::watchdog::{Overdue, Watchdog};
use crate::stack::unwind::walker::{Live, Site, Step};

const PATIENCE: Duration = Duration::from_millis(500);
/// One that cannot be read may still be starting up. The pauses double from this.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Others take the addresses of code that is freed, and sooner those of functions that move.
const CODE_LIFETIME: Duration = Duration::from_secs(30);
const OBJECT_LIFETIME: Duration = Duration::from_secs(1);
const MAX_PROCESSES: usize = 256;
const MAX_CHAIN: usize = 128;

/// A process, and where its runtime is loaded.
type Instance = (u32, u64);

enum Reader {
    Java(HotSpot),
    Node(V8),
}

pub struct Machine {
    instance: Instance,
    memory: Memory,
    reader: Reader,
}

#[derive(Clone)]
enum Symbols {
    Java([u64; 2]),
    Node(Arc<[(String, u64)]>),
}

#[derive(Clone)]
enum Found {
    Blob(Arc<Blob>),
    Method(Arc<Method>),
    Function(Frame),
}

#[derive(Default)]
struct Known {
    machine: Option<Arc<Machine>>,
    next_try: Option<Instant>,
    tries: u32,
}

pub struct Machines {
    symbols: LruCache<u64, Option<Symbols>>,
    processes: LruCache<Instance, Known>,
    found: LruCache<(Instance, u64), (Instant, Option<Found>)>,
    /// By process.
    overdue: LruCache<u32, Overdue>,
    watchdog: Watchdog,
    budget: TimeBudget,
}

pub fn is_machine(file_name: &str) -> bool {
    ["libjvm.so", "node", "nodejs"].contains(&file_name) || file_name.starts_with("libnode.so")
}

impl Machines {
    pub fn new(limits: Limits) -> Self {
        let most = |it| NonZeroUsize::new(it).unwrap_or(NonZeroUsize::MIN);
        Machines {
            symbols: LruCache::sparse(most(16)),
            processes: LruCache::sparse(most(MAX_PROCESSES)),
            found: LruCache::sparse(most(limits.script_functions)),
            overdue: LruCache::sparse(most(MAX_PROCESSES)),
            watchdog: Watchdog::default(),
            budget: TimeBudget::new(2.0 * limits.indexing_share),
        }
    }

    /// Reading a process waits for its `mmap_lock`, and for any page that it must fetch.
    fn read<T: Send + 'static>(
        &mut self,
        pid: u32,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.overdue.peek(&pid).is_some_and(Overdue::is_running) {
            return None;
        }
        let outcome = self.budget.spend(|| self.watchdog.run(PATIENCE, work))?;
        outcome.map_err(|overdue| self.overdue.put(pid, overdue)).ok()
    }

    pub fn of(&mut self, pid: u32, space: &AddressSpace) -> Option<Arc<Machine>> {
        let mappings = space
            .mappings
            .iter()
            .filter(|it| space.has_generated_code && is_machine(it.key.file_name()));
        let (symbols, base) = mappings.into_iter().find_map(|mapping| {
            let Contents::Binary(binary) = &mapping.contents else { return None };
            let symbols = self.symbols.get_or_insert(binary.id, || {
                match symbol_table::variables(&binary.elf, Structs::SYMBOLS) {
                    [Some(fields), Some(types)] => Some(Symbols::Java([fields, types])),
                    _ => Some(symbol_table::variables_beginning(&binary.elf, V8::PREFIX))
                        .filter(|it| !it.is_empty())
                        .map(|it| Symbols::Node(it.into())),
                }
            });
            // V8 maps its builtins a second time, near the code that it compiles.
            let size = mapping.range.end - mapping.range.start;
            let is_whole = binary.elf.section(".text").is_none_or(|text| size >= text.size / 4);
            Some((
                symbols.clone().filter(|_| is_whole)?,
                binary.elf.load_bias(mapping.range.start, mapping.offset)?,
            ))
        })?;
        let (instance, now) = ((pid, base), Instant::now());
        let known = self.processes.get_or_insert_mut(instance, Known::default);
        if known.machine.is_some() || known.next_try > Some(now) {
            return known.machine.clone();
        }
        (known.next_try, known.tries) =
            (Some(now + FIRST_PAUSE * (1 << known.tries.min(12))), known.tries + 1);
        let machine = self.read(pid, move || {
            let memory = Memory(LiveProcess::find(pid)?.memory()?);
            let reader = match symbols {
                Symbols::Java(tables) => {
                    Reader::Java(HotSpot::find(&memory, tables.map(|it| it.wrapping_add(base)))?)
                }
                Symbols::Node(symbols) => Reader::Node(V8::find(&memory, &symbols, base)?),
            };
            Some(Arc::new(Machine { instance, memory, reader }))
        })?;
        self.processes.get_or_insert_mut(instance, Known::default).machine.clone_from(&machine);
        machine
    }

    fn look_up(
        &mut self,
        machine: &Arc<Machine>,
        (address, lifetime): (u64, Duration),
        find: fn(&Machine, u64) -> Option<Found>,
    ) -> Option<Found> {
        let key = (machine.instance, address);
        // What was not there may be compiled a moment later.
        let is_fresh = |(read, found): &&(Instant, Option<Found>)| {
            read.elapsed() < found.as_ref().map_or(OBJECT_LIFETIME, |_| lifetime)
        };
        if let Some((_, found)) = self.found.get(&key).filter(is_fresh) {
            return found.clone();
        }
        let own = machine.clone();
        let (found, is_alive) =
            self.read(key.0.0, move || (find(&own, address), own.memory.is_alive()))?;
        if !is_alive {
            // Another may come to have its PID.
            self.processes.pop(&machine.instance);
            return self.found.peek(&key)?.1.clone();
        }
        self.found.put(key, (Instant::now(), found.clone()));
        found
    }

    /// What the machine knows better than `native`, which is the site by files and perf maps.
    pub fn site(
        &mut self,
        machine: &Arc<Machine>,
        address: u64,
        live: Option<Live>,
        native: Option<&Site>,
    ) -> Option<Rc<Site>> {
        let site = |frames, step| {
            Some(Rc::new(Site { frames, address: 1, step, is_root: false, hint: None }))
        };
        match &machine.reader {
            Reader::Java(java) if java.holds(address) => {
                let Found::Blob(blob) =
                    self.look_up(machine, (address, CODE_LIFETIME), Machine::blob)?
                else {
                    return None;
                };
                let frames = match &*blob {
                    Blob::Code { frames, .. } => frames.clone(),
                    Blob::Interpreter => {
                        let named =
                            live.and_then(|it| java.interpreted(it)).and_then(|(method, place)| {
                                let Found::Method(method) = self.look_up(
                                    machine,
                                    (method, CODE_LIFETIME),
                                    Machine::method,
                                )?
                                else {
                                    return None;
                                };
                                Some(method.frame(place))
                            });
                        vec![named.unwrap_or_else(|| Frame::new("Interpreter", FrameKind::Jit))]
                    }
                };
                site(frames, java.step(&blob, live))
            }
            Reader::Java(_) => None,
            Reader::Node(v8) => {
                let code =
                    native.filter(|it| matches!(it.step, Step::FramePointer))?.frames.first()?;
                let function = live.and_then(|it| v8.function_in(it));
                let found = function
                    .and_then(|it| self.look_up(machine, (it, OBJECT_LIFETIME), Machine::function));
                let is_compiled = code.kind == FrameKind::Jit;
                let Some(Found::Function(frame)) = found else {
                    // No perf map is needed, so the hint would mislead.
                    return is_compiled.then(|| site(vec![code.clone()], Step::FramePointer))?;
                };
                // A builtin with no frame of its own runs on that of the function which called it.
                let is_the_function =
                    is_compiled || !code.named || code.name.contains("InterpreterEntry");
                site(
                    [frame].into_iter().chain((!is_the_function).then(|| code.clone())).collect(),
                    Step::FramePointer,
                )
            }
        }
    }

    /// The return addresses along frame pointers as they are now, for a stack that was not copied.
    pub fn chain(&mut self, pid: u32, mut fp: u64) -> Vec<u64> {
        let follow = move || {
            let memory = Memory(LiveProcess::find(pid)?.memory()?);
            let next = || {
                let caller = memory.pointer(fp, 8)?;
                fp = memory.word(fp, 0).filter(|&it| it > fp).unwrap_or(0);
                Some(caller)
            };
            Some(std::iter::from_fn(next).take(MAX_CHAIN).collect())
        };
        self.read(pid, follow).flatten().unwrap_or_default()
    }
}

impl Machine {
    fn blob(&self, address: u64) -> Option<Found> {
        let Reader::Java(java) = &self.reader else { return None };
        Some(Found::Blob(java.blob(&self.memory, address)?.into()))
    }

    fn method(&self, address: u64) -> Option<Found> {
        let Reader::Java(java) = &self.reader else { return None };
        Some(Found::Method(java.method(&self.memory, address)?.into()))
    }

    fn function(&self, address: u64) -> Option<Found> {
        let Reader::Node(v8) = &self.reader else { return None };
        v8.frame(&self.memory, address).map(Found::Function)
    }
}
