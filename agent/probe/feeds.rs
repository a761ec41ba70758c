//! What the programs report besides the ledger: new cgroups, and the stacks of sleeping tasks.

use std::cell::RefCell;
use std::io::{BufReader, ErrorKind, Read};
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::{Iter, Link, RingBuffer, RingBufferBuilder};

use super::catalog;
use super::object::Object;
use super::skeleton::{Plain, types};
use crate::raw::CgroupId;
use crate::text::distinct_name;

/// With its NUL.
const LONGEST_PATH: usize = 1024;
/// As in `struct cgroup_lineage`.
const LINEAGE_NAME_BYTES: usize = 128;

/// A cgroup's new path, or `None` when it is removed.
pub type CgroupChange = (CgroupId, Option<String>);

pub struct CgroupFeed {
    ring: RingBuffer<'static>,
    changes: Rc<RefCell<Vec<CgroupChange>>>,
}

impl CgroupFeed {
    pub fn open(object: &Object) -> Result<Self> {
        let changes = Rc::new(RefCell::new(Vec::new()));
        let sink = Rc::clone(&changes);
        let map = object.map("kprof_cgroups")?;
        let mut builder = RingBufferBuilder::new();
        builder.add(&map, move |bytes| {
            if let Some((id, path)) = bytes.split_first_chunk() {
                let id = CgroupId(u64::from_ne_bytes(*id));
                sink.borrow_mut().push((id, (!path.is_empty()).then(|| path_in(id, path))));
            }
            0
        })?;
        Ok(CgroupFeed { ring: builder.build()?, changes })
    }

    pub fn take(&self) -> Vec<CgroupChange> {
        self.ring.consume_raw();
        self.changes.take()
    }
}

/// From either record. One that is cut ends in its id, which alone tells it from its like.
fn path_in(id: CgroupId, bytes: &[u8]) -> String {
    let (path, is_cut) = if bytes.len() > LONGEST_PATH {
        let names = bytes.chunks(LINEAGE_NAME_BYTES);
        let known = Vec::from_iter(names.clone().take_while(|it| it[0] != 0).map(distinct_name));
        (known.iter().rev().map(|it| format!("/{it}")).collect(), known.len() == names.len())
    } else {
        (distinct_name(bytes), bytes.len() == LONGEST_PATH)
    };
    if is_cut { format!("{path}…{}", id.0) } else { path }
}

/// A pass over every task in our PID namespace.
pub struct Sweep(Link);

impl Sweep {
    pub fn attach(object: &Object) -> Result<Self> {
        Ok(Sweep(object.attach(catalog::SWEEP)?))
    }

    /// Returns a tag and kernel addresses, leaf first, for each stack that the pass took.
    pub fn run(&self, object: &mut Object, flags: u32) -> Result<Vec<(Vec<u8>, Vec<u64>)>> {
        object.update_control(|control| control.sweep = flags);
        let mut stacks = Vec::new();
        read_pass(&self.0, usize::MAX, |bytes: &[u8], sleeper: types::sleeper| {
            let addresses = sleeper.addresses.into_iter().take_while(|&address| address != 0);
            stacks.push((bytes[..size_of::<types::tag_with_path>()].to_vec(), addresses.collect()));
        })?;
        Ok(stacks)
    }
}

/// Runs an iterator program once, for `most` records at most. Returns whether that was all of them.
pub fn read_pass<T: Plain>(
    link: &Link,
    most: usize,
    mut take: impl FnMut(&[u8], T),
) -> Result<bool> {
    let mut pass = BufReader::with_capacity(1 << 15, Iter::new(link)?);
    let mut bytes = vec![0; size_of::<T>()];
    let mut taken = 0;
    while taken < most {
        match pass.read_exact(&mut bytes) {
            Ok(()) => T::from_bytes(&bytes).into_iter().for_each(|record| take(&bytes, record)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(true),
            // The kernel pauses after a million objects with no output.
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Err(error) => return Err(error).context("cannot look over the host's tasks"),
        }
        taken += 1;
    }
    Ok(false)
}
