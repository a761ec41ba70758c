//! Finds out cheaply, by trying, which programs are worth loading. One program that the kernel
//! refuses fails the whole object.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use libbpf_rs::btf::{Btf, types::Func};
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
            _ => Ok(()),
        }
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

/// Attaches a program that does nothing, and detaches it again.
fn try_fentry(function_id: u32) -> io::Result<()> {
    let instruction = |code: u32| sys::bpf_insn { code: code as u8, ..Default::default() };
    let return_zero = [
        instruction(sys::BPF_ALU64 | sys::BPF_MOV | sys::BPF_K),
        instruction(sys::BPF_JMP | sys::BPF_EXIT),
    ];
    let mut options = sys::bpf_prog_load_opts {
        sz: size_of::<sys::bpf_prog_load_opts>() as _,
        expected_attach_type: sys::BPF_TRACE_FENTRY,
        attach_btf_id: function_id,
        ..Default::default()
    };
    let (name, license) = (c"kprof_trial".as_ptr(), c"GPL".as_ptr());
    // SAFETY: every pointer is to a live value, and the length is that of the array.
    let program = descriptor(unsafe {
        sys::bpf_prog_load(
            sys::BPF_PROG_TYPE_TRACING,
            name,
            license,
            return_zero.as_ptr(),
            2,
            &mut options,
        )
    })?;
    // SAFETY: a tracing program is attached with no name, and the descriptor is open.
    descriptor(unsafe { sys::bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd()) })
        .map(drop)
}
