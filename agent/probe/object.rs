//! Loads the chosen programs into the kernel, and attaches them one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow};
use libbpf_rs::{
    ErrorKind, Link, Map, MapCore, MapFlags, MapType, ObjectBuilder, OpenObject, ProgramMut,
    libbpf_sys as sys,
};
use memmap2::{MmapOptions, MmapRaw};

use super::parts::Parts;
use super::skeleton::{LEGACY_OBJECT, OBJECT, Plain, types};
use super::{catalog, cpus, perf, privileges, tracefs};
use crate::profile::ProgramCost;

/// What the kernel allocates for each task besides our own part, which is rounded up with the first.
const STORAGE_HEADER_BYTES: usize = 128;
const STORAGE_INDEX_BYTES: usize = 256;

/// What the programs must know before the verifier sees them.
#[derive(Clone)]
pub struct Constants {
    pub possible_cpus: u32,
    /// Each has a table of its own. Those that come later share them.
    pub online_cpus: Vec<u32>,
    /// The isolated CPUs, which are left alone.
    pub spared_cpus: BTreeSet<u32>,
    pub table_entries: u32,
    pub stack_growth_shift: u32,
    pub v1_controller: Option<u32>,
    pub prefer_v1: bool,
    pub sees_subtree: bool,
    pub is_legacy: bool,
    /// How many threads have programs verified at once.
    pub loaders: usize,
}

impl Constants {
    /// Of all tables for both epochs, the overflow entries included.
    pub fn ledger_entries(&self) -> u32 {
        2 * self.online_cpus.len() as u32 * (self.table_entries + types::kind::KIND_COUNT.0)
    }

    fn fixed(&self) -> types::fixed {
        let (tables, page_bytes) = (self.online_cpus.len(), rustix::param::page_size() as u32);
        let table_of = |cpu| self.online_cpus.binary_search(&(cpu as u32)).unwrap_or(cpu % tables);
        types::fixed {
            tables: tables as u32,
            table_entries: self.table_entries,
            stack_growth_shift: self.stack_growth_shift,
            page_bytes,
            kernel_stack_bytes: page_bytes.max(16 << 10),
            v1_controller: self.v1_controller.map_or(-1, |index| index as i32),
            prefer_v1: self.prefer_v1.into(),
            sees_subtree: self.sees_subtree.into(),
            table_of_cpu: std::array::from_fn(|cpu| table_of(cpu) as u16),
            is_isolated: std::array::from_fn(|cpu| self.spared_cpus.contains(&(cpu as u32)).into()),
        }
    }
}

pub struct Object {
    parts: Parts,
    control: MmapRaw,
    pub is_legacy: bool,
}

/// libbpf explains itself at length, which helps only those who ask.
fn route_libbpf_messages() {
    let verbose = std::env::var_os("KPROF_LIBBPF_LOG").is_some_and(|it| it != "0");
    let print: libbpf_rs::PrintCallback = |_, message| eprint!("{message}");
    libbpf_rs::set_print(verbose.then_some((libbpf_rs::PrintLevel::Info, print)));
}

fn open(is_legacy: bool) -> Result<OpenObject> {
    route_libbpf_messages();
    let bytes = if is_legacy { LEGACY_OBJECT } else { OBJECT };
    Ok(ObjectBuilder::default().name("kprof")?.open_memory(bytes)?)
}

/// Each program's section, such as `fentry/generic_fadvise`.
pub fn sections() -> Result<BTreeMap<String, String>> {
    let text = |name: &std::ffi::OsStr| name.to_string_lossy().into_owned();
    Ok(open(false)?.progs().map(|it| (text(it.name()), text(it.section()))).collect())
}

fn size_maps(open: &mut OpenObject, constants: &Constants) -> Result<()> {
    for mut map in open.maps_mut() {
        match map.name().to_str() {
            Some("kprof_ledger") => map.set_max_entries(constants.ledger_entries())?,
            Some("kprof_cpus") => map.set_max_entries(constants.possible_cpus)?,
            Some("kprof_callchain") => {
                let depth = privileges::sysctl("kernel.perf_event_max_stack");
                let depth = depth.and_then(|it| it.parse().ok()).unwrap_or(0);
                // An entry has 32 frames. The kernel keeps the limit as it is while perf events use it.
                map.set_max_entries(u32::max(depth, 1024) / 32 + 2)?;
            }
            // Each CPU may keep up to 128 free entries to itself.
            Some("kprof_tasks") if constants.is_legacy => map.set_max_entries(
                (4 * cpus::threads().unwrap_or(0)).max(16_384) + 128 * constants.possible_cpus,
            )?,
            Some(".rodata.fixed") => {
                let place =
                    map.initial_value_mut().filter(|it| it.len() == size_of::<types::fixed>());
                let place = place.context("the object has no constants")?.as_mut_ptr();
                // SAFETY: the place has the structure's size, and is ours to write.
                unsafe { place.cast::<types::fixed>().write_unaligned(constants.fixed()) };
            }
            _ => {}
        }
    }
    Ok(())
}

impl Object {
    pub fn load(programs: &BTreeSet<&str>, constants: &Constants) -> Result<Self> {
        let mut whole = open(constants.is_legacy)?;
        size_maps(&mut whole, constants)?;
        let parts = Parts::load(whole, || open(constants.is_legacy), programs, constants.loaders)?;
        let descriptor = parts.map(".data.control")?.as_fd().as_raw_fd();
        let control = MmapOptions::new().len(size_of::<types::control>()).map_raw(descriptor)?;
        Ok(Object { parts, control, is_legacy: constants.is_legacy })
    }

    pub fn map(&self, name: &str) -> Result<Map<'_>> {
        self.parts.map(name)
    }

    pub fn update_control(&mut self, change: impl FnOnce(&mut types::control)) {
        // SAFETY: the mapping begins with this structure of integers, and `self` is borrowed whole.
        change(unsafe { &mut *self.control.as_mut_ptr().cast() });
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// What the programs have asked for since the last call.
    pub fn take_alarms(&mut self) -> u32 {
        let mut alarms = 0;
        // Writing takes the cache line from every CPU.
        self.update_control(|control| {
            if control.alarms != 0 {
                alarms = std::mem::take(&mut control.alarms);
            }
        });
        alarms
    }

    pub fn program(&self, name: &str) -> Result<ProgramMut<'_>> {
        let found = self.parts.programs().find(|it| it.name() == name);
        found.with_context(|| format!("the program {name} is not loaded"))
    }

    pub fn program_ids(&self) -> BTreeSet<u32> {
        self.parts
            .programs()
            .filter_map(|it| libbpf_rs::Program::id_from_fd(it.as_fd()).ok())
            .collect()
    }

    /// How often the kernel has skipped a program, since it or another was running on that CPU.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |program: ProgramMut| {
            let mut info = sys::bpf_prog_info::default();
            let mut size = size_of_val(&info) as u32;
            // SAFETY: the kernel writes at most `size` bytes, and `info` points to no arrays.
            unsafe {
                sys::bpf_prog_get_info_by_fd(program.as_fd().as_raw_fd(), &mut info, &mut size)
            };
            info.recursion_misses
        };
        self.parts.programs().map(skipped).sum()
    }

    /// By name: what each program has counted of itself in all readings so far.
    pub fn program_costs(&self) -> BTreeMap<String, ProgramCost> {
        let mut costs = BTreeMap::<String, ProgramCost>::new();
        let Ok(map) = self.map("kprof_costs") else { return costs };
        let on_each_cpu =
            |number: u32| map.lookup_percpu(&number.to_ne_bytes(), MapFlags::ANY).ok()?;
        let all = (0..map.max_entries()).filter_map(on_each_cpu).flatten();
        for it in all.filter_map(|it| types::program_cost::from_bytes(&it)).filter(|it| it.runs > 0)
        {
            let name = crate::text::from_kernel(bytemuck::bytes_of(&it.name));
            let cost = costs.entry(name.into()).or_default();
            (cost.runs, cost.run_ns) = (cost.runs + it.runs, cost.run_ns + it.spent);
        }
        costs
    }

    /// The memory that the kernel says our maps take.
    pub fn map_bytes(&self) -> u64 {
        self.parts.maps().filter_map(|map| map.query_fdinfo().ok()?.memlock).sum()
    }

    /// What task storage takes for each task, which the kernel leaves out of that.
    pub fn bytes_for_each_task(&self) -> u64 {
        let storage =
            self.map("kprof_tasks").ok().filter(|it| it.map_type() == MapType::TaskStorage);
        storage.map_or(0, |map| {
            let own = (STORAGE_HEADER_BYTES + map.value_size() as usize).next_power_of_two();
            (own + STORAGE_INDEX_BYTES) as u64
        })
    }

    pub fn attach(&self, name: &str) -> Result<Link> {
        let program = self.program(name)?;
        let section = program.section().to_string_lossy();
        let (kind, hook) = section.split_once('/').unwrap_or_default();
        if kind == "tracepoint" {
            return perf::attach(&program, perf::open_tracepoint(tracefs::event_id(hook)?)?, 0);
        }
        program.attach().map_err(|error| match (kind, error.kind()) {
            ("raw_tp", ErrorKind::NotFound) => match catalog::provider_of(hook) {
                Some(provider) => anyhow!("there is no {hook} tracepoint, which takes {provider}"),
                None => anyhow!("there is no {hook} tracepoint"),
            },
            _ => anyhow!("the kernel refused {kind} on {hook} ({error})"),
        })
    }
}
