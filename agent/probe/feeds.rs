//! What the programs report besides the ledger: new cgroups, and the stacks of sleeping tasks.

use std::cell::RefCell;
use std::io::Read;
use std::rc::Rc;

use anyhow::{Context, Result};
use libbpf_rs::{Iter, Link, RingBuffer, RingBufferBuilder};

use super::catalog;
use super::object::Object;
use super::skeleton::{Plain, types};
use crate::raw::CgroupId;
use crate::text::from_kernel;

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
        let mut builder = RingBufferBuilder::new();
        builder.add(&object.skeleton().maps.kprof_cgroups, move |bytes| {
            if let Some((id, path)) = bytes.split_first_chunk() {
                let path = (!path.is_empty()).then(|| from_kernel(path).into_owned());
                sink.borrow_mut().push((CgroupId(u64::from_ne_bytes(*id)), path));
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

/// A pass over every task in our PID namespace.
pub struct Sweep(Link);

impl Sweep {
    pub fn attach(object: &Object) -> Result<Self> {
        Ok(Sweep(object.attach(catalog::SWEEP)?))
    }

    /// Returns a tag and kernel addresses, leaf first, for each stack that the pass took.
    pub fn run(&self, object: &mut Object, flags: u32) -> Result<Vec<(Vec<u8>, Vec<u64>)>> {
        object.update_control(|control| control.sweep = flags);
        let mut pass = Iter::new(&self.0)?;
        let (mut output, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
        loop {
            match pass.read(&mut chunk) {
                Ok(0) => break,
                Ok(length) => output.extend(&chunk[..length]),
                // The kernel pauses after a million tasks with no output.
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error).context("cannot look over the host's tasks"),
            }
        }
        let parse = |bytes: &[u8]| {
            let addresses = types::sleeper::from_bytes(bytes)?.addresses;
            let tag = bytes[..size_of::<types::tag>()].to_vec();
            Some((tag, addresses.into_iter().take_while(|&address| address != 0).collect()))
        };
        Ok(output.chunks_exact(size_of::<types::sleeper>()).filter_map(parse).collect())
    }
}
