//! Watches the shared tables through cheap gauges, and looks closer at one that is nearly full.

mod census;
mod gauges;
mod holdings;
mod keys;
mod network;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::cost::thread_cpu;
use crate::probe::attached::Attached;
use crate::probe::catalog::{CALL_RETURNS, PACKET_DROPS};
use crate::profile::{Level, Limit, Probe, Table};
use crate::raw::{CgroupId, Entry, Event, Holder, Scope, Tight};
use crate::workload::Registry;
pub use census::{Census, each_program, find_lock_holders, find_written_files};
use holdings::Holdings;
use sockets::Listing;

/// How often the agent reads the gauges while all are under half.
const CALM_INTERVAL: Duration = Duration::from_secs(5);
/// How long a table stays watched after it was last nearly full.
const LINGER: Duration = Duration::from_secs(10);
/// After a reading or a census, the next waits for this many times the CPU time that it took.
const REST: u32 = 50;
/// The same for a listing that finds nothing full. Connections fail for many reasons.
const FRUITLESS_REST: u32 = 2000;
const MAX_TIGHT: usize = 32;
const MAX_HOLDERS: usize = 8;

type Place = (Limit, Scope);

struct Watched {
    level: Level,
    until: Instant,
    first: Option<Holdings>,
    holders: Vec<Holder>,
    inferred: bool,
}

pub struct Tables {
    continuous: bool,
    next_reading: Instant,
    next_census: Instant,
    next_listing: Instant,
    watched: BTreeMap<Place, Watched>,
    /// The kernel's own counts of refusals, by who was refused where.
    refusals: BTreeMap<(CgroupId, Place), u64>,
    /// Where those moved at the last reading.
    refusing: BTreeSet<Place>,
    pub fullest: BTreeMap<Limit, Level>,
    /// Censuses that were cut short.
    pub incomplete: u64,
}

impl Tables {
    pub fn new(continuous: bool) -> Self {
        let now = Instant::now();
        let (watched, refusals, fullest) = Default::default();
        Tables {
            continuous,
            next_reading: now,
            next_census: now,
            next_listing: now,
            watched,
            refusals,
            refusing: BTreeSet::new(),
            fullest,
            incomplete: 0,
        }
    }

    /// Adds the refusals that no hook saw to a slice's entries, and returns its tight tables.
    pub fn survey(
        &mut self,
        attached: &mut Attached,
        registry: &Registry,
        entries: &mut Vec<Entry>,
    ) -> Vec<Tight> {
        if !attached.runs(Probe::Tables) {
            *self = Tables::new(self.continuous);
            return Vec::new();
        }
        let refused = entries.iter().filter_map(|entry| match entry.event {
            Event::Refused { table, scope, .. } if !table.is_of_a_filesystem() => {
                Some((table, scope))
            }
            _ => None,
        });
        let refused: BTreeSet<(Table, Scope)> = refused.collect();
        let is_news = |wanted: (Table, Scope)| {
            !self.watched.keys().any(|&(limit, scope)| (limit.table(), scope) == wanted)
                && (sockets::limit_of(wanted.0).is_none() || Instant::now() >= self.next_listing)
        };
        let has_drops =
            refused.iter().any(|it| it.0 == Table::Conntrack) && self.refusing.is_empty();
        if has_drops || Instant::now() >= self.next_reading || refused.iter().copied().any(is_news)
        {
            self.read(attached, registry, &refused, entries);
        }
        // A firewall's drop of an untracked packet looks the same to the hook, but moves no counter.
        entries.retain(|entry| match entry.event {
            Event::Refused {
                table: table @ (Table::Conntrack | Table::SnatPorts),
                scope,
                counted: false,
            } => self.refusing.iter().any(|&(limit, at)| (limit.table(), at) == (table, scope)),
            _ => true,
        });
        self.watched.retain(|_, watched| Instant::now() < watched.until);
        let tight = self.watched.iter().map(|(&(limit, scope), it)| Tight {
            limit,
            scope,
            level: it.level,
            holders: it.holders.clone(),
            inferred: it.inferred,
            volume: None,
        });
        tight.collect()
    }

    fn read(
        &mut self,
        attached: &mut Attached,
        registry: &Registry,
        refused: &BTreeSet<(Table, Scope)>,
        entries: &mut Vec<Entry>,
    ) {
        let (now, began) = (Instant::now(), thread_cpu());
        let mut census = Census::of_processes(attached);
        let readings = gauges::read(&census);
        self.fullest.clear();
        for (&(limit, _), &level) in &readings.levels {
            let fullest = self.fullest.entry(limit).or_insert(level);
            *fullest = if level.share() > fullest.share() { level } else { *fullest };
        }
        let counted = self.count_refusals(readings.refusals, attached, registry, entries);
        let listings = self.list_sockets(refused, &census, began);
        let mut levels = Vec::from_iter(readings.levels);
        levels.extend(listings.iter().map(|(&place, it)| (place, it.level)));
        levels.sort_by(|a, b| b.1.share().total_cmp(&a.1.share()));
        for (place @ (limit, scope), level) in levels {
            // A burst of forks is over before anyone looks.
            // Filters that have leaked are in no gauge.
            let has_refused = matches!(limit, Limit::CgroupPids | Limit::BpfJit)
                && (refused.contains(&(limit.table(), scope)) || counted.contains(&place));
            if (level.is_nearly_full() || has_refused) && self.watched.len() < MAX_TIGHT {
                let new = Watched {
                    level,
                    until: now,
                    first: None,
                    holders: Vec::new(),
                    inferred: false,
                };
                self.watched.entry(place).or_insert(new);
            }
            if let Some(watched) = self.watched.get_mut(&place) {
                watched.level = level;
                if level.is_nearly_full() || has_refused {
                    watched.until = now + LINGER;
                }
            }
        }
        let is_calm = self.continuous && self.fullest.values().all(|level| level.share() < 0.5);
        let rest = (thread_cpu() - began) * REST;
        self.next_reading =
            now + if is_calm { rest.max(CALM_INTERVAL) } else { rest.min(CALM_INTERVAL) };

        if now >= self.next_census || self.watched.values().any(|it| it.first.is_none()) {
            let began = thread_cpu();
            self.take_census(&mut census, &listings, attached, registry);
            self.next_census = now + (thread_cpu() - began) * REST;
        }
        self.incomplete += u64::from(census.is_incomplete);
    }

    /// `began` is the thread's CPU time before this reading.
    fn list_sockets(
        &mut self,
        refused: &BTreeSet<(Table, Scope)>,
        census: &Census,
        began: Duration,
    ) -> BTreeMap<Place, Listing> {
        let suspects =
            refused.iter().copied().chain(self.refusing.iter().map(|it| (it.0.table(), it.1)));
        let places = BTreeSet::from_iter(
            suspects.filter_map(|(table, scope)| Some((sockets::limit_of(table)?, scope))),
        );
        if places.is_empty() || Instant::now() < self.next_listing {
            return BTreeMap::new();
        }
        let mut listings = sockets::list(&places, &census.networks());
        listings.retain(|_, it| it.level.is_nearly_full());
        let rest = if listings.is_empty() { FRUITLESS_REST } else { REST };
        self.next_listing = Instant::now()
            + ((thread_cpu() - began) * rest).min(if self.continuous {
                6 * CALM_INTERVAL
            } else {
                CALM_INTERVAL / 10
            });
        listings
    }

    /// Returns where the counters have moved.
    fn count_refusals(
        &mut self,
        totals: BTreeMap<(CgroupId, Place), u64>,
        attached: &Attached,
        registry: &Registry,
        entries: &mut Vec<Entry>,
    ) -> BTreeSet<Place> {
        let before = std::mem::replace(&mut self.refusals, totals);
        let mut moved = BTreeSet::new();
        self.refusing.clear();
        for (key @ &(cgroup, (limit, scope)), total) in &self.refusals {
            let count = before.get(key).map_or(0, |&before| total.saturating_sub(before));
            self.refusing.extend((count > 0).then_some((limit, scope)));
            let hook = if limit == Limit::CgroupPids { CALL_RETURNS } else { PACKET_DROPS };
            if count > 0 && !attached.is_attached(hook) {
                let event = Event::Refused { table: limit.table(), scope, counted: true };
                entries.push(Entry { cgroup: registry.namesake(cgroup), event, amount: 0, count });
                moved.insert((limit, scope));
            }
        }
        moved
    }

    fn take_census(
        &mut self,
        census: &mut Census,
        listings: &BTreeMap<Place, Listing>,
        attached: &mut Attached,
        registry: &Registry,
    ) {
        // What a table holds once it has emptied says nothing of who filled it.
        let full =
            self.watched.iter().filter(|(_, it)| it.level.is_nearly_full() || it.first.is_none());
        let full = full.filter(|(it, _)| {
            sockets::limit_of(it.0.table()).is_none() || listings.contains_key(it)
        });
        let places: Vec<(Place, Level)> = full.map(|(&place, it)| (place, it.level)).collect();
        for (place, holdings) in census.holdings(&places, listings, attached, registry) {
            let Some(watched) = self.watched.get_mut(&place) else { continue };
            let holder = |(&cgroup, &held): (&CgroupId, &u64)| {
                let first =
                    watched.first.as_ref().map(|it| it.held.get(&cgroup).copied().unwrap_or(0));
                Holder { cgroup, held, grew: first.map(|first| held.saturating_sub(first)) }
            };
            watched.holders = holdings.held.iter().map(holder).filter(|it| it.held > 0).collect();
            watched.holders.sort_by_key(|it| std::cmp::Reverse(it.held));
            watched.holders.truncate(MAX_HOLDERS);
            watched.inferred = holdings.inferred;
            watched.first.get_or_insert(holdings);
        }
    }
}
