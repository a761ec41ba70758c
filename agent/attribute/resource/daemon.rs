//! `daemon`: waits for another workload on this host.

use crate::attribute::books::{Books, Charge};
use crate::attribute::daemons::{Blamed, Daemons};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::counter::DAEMON_SERVICE_NS;
use crate::profile::{Basis, Because, Channel, Detail, Relay, Resource, View};
use crate::raw::*;

pub fn is_awaited_in(stack: &Stack) -> bool {
    stack.kernel_functions().any(|it| it == "audit_log_start")
}

pub fn book<'a>(books: &mut Books<'a>, daemons: &mut Daemons, waits: &[Wait<'a>]) {
    if waits.is_empty() {
        return;
    }
    daemons.read_ledger(books);
    for wait in waits {
        let Event::DaemonWait(it) = wait.event else {
            book_unseen(books, wait, Channel::Audit);
            continue;
        };
        match daemons.cgroup_of(it.daemon) {
            Some(daemon) if books.are_one(daemon, wait.cgroup) => {}
            Some(daemon) => {
                let shares = daemons.behind(wait.cgroup, daemon, it, wait.lost_ns, 0);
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
pub fn asking(client: CgroupId, daemon: CgroupId, channel: Channel) -> Vec<Pool> {
    let sends = [Some(daemon), None].map(|daemon| Pool::Exact(client, Event::Asked { daemon }));
    let sends = sends.into_iter().filter(|_| channel <= Channel::Datagram);
    sends.chain([Pool::Departure(client, WaitKind::Daemon)]).collect()
}
