//! Finds out cheaply, by trying, which programs are worth loading. One program that the kernel
//! refuses fails the whole object.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use libbpf_rs::btf::{
    Btf,
    types::{Func, Typedef},
};
use libbpf_rs::libbpf_sys as sys;

pub struct Trial {
    btf: Option<Btf<'static>>,
    fentry: OnceCell<Result<(), String>>,
}

impl Trial {
    pub fn new() -> Self {
        Trial { btf: Btf::from_vmlinux().ok(), fentry: OnceCell::new() }
    }

    /// Why a program of this section cannot work, if that is known before it is loaded.
    pub fn check(&self, section: &str) -> Result<(), String> {
        match section.split_once('/') {
            Some(("fentry" | "fexit", function)) => {
                let id = self.function_id(function).ok_or(format!("BTF lacks {function}"))?;
                self.fentry.get_or_init(|| try_fentry(id).map_err(explain_fentry)).clone()
            }
            Some(("kprobe" | "kretprobe", _)) if !has_kprobes() => {
                Err("this kernel is built without kprobes (CONFIG_KPROBES)".into())
            }
            Some(("kprobe", function))
                if (function.contains("mutex") || function.contains("rwsem"))
                    && self.has_type("btf_trace_contention_begin") =>
            {
                Err("locks are not probed on a kernel that has tracepoints for them".into())
            }
            Some(("tp_btf", "kmem_cache_alloc"))
                if !self.has_type("btf_trace_kmem_cache_alloc")
                    || self.has_type("btf_trace_kmem_cache_alloc_node") =>
            {
                Err("the kmem_cache_alloc tracepoint names no cache before Linux 6.1".into())
            }
            _ => Ok(()),
        }
    }

    fn has_type(&self, name: &str) -> bool {
        self.btf.as_ref().is_some_and(|btf| btf.type_by_name::<Typedef>(name).is_some())
    }

    fn function_id(&self, name: &str) -> Option<u32> {
        Some(self.btf.as_ref()?.type_by_name::<Func>(name)?.type_id().into())
    }
}

pub fn has_kprobes() -> bool {
    Path::new("/sys/bus/event_source/devices/kprobe").exists()
}

fn explain_fentry(error: io::Error) -> String {
    match super::privileges::lockdown().filter(|level| level != "none") {
        Some(level) => format!("the kernel refuses fentry, and is locked down ({level})"),
        None if error.kind() == io::ErrorKind::PermissionDenied => {
            "the kernel refuses fentry (not permitted: lockdown or a security policy)".into()
        }
        None => format!("the kernel refuses fentry ({error})"),
    }
}

fn descriptor(result: i32) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::from_raw_os_error(-result));
    }
    // SAFETY: libbpf has just returned this descriptor, and nobody else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

/// With the destination register in the low half of `registers`, and the source in the high.
fn instruction(code: u32, registers: u8, off: i16, imm: u32) -> sys::bpf_insn {
    let mut made = sys::bpf_insn { code: code as u8, off, imm: imm as i32, ..Default::default() };
    made.set_dst_reg(registers & 15);
    made.set_src_reg(registers >> 4);
    made
}

/// Loads a program that returns zero after these instructions.
fn load(
    kind: u32,
    body: &[sys::bpf_insn],
    mut options: sys::bpf_prog_load_opts,
) -> io::Result<OwnedFd> {
    let end = [sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_K, sys::BPF_JMP | sys::BPF_EXIT];
    let code = [body, &end.map(|code| instruction(code, 0, 0, 0))].concat();
    options.sz = size_of_val(&options) as _;
    let (name, license) = (c"kprof_trial".as_ptr(), c"GPL".as_ptr());
    // SAFETY: every pointer is to a live value, and the length is that of the array.
    descriptor(unsafe {
        sys::bpf_prog_load(kind, name, license, code.as_ptr(), code.len() as _, &mut options)
    })
}

/// Whether the kernel lacks the newest helper that the usual programs need, or atomic exchange.
pub fn needs_legacy_programs() -> bool {
    let body = [
        instruction(sys::BPF_JMP | sys::BPF_CALL, 0, 0, sys::BPF_FUNC_get_current_task_btf),
        instruction(sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_X, 0x01, 0, 0),
        instruction(sys::BPF_JMP | sys::BPF_CALL, 0, 0, sys::BPF_FUNC_task_pt_regs),
        instruction(sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_K, 0x01, 0, 0),
        instruction(sys::BPF_STX | sys::BPF_MEM | sys::BPF_DW, 0x1a, -8, 0),
        instruction(sys::BPF_STX | sys::BPF_ATOMIC | sys::BPF_DW, 0x1a, -8, sys::BPF_XCHG),
    ];
    let is_refused =
        |code: &[_]| load(sys::BPF_PROG_TYPE_RAW_TRACEPOINT, code, Default::default()).is_err();
    is_refused(&body) && !is_refused(&[])
}

/// Attaches a program that does nothing, and detaches it again.
fn try_fentry(function_id: u32) -> io::Result<()> {
    let options = sys::bpf_prog_load_opts {
        expected_attach_type: sys::BPF_TRACE_FENTRY,
        attach_btf_id: function_id,
        ..Default::default()
    };
    let program = load(sys::BPF_PROG_TYPE_TRACING, &[], options)?;
    // SAFETY: a tracing program is attached with no name, and the descriptor is open.
    descriptor(unsafe { sys::bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd()) })
        .map(drop)
}
