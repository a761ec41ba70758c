//! Where the kernel keeps the code of this process's BPF programs.

use std::fs;
use std::os::fd::RawFd;

use libbpf_rs::libbpf_sys as bpf;

use crate::stack::perf::record::KernelCode;

/// The verifier's limit for one program.
const MAX_FUNCTIONS: usize = 256;

/// Each is named as its symbol begins. A sample at the start of one does not show its caller, so all count.
pub fn own_functions() -> Vec<KernelCode> {
    let descriptors = fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten();
    let program = |entry: fs::DirEntry| {
        fs::read_to_string(entry.path()).ok().filter(|it| it.contains("\nprog_type:"))?;
        entry.file_name().to_str()?.parse().ok()
    };
    descriptors.filter_map(program).flat_map(functions_of).collect()
}

fn functions_of(program: RawFd) -> Vec<KernelCode> {
    let mut starts = [0u64; MAX_FUNCTIONS];
    let mut lengths = [0u32; MAX_FUNCTIONS];
    let mut tags = [[0u8; 8]; MAX_FUNCTIONS];
    let mut info = bpf::bpf_prog_info {
        nr_jited_ksyms: MAX_FUNCTIONS as u32,
        jited_ksyms: starts.as_mut_ptr() as u64,
        nr_jited_func_lens: MAX_FUNCTIONS as u32,
        jited_func_lens: lengths.as_mut_ptr() as u64,
        nr_prog_tags: MAX_FUNCTIONS as u32,
        prog_tags: tags.as_mut_ptr() as u64,
        ..Default::default()
    };
    let mut size = size_of_val(&info) as u32;
    // SAFETY: the kernel writes no more than the sizes given for `info` and the arrays, which outlive the call.
    unsafe { bpf::bpf_prog_get_info_by_fd(program, &mut info, &mut size) };
    // The first function's symbol has the tag of the whole, on newer kernels.
    let whole = (starts[0], lengths[0], info.tag);
    let each = (0..MAX_FUNCTIONS).map(|at| (starts[at], lengths[at], tags[at]));
    // After an error, or where addresses are hidden, the arrays are still zero.
    let known = each.chain([whole]).filter(|&(start, ..)| start != 0);
    known
        .map(|(start, length, tag)| {
            let name = format!("bpf_prog_{:016x}", u64::from_be_bytes(tag));
            KernelCode { start, length, name }
        })
        .collect()
}
