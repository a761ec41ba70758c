//! `cpu`: waits on a run queue, laid on whoever ran meanwhile.

use super::{daemon, held_up};
use crate::attribute::books::{Books, Charge};
use crate::attribute::evidence::{Evidence, Recent};
use crate::attribute::pools::Pool;
use crate::attribute::shares::{Activity, Shares};
use crate::attribute::wait::Wait;
use crate::profile::counter::tally;
use crate::profile::{Basis, Behind, Channel, Detail, Resource};
use crate::raw::{Event, EventKind, Party};

/// How much of a wait for kernel work is explained by workers that got no CPU.
pub fn share_behind_workers(shares: &Shares, wait: &Wait) -> f64 {
    if !wait.stack().is_some_and(held_up::waits_for_work) {
        return 0.0;
    }
    let starved_ns: u64 =
        shares.of(&Activity::Starving).iter().filter(|it| it.0.is_some()).map(|it| it.1).sum();
    // Any number of threads may wait for one worker.
    (starved_ns as f64 / wait.lost_ns.clamp(1, 1_000_000_000) as f64).min(1.0)
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &Evidence, waits: &[Wait<'a>]) {
    for wait in waits {
        let relayed = match wait.event {
            Event::RunQueue { behind: Party::Task(other), manner, .. }
                if other != wait.cgroup && !manner.idle =>
            {
                evidence.daemons.ran_for(other, wait.cgroup).map(|clients| (other, clients))
            }
            _ => None,
        };
        let Some((daemon, clients)) = relayed else {
            book_one(books, evidence.recent, wait);
            continue;
        };
        // Behind a daemon that it uses, it waits for whomever that works for.
        for (client, part) in wait.split(clients) {
            if client == daemon {
                book_one(books, evidence.recent, &part);
            } else {
                let charge = Charge::inferred(
                    Resource::Cpu,
                    Detail::RunQueue(Behind::Workload),
                    Some(client),
                );
                books.add(&part, charge, &daemon::asking(client, daemon, Channel::Stream));
            }
        }
    }
}

fn book_one<'a>(books: &mut Books<'a>, Recent { shares, memory, .. }: &Recent, wait: &Wait<'a>) {
    let Event::RunQueue { behind, manner, .. } = wait.event else {
        let hogs = shares.of(&Activity::Starving);
        return books.add_shared(
            wait,
            (Resource::Cpu, Detail::StarvedWorker),
            hogs,
            EventKind::CpuSample,
        );
    };
    if manner.nice > 0 {
        books.tally(wait.victim, tally::NICE_WAITS, &manner.nice.to_string(), wait.lost_ns);
    }
    let queued = |behind| (Resource::Cpu, Detail::RunQueue(behind));
    let (what, running) = match behind {
        _ if manner.idle => {
            return books.add(wait, Charge::measured(Resource::Cpu, Detail::Yielding, None), &[]);
        }
        Party::Kswapd => {
            let takers = memory.takers(books, wait.cgroup, None);
            return books
                .add_shared_from(wait, queued(Behind::Kswapd), takers, |it| memory.stacks_of(it));
        }
        Party::Jbd2(filesystem) => {
            let shares = shares.of(&Activity::Dirtying(filesystem));
            return books.add_shared(wait, queued(Behind::Jbd2), shares, EventKind::Dirtied);
        }
        Party::Crowd => (queued(Behind::ManyWorkloads), None),
        Party::KinOf(one) => {
            (queued(Behind::ManyWorkloads), Some(Pool::Any(one, EventKind::CpuSample)))
        }
        Party::Idle => ((Resource::Cpu, Detail::IdleWakeUp), None),
        Party::Hypervisor => ((Resource::Cpu, Detail::Steal), None),
        Party::KernelThread(served) => {
            (queued(Behind::KernelThreads), served.map(Pool::OnBehalfOf))
        }
        _ => (
            queued(Behind::Workload),
            behind.cgroup().map(|it| Pool::Any(it, EventKind::CpuSample)),
        ),
    };
    books.add(wait, charge(wait, what), running.as_slice());
}

/// Against whoever was ahead on the run queue.
pub fn charge(wait: &Wait, (resource, detail): (Resource, Detail)) -> Charge {
    match wait.event {
        Event::RunQueue { behind, inferred: false, .. } => {
            Charge::against(behind, resource, detail)
        }
        _ => Charge { resource, detail, culprit: wait.event.other_side(), basis: Basis::Inferred },
    }
}
