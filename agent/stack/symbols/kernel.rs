//! Names kernel addresses, and takes kprof's own probes out of kernel stacks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::own_code::own_functions;
use crate::profile::{Frame, FrameKind};
use crate::raw::OWN_PROGRAM;
use crate::stack::perf::record::KernelCode;

/// kallsyms gives no sizes, and nothing marks the end of a module or a BPF program.
const MAX_FUNCTION_BYTES: u64 = 128 << 10;
const MAX_LOADED_PROGRAMS: usize = 8192;
const CACHED_ADDRESSES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const MODULE_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// How the functions between a hook and the BPF program that it runs begin.
const PLUMBING: [&str; 28] = [
    "call_trace_sock_",
    "bpf_",
    "__bpf_",
    "___bpf_",
    "__traceiter_",
    "__probestub_",
    "trace_call_bpf",
    "trace_syscall_e",
    "perf_trace_",
    "perf_call_bpf_",
    "perf_syscall_",
    "perf_event_output",
    "perf_callchain",
    "perf_prepare_sample",
    "get_perf_callchain",
    "kprobe_",
    "kretprobe_",
    "__kretprobe_",
    "aggr_pre_handler",
    "opt_pre_handler",
    "optimized_callback",
    "ftrace_",
    "__ftrace_",
    "arch_ftrace_",
    "rethook_",
    "arch_rethook_",
    "fprobe_",
    "return_to_handler",
];

struct Symbol {
    address: u64,
    /// Where its line, `name` or `name\t[module]`, begins in the text.
    text: u32,
}

#[derive(Default)]
struct Kallsyms {
    symbols: Vec<Symbol>,
    text: String,
}

impl Kallsyms {
    fn parse(source: impl BufRead) -> Self {
        let mut table = Kallsyms::default();
        for line in source.split(b'\n').map_while(Result::ok) {
            let mut fields = str::from_utf8(&line).unwrap_or_default().splitn(3, ' ');
            if let Some(Ok(address @ 1..)) = fields.next().map(|hex| u64::from_str_radix(hex, 16))
                && let (Some("t" | "T" | "w" | "W"), Some(name)) = (fields.next(), fields.next())
                && !["__pfx_", "__cfi_", "$", ".L"].iter().any(|padding| name.starts_with(padding))
            {
                table.symbols.push(Symbol { address, text: table.text.len() as u32 });
                table.text.extend([name, "\n"]);
            }
        }
        // The kernel lists the most telling of several names first.
        table.symbols.sort_by_key(|symbol| symbol.address);
        table.symbols.dedup_by_key(|symbol| symbol.address);
        table.symbols.shrink_to_fit();
        table.text.shrink_to_fit();
        table
    }

    /// The function's name and module.
    fn find(&self, address: u64) -> Option<(&str, &str)> {
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let symbol = &self.symbols[after.checked_sub(1)?];
        let line = self.text[symbol.text as usize..].lines().next()?;
        let (name, module) = line.split_once('\t').unwrap_or((line, "vmlinux"));
        let is_code = address - symbol.address < MAX_FUNCTION_BYTES
            && !["_etext", "_einittext"].contains(&name);
        is_code.then(|| (name, module.trim_matches(['[', ']'])))
    }
}

pub struct Kernel {
    kallsyms: Kallsyms,
    /// BPF programs loaded since kallsyms was read, by start.
    loaded: BTreeMap<u64, KernelCode>,
    frames: LruCache<u64, Frame, FxBuildHasher>,
    /// How the names of our own programs begin. Read again after any program is loaded.
    own_programs: Option<Vec<String>>,
    has_own_code: bool,
    modules: Vec<String>,
    modules_checked: Instant,
}

impl Kernel {
    pub fn load() -> Self {
        let _idling = crate::stack::priority::idle(None);
        let file = File::open("/proc/kallsyms").map(|file| BufReader::with_capacity(1 << 16, file));
        Kernel::with(file.map(Kallsyms::parse).unwrap_or_default())
    }

    fn with(kallsyms: Kallsyms) -> Self {
        Kernel {
            kallsyms,
            loaded: BTreeMap::new(),
            frames: LruCache::with_hasher(CACHED_ADDRESSES, FxBuildHasher),
            own_programs: None,
            has_own_code: false,
            modules: loaded_modules(),
            modules_checked: Instant::now(),
        }
    }

    pub fn why_names_are_missing(&self) -> Option<String> {
        self.kallsyms.symbols.is_empty().then(|| {
            match fs::read_to_string("/proc/sys/kernel/kptr_restrict").unwrap_or_default().trim() {
                "2" => "kernel.kptr_restrict=2 hides kernel addresses from everyone",
                _ => "/proc/kallsyms shows no addresses; grant CAP_SYSLOG",
            }
            .to_owned()
        })
    }

    pub fn add(&mut self, code: KernelCode) {
        let end = code.start.saturating_add(code.length.into());
        while let Some((&start, _)) = self.loaded.range(code.start..end).next() {
            self.loaded.remove(&start);
        }
        if self.loaded.len() >= MAX_LOADED_PROGRAMS {
            self.loaded.pop_first();
        }
        self.loaded.insert(code.start, code);
        self.frames.clear();
        self.own_programs = None;
    }

    pub fn follow_modules(&mut self) {
        if self.modules_checked.elapsed() > MODULE_CHECK_INTERVAL {
            self.modules_checked = Instant::now();
            if loaded_modules() != self.modules {
                self.kallsyms = Kallsyms::default();
                *self = Kernel::load();
            }
        }
    }

    /// Root first. Our own probes are left out, or in a CPU sample are one frame.
    pub fn frames(&mut self, leaf_first: &[u64], is_cpu_sample: bool) -> Vec<Frame> {
        if self.kallsyms.symbols.is_empty() && !leaf_first.is_empty() {
            return vec![Frame { named: false, ..Frame::new("[kernel]", FrameKind::Kernel) }];
        }
        // They load while kallsyms is read, and before perf reports new code.
        if !std::mem::replace(&mut self.has_own_code, true) {
            own_functions().into_iter().for_each(|code| self.add(code));
        }
        // All but the first are return addresses, which may lie just past the calling function.
        let addresses = leaf_first.iter().enumerate().rev();
        let mut frames: Vec<Frame> = addresses
            .map(|(depth, address)| self.frame(address.wrapping_sub(u64::from(depth > 0))))
            .collect();
        if is_cpu_sample {
            let Some(ours) = frames.iter().position(|frame| self.is_own_program(frame)) else {
                return frames;
            };
            frames.truncate(ours);
        }
        let is_plumbing = |frame: &mut Frame| {
            !frame.named || PLUMBING.iter().any(|prefix| frame.name.starts_with(prefix))
        };
        while frames.pop_if(is_plumbing).is_some() {}
        frames.extend(is_cpu_sample.then(|| Frame::new(OWN_PROGRAM, FrameKind::Kernel)));
        frames
    }

    fn is_own_program(&mut self, frame: &Frame) -> bool {
        let prefixes = || own_functions().into_iter().map(|it| it.name).collect();
        frame.name.starts_with("bpf_prog_")
            && (self.own_programs.get_or_insert_with(prefixes).iter())
                .any(|prefix| frame.name.starts_with(prefix))
    }

    fn frame(&mut self, address: u64) -> Frame {
        let describe = || {
            let loaded = self.loaded.range(..=address).next_back().map(|(_, code)| code);
            let loaded = loaded.filter(|code| address - code.start < code.length.into());
            match loaded.map(|code| (&*code.name, "bpf")).or_else(|| self.kallsyms.find(address)) {
                Some((name, module)) => {
                    Frame { module: Some(Arc::from(module)), ..Frame::new(name, FrameKind::Kernel) }
                }
                // The address itself would give away the kernel's layout to any reader.
                None => Frame { named: false, ..Frame::new("[kernel]", FrameKind::Kernel) },
            }
        };
        self.frames.get_or_insert(address, describe).clone()
    }
}

fn loaded_modules() -> Vec<String> {
    let modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    modules.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &[u8] = b"\
        ffff1000 T vfs_read\nffff10f0 t __pfx_lock\nffff1100 t lock.isra.0\nnot a line\n\xff\n\
        ffff1200 t __traceiter_contention_end\nffff1300 T bpf_trace_run2\nffff1400 T _etext\n\
        ffff2000 d some_data\nffff5000 t ext4_sync\t[ext4]\n\
        ffff6000 t bpf_prog_aaaa_ours\t[bpf]\nffff7000 t bpf_prog_bbbb_theirs\t[bpf]\n";

    fn names(kernel: &mut Kernel, leaf_first: &[u64], is_cpu_sample: bool) -> String {
        kernel.own_programs = Some(vec!["bpf_prog_aaaa".into()]);
        let addresses: Vec<u64> = leaf_first.iter().map(|offset| 0xffff_0000 + offset).collect();
        let frames = kernel.frames(&addresses, is_cpu_sample);
        frames.iter().map(|frame| &*frame.name).collect::<Vec<_>>().join(";")
    }

    #[test]
    fn only_our_own_probes_are_removed() {
        let kernel = &mut Kernel::with(Kallsyms::parse(KALLSYMS));
        let hooked = |program| [program, 0x1310, 0x1210, 0x1110, 0x1010];
        assert_eq!(names(kernel, &hooked(0x6010), false), "vfs_read;lock.isra.0");
        assert_eq!(names(kernel, &hooked(0x6010), true), "vfs_read;lock.isra.0;[kprof]");
        assert!(names(kernel, &hooked(0x7010), true).ends_with("run2;bpf_prog_bbbb_theirs"));
    }

    #[test]
    fn modules_and_later_programs_are_named() {
        let kernel = &mut Kernel::with(Kallsyms::parse(KALLSYMS));
        assert_eq!(names(kernel, &[0x2010, 0x5010, 0x1100], true), "vfs_read;ext4_sync;[kernel]");
        assert_eq!(kernel.frame(0xffff_5010).module.as_deref(), Some("ext4"));
        kernel.add(KernelCode { start: 0xffff_2000, length: 32, name: "bpf_prog_cc_new".into() });
        assert_eq!(names(kernel, &[0x2010], true), "bpf_prog_cc_new");
    }

    #[test]
    fn hidden_addresses_leave_one_frame_and_a_reason() {
        let kernel = &mut Kernel::with(Kallsyms::parse(&b"0000000000000000 T vfs_read\n"[..]));
        assert_eq!(names(kernel, &[0x1010, 0x1110], false), "[kernel]");
        assert!(kernel.why_names_are_missing().is_some());
    }
}
