//! Loads the chosen programs into the kernel, and attaches them one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::AsFd;
use std::ptr::NonNull;

use anyhow::{Context, Result, anyhow};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{ErrorKind, Link, MapCore, OpenObject, ProgramMut};

use super::skeleton::{KprofSkel, KprofSkelBuilder, types};
use super::{catalog, perf, tracefs};

/// What the programs must know before the verifier sees them.
#[derive(Clone, Copy)]
pub struct Constants {
    pub possible_cpus: u32,
    pub table_entries: u32,
    pub stack_growth_shift: u32,
    pub v1_controller: Option<u32>,
    pub prefer_v1: bool,
}

impl Constants {
    /// Entries in one CPU's table for one epoch, the overflow entries included.
    pub fn table_length(&self) -> usize {
        (self.table_entries + types::kind::KIND_COUNT.0) as usize
    }
}

/// The skeleton borrows the place where libbpf's object lives, so this owns both.
pub struct Object {
    skeleton: ManuallyDrop<KprofSkel<'static>>,
    _storage: Storage,
}

struct Storage(NonNull<MaybeUninit<OpenObject>>);

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the skeleton that borrowed it is gone by now.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it is not used again. Its storage is dropped after this.
        unsafe { ManuallyDrop::drop(&mut self.skeleton) };
    }
}

/// libbpf explains itself at length, which helps only those who ask.
fn route_libbpf_messages() {
    let verbose = std::env::var_os("KPROF_LIBBPF_LOG").is_some();
    let print: libbpf_rs::PrintCallback = |_, message| eprint!("{message}");
    libbpf_rs::set_print(verbose.then_some((libbpf_rs::PrintLevel::Info, print)));
}

/// Each program's section, such as `fentry/generic_fadvise`.
pub fn sections() -> Result<BTreeMap<String, String>> {
    route_libbpf_messages();
    let mut storage = MaybeUninit::uninit();
    let open = KprofSkelBuilder::default().open(&mut storage)?;
    let text = |name: &std::ffi::OsStr| name.to_string_lossy().into_owned();
    Ok(open.open_object().progs().map(|it| (text(it.name()), text(it.section()))).collect())
}

impl Object {
    pub fn load(programs: &BTreeSet<&str>, constants: &Constants) -> Result<Self> {
        let storage = Storage(NonNull::from(Box::leak(Box::new(MaybeUninit::uninit()))));
        // SAFETY: only the skeleton uses it, and `storage` outlives the skeleton on every path.
        let place = unsafe { &mut *storage.0.as_ptr() };
        let mut open = KprofSkelBuilder::default().open(place)?;
        for mut program in open.open_object_mut().progs_mut() {
            let wanted = program.name().to_str().is_some_and(|name| programs.contains(name));
            program.set_autoload(wanted);
        }
        let fixed = open.maps.rodata_data.as_deref_mut().context("the object has no constants")?;
        fixed.possible_cpus = constants.possible_cpus;
        fixed.table_entries = constants.table_entries;
        fixed.stack_growth_shift = constants.stack_growth_shift;
        fixed.v1_controller = constants.v1_controller.map_or(-1, |index| index as i32);
        fixed.prefer_v1 = constants.prefer_v1;
        let entries = 2 * constants.possible_cpus * constants.table_length() as u32;
        open.maps.kprof_ledger.set_max_entries(entries)?;
        open.maps.kprof_cpus.set_max_entries(constants.possible_cpus)?;
        Ok(Object { skeleton: ManuallyDrop::new(open.load()?), _storage: storage })
    }

    pub fn skeleton(&self) -> &KprofSkel<'static> {
        &self.skeleton
    }

    pub fn update_control(&mut self, change: impl FnOnce(&mut types::control)) {
        if let Some(variables) = self.skeleton.maps.bss_data.as_deref_mut() {
            change(&mut variables.control);
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    /// What the programs have asked for since the last call.
    pub fn take_alarms(&mut self) -> u32 {
        self.skeleton.maps.bss_data.as_deref_mut().map_or(0, |it| std::mem::take(&mut it.alarms))
    }

    pub fn program(&self, name: &str) -> Result<ProgramMut<'_>> {
        let found =
            self.skeleton.object().progs_mut().find(|it| it.name() == name && it.autoload());
        found.with_context(|| format!("the program {name} is not loaded"))
    }

    /// The kernel's id for each loaded program.
    pub fn program_ids(&self) -> BTreeMap<u32, String> {
        let loaded = self.skeleton.object().progs().filter(|program| program.autoload());
        let with_id = |program: libbpf_rs::Program| {
            let id = libbpf_rs::Program::id_from_fd(program.as_fd()).ok()?;
            Some((id, program.name().to_string_lossy().into_owned()))
        };
        loaded.filter_map(with_id).collect()
    }

    /// The memory that the kernel says our maps take.
    pub fn map_bytes(&self) -> u64 {
        let maps = self.skeleton.object().maps();
        maps.filter_map(|map| map.query_fdinfo().ok()?.memlock).sum()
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
