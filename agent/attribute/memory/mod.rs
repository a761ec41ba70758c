//! Who takes memory under each limit, and who has pushed whose pages out.

pub mod kills;

use std::collections::{BTreeMap, VecDeque};

use super::books::Books;
use super::pools::Pool;
use super::shares::main_contributors;
use crate::profile::{Shortage, cgroup_path};
use crate::raw::*;

/// In slices: how long reclaim marks a limit as reached, growth counts toward a kill, and an
/// eviction is remembered.
const SHORT_FOR: u64 = 3;
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
/// Whoever takes less of a limit within a few seconds, as a part of it, forces nothing out.
const LEAST_INTAKE: u64 = 200;
const LEAST_INTAKE_BYTES: u64 = 1 << 20;

/// Whose limit. `None` is the host's memory.
pub type Owner = Option<CgroupId>;
pub type Culprits = Vec<(Option<CgroupId>, u64)>;

/// In bytes.
#[derive(Clone, Copy, Default)]
struct Intake {
    /// Beyond the page cache that it filled.
    grew: u64,
    first_read: u64,
    read_back: u64,
}

impl Intake {
    fn cached(self) -> u64 {
        self.first_read + self.read_back
    }

    fn all(self) -> u64 {
        self.grew + self.cached()
    }

    /// Each slice keeps half of the earlier ones' weight.
    fn then(self, later: Intake) -> Intake {
        Intake {
            grew: self.grew / 2 + later.grew,
            first_read: self.first_read / 2 + later.first_read,
            read_back: self.read_back / 2 + later.read_back,
        }
    }
}

#[derive(Default)]
struct User {
    held: u64,
    /// The most that it held in this slice, without the page cache that it filled meanwhile.
    peak: u64,
    /// The least that it held in each recent slice in which that changed.
    lows: VecDeque<(u64, u64)>,
    pinned: u64,
    recent: Intake,
    /// Whether it last took much through the page cache, and not otherwise.
    streams: bool,
    /// What it has lost, and may yet want back.
    evicted: Option<Evicted>,
    /// The slice of its last news.
    seen: u64,
}

struct Evicted {
    owner: Owner,
    by: BTreeMap<Option<CgroupId>, u64>,
}

/// What one slice says of one cgroup.
#[derive(Default)]
struct News {
    reading: Option<MemoryUse>,
    glimpses: Vec<u64>,
    intake: Intake,
}

#[derive(Default)]
pub struct Memory {
    slice: u64,
    users: BTreeMap<CgroupId, User>,
    /// The slice in which each was last reached, and its size.
    limits: BTreeMap<Owner, (u64, u64)>,
    /// The slice in which each removed cgroup was forgotten, and what it held. That may still be
    /// charged, and must not pass for the root's growth.
    left_behind: VecDeque<(u64, u64)>,
}

fn is_under(books: &Books, cgroup: CgroupId, owner: Owner) -> bool {
    let paths = |owner| books.path(cgroup).zip(books.path(owner));
    owner.is_none_or(|owner| {
        owner == cgroup
            || paths(owner).is_some_and(|(own, owners)| cgroup_path::is_within(own, owners))
    })
}

fn stacks_of(cgroup: CgroupId, streams: bool) -> [Pool; 4] {
    use EventKind::{Allocated, Cached, CpuSample, Reclaim};
    let kinds = if streams {
        [Cached, Allocated, Reclaim, CpuSample]
    } else {
        [Allocated, Reclaim, CpuSample, Cached]
    };
    kinds.map(|kind| Pool::Any(cgroup, kind))
}

pub fn shortage_at(books: &Books, victim: CgroupId, owner: Owner) -> Shortage {
    match owner {
        Some(owner) if books.are_one(owner, victim) => Shortage::Own,
        Some(_) => Shortage::Ancestor,
        None => Shortage::Host,
    }
}

impl Memory {
    pub fn advance(&mut self, books: &Books, slice: &RawSlice) {
        self.slice += 1;
        let mut news = BTreeMap::<CgroupId, News>::new();
        let mut host_is_short = slice.memory.host_is_short;
        for &Entry { cgroup, event, amount, .. } in &slice.entries {
            match event {
                Event::Cached { refault: true } => {
                    news.entry(cgroup).or_default().intake.read_back += amount
                }
                Event::Cached { .. } => news.entry(cgroup).or_default().intake.first_read += amount,
                Event::MemoryHeld { bytes } => news.entry(cgroup).or_default().glimpses.push(bytes),
                Event::MemoryLimit { bytes } => {
                    _ = self.limits.insert(Some(cgroup), (self.slice, bytes))
                }
                Event::Reclaim { scope: ReclaimScope::Host, .. }
                | Event::Killed { owner: None, .. } => host_is_short = true,
                _ => {}
            }
        }
        if host_is_short {
            self.limits.insert(None, (self.slice, slice.memory.host_bytes));
        }
        slice
            .memory
            .uses
            .iter()
            .for_each(|it| news.entry(it.cgroup).or_default().reading = Some(*it));
        for user in self.users.values_mut() {
            (user.recent, user.peak) = (user.recent.then(Intake::default()), user.held);
        }
        let of_root = news.remove(&CgroupId::ROOT);
        let mut losses: Vec<(CgroupId, u64)> =
            news.into_iter().map(|(id, news)| (id, self.learn(id, news))).collect();
        losses.extend(of_root.map(|news| (CgroupId::ROOT, self.learn_of_root(news))));
        losses
            .into_iter()
            .filter(|&(_, lost)| lost > 0)
            .for_each(|(id, lost)| self.note_eviction(books, id, lost));
        self.forget(&slice.memory.gone);
    }

    fn forget(&mut self, gone: &[CgroupId]) {
        let held = gone.iter().filter_map(|id| Some(self.users.remove(id)?.held));
        let held = crate::profile::total(held.filter(|&bytes| bytes >= LEAST_INTAKE_BYTES));
        self.left_behind.extend((held > 0).then_some((self.slice, held)));
        self.left_behind.retain(|&(at, _)| at + HOUR >= self.slice);
        self.limits.retain(|_, (at, _)| *at + MINUTE >= self.slice);
        self.users.retain(|_, user| {
            user.seen + HOUR >= self.slice
                && (user.seen + MINUTE >= self.slice
                    || user.held >= LEAST_INTAKE_BYTES
                    || user.evicted.is_some())
        });
    }

    /// The kernel's counter for the root takes in every other cgroup.
    fn learn_of_root(&mut self, mut news: News) -> u64 {
        let others = self.users.iter().filter(|&(&id, _)| id != CgroupId::ROOT);
        let left_behind = self.left_behind.iter().map(|&(_, bytes)| bytes);
        let theirs = crate::profile::total(others.map(|(_, user)| user.peak).chain(left_behind));
        news.glimpses.iter_mut().for_each(|bytes| *bytes = bytes.saturating_sub(theirs));
        self.learn(CgroupId::ROOT, news)
    }

    /// Returns how much of what it had or took is gone.
    fn learn(&mut self, cgroup: CgroupId, News { reading, glimpses, mut intake }: News) -> u64 {
        let is_new = !self.users.contains_key(&cgroup);
        let user = self.users.entry(cgroup).or_default();
        let known = if is_new { glimpses.iter().copied().min().unwrap_or(0) } else { user.held };
        let (before, now) = reading.map_or((known, known), |it| (it.before, it.now));
        let peak = glimpses.iter().copied().fold(now, u64::max);
        let low = glimpses.iter().map(|bytes| bytes + bytes / 8).fold(before, u64::min);
        intake.grew = peak
            .saturating_sub(before)
            .max(now.saturating_sub(low))
            .saturating_sub(intake.cached());

        user.recent.grew += intake.grew;
        user.recent.first_read += intake.first_read;
        user.recent.read_back += intake.read_back;
        if intake.all() >= LEAST_INTAKE_BYTES {
            user.streams = intake.cached() > intake.grew;
        }
        (user.held, user.peak, user.seen) =
            (now, now.max(peak.saturating_sub(intake.cached())), self.slice);
        user.pinned = reading.and_then(|it| it.pinned).unwrap_or(user.pinned).min(now);
        user.lows.retain(|&(at, _)| at + MINUTE >= self.slice);
        user.lows.push_back((self.slice, low));
        if now == 0 { intake.read_back } else { (before + intake.cached()).saturating_sub(now) }
    }

    fn note_eviction(&mut self, books: &Books, victim: CgroupId, lost: u64) {
        let Some(owner) = self.limit_reached(books, victim, SHORT_FOR) else { return };
        let culprits = crate::profile::apportion(lost, self.takers(books, victim, owner));
        let Some(user) = self.users.get_mut(&victim) else { return };
        let evicted = user.evicted.get_or_insert(Evicted { owner, by: BTreeMap::new() });
        // What it has read back since is no longer missing.
        let missing: u64 = evicted.by.values().sum();
        let left = missing.saturating_sub(user.recent.read_back / 2).max(missing / 4);
        evicted.by = crate::profile::apportion(left, std::mem::take(&mut evicted.by))
            .into_iter()
            .filter(|it| it.1 > 0)
            .collect();
        culprits
            .into_iter()
            .for_each(|(culprit, bytes)| *evicted.by.entry(culprit).or_default() += bytes);
        if lost >= left / 4 {
            evicted.owner = owner;
        }
    }

    /// The innermost limit above a cgroup that was reached within so many slices.
    pub fn limit_reached(&self, books: &Books, cgroup: CgroupId, slices: u64) -> Option<Owner> {
        let reached = self.limits.iter().filter(|&(&owner, &(at, _))| {
            at + slices > self.slice && is_under(books, cgroup, owner)
        });
        reached
            .map(|(&owner, _)| owner)
            .max_by_key(|owner| owner.and_then(|id| books.path(id)).map(str::len))
    }

    /// Who makes memory short for `victim` under one limit just now.
    pub fn takers(&self, books: &Books, victim: CgroupId, owner: Owner) -> Culprits {
        if shortage_at(books, victim, owner) == Shortage::Own {
            return vec![(Some(victim), 1)];
        }
        let size = self.limits.get(&owner).map_or(0, |&(_, bytes)| bytes);
        let under = || self.users.iter().filter(|&(&id, _)| is_under(books, id, owner));
        let greatest = under().map(|(_, user)| user.recent.all()).max().unwrap_or(0);
        // Reading one's own pages back takes nothing from others, unless nobody takes more.
        let taken =
            |it: Intake| if it.all() == greatest { it.all() } else { it.grew + it.first_read };
        let others = under().filter(|&(&id, _)| !books.are_one(id, victim));
        let takers = others.clone().map(|(&id, user)| (Some(id), taken(user.recent)));
        let mut takers: Culprits = takers
            .filter(|&(_, bytes)| bytes >= (size / LEAST_INTAKE).max(LEAST_INTAKE_BYTES))
            .collect();
        let own = self.users.get(&victim);
        let (own_intake, own_pinned) = own.map_or((0, 0), |it| (it.recent.all(), it.pinned));
        let by_others: u64 = takers.iter().map(|&(_, bytes)| bytes).sum();
        if by_others == 0 || by_others < own_intake / 2 {
            let holder = others
                .max_by_key(|(_, user)| user.pinned)
                .filter(|(_, it)| it.pinned > own_pinned.max(size / 3));
            takers.push(
                holder.map_or((Some(victim), own_intake), |(&id, _)| (Some(id), own_intake.max(1))),
            );
        }
        main_contributors(takers)
    }

    /// Who threw out the pages that `victim` now wants back.
    pub fn evictors(&self, books: &Books, victim: CgroupId) -> (Shortage, Culprits) {
        if let Some(Evicted { owner, by }) =
            self.users.get(&victim).and_then(|it| it.evicted.as_ref())
        {
            return (
                shortage_at(books, victim, *owner),
                main_contributors(by.iter().map(|(&id, &bytes)| (id, bytes)).collect()),
            );
        }
        match self.limit_reached(books, victim, SHORT_FOR) {
            Some(owner) => (shortage_at(books, victim, owner), self.takers(books, victim, owner)),
            None => (Shortage::Unknown, vec![(None, 1)]),
        }
    }

    /// How much of what it has lately read into the page cache had been there before.
    pub fn refault_share(&self, cgroup: CgroupId) -> f64 {
        let recent = self.users.get(&cgroup).map(|user| user.recent).unwrap_or_default();
        match recent.read_back as f64 / recent.cached().max(1) as f64 {
            // The kernel side is wrong about a page in 64, either way.
            ..0.1 => 0.0,
            0.9.. => 1.0,
            share => share,
        }
    }

    /// Notes what culprits hold, which a fix starts from.
    pub fn note_sizes(&self, books: &mut Books, culprits: &Culprits) {
        for (id, user) in culprits
            .iter()
            .filter_map(|&(id, _)| self.users.get_key_value(&id?))
            .filter(|(_, it)| it.held >= LEAST_INTAKE_BYTES)
        {
            if let Some(workload) = books.workload(*id) {
                books
                    .builder
                    .workload_mut(workload)
                    .gauges
                    .insert(crate::profile::counter::gauge::MEMORY_BYTES.into(), user.held);
            }
        }
    }

    /// Where to find a cgroup's stacks as it takes memory.
    pub fn stacks_of(&self, cgroup: CgroupId) -> [Pool; 4] {
        stacks_of(cgroup, self.users.get(&cgroup).is_some_and(|user| user.streams))
    }

    /// Those that may yet be blamed.
    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        let evictions = self.users.values().filter_map(|user| user.evicted.as_ref());
        let evictors =
            evictions.flat_map(|it| it.by.keys().chain([&it.owner])).chain(self.limits.keys());
        evictors.flatten().chain(self.users.keys()).copied()
    }
}
