//! The profilers that the overhead benchmark compares.

use std::ffi::CStr;
use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use libbpf_rs::libbpf_sys as bpf;

use crate::agent::harness::free_address;
use crate::support::*;

/// All get at least this long to start and to load their symbols.
pub const SETTLING: std::time::Duration = std::time::Duration::from_millis(1200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profiler {
    None,
    /// The control: what the method makes of no profiler at all.
    NoneAgain,
    Agent,
    Record,
    Exact,
    Bcc,
    Runqlat,
    Perf,
    Rezolus,
    Below,
    Otel,
    /// A program that does nothing, on each context switch.
    EmptyHook,
}

/// Where `tests/peers` has put them.
fn built(program: &str) -> PathBuf {
    Path::new(&std::env::var("KPROF_BENCH_PEERS").unwrap_or_default()).join(program)
}

/// The OpenTelemetry profiler starts only once a server has greeted it in HTTP/2.
fn deaf_collector() -> SocketAddr {
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client
                .write_all(&EMPTY_SETTINGS)
                .and_then(|()| io::copy(&mut client, &mut io::sink()));
        }
    });
    address
}

impl Profiler {
    /// Those of them that run on this kernel, and that `KPROF_BENCH_PROFILERS` names if it is set.
    pub fn present(wanted: &[Profiler]) -> Vec<Profiler> {
        let runs = |it: &Profiler| {
            let (directory, cgroup) = (scratch(), Cgroup::new("profiler"));
            let failure = it.start(directory.path(), &cgroup).err();
            failure.inspect(|why| println!("{it:?} does not run here: {why}")).is_none()
        };
        let only = std::env::var("KPROF_BENCH_PROFILERS").unwrap_or_default();
        let is_wanted = |it: &Profiler| {
            only.is_empty() || only.split(',').any(|name| name == format!("{it:?}"))
        };
        wanted
            .iter()
            .copied()
            .filter(|it| is_wanted(it) && (!it.is_built_apart() || runs(it)))
            .collect()
    }

    fn is_built_apart(self) -> bool {
        matches!(self, Profiler::Rezolus | Profiler::Below | Profiler::Otel)
    }

    fn scripts(self) -> Vec<String> {
        let [rezolus, below, otel] =
            ["rezolus", "below", "ebpf-profiler"].map(|it| built(it).display().to_string());
        let address = free_address();
        let script = match self {
            Profiler::None | Profiler::NoneAgain | Profiler::EmptyHook => return Vec::new(),
            Profiler::Bcc => return vec!["exec offcputime".into(), "exec runqlat".into()],
            Profiler::Agent => {
                format!("rm -rf data; exec {KPROF} agent --listen {address} --data-dir data")
            }
            Profiler::Record => format!("exec {KPROF} record -d 1h --max-overhead 100"),
            Profiler::Exact => format!("exec {KPROF} record -d 1h --max-overhead 100 --exact"),
            Profiler::Runqlat => "exec runqlat".into(),
            Profiler::Perf => "exec perf record -a -g -F 99 -o perf.data".into(),
            Profiler::Rezolus => format!(
                "printf '[general]\\nlisten = \"{address}\"\\n[scheduler]\npolicy = \"normal\"\n' >rezolus.toml; exec {rezolus} rezolus.toml"
            ),
            Profiler::Below => format!(
                "printf '%s = \"%s\"\\n' log_dir \"$PWD\" store_dir \"$PWD/below\" cgroup_root {} >below.toml; \
                 exec {below} --config below.toml record",
                own_cgroup("").unwrap().0.display()
            ),
            Profiler::Otel => {
                format!("exec {otel} -collection-agent {} -disable-tls", deaf_collector())
            }
        };
        vec![script]
    }

    fn start(self, directory: &Path, cgroup: &Cgroup) -> Result<Vec<Process>, String> {
        let log = directory.join("profiler.log");
        let spawn = |script: String| {
            // The peers look for tracefs where it is usually mounted.
            let mut unshare = cgroup.command("unshare");
            unshare.args(["--mount", "sh"]);
            let script = format!("mount -t tracefs none /sys/kernel/tracing; {script}");
            let mut command = shell(unshare, directory, &script);
            Process::spawn(command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()))
        };
        let mut processes: Vec<Process> = self.scripts().into_iter().map(spawn).collect();
        std::thread::sleep(if self.is_built_apart() { 5 * SETTLING } else { SETTLING });
        match processes.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()) {
            true => Ok(processes),
            false => Err(fs::read_to_string(log).unwrap()),
        }
    }

    /// Profiles for as long as `work` takes, which is told the profiler's cgroup.
    pub fn during(self, directory: &Path, work: impl FnOnce(&Cgroup)) {
        let cgroup = Cgroup::new("profiler");
        let _hook = (self == Profiler::EmptyHook).then(|| empty_raw_hook(c"sched_switch"));
        let mut processes = self.start(directory, &cgroup).unwrap();
        work(&cgroup);
        assert!(processes.iter_mut().all(|it| it.0.try_wait().unwrap().is_none()), "{self:?} died");
    }
}

pub fn empty_raw_hook(tracepoint: &CStr) -> OwnedFd {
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
        bpf::bpf_prog_load(
            bpf::BPF_PROG_TYPE_RAW_TRACEPOINT,
            name,
            license,
            code.as_ptr(),
            2,
            options,
        )
    });
    // SAFETY: the name is a live string, and the descriptor is open.
    own(unsafe { bpf::bpf_raw_tracepoint_open(tracepoint.as_ptr(), program.as_raw_fd()) })
}
