//! Reads the weights and limits of the workloads that matter most in a window. A verdict needs the
//! weights, and a command needs the old value for its undo.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::raw::{Cgroup, CgroupId, Controls, RawSlice};
use crate::workload::{Hierarchy, Layout};

/// Settings seldom change, and each reading opens several files.
const FRESH_FOR: Duration = Duration::from_secs(30);
const KEPT_FOR: Duration = Duration::from_secs(600);
const AGENT_READINGS: usize = 32;
const RECORDING_READINGS: usize = 512;
const V1_DEFAULT_SHARES: u64 = 1024;

/// By the workload's path.
#[derive(Default)]
pub struct Settings(FxHashMap<String, (Instant, Controls)>);

impl Settings {
    pub fn of_window(
        &mut self,
        (slices, cgroups): (&[RawSlice], &BTreeMap<CgroupId, Cgroup>),
        layout: &Layout,
        is_agent: bool,
    ) -> BTreeMap<String, Controls> {
        let mut amounts = FxHashMap::<CgroupId, u64>::default();
        for entry in slices.iter().flat_map(|slice| &slice.entries) {
            for id in entry.event.other_side().into_iter().chain([entry.cgroup]) {
                let sum = amounts.entry(id).or_default();
                *sum = sum.saturating_add(entry.amount);
            }
        }
        let mut known: Vec<_> = cgroups.iter().filter(|(_, it)| it.path.is_some()).collect();
        known.sort_by_key(|(id, _)| Reverse(amounts.get(id)));
        let paths = known.iter().map(|(_, it)| &it.identity.cgroup);

        self.0.retain(|_, (read_at, _)| read_at.elapsed() < KEPT_FOR);
        let age = |path: &String| self.0.get(path).map_or(Duration::MAX, |(at, _)| at.elapsed());
        let mut due = Vec::from_iter(paths.clone().filter(|it| !is_agent || age(it) >= FRESH_FOR));
        let most = if is_agent { AGENT_READINGS } else { RECORDING_READINGS };
        // Half go to the heaviest, and half to those that have waited longest.
        let heaviest = due.len().min(most / 2);
        due[heaviest..].sort_by_cached_key(|it| Reverse(age(it)));
        self.0.values_mut().for_each(|(_, it)| (it.memory_used, it.pids_used) = (None, None));
        for path in due.into_iter().take(most) {
            self.0.insert(path.clone(), (Instant::now(), read(path, layout)));
        }
        paths.filter_map(|path| Some((path.clone(), self.0.get(path)?.1.clone()))).collect()
    }
}

fn number(hierarchy: &Hierarchy, path: &str, file: &str) -> Option<u64> {
    fs::read_to_string(hierarchy.directory(path).join(file)).ok()?.trim().parse().ok()
}

fn cpu_max(cpu: &Hierarchy, path: &str) -> Option<(u64, u64)> {
    if cpu.number != 0 {
        let period = number(cpu, path, "cpu.cfs_period_us")?;
        return Some((number(cpu, path, "cpu.cfs_quota_us").unwrap_or(0), period));
    }
    let both = fs::read_to_string(cpu.directory(path).join("cpu.max")).ok()?;
    let (quota, period) = both.trim().split_once(' ')?;
    Some((quota.parse().unwrap_or(0), period.parse().ok()?))
}

fn read(path: &str, layout: &Layout) -> Controls {
    let below_root = Path::new(path).ancestors().filter_map(Path::to_str).filter(|it| *it != "/");
    let [cpu, memory, pids] = ["cpu", "memory", "pids"].map(|it| layout.with_controller(it));
    let each = |hierarchy: Option<&Hierarchy>, file| {
        hierarchy
            .map_or(Vec::new(), |at| below_root.clone().map(|it| number(at, it, file)).collect())
    };
    Controls {
        cpu_weights: below_root.clone().map(|it| cpu_weight(cpu?, it)).collect(),
        cpu_shares: each(cpu.filter(|it| it.number != 0), "cpu.shares"),
        has_cpu_idle: cpu.is_some_and(|it| it.directory(path).join("cpu.idle").exists()),
        cpu_max: cpu.and_then(|it| cpu_max(it, path)),
        memory_max: memory.and_then(|it| it.memory_limit(path)),
        memory_lows: each(memory.filter(|it| it.number == 0), "memory.low"),
        pids_max: pids.and_then(|it| number(it, path, "pids.max")),
        memory_used: memory.and_then(|it| it.memory_used(path)),
        pids_used: pids.and_then(|it| number(it, path, "pids.current")),
        io_max: layout.with_controller("blkio").and_then(|io| {
            let file = if io.number == 0 { "io.max" } else { "blkio.throttle.read_bps_device" };
            let caps =
                || super::caps::caps_on(path, io).into_iter().map(|it| (it.device, it.limit));
            io.directory(path).join(file).exists().then(|| caps().collect())
        }),
    }
}

fn cpu_weight(cpu: &Hierarchy, path: &str) -> Option<u64> {
    let number = |file| number(cpu, path, file);
    let weight = match cpu.number {
        0 => number("cpu.weight")?,
        _ => (number("cpu.shares")? * Controls::DEFAULT_WEIGHT).div_ceil(V1_DEFAULT_SHARES),
    };
    Some(if number("cpu.idle") == Some(1) { 0 } else { weight })
}
