//! Refusals by shared tables, laid on who holds most of each.

use std::collections::BTreeMap;

use super::books::Books;
use super::holding::Verdict;
use super::pools::Pool;
use crate::profile::{Basis, Denial, Figures, Limit, Refusal, Sharers, Table, View};
use crate::raw::*;

/// A holder of less did not fill the table.
const LEAST_SHARE: f64 = 0.2;
/// Entries last for about this many slices where the kernel times them out.
const LIFETIME: u64 = 64;
/// In one slice.
const HEAVY_BYTES: u64 = 256 << 10;
const MANY_FILES: u64 = 50;

/// Who has lately taken how many entries, in 64ths. It names the holder where a census cannot.
#[derive(Default)]
pub struct Takers(BTreeMap<(Table, Scope, CgroupId), u64>);

impl Takers {
    pub fn advance(&mut self, entries: &[Entry]) {
        self.0.values_mut().for_each(|taken| *taken -= taken.div_ceil(LIFETIME));
        self.0.retain(|_, taken| *taken >= LIFETIME);
        for &Entry { cgroup, event, count, amount } in entries {
            let Event::Acquired { table, scope } = event else { continue };
            let taken = match table {
                Table::Conntrack
                | Table::Neighbours
                | Table::Keys
                | Table::Ports
                | Table::ListenQueue => count.max(amount),
                // These only keep a heavy writer's name and stacks, for when it is gone.
                Table::DiskSpace if amount >= HEAVY_BYTES => amount,
                Table::Inodes if count >= MANY_FILES => count,
                _ => continue,
            };
            let sum = self.0.entry((table, scope, cgroup)).or_default();
            *sum = sum.saturating_add(taken.saturating_mul(LIFETIME));
        }
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.0.keys().map(|&(.., cgroup)| cgroup)
    }

    fn foremost(&self, tight: &Tight) -> Option<(CgroupId, u64)> {
        let key = |cgroup| (tight.limit.table(), tight.scope, CgroupId(cgroup));
        let takers = self.0.range(key(0)..=key(u64::MAX));
        takers
            .map(|(&(.., cgroup), taken)| (cgroup, taken / LIFETIME))
            .max_by_key(|&(_, taken)| taken)
    }
}

fn judge(books: &Books, takers: &Takers, tight: &Tight) -> Verdict {
    if let Some(volume) = &tight.volume {
        return super::volumes::judge(books, tight, volume);
    }
    let (used, capacity) = (tight.level.used, tight.level.capacity);
    let mut figures = Figures { used: Some(used), capacity: Some(capacity), ..Figures::default() };
    let is_much = |amount: u64| amount as f64 >= LEAST_SHARE * used.max(capacity) as f64;
    // The cgroups of one workload hold as one.
    let of_workload = |holder: &Holder| {
        tight
            .holders
            .iter()
            .filter(|it| books.are_one(it.cgroup, holder.cgroup))
            .map(|it| it.held)
            .sum::<u64>()
    };
    let largest = tight
        .holders
        .iter()
        .rev()
        .max_by_key(|it| of_workload(it))
        .filter(|it| is_much(of_workload(it)));
    let unowned = used.saturating_sub(tight.holders.iter().map(|it| it.held).sum());
    let taker = takers.foremost(tight).filter(|&(_, taken)| is_much(taken.min(unowned)));
    let (culprit, is_inferred) = match (largest, taker) {
        (Some(holder), _) if taker.is_none_or(|(_, taken)| taken.min(unowned) <= holder.held) => {
            (figures.held, figures.grew) = (Some(of_workload(holder)), holder.grew);
            (Some(holder.cgroup), tight.inferred)
        }
        (_, taker) => {
            figures.grew = taker.map(|(_, taken)| taken);
            (taker.map(|(cgroup, _)| cgroup), taker.is_some())
        }
    };
    Verdict {
        culprit,
        basis: if is_inferred { Basis::Inferred } else { Basis::Measured },
        figures,
        object: None,
    }
}

fn sharers_of(books: &Books, tight: &Tight) -> Sharers {
    tight
        .volume
        .as_ref()
        .map_or_else(|| sharers(books, tight.scope), |it| Sharers::Mount(it.mount.clone()))
}

pub fn sharers(books: &Books, scope: Scope) -> Sharers {
    match scope {
        Scope::Filesystem(device) => Sharers::Mount(device.to_string().into()),
        Scope::Host => Sharers::Host,
        Scope::Cgroup(id) => Sharers::Cgroup(books.path(id).unwrap_or("(unknown)").into()),
        Scope::User { uid, .. } => Sharers::User(uid),
        Scope::Network(id) | Scope::Peer { network: id, .. } => Sharers::Network(id),
        Scope::Port(port) => Sharers::Queue(format!("the server on port {port}").into()),
    }
}

/// Returns the culprit's workload.
pub fn add(
    books: &mut Books,
    victim: Option<u32>,
    (limit, sharers): (Limit, Sharers),
    verdict: Verdict,
    events: u64,
) -> Option<u32> {
    let Verdict { culprit, basis, figures, object } = verdict;
    let culprit = culprit.filter(|&id| books.path(id).is_some()).and_then(|id| books.workload(id));
    let refusal = Refusal { victim, culprit, limit, sharers, basis, killed: None, object };
    books.builder.add_denial(Denial { slice: books.slice, refusal, events, figures });
    culprit
}

pub fn book(books: &mut Books, takers: &Takers, slice: &RawSlice) {
    let verdicts: Vec<(&Tight, Verdict)> =
        slice.tight_tables.iter().map(|it| (it, judge(books, takers, it))).collect();
    for (tight, verdict) in &verdicts {
        if tight.volume.is_some()
            && let Some(holder) = verdict.culprit
            && let Some(id) = books.workload(holder)
        {
            // It may have stopped writing long before anyone is refused.
            let (table, scope) = (tight.limit.table(), tight.scope);
            books.add_marked(
                &View::Growth,
                (id, None),
                table,
                &[Pool::Exact(holder, Event::Acquired { table, scope })],
                1,
            );
        }
        if !tight.level.is_nearly_full() && verdict.figures.forecast.is_none() {
            continue;
        }
        let is_own_limit = tight
            .scope
            .cgroup()
            .zip(verdict.culprit)
            .is_some_and(|(owner, holder)| books.are_one(owner, holder));
        if !is_own_limit {
            add(books, None, (tight.limit, sharers_of(books, tight)), verdict.clone(), 0);
        }
    }
    for &Entry { cgroup, event, count, .. } in &slice.entries {
        let (Event::Refused { table, scope, .. } | Event::Acquired { table, scope }) = event else {
            continue;
        };
        let of_table =
            verdicts.iter().filter(|(it, _)| (it.limit.table(), it.scope) == (table, scope));
        // With no such table tight, the error had another cause.
        let Some((tight, mut verdict)) =
            of_table.max_by(|a, b| a.0.level.share().total_cmp(&b.0.level.share())).cloned()
        else {
            continue;
        };
        // The collector may have told a refusal's table better than the hook could.
        let is_retold = table.is_of_a_filesystem() || table == Table::Ptys;
        let next_best = if is_retold { event.into() } else { EventKind::PacketSent };
        let stacks = [Pool::Exact(cgroup, event), Pool::Any(cgroup, next_best)];
        if verdict.culprit.is_some_and(|culprit| books.are_one(culprit, cgroup))
            && let Some(holder) = books.workload(cgroup)
        {
            // One that is refused as well is still trying to grow.
            books.add_marked(&View::Growth, (holder, None), table, &stacks, count);
        }
        let Event::Refused { counted, .. } = event else { continue };
        let Some(victim) = books.victim(cgroup) else { continue };
        if counted {
            verdict.basis = Basis::Inferred;
        }
        if (table == Table::DiskQuota
            || scope.cgroup().is_some_and(|owner| books.are_one(owner, cgroup)))
            && verdict.culprit.is_none()
        {
            verdict.culprit = Some(cgroup);
        }
        let culprit =
            add(books, Some(victim), (tight.limit, sharers_of(books, tight)), verdict, count);
        books.add_marked(&View::Denied, (victim, culprit), table, &stacks, count);
    }
}
