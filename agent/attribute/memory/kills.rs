//! Kills for want of memory, laid on who had grown, and not on whom the kernel chose.

use super::{MINUTE, Memory, Owner, User, is_under, stacks_of};
use crate::attribute::books::Books;
use crate::attribute::denials::sharers;
use crate::profile::counter::gauge;
use crate::profile::{Basis, Denial, Figures, Limit, Refusal, Table, View};
use crate::raw::*;

/// Growth by a smaller part of the limit explains no kill.
const LEAST_GROWTH: u64 = 20;

impl Memory {
    fn growth(&self, user: &User) -> u64 {
        let lows = user.lows.iter().filter(|&&(at, _)| at + MINUTE >= self.slice);
        lows.map(|&(_, low)| user.peak.saturating_sub(low)).max().unwrap_or(0)
    }

    /// Who grew most, or failing that, who holds a third of it all.
    fn cause_of_kill(&self, books: &Books, owner: Owner, size: u64) -> Option<CgroupId> {
        let under = || self.users.iter().filter(|&(&id, _)| is_under(books, id, owner));
        let grower = under()
            .max_by_key(|(_, user)| self.growth(user))
            .filter(|(_, it)| self.growth(it) > size / LEAST_GROWTH);
        let holder =
            || under().max_by_key(|(_, user)| user.peak).filter(|(_, it)| it.peak > size / 3);
        grower.or_else(holder).map(|(&id, _)| id)
    }
}

pub fn book(books: &mut Books, memory: &Memory, slice: &RawSlice) {
    for &Entry { cgroup, event, count, .. } in &slice.entries {
        let Event::Killed { pid, owner } = event else { continue };
        let Some(victim) = books.victim(cgroup) else { continue };
        let size = memory.limits.get(&owner).map(|&(_, bytes)| bytes);
        let is_own = owner.is_some_and(|owner| books.are_one(owner, cgroup));
        let cause = if is_own {
            Some(cgroup)
        } else {
            memory.cause_of_kill(books, owner, size.unwrap_or(u64::MAX))
        };
        let cause = cause.filter(|&id| books.path(id).is_some());
        let (culprit, user) =
            (cause.and_then(|id| books.workload(id)), cause.and_then(|id| memory.users.get(&id)));
        let figures = Figures {
            used: size,
            capacity: size,
            held: user.map(|it| it.peak),
            grew: user.map(|it| memory.growth(it)),
            ..Figures::default()
        };
        let named = slice.memory.killed.iter().find(|(it, _)| *it == pid);
        let process = named.map_or("[unknown]".into(), |(_, name)| name.clone());
        books.add_bare(&View::Denied, (victim, culprit), Table::Memory, process.clone(), count);
        let refusal = Refusal {
            object: None,
            victim: Some(victim),
            culprit,
            limit: Limit::Memory,
            sharers: sharers(books, owner.map_or(Scope::Host, Scope::Cgroup)),
            basis: if is_own { Basis::Measured } else { Basis::Inferred },
            killed: Some((process, pid)),
        };
        books.builder.add_denial(Denial { slice: books.slice, refusal, events: count, figures });
        let Some((cause, culprit)) = cause.zip(culprit) else { continue };
        let mebibytes = (figures.grew.unwrap_or(0) >> 20).max(1);
        books.add_marked(
            &View::Growth,
            (culprit, None),
            Table::Memory,
            &stacks_of(cause, false),
            mebibytes,
        );
        let allowed =
            slice.memory.uses.iter().find(|it| it.cgroup == cause).copied().unwrap_or_default();
        for (name, bytes) in [
            (gauge::MEMORY_LIMIT_BYTES, allowed.limit),
            (gauge::MEMORY_REQUEST_BYTES, allowed.request),
        ] {
            books
                .builder
                .workload_mut(culprit)
                .gauges
                .extend(bytes.map(|bytes| (name.into(), bytes)));
        }
    }
}
