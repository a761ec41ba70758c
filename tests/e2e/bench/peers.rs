//! The profilers that the overhead benchmark compares.

use std::any::Any;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};

use libbpf_rs::libbpf_sys as bpf;
use perf_event_open_sys::{bindings as perf, ioctls, perf_event_open};

use crate::support::*;

/// All get the same time to start and to load their symbols.
pub const SETTLING: std::time::Duration = std::time::Duration::from_millis(1200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profiler {
    None,
    Kprof,
    Bcc,
    Perf,
    /// Programs that do nothing, on the system-call tracepoints that kprof falls back to.
    EmptyHook,
}

impl Profiler {
    pub const ALL: [Profiler; 5] =
        [Profiler::None, Profiler::Kprof, Profiler::Bcc, Profiler::Perf, Profiler::EmptyHook];

    /// Profiles for as long as `work` takes.
    pub fn during(self, directory: &Path, work: impl FnOnce()) {
        let spawn = |program: &str, args: &[&str]| {
            let mut command = Command::new(program);
            Process::spawn(
                command
                    .args(args)
                    .current_dir(directory)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null()),
            )
        };
        let recorder = (self == Profiler::Kprof).then(|| Recorder::start(&[]));
        let mut processes = match self {
            Profiler::Bcc => vec![spawn("offcputime", &[]), spawn("runqlat", &[])],
            Profiler::Perf => {
                vec![spawn("perf", &["record", "-a", "-g", "-F", "99", "-o", "perf.data"])]
            }
            _ => vec![],
        };
        let _hooks: Option<Box<dyn Any>> =
            (self == Profiler::EmptyHook).then(|| Box::new(["enter", "exit"].map(empty_hook)) as _);
        std::thread::sleep(SETTLING);
        work();
        assert!(
            processes.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()),
            "a profiler died"
        );
        if let Some(recorder) = recorder {
            let probes = recorder.stop().json["probes"].to_string();
            assert!(
                !probes.contains("max-overhead"),
                "kprof shed work, so this is not its full cost: {probes}"
            );
        }
    }
}

fn empty_hook(side: &str) -> OwnedFd {
    let script =
        format!("mount -t tracefs none /mnt && cat /mnt/events/syscalls/sys_{side}_fadvise64/id");
    let id = stdout(Command::new("unshare").args(["-m", "sh", "-c", &script]));
    let mut attributes = perf::perf_event_attr {
        type_: perf::PERF_TYPE_TRACEPOINT,
        config: id.trim().parse().unwrap(),
        ..Default::default()
    };
    let code = [bpf::BPF_ALU64 | bpf::BPF_MOV, bpf::BPF_JMP | bpf::BPF_EXIT]
        .map(|code| bpf::bpf_insn { code: code as u8, ..Default::default() });
    let own = |descriptor: i32| {
        assert!(descriptor >= 0, "{}", std::io::Error::last_os_error());
        // SAFETY: the descriptor is new, and nobody else has it.
        unsafe { OwnedFd::from_raw_fd(descriptor) }
    };
    let (name, license, options) = (c"empty".as_ptr(), c"GPL".as_ptr(), std::ptr::null_mut());
    // SAFETY: the pointers are to live values, or null where that is allowed.
    let program = own(unsafe {
        bpf::bpf_prog_load(bpf::BPF_PROG_TYPE_TRACEPOINT, name, license, code.as_ptr(), 2, options)
    });
    // SAFETY: the attributes are initialised and outlive the call.
    let event = own(unsafe {
        perf_event_open(&mut attributes, -1, 0, -1, perf::PERF_FLAG_FD_CLOEXEC.into())
    });
    // SAFETY: both descriptors are open.
    assert_eq!(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) }, 0);
    event
}
