//! The part of `lock` in which nobody sleeps, so that no waker tells who held it. CPU samples show the
//! spinning that fires no tracepoint, and some of the holders.

use std::num::NonZeroU32;

use crate::attribute::books::{Books, Charge};
use crate::attribute::lock_names::{self, call_site, is_at_work, is_called_from};
use crate::attribute::pools::Pool;
use crate::attribute::sampled::KernelTime;
use crate::attribute::shares::{Activity, Shares, main_contributors};
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Lock, LockKind, LockName, Resource, total};
use crate::raw::*;

pub const RWSEM: LockType = LockType::Any(LockKind::Rwsem);
pub const SPINLOCK: LockType = LockType::Any(LockKind::Spinlock);
/// An address may be left over in a register, so it takes three samples to name a holder.
const LEAST_SEEN_NS: u64 = 30_000_000;

/// These locks have one address, which code need not keep in a register. Only this code holds them.
const WRITERS: [(LockName, &[&str]); 2] = [
    (
        LockName::Mount,
        &["path_mount", "path_umount", "umount_tree", "copy_tree", "namespace_unlock"],
    ),
    (LockName::Rename, &["d_move", "d_exchange"]),
];
/// Those that try again while one of the two is written.
const SEQLOCK_READERS: &[&str] = &[
    "path_init",
    "prepend_path",
    "lookup_mnt",
    "choose_mountpoint",
    "d_lookup",
    "d_alloc_parallel",
    "dentry_path",
    "d_walk",
    "is_subdir",
];

type Holders = Vec<(Option<CgroupId>, u64)>;

pub struct Suspects<'a> {
    slice: &'a RawSlice,
    /// For each of `WRITERS`, who was sampled there and how often. Found when first needed.
    writers: Option<[Holders; 2]>,
}

impl<'a> Suspects<'a> {
    pub fn new(slice: &'a RawSlice, shares: &mut Shares) -> Self {
        for (sample, id) in sightings(slice).filter(|(sample, _)| is_at_work(&sample.stack)) {
            shares.add(Activity::HoldingSpinlock(id), Some(sample.cgroup), sample.weight);
        }
        Suspects { slice, writers: None }
    }

    fn writers(&mut self, books: &Books) -> &[Holders; 2] {
        self.writers.get_or_insert_with(|| {
            let mut writers = [Vec::new(), Vec::new()];
            for &Entry { cgroup, event, count, .. } in &self.slice.entries {
                let Event::CpuSample { mode: CpuMode::Kernel, .. } = event else { continue };
                let stacks = books.spread_count(&[Pool::Exact(cgroup, event)], count);
                for ((_, functions), found) in WRITERS.iter().zip(&mut writers) {
                    let writes = |stack| is_at_work(stack) && is_called_from(stack, functions);
                    let samples =
                        stacks.iter().filter(|it| it.0.is_some_and(writes)).map(|it| it.1);
                    found.push((Some(cgroup), total(samples)));
                }
            }
            writers
        })
    }

    /// Books a spin whose holder no hook saw, on those whom samples suggest.
    pub fn book(
        &mut self,
        books: &mut Books<'a>,
        shares: &Shares,
        wait: &Wait<'a>,
        detail: Detail,
        id: Option<NonZeroU32>,
    ) {
        let (Detail::Lock(lock) | Detail::Spinning(lock)) = &detail else { return };
        let seen = id.map(|id| shares.of(&Activity::HoldingSpinlock(id))).unwrap_or_default();
        let global = WRITERS.iter().position(|(name, _)| lock.name == Some(*name));
        let holders = if seen.iter().any(|&(holder, ns)| holder.is_some() && ns >= LEAST_SEEN_NS) {
            seen
        } else if let Some(index) = global {
            main_contributors(self.writers(books)[index].clone())
        } else {
            vec![(None, 1)]
        };
        for (holder, part) in wait.split(holders) {
            // Samples cannot tell the victim's other threads from the one that waits.
            let holder = holder.filter(|&it| it != wait.cgroup || global.is_none());
            let in_hand = holder.zip(id).map(|(it, id)| Pool::Exact(it, Event::SpinlockInHand(id)));
            let running = holder.map(|it| Pool::Any(it, EventKind::CpuSample));
            let charge = match holder {
                Some(_) => Charge::inferred(Resource::Lock, detail.clone(), holder),
                None => Charge::measured(Resource::Lock, detail.clone(), None),
            };
            books.add(&part, charge, &Vec::from_iter(in_hand.into_iter().chain(running)));
        }
    }

    /// Books the samples that are spinning, and leaves the others.
    pub fn book_sampled(
        &mut self,
        books: &mut Books<'a>,
        shares: &Shares,
        times: &mut Vec<KernelTime<'a>>,
    ) {
        times.retain(|KernelTime { stack, wait }| {
            if lock_names::is_spinning_on_rwsem(stack) {
                let lock = lock_names::describe(RWSEM, Some(stack)).identity();
                book_rwsem(books, shares, wait, lock);
            } else if stack.kernel_functions().any(lock_names::is_spinlock_slowpath) {
                // The first to wait does not queue, and so fires no tracepoint.
                let lock = lock_names::describe(SPINLOCK, Some(stack));
                let is_same = |it: &Sample| {
                    it.cgroup == wait.cgroup && call_site(&it.stack) == call_site(stack)
                };
                let id =
                    sightings(self.slice).find(|(sample, _)| is_same(sample)).map(|(_, id)| id);
                self.book(books, shares, wait, Detail::Spinning(lock), id);
            } else if is_retrying_seqlock(stack, wait) {
                let [mounts, renames] =
                    self.writers(books).each_ref().map(|it| total(it.iter().map(|it| it.1)));
                let name =
                    (mounts + renames > 0).then_some(WRITERS[usize::from(renames > mounts)].0);
                let site = call_site(stack).map(Into::into);
                let lock = Lock { name, kind: Some(LockKind::Seqlock), site, object: None };
                self.book(books, shares, wait, Detail::Spinning(lock), None);
            } else {
                return true;
            }
            false
        });
    }
}

fn sightings(slice: &RawSlice) -> impl Iterator<Item = (&Sample, NonZeroU32)> {
    slice.samples.iter().filter_map(|sample| match sample.of {
        Sampled::Event(Event::SpinlockInHand(id)) => Some((sample, id)),
        _ => None,
    })
}

fn is_retrying_seqlock(stack: &Stack, wait: &Wait) -> bool {
    let leaf = stack.kernel_functions().next().unwrap_or_default().trim_start_matches('_');
    matches!(wait.event, Event::CpuSample { mode: CpuMode::KernelInPause, .. })
        && SEQLOCK_READERS.iter().any(|reader| leaf.starts_with(reader))
}

/// The holders are those that the victim lately slept behind on the same lock.
fn book_rwsem<'a>(books: &mut Books<'a>, shares: &Shares, wait: &Wait<'a>, lock: Lock) {
    let holders = shares.of(&Activity::Holding { victim: wait.cgroup, lock: lock.clone() });
    for (holder, part) in wait.split(holders) {
        let types = [RWSEM, LockType::OwnMmap].into_iter();
        let causes: Vec<Pool> = types.flat_map(|it| releases(wait.cgroup, holder, it)).collect();
        let charge = Charge::inferred(Resource::Lock, Detail::Spinning(lock.clone()), holder);
        books.add(&part, charge, &causes);
    }
}

pub fn releases(
    victim: CgroupId,
    holder: Option<CgroupId>,
    lock: LockType,
) -> impl Iterator<Item = Pool> {
    let to = move |victim| Some(Pool::LockRelease { victim, holder: holder?, lock });
    [Some(victim), None].into_iter().filter_map(to)
}
