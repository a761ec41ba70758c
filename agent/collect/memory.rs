//! Follows each cgroup's memory through `memory.current`, which takes no lock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::raw::{CgroupId, Entry, Event, MemoryReading, MemoryUse};
use crate::workload::{Hierarchy, Registry, sum_of};

/// How often the agent reads while memory is not short.
const CALM_INTERVAL: Duration = Duration::from_secs(5);
/// Reading `memory.stat` takes a lock that the whole host shares.
const STATISTICS_INTERVAL: Duration = Duration::from_secs(30);
/// Fewer refaults in a slice are noise.
const LEAST_REFAULTS: u64 = 64;
/// Growth by this part of a limit within a reading is fast.
const FAST_GROWTH: u64 = 25;

/// What a slice showed, for the hooks that are attached on demand.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    pub pages_are_evicted: bool,
    pub pages_come_back: bool,
    /// Someone grows fast toward a limit.
    pub filling: bool,
}

pub struct Memory {
    calm_interval: Duration,
    host_bytes: u64,
    /// Pages that kswapd has freed, and refaults.
    host_counts: [u64; 2],
    held: BTreeMap<CgroupId, u64>,
    /// Those that have run since the last reading. No other can have grown.
    active: BTreeSet<CgroupId>,
    read_at: Instant,
    statistics_read_at: BTreeMap<CgroupId, Instant>,
}

/// One cgroup's files, under either version.
struct Files<'a> {
    hierarchy: &'a Hierarchy,
    path: &'a str,
}

impl Files<'_> {
    fn used(&self) -> Option<u64> {
        self.hierarchy.memory_used(self.path)
    }

    /// A parent's use is mostly its children's.
    fn used_by_leaf(&self) -> Option<u64> {
        (fs::metadata(self.hierarchy.directory(self.path)).ok()?.nlink() == 2)
            .then(|| self.used())?
    }

    fn limit(&self) -> Option<u64> {
        self.hierarchy.memory_limit(self.path)
    }

    /// Its own limit and its ancestors', with their use.
    fn limits(&self) -> impl Iterator<Item = (u64, u64)> {
        let above = Path::new(self.path).ancestors().filter_map(Path::to_str);
        above.filter_map(|path| {
            let files = Files { hierarchy: self.hierarchy, path };
            files.limit().and_then(|limit| Some((limit, files.used()?)))
        })
    }

    /// The kubelet sets a burstable container's `oom_score_adj` from its request.
    fn request(&self, host_bytes: u64) -> Option<u64> {
        let from_score = || {
            let pid = *self
                .hierarchy
                .members(self.path)
                .first()
                .filter(|_| self.path.contains("burstable"))?;
            let score: u64 = fs::read_to_string(format!("/proc/{pid}/oom_score_adj"))
                .ok()?
                .trim()
                .parse()
                .ok()?;
            (3..999).contains(&score).then(|| host_bytes / 1000 * (1000 - score))
        };
        let protected = ["memory.min", "memory.low"].map(|file| {
            self.hierarchy.memory_figure(self.path, file, "memory.soft_limit_in_bytes")
        });
        protected.into_iter().flatten().max().filter(|&bytes| bytes > 0).or_else(from_score)
    }
}

fn host_counts() -> [u64; 2] {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    [&["pgsteal_kswapd"][..], &["workingset_refault_file", "pswpin", "zswpin"]]
        .map(|names| sum_of(&counters, names))
}

impl Memory {
    pub fn new(continuous: bool) -> Self {
        let system = rustix::system::sysinfo();
        Memory {
            calm_interval: if continuous { CALM_INTERVAL } else { Duration::ZERO },
            host_bytes: system.totalram * u64::from(system.mem_unit),
            host_counts: host_counts(),
            held: BTreeMap::new(),
            active: BTreeSet::new(),
            read_at: Instant::now(),
            statistics_read_at: BTreeMap::new(),
        }
    }

    /// Takes the levels that growth is measured from.
    pub fn start(&mut self, registry: &Registry) -> Signs {
        if let Some(hierarchy) = registry.layout.with_controller("memory") {
            let used = |(id, path)| Some((id, Files { hierarchy, path }.used_by_leaf()?));
            self.held = registry.live().filter_map(used).collect();
        }
        self.read_host().1
    }

    /// Also whether kswapd has been at work.
    fn read_host(&mut self) -> (bool, Signs) {
        let before = std::mem::replace(&mut self.host_counts, host_counts());
        let [freed, refaults] = [0, 1].map(|it| self.host_counts[it].saturating_sub(before[it]));
        let pages_come_back = refaults >= LEAST_REFAULTS;
        let pages_are_evicted = freed > 0 || pages_come_back;
        (freed > 0, Signs { pages_are_evicted, pages_come_back, filling: false })
    }

    pub fn read(
        &mut self,
        registry: &Registry,
        entries: &mut Vec<Entry>,
    ) -> (MemoryReading, Signs) {
        let (host_is_short, mut signs) = self.read_host();
        let mut reading = MemoryReading {
            host_bytes: self.host_bytes,
            host_is_short,
            ..MemoryReading::default()
        };
        let Some(hierarchy) = registry.layout.with_controller("memory") else {
            return (reading, signs);
        };
        let has_killed = entries.iter().any(|it| matches!(it.event, Event::Killed { .. }));
        let shared_limits = entries.iter().filter_map(|it| match it.event {
            Event::Reclaim { .. } if it.event.other_side().is_none() => Some(self.host_bytes),
            Event::MemoryLimit { bytes } if !self.held.contains_key(&it.cgroup) => Some(bytes),
            _ => None,
        });
        let tightest = shared_limits.chain(host_is_short.then_some(self.host_bytes)).min();
        self.active.extend(entries.iter().map(|entry| entry.cgroup));
        if has_killed || tightest.is_some() {
            self.active.extend(self.held.keys());
        } else if !signs.pages_are_evicted && self.read_at.elapsed() < self.calm_interval {
            self.drop_foreign_levels(hierarchy, entries);
            return (reading, signs);
        }
        self.read_at = Instant::now();
        self.statistics_read_at.retain(|_, at| at.elapsed() < STATISTICS_INTERVAL);
        for cgroup in std::mem::take(&mut self.active) {
            let Some(files) = registry.path(cgroup).map(|path| Files { hierarchy, path }) else {
                continue;
            };
            let Some(now) = files.used_by_leaf() else { continue };
            let before = self.held.insert(cgroup, now).unwrap_or(0);
            let mut memory = MemoryUse { cgroup, before, now, ..MemoryUse::default() };
            if tightest.is_some_and(|limit| now >= limit / 4)
                && !self.statistics_read_at.contains_key(&cgroup)
            {
                self.statistics_read_at.insert(cgroup, Instant::now());
                memory.pinned =
                    hierarchy.page_cache(files.path).map(|cache| now.saturating_sub(cache));
            }
            if has_killed && now.max(before) >= tightest.unwrap_or(0) / 100 {
                (memory.limit, memory.request) = (files.limit(), files.request(self.host_bytes));
            }
            signs.filling |= self.is_filling(&files, now.saturating_sub(before), host_is_short);
            if now != before || memory.pinned.is_some() || has_killed {
                reading.uses.push(memory);
            }
        }
        reading.gone.extend(self.held.keys().filter(|&&id| registry.path(id).is_none()));
        reading.gone.iter().for_each(|id| _ = self.held.remove(id));
        self.drop_foreign_levels(hierarchy, entries);
        (reading, signs)
    }

    fn is_filling(&self, files: &Files, grew: u64, host_is_short: bool) -> bool {
        let fills = |(limit, used): (u64, u64)| grew >= limit / FAST_GROWTH && used >= limit / 2;
        grew >= 1 << 20
            && ((host_is_short && fills((self.host_bytes, self.host_bytes)))
                || files.limits().any(fills))
    }

    /// Under v1 a workload may share its memory cgroup with others.
    fn drop_foreign_levels(&self, hierarchy: &Hierarchy, entries: &mut Vec<Entry>) {
        if hierarchy.number != 0 {
            entries.retain(|it| {
                !matches!(it.event, Event::MemoryHeld { .. }) || self.held.contains_key(&it.cgroup)
            });
        }
    }
}
