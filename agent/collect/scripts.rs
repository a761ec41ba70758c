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
    let map = MapHandle::try_from(&object.skeleton().maps.kprof_scripts)?;
    let teach = move |process: BorrowedFd, layout: &FrameLayout| {
        map.update(&process.as_raw_fd().to_ne_bytes(), bytemuck::bytes_of(layout), MapFlags::ANY)
            .is_ok()
    };
    Ok(ScriptWalker {
        teach: Box::new(teach),
        depth_in_tag: offset_of!(types::tag_with_script, depth),
    })
}
