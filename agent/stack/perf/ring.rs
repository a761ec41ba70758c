//! One CPU's perf event and the ring that the kernel fills for it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as perf;

use crate::stack::limits::{KIB, MIB};
use crate::stack::unwind::walker::SAMPLED_REGISTERS;

const SMALLEST: usize = 64 * KIB;

pub struct Ring {
    pub event: Arc<OwnedFd>,
    /// It writes to the same ring, and reads nothing of user space.
    pub kernel_event: Arc<OwnedFd>,
    /// A control page, then the data.
    memory: MmapRaw,
    size: usize,
    /// For a record that wraps around the end.
    joined: Vec<u8>,
}

impl Ring {
    /// Settles for a smaller ring where locked memory is short.
    pub fn open(cpu: u32, size: usize) -> Result<Ring> {
        let event = open_event(cpu, with_user_space(size))?;
        match MmapOptions::new().len(rustix::param::page_size() + size).map_raw(&event) {
            Ok(memory) => {
                let kernel_event = Arc::new(open_beside(&event, cpu)?);
                Ok(Ring { event: Arc::new(event), kernel_event, memory, size, joined: Vec::new() })
            }
            Err(_) if size > SMALLEST => Ring::open(cpu, size / 2),
            Err(error) => Err(error).context("cannot lock its memory (grant CAP_IPC_LOCK)"),
        }
    }

    /// Passes each waiting record, header included, to `visit`.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        let control = self.memory.as_mut_ptr().cast::<perf::perf_event_mmap_page>();
        // SAFETY: the mapping begins with this page, whose two words are aligned, live as long as
        // `self`, and are only accessed atomically.
        let (head, tail) = unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            (head, AtomicU64::from_ptr(&raw mut (*control).data_tail))
        };
        let data = self.memory.as_ptr().wrapping_add(rustix::param::page_size());
        // SAFETY: every call stays inside the ring and between tail and head, which the kernel
        // leaves alone until the tail moves.
        let bytes = |start, length| unsafe { std::slice::from_raw_parts(data.add(start), length) };

        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        while position < end {
            let start = position as usize % self.size;
            let header = bytes(start, 8);
            let length = usize::from(u16::from_ne_bytes([header[6], header[7]])).max(8);
            let before_end = self.size - start;
            if length <= before_end {
                visit(bytes(start, length));
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(bytes(start, before_end));
                self.joined.extend_from_slice(bytes(0, length - before_end));
                visit(&self.joined);
            }
            position += length as u64;
            tail.store(position, Ordering::Release);
        }
    }
}

fn kernel_only() -> perf::perf_event_attr {
    let mut attr = perf::perf_event_attr {
        size: size_of::<perf::perf_event_attr>() as u32,
        type_: perf::PERF_TYPE_SOFTWARE,
        config: perf::PERF_COUNT_SW_BPF_OUTPUT.into(),
        sample_type: (perf::PERF_SAMPLE_TID
            | perf::PERF_SAMPLE_TIME
            | perf::PERF_SAMPLE_CALLCHAIN
            | perf::PERF_SAMPLE_RAW) as u64,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = 1;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_exclude_callchain_user(1);
    attr
}

fn with_user_space(ring_size: usize) -> perf::perf_event_attr {
    let mut attr = kernel_only();
    attr.sample_type |= (perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER) as u64;
    attr.sample_regs_user = SAMPLED_REGISTERS;
    // A sample takes up this much of the ring however shallow its stack is.
    attr.sample_stack_user = if ring_size >= MIB { 32 * KIB } else { 16 * KIB } as u32;
    attr.__bindgen_anon_2.wakeup_watermark = (ring_size / 3) as u32;
    attr.set_exclude_callchain_user(0);
    attr.set_watermark(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_ksymbol(1);
    attr
}

fn open_beside(mapped: &OwnedFd, cpu: u32) -> io::Result<OwnedFd> {
    let event = open_event(cpu, kernel_only())?;
    // SAFETY: both descriptors are open perf events, and the call takes no pointer.
    match unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), mapped.as_raw_fd()) }
    {
        0 => Ok(event),
        _ => Err(io::Error::last_os_error()),
    }
}

fn open_event(cpu: u32, mut attr: perf::perf_event_attr) -> io::Result<OwnedFd> {
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is initialized and states its own size.
    let fd = unsafe { perf_event_open_sys::perf_event_open(&mut attr, -1, cpu as i32, -1, flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
