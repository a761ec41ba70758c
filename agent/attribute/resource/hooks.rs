//! `hooks`: CPU samples in a long chain of firewall rules, laid on who loaded it. `programs.rs` has
//! the other kinds.

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::wait::{Place, Wait};
use crate::profile::{Chain, Detail, Resource};
use crate::raw::*;

/// Samples do not say which chain they are in. One that is shorter by this factor costs too little.
const RIVAL_FACTOR: u32 = 4;

pub fn book(books: &mut Books, slice: &RawSlice) {
    if !books.measures(Resource::Hooks) {
        return;
    }
    let period_ns = books.window.sample_period_ns;
    for &Entry { cgroup, event, count, .. } in &slice.entries {
        let Event::CpuSample { mode: CpuMode::Kernel | CpuMode::Interrupt, .. } = event else {
            continue;
        };
        for (stack, samples) in books.spread_count(&[Pool::Exact(cgroup, event)], count) {
            let Some((chain, loader)) = stack.and_then(|it| rules_in(it, books.window)) else {
                continue;
            };
            let causes = loader.map(|it| Pool::Any(it, EventKind::RulesSent));
            let whole_ns = samples * period_ns;
            let replies = clients_of(cgroup, slice).into_iter().map(|(client, share)| {
                let asking =
                    [EventKind::Asked, EventKind::CpuSample].map(|it| Pool::Any(client, it));
                let idle_ns =
                    slice.time.duration_ns.saturating_sub(samples_of(client, slice) * period_ns);
                (
                    client,
                    (share * whole_ns.min(idle_ns * samples / count) as f64) as u64,
                    Place::Among(asking),
                )
            });
            for (loser, lost_ns, place) in replies.chain([(cgroup, whole_ns, Place::At(stack))]) {
                let Some(victim) = books.victim(loser) else { continue };
                let detail = Detail::Rules { chain: chain.cloned(), in_replies: loser != cgroup };
                let wait = Wait { cgroup: loser, victim, event, lost_ns, events: 0, place };
                books.add(
                    &wait,
                    Charge::inferred(Resource::Hooks, detail, loader),
                    causes.as_slice(),
                );
            }
        }
    }
}

/// The chain and its loader, as far as each is known. `None` outside any long one.
fn rules_in<'a>(
    stack: &Stack,
    Window { chains, chains_are_hidden, .. }: &'a Window,
) -> Option<(Option<&'a Chain>, Option<CgroupId>)> {
    let engine = stack.kernel_functions().find(|it| *it == NFTABLES || IPTABLES.contains(it))?;
    if engine != NFTABLES || *chains_are_hidden {
        return Some((None, None));
    }
    let LongChain { chain, loader } = chains.first()?;
    let is_rival =
        |it: &LongChain| it.loader != *loader && it.chain.rules > chain.rules / RIVAL_FACTOR;
    Some((Some(chain), loader.filter(|_| !chains.iter().any(is_rival))))
}

/// A client that runs meanwhile does not wait.
fn samples_of(client: CgroupId, slice: &RawSlice) -> u64 {
    let own = slice.entries.iter().filter(|it| it.cgroup == client);
    own.filter(|it| matches!(it.event, Event::CpuSample { .. })).map(|it| it.count).sum()
}

/// A server sends its replies through the rules while its clients wait. Each has its share of the requests.
fn clients_of(server: CgroupId, slice: &RawSlice) -> Vec<(CgroupId, f64)> {
    let work =
        slice.entries.iter().filter(|it| it.cgroup == server).filter_map(|it| match it.event {
            Event::DaemonWork { client, .. } => Some((client, it.count as f64)),
            _ => None,
        });
    let all = work.clone().map(|it| it.1).sum::<f64>().max(1.0);
    work.filter_map(|(client, count)| Some((client.filter(|&it| it != server)?, count / all)))
        .collect()
}
