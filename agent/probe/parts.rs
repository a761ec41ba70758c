//! libbpf has one object's programs verified in series, which is most of the time that kprof takes
//! to start. So the programs are dealt among copies of the object that share the first one's maps.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use libbpf_rs::{AsRawLibbpf, Map, MapCore, Object, OpenObject, ProgramMut, libbpf_sys as sys};

/// The first copy gets one more of every so many programs, for the time in which the others are
/// still being fitted to the kernel's types. Fewer than this are not worth a copy.
const ROUND: usize = 5;

pub struct Parts {
    first: Object,
    others: Vec<Object>,
}

impl Parts {
    /// `first` has its maps sized and filled, and `open` gives another copy.
    pub fn load(
        mut first: OpenObject,
        open: impl Fn() -> Result<OpenObject> + Sync,
        programs: &BTreeSet<&str>,
        threads: usize,
    ) -> Result<Self> {
        let hands = deal(&first, programs, threads);
        choose(&mut first, &hands[0]);
        let maps = create_maps(&mut first)?;
        let load_other = |hand: &[OsString]| -> Result<Object> {
            let mut other = open()?;
            choose(&mut other, hand);
            other.maps_mut().zip(&maps).try_for_each(|(mut map, it)| map.reuse_fd(it.as_fd()))?;
            Ok(other.load()?)
        };
        thread::scope(|scope| {
            let start = |hand| thread::Builder::new().spawn_scoped(scope, move || load_other(hand));
            let started = Vec::from_iter(hands[1..].iter().map(|hand| (hand, start(hand))));
            let first = first.load()?;
            let others = started.into_iter().map(|(hand, thread)| match thread {
                Ok(thread) => thread.join().map_err(|_| anyhow!("a loading thread failed"))?,
                // A host that is out of process ids is one that people want to record.
                Err(_) => load_other(hand),
            });
            Ok(Parts { first, others: others.collect::<Result<_>>()? })
        })
    }

    pub fn maps(&self) -> impl Iterator<Item = Map<'_>> {
        self.first.maps()
    }

    pub fn map(&self, name: &str) -> Result<Map<'_>> {
        self.maps().find(|it| it.name() == name).with_context(|| format!("no map is called {name}"))
    }

    /// Those that are loaded.
    pub fn programs(&self) -> impl Iterator<Item = ProgramMut<'_>> {
        let parts = [&self.first].into_iter().chain(&self.others);
        parts.flat_map(Object::progs_mut).filter(|it| it.autoload())
    }
}

/// The programs' names in at least one hand and at most so many.
fn deal(object: &OpenObject, programs: &BTreeSet<&str>, most: usize) -> Vec<Vec<OsString>> {
    let wanted =
        object.progs().filter(|it| it.name().to_str().is_some_and(|it| programs.contains(it)));
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_by_key(|it| Reverse(it.insn_cnt()));
    let mut hands = vec![Vec::new(); most.min(wanted.len() / ROUND).max(1)];
    let mut turns = (0..hands.len()).cycle();
    for (place, program) in wanted.iter().enumerate() {
        let hand = if place % ROUND == 0 { None } else { turns.next() };
        hands[hand.unwrap_or(0)].push(program.name().into());
    }
    hands
}

fn choose(object: &mut OpenObject, hand: &[OsString]) {
    for mut program in object.progs_mut() {
        program.set_autoload(hand.iter().any(|name| name == program.name()));
    }
}

/// Does all of the loading that comes before the verifier, and gives the maps in the object's order.
fn create_maps(object: &mut OpenObject) -> io::Result<Vec<OwnedFd>> {
    // SAFETY: the object is open and borrowed whole. libbpf lets a prepared one be loaded or closed.
    let status = unsafe { sys::bpf_object__prepare(object.as_libbpf_object().as_ptr()) };
    if status < 0 {
        return Err(io::Error::from_raw_os_error(-status));
    }
    let duplicate = |map: libbpf_rs::OpenMap| {
        // SAFETY: the map is one of the object's.
        match unsafe { sys::bpf_map__fd(map.as_libbpf_object().as_ptr()) } {
            // SAFETY: the object keeps the descriptor open for as long as it is borrowed here.
            descriptor @ 0.. => unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned(),
            _ => Err(io::Error::other("a map was not created")),
        }
    };
    object.maps().map(duplicate).collect()
}
