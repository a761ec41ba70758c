//! Watches how full the local filesystems are, and looks closer at one that fills or refuses.

mod files;
mod gauge;
mod trend;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::cost::thread_cpu;
use super::tables::{self, Census};
use crate::probe::attached::Attached;
use crate::profile::{DeviceNumber, Level, Limit, Probe, Table};
use crate::raw::{CgroupId, Entry, Event, Holder, Scope, Tight, Volume};
use crate::workload::Registry;
use gauge::{Gauge, Question, Reading};
use trend::Trend;

/// The next reading of all waits this many times the CPU time that the last took, within bounds.
const REST: u32 = 5000;
const LONGEST_REST: Duration = Duration::from_secs(60);
const CENSUS_REST: u32 = 100;
const SEARCH_INTERVAL: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);
/// One that stays full is looked at this often, for refusals.
const FULL_INTERVAL: Duration = Duration::from_secs(120);
const FULL: f64 = 0.97;
/// How many times as far ahead as its growth has lasted, and how many seconds at most: for a close
/// look, and for a warning.
const LOOK: (f64, u64) = (60.0, 3 * 3600);
const WARNING: (f64, u64) = (20.0, 3600);
/// Where a kubelet begins to evict by default: for images and for the node's space, and for inodes.
const KUBELET_SPACE: &[f64] = &[0.85, 0.9];
const KUBELET_INODES: &[f64] = &[0.95];
const MAX_SEARCHES: usize = 8;
const MAX_WATCHED: usize = 16;
const MAX_HOLDERS: usize = 8;

type Place = (Limit, DeviceNumber);

#[derive(Default)]
struct Past {
    trend: Trend,
    looked_at: Option<Instant>,
}

struct Watched {
    tight: Tight,
    until: Instant,
    /// What was in use at the first census, and by whom.
    first: Option<(u64, BTreeMap<CgroupId, u64>)>,
    is_due: bool,
}

pub struct Filesystems {
    gauge: Gauge,
    began: Instant,
    readings: BTreeMap<DeviceNumber, Reading>,
    pasts: BTreeMap<Place, Past>,
    watched: BTreeMap<Place, Watched>,
    /// When each workload's mounts were last looked through, and what they were. `None` is the host.
    searched: BTreeMap<Option<CgroupId>, (Instant, BTreeSet<DeviceNumber>)>,
    next_reading: Instant,
    next_census: Instant,
    has_kubelet: bool,
    /// Readings that a mount held up.
    pub missed: u64,
}

impl Filesystems {
    pub fn new() -> Self {
        let (now, (readings, pasts, watched, searched)) = (Instant::now(), Default::default());
        Filesystems {
            gauge: Gauge::start(),
            began: now,
            readings,
            pasts,
            watched,
            searched,
            next_reading: now,
            next_census: now,
            has_kubelet: false,
            missed: 0,
        }
    }

    pub fn fullest(&self) -> impl Iterator<Item = (Limit, Level)> {
        [Limit::DiskSpace, Limit::Inodes].into_iter().filter_map(|limit| {
            let levels = self.readings.values().filter_map(|it| level_of(limit, it));
            Some((limit, levels.max_by(|a, b| a.share().total_cmp(&b.share()))?))
        })
    }

    /// Gives each refusal among a slice's entries its filesystem, and returns the tight ones.
    pub fn survey(
        &mut self,
        attached: &mut Attached,
        registry: &Registry,
        entries: &mut [Entry],
    ) -> Vec<Tight> {
        if !attached.runs(Probe::Space) {
            return Vec::new();
        }
        let now = Instant::now();
        let fresh = self.read(attached, registry, entries, now);
        let mut refusing = BTreeSet::new();
        for entry in entries {
            if let Event::Refused { table, scope: scope @ Scope::Filesystem(_), .. } =
                &mut entry.event
            {
                let place = self.refuser(entry.cgroup, *table, *scope);
                // Opening a terminal fails with the same error.
                (*table, *scope) = place.map_or((Table::Ptys, Scope::Host), |(limit, device)| {
                    (limit.table(), Scope::Filesystem(device))
                });
                refusing.extend(place);
            }
        }
        let gauged = fresh.iter().flat_map(|&it| [(Limit::DiskSpace, it), (Limit::Inodes, it)]);
        for place in BTreeSet::from_iter(gauged.chain(refusing.iter().copied())) {
            self.judge(place, refusing.contains(&place), now);
        }
        self.watched.retain(|_, it| now < it.until);
        if self
            .watched
            .values()
            .any(|it| it.first.is_none() || it.is_due && now >= self.next_census)
        {
            let began = thread_cpu();
            self.take_census(attached, registry);
            self.next_census = now + (thread_cpu() - began) * CENSUS_REST;
        }
        self.watched.values().map(|it| it.tight.clone()).collect()
    }

    /// Returns those that were read.
    fn read(
        &mut self,
        attached: &Attached,
        registry: &Registry,
        entries: &[Entry],
        now: Instant,
    ) -> Vec<DeviceNumber> {
        self.searched.retain(|_, (then, _)| now - *then < SEARCH_INTERVAL);
        let (mut wanted, mut is_urgent) = (BTreeSet::new(), false);
        let mut only = BTreeSet::from_iter(self.watched.keys().map(|it| it.1));
        for &Entry { cgroup, event, .. } in entries {
            let (Event::Refused { scope: Scope::Filesystem(device), table, .. }
            | Event::Acquired { scope: Scope::Filesystem(device), table }) = event
            else {
                continue;
            };
            let is_refusal = matches!(event, Event::Refused { .. });
            let is_vague = is_refusal && table == Table::Inodes;
            if is_vague || !self.readings.contains_key(&device) {
                wanted.insert(Some(cgroup));
            }
            only.extend(is_refusal.then_some(device));
            is_urgent |= is_vague && self.watched.is_empty();
        }
        let wanted = [None].into_iter().chain(wanted).filter(|it| !self.searched.contains_key(it));
        let wanted = Vec::from_iter(wanted.take(MAX_SEARCHES));
        let is_of_all = is_urgent || !wanted.is_empty() || now >= self.next_reading;
        if !is_of_all && only.is_empty() {
            return Vec::new();
        }
        let census = std::cell::LazyCell::new(|| Census::of_processes(attached));
        let process_of = |cgroup: Option<CgroupId>| {
            let CgroupId(id) = cgroup?;
            Some(census.processes.iter().find(|it| it.party == id)?.pid.to_string())
        };
        let processes = Vec::from_iter(wanted.iter().map(|&it| process_of(it)));
        // The host's names come first. It may have a mount that is younger than the last search.
        let host = ["1", "self"].map(String::from).into_iter().filter(|_| !wanted.is_empty());
        let search = host.chain(processes.iter().flatten().cloned()).collect();
        let Some(answer) = self.gauge.ask(Question { search, only: (!is_of_all).then_some(only) })
        else {
            self.missed += 1;
            return Vec::new();
        };
        for (cgroup, process) in wanted.into_iter().zip(processes) {
            let seen = process.and_then(|it| answer.seen_by.get(&it)).cloned();
            self.searched.insert(cgroup, (now, seen.unwrap_or_default()));
            if cgroup.is_none() {
                self.has_kubelet = registry.live().any(|(_, path)| path.contains("kubepods"));
            }
        }
        if answer.is_of_all {
            self.readings.clear();
            self.pasts.retain(|(_, device), _| answer.readings.contains_key(device));
        }
        if answer.is_of_all && answer.seen_by.is_empty() {
            self.next_reading = now + (answer.took * REST).min(LONGEST_REST);
        }
        let fresh = answer.readings.keys().copied().collect();
        self.readings.extend(answer.readings);
        fresh
    }

    /// A call that makes a file does not say where. Its `scope` is where a relative path would begin.
    fn refuser(&self, victim: CgroupId, table: Table, scope: Scope) -> Option<Place> {
        let Scope::Filesystem(device) = scope else { return None };
        let lack = |device: DeviceNumber| {
            let reading = self.readings.get(&device)?;
            let is_full =
                |&limit: &Limit| level_of(limit, reading).is_some_and(|it| it.share() >= FULL);
            Some(([Limit::Inodes, Limit::DiskSpace].into_iter().find(is_full)?, device))
        };
        // XFS gives the error of a full filesystem at a project's quota.
        let at_quota = self.readings.get(&device).is_some_and(|it| {
            it.mount.kind == "xfs"
                && it.mount.options.contains("prjquota")
                && lack(device).is_none()
        });
        match table {
            _ if at_quota || table == Table::DiskQuota => Some((Limit::DiskQuota, device)),
            Table::DiskSpace => Some((Limit::DiskSpace, device)),
            _ => lack(device).or_else(|| {
                let seen = self.searched.get(&Some(victim)).map(|it| &it.1);
                let full = self.readings.keys().filter_map(|&it| lack(it));
                // An overlay's upper layer is on one that it has not mounted.
                full.max_by_key(|it| {
                    (seen.is_some_and(|seen| seen.contains(&it.1)), self.watched.contains_key(it))
                })
            }),
        }
    }

    fn judge(&mut self, place @ (limit, device): Place, has_refused: bool, now: Instant) {
        let reading = self.readings.get(&device);
        let level = reading.and_then(|it| level_of(limit, it));
        let past = self.pasts.entry(place).or_default();
        level.iter().for_each(|it| past.trend.add((now - self.began).as_secs_f64(), it.used));
        let is_evicted_for = self.has_kubelet
            && reading.is_some_and(|it| {
                it.mount.kind != "tmpfs" && !it.mount.point.contains("/kubelet/p")
            });
        let lines = if limit == Limit::Inodes { KUBELET_INODES } else { KUBELET_SPACE };
        let (room, evicts) =
            trend::room(level.unwrap_or_default(), if is_evicted_for { lines } else { &[] });
        let within =
            |(reach, most): (f64, u64)| past.trend.time_for(room, reach).filter(|&it| it <= most);
        let is_full = level.is_some_and(|it| it.share() >= FULL);
        let is_news = is_full && past.looked_at.is_none_or(|then| now - then >= FULL_INTERVAL);
        let is_tight = has_refused || is_news || within(LOOK).is_some();
        let deadline =
            within(WARNING).filter(|_| room > 0 && past.trend.has_moved()).map(|it| (it, evicts));
        if !is_full || is_news {
            past.looked_at = is_full.then_some(now);
        }
        if is_tight && (self.watched.len() < MAX_WATCHED || has_refused) {
            let mount =
                reading.map_or_else(|| format!("device {device}"), |it| it.mount.point.clone());
            let volume = Volume { mount: mount.into(), objects: Vec::new(), grew: 0, deadline };
            let (scope, level, holders) = (Scope::Filesystem(device), Level::default(), Vec::new());
            let tight =
                Tight { limit, scope, level, holders, inferred: false, volume: Some(volume) };
            let new = Watched { tight, until: now, first: None, is_due: true };
            self.watched.entry(place).or_insert(new).until = now + LINGER;
        }
        if let Some(it) = self.watched.get_mut(&place) {
            let level = level.unwrap_or_default();
            it.is_due |= has_refused || level != it.tight.level;
            it.tight.level = level;
            it.tight.volume.iter_mut().for_each(|it| it.deadline = deadline);
        }
    }

    fn take_census(&mut self, attached: &mut Attached, registry: &Registry) {
        tables::find_written_files(attached);
        let devices = Vec::from_iter(self.watched.keys().map(|it| it.1));
        let all = files::of(&devices, attached, registry);
        for (place, Watched { tight, first, is_due, .. }) in &mut self.watched {
            let mut by_holder = BTreeMap::<CgroupId, Vec<&files::File>>::new();
            all.iter()
                .filter(|it| it.place == *place)
                .for_each(|it| by_holder.entry(it.holder).or_default().push(it));
            // A filesystem that compresses holds more than its size.
            let sum = |files: &Vec<&files::File>| {
                files.iter().map(|it| it.held).sum::<u64>().min(tight.level.used)
            };
            let held = BTreeMap::from_iter(by_holder.iter().map(|(&id, files)| (id, sum(files))));
            let holder = |(&cgroup, &held): (&CgroupId, &u64)| {
                let before = first.as_ref().map(|it| it.1.get(&cgroup).copied().unwrap_or(0));
                Holder { cgroup, held, grew: before.map(|it| held.saturating_sub(it)) }
            };
            tight.holders = held.iter().map(holder).collect();
            tight
                .holders
                .sort_by_key(|it| std::cmp::Reverse(it.held.saturating_add(it.grew.unwrap_or(0))));
            tight.holders.truncate(MAX_HOLDERS);
            tight.inferred = by_holder.values().flatten().any(|it| it.is_sampled);
            let (used_before, _) = first.get_or_insert((tight.level.used, held));
            if let Some((volume, reading)) = tight.volume.as_mut().zip(self.readings.get(&place.1))
            {
                volume.grew = tight.level.used.saturating_sub(*used_before);
                let object = |it: &Holder| {
                    Some((it.cgroup, files::chief_object(&by_holder[&it.cgroup], &reading.mount)?))
                };
                volume.objects = tight.holders.iter().filter_map(object).collect();
            }
            *is_due = false;
        }
    }
}

fn level_of(limit: Limit, reading: &Reading) -> Option<Level> {
    match limit {
        Limit::DiskSpace => Some(reading.space),
        Limit::Inodes => reading.inodes,
        _ => None,
    }
}
