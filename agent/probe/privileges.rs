//! What this process may do, and what the host must have, before anything is loaded.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// The capabilities that loading needs and this process lacks.
pub fn missing_capabilities() -> Vec<&'static str> {
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let missing = needed.into_iter().filter(|&(it, _)| !has(it) && !has(CapabilitySet::SYS_ADMIN));
    missing.map(|(_, name)| name).collect()
}

/// Those too without which it runs, but with fewer symbols or tables.
pub fn missing_useful_capabilities() -> Vec<&'static str> {
    let useful = [
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
        (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
        (CapabilitySet::SYSLOG, "CAP_SYSLOG"),
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    ];
    let missing = useful.into_iter().filter(|&(it, _)| !has(it)).map(|(_, name)| name);
    missing_capabilities().into_iter().chain(missing).collect()
}

pub fn has_btf() -> bool {
    fs::metadata(BTF).is_ok_and(|file| file.len() > 0)
}

pub fn has(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|held| held.effective.contains(capability))
}

pub fn check() -> Result<()> {
    let missing = missing_capabilities();
    if !missing.is_empty() {
        bail!(
            "recording needs {}; run kprof with sudo, or grant CAP_BPF and CAP_PERFMON, with \
             CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_SYSLOG for symbols",
            missing.join(" and ")
        );
    }
    if !has_btf() {
        bail!(
            "there is no BTF at {BTF}; boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, or in a \
             container mount the host's /sys/kernel/btf"
        );
    }
    Ok(())
}

/// Raises the limit on open files if it may. Returns how many are left once the probes, each CPU and
/// the binaries of workloads have had theirs.
pub fn reserve_descriptors(programs: usize) -> Result<u64> {
    const FOR_BINARIES: u64 = 256;
    let needed = 48
        + 3 * programs as u64 / 2
        + 8 * u64::from(super::cpus::online().map_or(1, |cpus| cpus.len() as u32));
    let (mut limit, wanted) = (getrlimit(Resource::Nofile), 2 * needed + 1024);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(limit.maximum.map_or(wanted, |maximum| maximum.min(wanted)));
        let _ = setrlimit(Resource::Nofile, limit);
    }
    match getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) {
        allowed if allowed < needed => bail!(
            "these probes need about {needed} open files, and the limit is {allowed}; raise it with \
             ulimit -n {wanted}, or give fewer --probes"
        ),
        allowed => Ok((allowed - needed).saturating_sub(FOR_BINARIES)),
    }
}

pub fn sysctl(name: &str) -> Option<String> {
    let path = Path::new("/proc/sys").join(name.replace('.', "/"));
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The kernel's lockdown level, if it can be told.
pub fn lockdown() -> Option<String> {
    let Ok(levels) = fs::read_to_string("/sys/kernel/security/lockdown") else {
        // A container has no securityfs.
        let arguments = fs::read_to_string("/proc/cmdline").ok()?;
        return arguments
            .split_whitespace()
            .find_map(|it| it.strip_prefix("lockdown="))
            .map(Into::into);
    };
    Some(levels.split_once('[')?.1.split_once(']')?.0.to_owned())
}

pub fn bpf_refusal() -> &'static str {
    let release = rustix::system::uname().release().to_bytes().to_vec();
    if lockdown().as_deref() == Some("confidentiality") {
        "lockdown=confidentiality keeps BPF from reading the kernel's memory: boot with \
         lockdown=integrity"
    } else if release.starts_with(b"5.10.") && getrlimit(Resource::Memlock).current.is_some() {
        "Linux 5.10 counts BPF maps as locked memory: lift that limit with ulimit -l unlimited, or \
         grant CAP_SYS_RESOURCE"
    } else {
        "it takes Linux 5.10 or later with BPF allowed: see kprof doctor"
    }
}

pub fn perf_refusal() -> String {
    match sysctl("kernel.perf_event_paranoid").and_then(|level| level.parse::<i32>().ok()) {
        Some(level @ 3..) if !has(CapabilitySet::SYS_ADMIN) => {
            format!("perf events need CAP_SYS_ADMIN while kernel.perf_event_paranoid is {level}")
        }
        _ => {
            "perf events were refused; grant CAP_PERFMON, and allow perf_event_open in any seccomp \
              or security profile"
                .into()
        }
    }
}
