//! Sampled stacks, pooled by what they are a sample of.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::lock_names::{is_at_work, is_called_from};
use crate::profile::apportion;
use crate::raw::*;

/// A total draws at most this many stacks from slices other than its own.
const MAX_BORROWED: u64 = 16;
const MAX_DRAWS: u64 = 4096;
/// How many slices back a stack that decides a line of the ledger may come from.
const REACH: u64 = 8;
/// How many stacks of a taker of memory outlast their window.
const LASTING: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pool {
    Exact(CgroupId, Event),
    Any(CgroupId, EventKind),
    /// Kernel threads at work for this cgroup.
    OnBehalfOf(CgroupId),
    /// A victim's waits for one type of lock: behind one holder, or with `None` behind any.
    LockWait {
        victim: CgroupId,
        holder: Option<Party>,
        lock: LockType,
    },
    /// A holder's releases of one type of lock: to one victim, or with `None` to any.
    LockRelease {
        victim: Option<CgroupId>,
        holder: CgroupId,
        lock: LockType,
    },
    Departure(CgroupId, WaitKind),
}

impl Pool {
    /// Whether these stacks say which resource or lock it was, and not only where the code is.
    /// Those never come from a later slice, which may lie in the next window.
    fn decides_the_ledger(self) -> bool {
        match self {
            Pool::Departure(_, kind) => {
                kind.may_be_for_storage()
                    || matches!(kind, WaitKind::Lock | WaitKind::ByDesign | WaitKind::Fadvise)
            }
            Pool::Exact(_, event) => event.has_telling_stacks(),
            Pool::LockWait { .. } => true,
            Pool::Any(..) | Pool::OnBehalfOf(_) | Pool::LockRelease { .. } => false,
        }
    }
}

struct Member {
    /// Counted from the first window's first.
    slice: u64,
    stack: Arc<Stack>,
    weight: u64,
    /// Of this member and all before it.
    running_weight: u128,
}

#[derive(Default)]
pub struct Pools(FxHashMap<Pool, Vec<Member>>);

impl Pools {
    pub fn gather(&mut self, slices: &[RawSlice], first_slice: u64) {
        for (slice, raw) in (first_slice..).zip(slices) {
            for sample in &raw.samples {
                for pool in pools_of(sample).into_iter().flatten() {
                    let members = self.0.entry(pool).or_default();
                    let weight = sample.weight.max(1);
                    let before = members.last().map_or(0, |last| last.running_weight);
                    let running_weight = before + u128::from(weight);
                    members.push(Member {
                        slice,
                        stack: sample.stack.clone(),
                        weight,
                        running_weight,
                    });
                }
            }
        }
    }

    /// Keeps what slices from `next_slice` on may need.
    pub fn keep_recent(&mut self, next_slice: u64, may_be_blamed: impl Fn(CgroupId) -> bool) {
        self.0.retain(|pool, members| {
            match *pool {
                // What it pushed out of memory, loaded or wrote may be felt long after.
                Pool::Any(
                    cgroup,
                    EventKind::Allocated
                    | EventKind::Cached
                    | EventKind::Reclaim
                    | EventKind::RulesSent
                    | EventKind::Loaded,
                )
                | Pool::Exact(cgroup, Event::Acquired { scope: Scope::Filesystem(_), .. })
                    if may_be_blamed(cgroup) =>
                {
                    members.drain(..members.len().saturating_sub(LASTING));
                }
                _ => members.retain(|member| {
                    pool.decides_the_ledger() && member.slice + REACH >= next_slice
                }),
            }
            !members.is_empty()
        });
    }

    /// The members that a slice may use.
    fn within_reach(&self, pool: Pool, slice: u64) -> Option<&[Member]> {
        let mut members = &self.0.get(&pool)?[..];
        if pool.decides_the_ledger() {
            members = between(members, slice.saturating_sub(REACH), slice);
        }
        Some(members).filter(|members| !members.is_empty())
    }

    /// Shares `total` among the stacks of the first pool that has any, in parts of about `least` or
    /// more. A slice's own stacks serve it if it has some. `None` stands for no stack at all.
    pub fn spread(
        &self,
        pools: &[Pool],
        slice: u64,
        total: u64,
        least: u64,
    ) -> Vec<(Option<&Stack>, u64)> {
        let Some(pool) = pools.iter().find_map(|&pool| self.within_reach(pool, slice)) else {
            return vec![(None, total)];
        };
        let (members, most) = match between(pool, slice, slice) {
            [] => (pool, MAX_BORROWED),
            own => (own, MAX_DRAWS),
        };
        let draws = (total / least).clamp(1, most);
        let mut parts = if draws >= members.len() as u64 {
            apportion(total, members.iter().map(|member| (Some(&*member.stack), member.weight)))
        } else {
            // Evenly spaced points on the line of weights, from a random start, favour no stack.
            let floor = members[0].running_weight - u128::from(members[0].weight);
            let step = (members[members.len() - 1].running_weight - floor) as f64 / draws as f64;
            let start = (FxBuildHasher.hash_one((pools, slice, total)) % 1024) as f64 / 1024.0;
            let draw = |index: u64| {
                let point = floor + ((index as f64 + start) * step) as u128;
                let position = members.partition_point(|member| member.running_weight <= point);
                (Some(&*members[position.min(members.len() - 1)].stack), 1)
            };
            apportion(total, (0..draws).map(draw))
        };
        parts.retain(|&(_, value)| value > 0);
        parts
    }
}

/// Both slices are included.
fn between(members: &[Member], first: u64, last: u64) -> &[Member] {
    let start = members.partition_point(|member| member.slice < first);
    &members[start..members.partition_point(|member| member.slice <= last)]
}

fn pools_of(sample: &Sample) -> [Option<Pool>; 3] {
    let victim = sample.cgroup;
    match sample.of {
        Sampled::Departure(kind) => [Some(Pool::Departure(victim, kind)), None, None],
        Sampled::Event(Event::Lock(LockWait { holder, lock, by_holder: true, .. })) => {
            let release =
                |victim| Some(Pool::LockRelease { victim, holder: holder.cgroup()?, lock });
            [release(Some(victim)), release(None), None]
        }
        Sampled::Event(Event::Lock(LockWait { holder, lock, .. })) => {
            let wait = |holder| Some(Pool::LockWait { victim, holder, lock });
            [wait(Some(holder)), wait(None), None]
        }
        Sampled::Event(Event::SpinlockInHand(_)) if !is_at_work(&sample.stack) => [None; 3],
        // `Cached` has these, and under pressure they would drown out the growth.
        Sampled::Event(Event::Allocated)
            if is_called_from(&sample.stack, &["filemap_", "page_cache_"]) =>
        {
            [None; 3]
        }
        Sampled::Event(event) => {
            let served = event.other_side().filter(|_| matches!(event, Event::CpuSample { .. }));
            [
                Some(Pool::Exact(victim, event)),
                Some(Pool::Any(victim, event.into())),
                served.map(Pool::OnBehalfOf),
            ]
        }
    }
}
