//! Connects the part that knows interpreters with the programs that walk their frames.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::probe::object::Object;
use crate::probe::types;
use crate::stack::{FrameLayout, ScriptWalker};

const _: () = assert!(size_of::<FrameLayout>() == size_of::<types::interpreter>());

pub fn walker(object: &Object) -> Result<ScriptWalker> {
    // The programs for old kernels walk no script, which leaves it to polling.
    let map = object.map("kprof_scripts").ok().as_ref().map(MapHandle::try_from).transpose()?;
    let teach = move |process: BorrowedFd, layout: &FrameLayout| {
        let (key, layout) = (process.as_raw_fd().to_ne_bytes(), bytemuck::bytes_of(layout));
        map.as_ref().is_some_and(|map| map.update(&key, layout, MapFlags::ANY).is_ok())
    };
    Ok(ScriptWalker {
        teach: Box::new(teach),
        depth_in_tag: offset_of!(types::tag_with_script, depth),
    })
}
