//! Who is behind a wait for a daemon: the client that kept it busy, else whoever held it up, else
//! the daemon.

use rustc_hash::FxHashMap;

use super::books::Books;
use crate::profile::{Channel, Resource, apportion, total};
use crate::raw::*;

/// A daemon's loss explains a time for which it set requests aside only from this share of it on.
const LEAST_EXPLAINED: f64 = 0.25;
/// A client is to blame for a daemon's quota if it gave it this share of its work.
const DOMINANT: f64 = 0.75;
/// A message takes about as long as so many more bytes of one.
const MESSAGE_BYTES: u64 = 16;
const MAX_DEPTH: u32 = 2;

/// Who is behind a part of a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Blamed {
    Nobody,
    Client(Option<CgroupId>),
    HeldUp(Resource, Option<CgroupId>),
    Itself,
}

type Shares = Vec<(Blamed, u64)>;

/// One daemon in one slice. Times are in nanoseconds.
#[derive(Default)]
struct Daemon {
    /// By client: the time that it worked for each, and what each waited.
    worked: Vec<(Option<CgroupId>, u64)>,
    waited: Vec<(Option<CgroupId>, u64)>,
    messages: Vec<(DaemonKey, CgroupId, u64)>,
    set_aside: u64,
    /// How many requests each client had open, on average.
    open: FxHashMap<CgroupId, f64>,
    ran: u64,
    /// The part of that which went on work that began unseen.
    earlier: u64,
    delayed: u64,
    /// Its own waits.
    troubles: Vec<Entry>,
}

pub struct Daemons {
    cgroups: FxHashMap<DaemonKey, CgroupId>,
    all: FxHashMap<CgroupId, Daemon>,
    /// What the ledger has of each on resources that put it to sleep.
    blocked: FxHashMap<CgroupId, Shares>,
}

fn weight(shares: &Shares) -> u64 {
    total(shares.iter().map(|it| it.1))
}

impl Daemons {
    pub fn of(slice: &RawSlice) -> Daemons {
        let (cgroups, all, blocked) = Default::default();
        let mut daemons = Daemons { cgroups, all, blocked };
        for &Entry { cgroup, event, amount, count } in &slice.entries {
            let Event::DaemonWork { key, client, channel } = event else { continue };
            daemons.cgroups.insert(key, cgroup);
            let daemon = daemons.all.entry(cgroup).or_default();
            if matches!(channel, Channel::Datagram | Channel::Pipe) {
                daemon.messages.extend(client.map(|it| (key, it, amount + MESSAGE_BYTES * count)));
            } else {
                daemon.worked.push((client, amount));
            }
        }
        for &entry @ Entry { cgroup, event, amount, .. } in &slice.entries {
            if let Event::DaemonWait(it) = event
                && let Some(daemon) =
                    daemons.cgroups.get(&it.daemon).and_then(|it| daemons.all.get_mut(it))
            {
                *daemon.open.entry(cgroup).or_default() +=
                    amount as f64 / slice.time.duration_ns.max(1) as f64;
                if matches!(it.meanwhile, Meanwhile::Aside | Meanwhile::Handed) {
                    daemon.waited.push((Some(cgroup), amount));
                    daemon.set_aside += amount;
                }
            }
            match (daemons.all.get_mut(&cgroup), event) {
                (Some(daemon), Event::DaemonDelay) => daemon.delayed += amount,
                (Some(daemon), Event::EarlierWork) => daemon.earlier += amount,
                (Some(daemon), Event::Ran) => daemon.ran += amount,
                (
                    Some(daemon),
                    Event::RunQueue { .. } | Event::Throttle { .. } | Event::DaemonWait(_),
                ) => daemon.troubles.push(entry),
                _ => {}
            }
        }
        daemons
    }

    pub fn cgroup_of(&self, key: DaemonKey) -> Option<CgroupId> {
        self.cgroups.get(&key).copied()
    }

    /// For whom a daemon ran, if `client` is among them. What it did for itself is under its own id.
    pub fn ran_for(&self, cgroup: CgroupId, client: CgroupId) -> Option<Vec<(CgroupId, u64)>> {
        let daemon = self.all.get(&cgroup)?;
        let timed = daemon.worked.iter().map(|&(client, ns)| (client.unwrap_or(cgroup), ns));
        let mut shares = Vec::from_iter(timed.filter(|it| it.1 > 0));
        let rest = daemon.ran.saturating_sub(total(shares.iter().map(|it| it.1)));
        match daemon.messages.iter().map(|&(_, client, weight)| (client, weight)) {
            _ if daemon.messages.is_empty() => shares.push((cgroup, rest)),
            senders => shares.extend(apportion(rest, senders)),
        }
        shares.iter().any(|it| it.0 == client && it.1 > 0).then_some(shares)
    }

    /// Once every other resource of the slice is booked.
    pub fn read_ledger(&mut self, books: &Books) {
        let ids = FxHashMap::from_iter(books.known_workloads().map(|(cgroup, id)| (id, cgroup)));
        let lines =
            books.builder.profile.blame.iter().rev().take_while(|it| it.slice == books.slice);
        for line in
            lines.filter(|it| it.cause.resource.puts_to_sleep() && !it.cause.detail.is_expected())
        {
            let victim = ids.get(&line.cause.victim).filter(|it| self.all.contains_key(it));
            let culprit = line.cause.culprit.and_then(|it| ids.get(&it).copied());
            if let Some(&daemon) = victim.filter(|&&it| Some(it) != culprit) {
                let trouble = (Blamed::HeldUp(line.cause.resource, culprit), line.lost_ns);
                self.blocked.entry(daemon).or_default().push(trouble);
            }
        }
    }

    /// The weights add up to `ns`, or to 1 if that is zero.
    pub fn behind(
        &self,
        victim: CgroupId,
        cgroup: CgroupId,
        wait: DaemonWait,
        ns: u64,
        depth: u32,
    ) -> Shares {
        let (daemon, ns) = (&self.all[&cgroup], ns.max(1));
        // The part that some troubles explain goes to those, and the rest to others.
        let explained = |share: f64, troubles: Shares, rest: Shares| {
            let part = if weight(&troubles) > 0 { (ns as f64 * share.min(1.0)) as u64 } else { 0 };
            let rest = if weight(&rest) > 0 { rest } else { vec![(Blamed::Nobody, 1)] };
            [apportion(part, troubles), apportion(ns - part, rest)].concat()
        };
        match wait.meanwhile {
            Meanwhile::Own => vec![(Blamed::Nobody, ns)],
            Meanwhile::Client => vec![(Blamed::Client(wait.client), ns)],
            Meanwhile::Starved => {
                let troubles = daemon.kept_from_cpu(cgroup, victim, false);
                let share = weight(&troubles) as f64 / daemon.delayed.max(1) as f64;
                // What nobody explains is the wake-up of an idle CPU, unless it is long.
                let is_long =
                    wait.stall_ns > 0 && share < LEAST_EXPLAINED && !daemon.has_timed_waits();
                let unknown = is_long.then_some((Blamed::HeldUp(Resource::Cpu, None), 1));
                explained(share, troubles, Vec::from_iter(unknown))
            }
            Meanwhile::Shared => {
                let starved = daemon.kept_from_cpu(cgroup, victim, true);
                let share = weight(&starved) as f64 / (weight(&starved) + daemon.ran).max(1) as f64;
                explained(share, starved, daemon.clients(wait))
            }
            Meanwhile::Itself => {
                let troubles = self.asleep(cgroup, depth);
                explained(
                    weight(&troubles) as f64 / ns.min(1_000_000_000) as f64,
                    troubles,
                    vec![(Blamed::Itself, 1)],
                )
            }
            Meanwhile::Aside | Meanwhile::Handed => {
                let mut troubles = self.asleep(cgroup, depth);
                if wait.meanwhile == Meanwhile::Handed {
                    troubles.extend(daemon.kept_from_cpu(cgroup, victim, true));
                }
                let share = weight(&troubles) as f64 / daemon.set_aside.max(1) as f64;
                explained(if share >= LEAST_EXPLAINED { share } else { 0.0 }, troubles, Vec::new())
            }
        }
    }

    /// What a daemon lost in its own sleeps: on a disk or a lock, or for another daemon.
    fn asleep(&self, cgroup: CgroupId, depth: u32) -> Shares {
        let (daemon, mut troubles) =
            (&self.all[&cgroup], self.blocked.get(&cgroup).cloned().unwrap_or_default());
        for &Entry { event, amount, .. } in daemon.troubles.iter().filter(|_| depth < MAX_DEPTH) {
            let Event::DaemonWait(wait) = event else { continue };
            let Some(&next) = self.cgroups.get(&wait.daemon) else { continue };
            for (blamed, ns) in self.behind(cgroup, next, wait, amount, depth + 1) {
                let culprit = match blamed {
                    Blamed::Nobody => continue,
                    Blamed::Client(Some(client)) if client == cgroup => continue,
                    Blamed::Client(culprit) | Blamed::HeldUp(_, culprit) => culprit,
                    Blamed::Itself => Some(next),
                };
                troubles.push((Blamed::HeldUp(Resource::Daemon, culprit), ns));
            }
        }
        troubles
    }
}

impl Daemon {
    fn has_timed_waits(&self) -> bool {
        self.troubles.iter().any(|it| matches!(it.event, Event::RunQueue { inferred: false, .. }))
    }

    fn by_work(&self) -> Shares {
        self.worked.iter().map(|&(client, ns)| (Blamed::Client(client), ns)).collect()
    }

    fn clients(&self, wait: DaemonWait) -> Shares {
        if !matches!(wait.channel, Channel::Datagram | Channel::Pipe) {
            return self.by_work();
        }
        let messages = self.messages.iter().filter(|it| it.0 == wait.daemon);
        messages.map(|&(_, client, count)| (Blamed::Client(Some(client)), count)).collect()
    }

    /// Its own threads take its CPUs and its quota on its clients' behalf. With `only_stalls`, short
    /// waits behind others are left out, as its share of a CPU may be fair.
    fn kept_from_cpu(&self, cgroup: CgroupId, victim: CgroupId, only_stalls: bool) -> Shares {
        // Whoever answers on many threads is seen at work only where it reads and writes.
        let load = match self.waited.iter().map(|&(client, ns)| (Blamed::Client(client), ns)) {
            waited if self.set_aside > weight(&self.by_work()) => waited.collect(),
            _ => self.by_work(),
        };
        let mut sums = FxHashMap::<Option<CgroupId>, u64>::default();
        for &(blamed, ns) in &load {
            if let Blamed::Client(client) = blamed {
                *sums.entry(client).or_default() += ns;
            }
        }
        let has_dominant =
            sums.len() > 1 && sums.values().any(|&ns| ns as f64 >= DOMINANT * weight(&load) as f64);
        // A request does not wait behind itself. What no client explains may be done for that very
        // request, unless it began earlier.
        let others = 1.0 - 1.0 / self.open.get(&victim).map_or(1.0, |it| it.max(1.0));
        let ahead = |&(blamed, ns): &(Blamed, u64)| match blamed == Blamed::Client(Some(victim)) {
            true => (blamed, (ns as f64 * others) as u64),
            false => (blamed, ns),
        };
        let unexplained = self.ran.saturating_sub(weight(&load));
        let earlier = self.earlier.min(unexplained);
        let rest =
            [(Blamed::Client(None), earlier), (Blamed::Nobody, (unexplained - earlier).max(1))];
        let ahead = Vec::from_iter(load.iter().map(ahead).chain(rest));
        let mut shares = Shares::new();
        for &Entry { event, amount, .. } in &self.troubles {
            match event {
                Event::Throttle { .. } if has_dominant => {
                    shares.extend(apportion(amount, load.iter().copied()))
                }
                Event::Throttle { owner } => {
                    shares.push((Blamed::HeldUp(Resource::Throttle, owner), amount))
                }
                Event::RunQueue { behind: Party::Idle, .. } => {}
                Event::RunQueue { behind, .. } if behind.cgroup() == Some(cgroup) => {
                    shares.extend(apportion(amount, ahead.iter().copied()))
                }
                Event::RunQueue { behind, manner, .. } if !only_stalls || manner.stall_us > 0 => {
                    shares.push((Blamed::HeldUp(Resource::Cpu, behind.cgroup()), amount))
                }
                _ => {}
            }
        }
        shares
    }
}
