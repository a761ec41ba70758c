//! What this host lets kprof do, found by really attaching every probe for a moment.

use std::collections::BTreeMap;

use aya::maps::MapType;
use aya::programs::ProgramType;
use aya::sys::{is_map_supported, is_program_supported};
use serde::Serialize;

use super::{Collector, Options};
use crate::probe::{catalog, privileges, samplers, trial};
use crate::profile::{Mode, Probe, ProbeState};
use crate::workload::Layout;

const OLD_KERNEL: &str = "This kernel gets the programs for old ones: Python and Ruby frames come only in the cpu view, \
    a lock's path is from its filesystem's root, and before 5.14 inotify's limits are not watched. \
    Linux 5.15, or 5.18 on arm64, has the rest.";

#[derive(Serialize)]
pub struct Checkup {
    schema: u32,
    pub can_record: bool,
    pub kernel: String,
    pub btf: bool,
    pub cgroup_mode: String,
    pub missing_capabilities: Vec<&'static str>,
    pub lockdown: Option<String>,
    pub pmu: bool,
    pub kptr_restrict: Option<String>,
    pub perf_event_paranoid: Option<String>,
    /// `None` where asking takes privileges.
    pub bpf_features: BTreeMap<&'static str, Option<bool>>,
    pub notes: Vec<String>,
    pub probes: Vec<ProbeCheck>,
}

#[derive(Serialize)]
pub struct ProbeCheck {
    pub name: &'static str,
    /// `None` where it could not be tried.
    pub mode: Option<Mode>,
    pub reason: Option<String>,
    pub lost: Option<&'static str>,
    pub remedy: Option<&'static str>,
}

pub fn examine(options: &Options) -> Checkup {
    let mut notes = Vec::new();
    let attached = Collector::start(options).map(|collector| {
        notes.extend(collector.isolation_note());
        notes.extend(collector.is_legacy().then(|| OLD_KERNEL.into()));
        collector.probes().to_vec()
    });
    let kptr_restrict = privileges::sysctl("kernel.kptr_restrict");
    notes.extend(attached.as_ref().err().map(|error| format!("Cannot record: {error:#}")));
    if kptr_restrict.as_deref() == Some("2") {
        notes.push("With kptr_restrict=2, kernel frames and locks go unnamed; 1 would show them to root alone.".into());
    }
    if attached.is_err() && !trial::has_kprobes() {
        notes.push("This kernel has no kprobes, so unless it allows fentry, fadvise and dentry use tracepoints.".into());
    }
    let check = |(index, probe): (usize, Probe)| match &attached {
        Ok(states) => judge(probe, &states[index]),
        Err(error) => ProbeCheck {
            name: probe.name(),
            mode: None,
            reason: Some(format!("{error:#}")),
            lost: None,
            remedy: None,
        },
    };
    Checkup {
        schema: 1,
        can_record: attached.is_ok(),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        btf: privileges::has_btf(),
        cgroup_mode: Layout::discover().describe(),
        missing_capabilities: privileges::missing_useful_capabilities(),
        lockdown: privileges::lockdown(),
        pmu: samplers::has_pmu(),
        kptr_restrict,
        perf_event_paranoid: privileges::sysctl("kernel.perf_event_paranoid"),
        bpf_features: bpf_features(),
        notes,
        probes: Probe::all().enumerate().map(check).collect(),
    }
}

fn bpf_features() -> BTreeMap<&'static str, Option<bool>> {
    let may_ask = privileges::missing_capabilities().is_empty();
    let program = |kind| may_ask.then(|| is_program_supported(kind).ok()).flatten();
    let map = |kind| may_ask.then(|| is_map_supported(kind).ok()).flatten();
    BTreeMap::from([
        ("perf-event programs", program(ProgramType::PerfEvent)),
        ("raw tracepoints", program(ProgramType::RawTracePoint)),
        ("ring buffers", map(MapType::RingBuf)),
        ("task storage", map(MapType::TaskStorage)),
    ])
}

fn judge(probe: Probe, state: &ProbeState) -> ProbeCheck {
    let catalog::About { gives, takes, hook_sets, .. } = catalog::about(probe);
    let lacks =
        hook_sets.iter().find(|hooks| hooks.mode == state.mode).and_then(|hooks| hooks.lacks);
    let reason = state
        .reason
        .as_ref()
        .map(|reason| reason.replace(&format!("; {}", lacks.unwrap_or("\0")), ""));
    ProbeCheck {
        name: probe.name(),
        mode: Some(state.mode),
        lost: if state.mode == Mode::Off {
            Some(gives)
        } else {
            lacks.filter(|_| reason != state.reason)
        },
        remedy: reason.as_ref().map(|_| takes),
        reason,
    }
}
