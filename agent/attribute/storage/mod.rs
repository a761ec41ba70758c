//! What went on at each disk in one slice. `disk`, `writeback` and `journal` all judge by it.

mod crowd;
mod usual;

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::books::Books;
use super::lock_names::is_called_from;
use super::pools::Pool;
use super::shares::{Activity, Shares};
use crate::profile::{DeviceNumber, cgroup_path};
use crate::raw::*;
pub use crowd::Crowd;
pub use usual::Usual;

/// How much of a limit each one takes.
type Uses = Vec<(Option<CgroupId>, f64)>;

/// A request takes a device about as long as this many bytes more would.
const BYTES_PER_REQUEST: f64 = 16384.0;
/// A workload that gets this much of a limit is held by it.
const NEAR_A_LIMIT: f64 = 0.7;

/// How the functions that write out a whole filesystem begin.
const FLUSHING: &[&str] = &["ksys_sync", "sync_filesystem", "sync_inodes_sb", "sync_fs_one_sb"];

pub fn is_flush(stack: &Stack) -> bool {
    is_called_from(stack, FLUSHING)
}

/// How a workload came to keep a disk busy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doer {
    Submitter(CgroupId),
    Dirtier(CgroupId),
    /// It had dirty pages written out now, whoever's they are.
    Flusher(CgroupId),
}

impl Doer {
    pub fn is_flusher(self) -> bool {
        matches!(self, Doer::Flusher(_))
    }
}

/// Requests of one owner that are alike, and that ended in the slice.
#[derive(Clone, Copy)]
struct Flow<'a> {
    like: Requests,
    owner: Option<CgroupId>,
    /// The owner's workload.
    workload: Option<&'a str>,
    requests: f64,
    bytes_each: f64,
    took_ns: f64,
    in_device_ns: f64,
}

impl Flow<'_> {
    /// The work that it kept ahead of a newcomer, summed over time.
    fn weight(&self) -> f64 {
        (BYTES_PER_REQUEST + self.bytes_each) * self.in_device_ns
    }

    fn is_sent_by_kernel(&self) -> bool {
        matches!(self.like.owner, Party::KernelThread(_))
    }

    /// Nobody is waiting for these in particular.
    fn is_background(&self) -> bool {
        self.like.operation == Operation::Buffered && self.is_sent_by_kernel()
    }

    fn belongs_to(&self, workload: &str) -> bool {
        // A request that the kernel sent on is known only by the nearest cgroup that has `io`.
        let is_vague = self.is_sent_by_kernel() && !self.is_background();
        let covers = |own: &str| is_vague && own != "/" && cgroup_path::is_within(workload, own);
        self.workload.is_some_and(|own| own == workload || covers(own))
    }
}

/// A workload that spent a share of the slice in `sync` or its like.
struct Flush {
    caller: CgroupId,
    filesystem: DeviceNumber,
    share: f64,
}

pub struct Traffic<'a> {
    window: &'a Window,
    duration_ns: f64,
    flows: BTreeMap<DeviceNumber, Vec<Flow<'a>>>,
    flushes: Vec<Flush>,
    /// A victim has many waits at one disk, and judging it passes over all flows.
    crowds: RefCell<BTreeMap<(DeviceNumber, CgroupId), Crowd>>,
}

impl<'a> Traffic<'a> {
    pub fn of(books: &Books<'a>, slice: &RawSlice, shares: &Shares) -> Self {
        let (mut submitted, mut queued) = (BTreeMap::new(), BTreeMap::new());
        for &Entry { event, amount, count, .. } in &slice.entries {
            let (sums, like) = match event {
                Event::Submitted(like) => (&mut submitted, like),
                Event::Queued(like) => (&mut queued, like),
                _ => continue,
            };
            let sum: &mut (f64, f64) = sums.entry(like).or_default();
            *sum = (sum.0 + amount as f64, sum.1 + count as f64);
        }
        let mut flows = BTreeMap::<_, Vec<Flow>>::new();
        for &Entry { event, amount, count, .. } in &slice.entries {
            let Event::Completed(like) = event else { continue };
            let measured = submitted.get(&like).filter(|(_, requests)| *requests > 0.0);
            let bytes_each =
                measured.map_or(like.size.bound() as f64, |(bytes, requests)| bytes / requests);
            let queued_ns = queued.remove(&like).map_or(0.0, |(ns, _)| ns);
            let owners = owners_of(like, shares, &submitted);
            let whole: f64 = owners.iter().map(|(_, weight)| weight).sum();
            flows.entry(like.disk).or_default().extend(owners.into_iter().map(
                |(owner, weight)| Flow {
                    like,
                    owner,
                    workload: owner.and_then(|id| books.workload_path(id)),
                    requests: count as f64 * weight / whole,
                    bytes_each,
                    took_ns: amount as f64 * weight / whole,
                    in_device_ns: (amount as f64 - queued_ns).max(0.0) * weight / whole,
                },
            ));
        }
        let duration_ns = slice.time.duration_ns.max(1) as f64;
        Traffic {
            window: books.window,
            duration_ns,
            flows,
            flushes: flushes(books, slice, duration_ns),
            crowds: RefCell::default(),
        }
    }

    fn disks_of(&self, device: DeviceNumber) -> Vec<DeviceNumber> {
        let known = self.window.storage.get(&device).filter(|it| !it.disks.is_empty());
        known.map_or(vec![device], |storage| storage.disks.clone())
    }

    fn flows_on(&self, disk: DeviceNumber) -> &[Flow<'a>] {
        self.flows.get(&disk).map_or(&[], Vec::as_slice)
    }

    /// Whose dirty pages were written to a device, or with none to any. The second is the weight of
    /// all its other requests.
    pub fn dirtiers(&self, device: DeviceNumber) -> (Vec<(Option<CgroupId>, f64)>, f64) {
        let disks = match device {
            DeviceNumber::NONE => self.flows.keys().copied().collect(),
            _ => self.disks_of(device),
        };
        let (mut dirtiers, mut rest) = (BTreeMap::new(), 0.0);
        for flow in disks.into_iter().flat_map(|disk| self.flows_on(disk)) {
            let was_dirtied_earlier = flow.like.operation == Operation::Write
                && flow.like.owner == Party::KernelThread(None);
            let is_dirty = flow.like.operation == Operation::Buffered || was_dirtied_earlier;
            *(if is_dirty { dirtiers.entry(flow.owner).or_default() } else { &mut rest }) +=
                flow.weight();
        }
        (dirtiers.into_iter().collect(), rest)
    }

    /// Gives the weight of a dirtier's writeback to those who forced it, for as long as they did.
    pub fn with_flushers(
        &self,
        dirtier: CgroupId,
        weight: f64,
        device: DeviceNumber,
        victim: CgroupId,
    ) -> Vec<(Doer, f64)> {
        let disks = if self.flushes.is_empty() { Vec::new() } else { self.disks_of(device) };
        let reaches = |flush: &&Flush| {
            let is_here = self.disks_of(flush.filesystem).iter().any(|it| disks.contains(it));
            flush.caller != victim && is_here
        };
        let flushes: Vec<&Flush> = self.flushes.iter().filter(reaches).collect();
        let forced: f64 = flushes.iter().map(|flush| flush.share).sum();
        let moved = flushes
            .iter()
            .map(|it| (Doer::Flusher(it.caller), weight * it.share / forced.max(1.0)));
        moved.chain([(Doer::Dirtier(dirtier), weight * (1.0 - forced).max(0.0))]).collect()
    }

    /// The limit that holds a workload back on a device, and how much each one under it uses.
    pub fn cap_on(&self, path: &str, wait: Blocked) -> Option<(&'a Cap, Uses)> {
        let mut caps =
            self.window.caps.iter().filter(|cap| cgroup_path::is_within(path, &cap.cgroup));
        caps.find_map(|cap| {
            let disks = self.disks_of(cap.device);
            let on_it = self.disks_of(wait.device).iter().any(|it| disks.contains(it));
            let nearest = disks.first().filter(|_| on_it)?;
            let makes_requests = *nearest == cap.device;
            let flows = disks
                .iter()
                .take(if makes_requests { 1 } else { disks.len() })
                .flat_map(|&it| self.flows_on(it));
            let under = flows
                .filter(|it| it.workload.is_some_and(|it| cgroup_path::is_within(it, &cap.cgroup)));
            let mut uses = BTreeMap::<_, f64>::new();
            for flow in under
                .clone()
                .filter(|it| (it.like.operation != Operation::Read) == cap.limit.on_writes)
            {
                *uses.entry(flow.owner).or_default() +=
                    flow.requests * if cap.limit.in_bytes { flow.bytes_each } else { 1.0 };
            }
            let allowed = cap.limit.value as f64 * self.duration_ns / 1e9;
            // A low limit lets nothing through for seconds, while the device serves others or rests.
            let is_starved = wait.still_open && under.count() == 0 && !self.is_backed_up(&disks);
            (is_starved || uses.values().sum::<f64>() >= NEAR_A_LIMIT * allowed)
                .then(|| (cap, uses.into_iter().collect()))
        })
    }

    fn is_backed_up(&self, disks: &[DeviceNumber]) -> bool {
        let mut flows = disks.iter().flat_map(|&disk| self.flows_on(disk));
        flows.any(|flow| flow.took_ns > flow.requests * self.duration_ns / 4.0)
    }
}

/// Never empty, and no weight is zero.
fn owners_of(
    like: Requests,
    shares: &Shares,
    submitted: &BTreeMap<Requests, (f64, f64)>,
) -> Vec<(Option<CgroupId>, f64)> {
    let mut owners: Vec<_> = match like.owner {
        Party::Jbd2(filesystem) => {
            let fillers = shares.of(&Activity::Dirtying(filesystem)).into_iter();
            fillers.map(|(filler, bytes)| (filler, bytes as f64)).collect()
        }
        // They began before the recording, and are most likely of those who send more like them.
        Party::Unknown => {
            let alike =
                submitted.iter().filter(|(it, _)| Requests { owner: like.owner, ..**it } == like);
            alike.map(|(it, &(_, requests))| (it.owner.cgroup(), requests.max(1.0))).collect()
        }
        _ => Vec::new(),
    };
    owners.extend(owners.is_empty().then_some((like.owner.cgroup(), 1.0)));
    owners
}

fn flushes(books: &Books, slice: &RawSlice, duration_ns: f64) -> Vec<Flush> {
    let mut spent = BTreeMap::<_, u64>::new();
    for &Entry { cgroup, event, amount, .. } in &slice.entries {
        let Event::Blocked(Blocked { kind, device, .. }) = event else { continue };
        if !kind.may_be_for_storage() {
            continue;
        }
        for (stack, ns) in books.spread_time(&[Pool::Departure(cgroup, kind)], amount) {
            if stack.is_some_and(is_flush) {
                *spent.entry((cgroup, device)).or_default() += ns;
            }
        }
    }
    let flush =
        |((caller, filesystem), ns)| Flush { caller, filesystem, share: ns as f64 / duration_ns };
    spent.into_iter().map(flush).collect()
}
