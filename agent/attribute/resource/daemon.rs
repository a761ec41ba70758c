//! `daemon`: waits for another workload on this host. They are laid on the client that kept it busy,
//! else on whoever held it up, else on the daemon.

use rustc_hash::FxHashMap;

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::counter::DAEMON_SERVICE_NS;
use crate::profile::{Basis, Because, Channel, Detail, Relay, Resource, View, apportion, total};
use crate::raw::*;

/// A daemon's loss explains a time for which it set requests aside only from this share of it on.
const LEAST_EXPLAINED: f64 = 0.25;
/// A client is to blame for a daemon's quota if it gave it this share of its work.
const DOMINANT: f64 = 0.75;
const MAX_DEPTH: u32 = 2;

/// Who is behind a part of a wait.
#[derive(Clone, Copy, PartialEq)]
enum Blamed {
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
    ran: u64,
    /// Its own waits.
    troubles: Vec<Entry>,
}

struct Daemons {
    cgroups: FxHashMap<DaemonKey, CgroupId>,
    all: FxHashMap<CgroupId, Daemon>,
    /// What the ledger has of each on resources that put it to sleep.
    blocked: FxHashMap<CgroupId, Shares>,
}

pub fn is_awaited_in(stack: &Stack) -> bool {
    stack.kernel_functions().any(|it| it == "audit_log_start")
}

pub fn book<'a>(books: &mut Books<'a>, slice: &RawSlice, waits: &[Wait<'a>]) {
    if waits.is_empty() {
        return;
    }
    let daemons = Daemons::of(books, slice);
    for wait in waits {
        let Event::DaemonWait(it) = wait.event else {
            book_unseen(books, wait, Channel::Audit);
            continue;
        };
        match daemons.cgroups.get(&it.daemon) {
            Some(&daemon) if books.are_one(daemon, wait.cgroup) => {}
            Some(&daemon) => {
                let shares = daemons.behind(daemon, it, wait.lost_ns, 0);
                for (blamed, part) in wait.split(shares) {
                    book_part(books, &part, (daemon, it), blamed);
                }
            }
            None if matches!(
                it.meanwhile,
                Meanwhile::Own | Meanwhile::Aside | Meanwhile::Handed
            ) =>
            {
                books.count(wait.victim, DAEMON_SERVICE_NS, wait.lost_ns)
            }
            None => book_unseen(books, wait, it.channel),
        }
    }
}

fn book_unseen<'a>(books: &mut Books<'a>, wait: &Wait<'a>, channel: Channel) {
    let relay = Relay { via: None, channel, because: Because::Itself };
    books.add(wait, Charge::measured(Resource::Daemon, Detail::Daemon(relay), None), &[]);
}

fn book_part<'a>(
    books: &mut Books<'a>,
    wait: &Wait<'a>,
    (daemon, it): (CgroupId, DaemonWait),
    blamed: Blamed,
) {
    let (culprit, because) = match blamed {
        Blamed::Client(Some(client)) if books.are_one(client, daemon) => {
            (Some(daemon), Because::Itself)
        }
        Blamed::Client(client) => (client, Because::Client),
        Blamed::HeldUp(resource, culprit) => (culprit, Because::HeldUp(resource)),
        Blamed::Itself => (Some(daemon), Because::Itself),
        Blamed::Nobody => (Some(wait.cgroup), Because::Client),
    };
    if culprit.is_some_and(|it| books.are_one(it, wait.cgroup)) {
        return books.count(wait.victim, DAEMON_SERVICE_NS, wait.lost_ns);
    }
    let Some(via) = books.workload(daemon) else { return };
    let identity = &books.builder.profile.workload(via).identity;
    let named = Some((identity.cgroup.as_str().into(), identity.name.as_str().into()));
    let detail = Detail::Daemon(Relay { via: named, channel: it.channel, because });
    let is_seen = matches!(
        (it.meanwhile, blamed),
        (Meanwhile::Client, _) | (Meanwhile::Itself, Blamed::Itself)
    );
    let basis = if is_seen { Basis::Measured } else { Basis::Inferred };
    let at_work = [Pool::Any(daemon, EventKind::CpuSample), Pool::Exact(daemon, Event::Answered)];
    let causes = match (culprit, because) {
        (None, _) => Vec::new(),
        (Some(client), Because::Client) => asking(client, daemon, it.channel),
        (_, Because::Itself) if it.channel >= Channel::Fuse => at_work.into_iter().rev().collect(),
        (Some(other), _) => {
            vec![Pool::Any(other, EventKind::CpuSample), Pool::Exact(other, Event::Answered)]
        }
    };
    let (asked, left) =
        (asking(wait.cgroup, daemon, it.channel), Pool::Departure(wait.cgroup, WaitKind::Daemon));
    let pools =
        if it.meanwhile == Meanwhile::Shared { [&[left][..], &asked].concat() } else { asked };
    let stacks = books.spread_time(&pools, wait.lost_ns);
    for (stack, part) in wait.split(if wait.lost_ns > 0 { stacks } else { vec![(None, 1)] }) {
        let charge = Charge { resource: Resource::Daemon, detail: detail.clone(), culprit, basis };
        books.add(&part.at(stack), charge, &causes);
    }
    if culprit != Some(daemon) {
        books.add_time(&View::Via, via, (wait.victim, Resource::Daemon), &at_work, wait.lost_ns);
    }
}

/// Where a client sends from, or failing that where it sleeps.
fn asking(client: CgroupId, daemon: CgroupId, channel: Channel) -> Vec<Pool> {
    let sends = [Some(daemon), None].map(|daemon| Pool::Exact(client, Event::Asked { daemon }));
    let sends = sends.into_iter().filter(|_| channel <= Channel::Datagram);
    sends.chain([Pool::Departure(client, WaitKind::Daemon)]).collect()
}

fn weight(shares: &Shares) -> u64 {
    total(shares.iter().map(|it| it.1))
}

impl Daemons {
    fn of(books: &Books, slice: &RawSlice) -> Daemons {
        let (cgroups, all, blocked) = Default::default();
        let mut daemons = Daemons { cgroups, all, blocked };
        for &Entry { cgroup, event, amount, count } in &slice.entries {
            let Event::DaemonWork { key, client, channel } = event else { continue };
            daemons.cgroups.insert(key, cgroup);
            let daemon = daemons.all.entry(cgroup).or_default();
            daemon.worked.extend((amount > 0).then_some((client, amount)));
            let is_counted = matches!(channel, Channel::Datagram | Channel::Pipe);
            daemon.messages.extend(client.filter(|_| is_counted).map(|it| (key, it, count)));
        }
        for &entry @ Entry { cgroup, event, amount, .. } in &slice.entries {
            if let Event::DaemonWait(it) = event
                && let Some(daemon) =
                    daemons.cgroups.get(&it.daemon).and_then(|it| daemons.all.get_mut(it))
                && matches!(it.meanwhile, Meanwhile::Aside | Meanwhile::Handed)
            {
                daemon.waited.push((Some(cgroup), amount));
                daemon.set_aside += amount;
            }
            match (daemons.all.get_mut(&cgroup), event) {
                (Some(daemon), Event::Ran) => daemon.ran += amount,
                (
                    Some(daemon),
                    Event::RunQueue { .. } | Event::Throttle { .. } | Event::DaemonWait(_),
                ) => daemon.troubles.push(entry),
                _ => {}
            }
        }
        let ids = FxHashMap::from_iter(books.known_workloads().map(|(cgroup, id)| (id, cgroup)));
        let lines =
            books.builder.profile.blame.iter().rev().take_while(|it| it.slice == books.slice);
        for line in
            lines.filter(|it| it.cause.resource.puts_to_sleep() && !it.cause.detail.is_expected())
        {
            let victim = ids.get(&line.cause.victim).filter(|it| daemons.all.contains_key(it));
            let culprit = line.cause.culprit.and_then(|it| ids.get(&it).copied());
            if let Some(&daemon) = victim.filter(|&&it| Some(it) != culprit) {
                let trouble = (Blamed::HeldUp(line.cause.resource, culprit), line.lost_ns);
                daemons.blocked.entry(daemon).or_default().push(trouble);
            }
        }
        daemons
    }

    /// The weights add up to `ns`, or to 1 if that is zero.
    fn behind(&self, cgroup: CgroupId, wait: DaemonWait, ns: u64, depth: u32) -> Shares {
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
                let unknown =
                    daemon.troubles.is_empty().then_some((Blamed::HeldUp(Resource::Cpu, None), 1));
                explained(1.0, daemon.kept_from_cpu(cgroup, false), Vec::from_iter(unknown))
            }
            Meanwhile::Shared => {
                let starved = daemon.kept_from_cpu(cgroup, true);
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
                    troubles.extend(daemon.kept_from_cpu(cgroup, true));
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
            for (blamed, ns) in self.behind(next, wait, amount, depth + 1) {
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
    fn kept_from_cpu(&self, cgroup: CgroupId, only_stalls: bool) -> Shares {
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
        let mut shares = Shares::new();
        for &Entry { event, amount, .. } in &self.troubles {
            let among_clients = || apportion(amount, load.iter().copied());
            match event {
                Event::Throttle { .. } if has_dominant => shares.extend(among_clients()),
                Event::Throttle { owner } => {
                    shares.push((Blamed::HeldUp(Resource::Throttle, owner), amount))
                }
                Event::RunQueue { behind: Party::Idle, .. } => {}
                Event::RunQueue { behind, .. } if behind.cgroup() == Some(cgroup) => {
                    shares.extend(among_clients())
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
