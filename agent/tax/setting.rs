//! The settings that a process can turn on for itself and its children.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{SpeculationFeature, SpeculationFeatureControl, control_speculative_feature};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Setting {
    Plain,
    Seccomp,
    Ssbd,
    Stibp,
}

impl Setting {
    pub const ALL: [Setting; 4] = [Setting::Plain, Setting::Seccomp, Setting::Ssbd, Setting::Stibp];

    pub fn name(self) -> &'static str {
        match self {
            Setting::Plain => "plain",
            Setting::Seccomp => "seccomp",
            Setting::Ssbd => "ssbd",
            Setting::Stibp => "stibp",
        }
    }

    /// The error says why this host does not offer it.
    pub fn apply(self) -> Result<(), String> {
        match self {
            Setting::Plain => Ok(()),
            Setting::Seccomp => install_filter()
                .map_err(|error| format!("the kernel refuses a seccomp filter: {error}")),
            Setting::Ssbd => {
                restrict(SpeculationFeature::SpeculativeStoreBypass, "spec_store_bypass")
            }
            Setting::Stibp => restrict(SpeculationFeature::IndirectBranchSpeculation, "spectre_v2"),
        }
    }
}

/// It allows everything. The kernel caches such verdicts, as it does for most of a real profile.
fn install_filter() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let program = libc::sock_fprog { len: 1, filter: &mut allow };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn restrict(feature: SpeculationFeature, vulnerability: &str) -> Result<(), String> {
    control_speculative_feature(feature, SpeculationFeatureControl::FORCE_DISABLE).map_err(
        |error| {
            let cause = match error {
                Errno::NXIO => "the kernel offers no per-process control (ENXIO)".into(),
                Errno::PERM => "the kernel offers no per-process control (EPERM)".into(),
                other => format!("the kernel refuses it: {other}"),
            };
            let state = fs::read_to_string(format!(
                "/sys/devices/system/cpu/vulnerabilities/{vulnerability}"
            ));
            format!(
                "{cause}; {vulnerability} is \"{}\"",
                state.as_deref().unwrap_or("unknown").trim()
            )
        },
    )
}

/// What the kernel says is on for this process.
pub fn own_state() -> BTreeMap<String, String> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let fields = status.lines().filter_map(|line| line.split_once(':'));
    let fields = fields.filter(|(name, _)| *name == "Seccomp" || name.starts_with("Speculation"));
    fields.map(|(name, value)| (name.into(), value.trim().into())).collect()
}
