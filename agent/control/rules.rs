//! Which hooks come and go together, and what calls for them.

use strum::VariantArray;

use crate::profile::{Probe, Table};
use crate::raw::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Hooks {
    /// Waits for a CPU are timed, and not sampled.
    Queues,
    /// Sleeps in the kernel are timed, with all that tells what each was for.
    Sleeps,
    /// Whoever releases a lock is seen.
    Releases,
    /// Every spin is timed, and not a sample of them.
    Spins,
    /// Requests on sockets are timed.
    Exchanges,
    /// Packets are timed in their queues.
    Packets,
    /// What system calls leave behind is seen: files, their data, and programs.
    Leavings,
    Softirqs,
    Ipis,
    Fadvise,
    Lookups,
    // The rest are too costly to leave attached under any policy.
    LookupTiming,
    NewDentries,
    Allocations,
    PageCache,
    Refusals,
    Conntrack,
}

impl Hooks {
    /// Those without which a probe rests. `None` where it is too cheap to need a rest.
    pub fn of(probe: Probe) -> Option<Hooks> {
        use Probe::*;
        match probe {
            Sched => Some(Hooks::Queues),
            Eviction | Writeback | Disk | Journal | FileLock => Some(Hooks::Sleeps),
            Lock => Some(Hooks::Releases),
            Daemon => Some(Hooks::Exchanges),
            Network => Some(Hooks::Packets),
            Space => Some(Hooks::Leavings),
            Softirq => Some(Hooks::Softirqs),
            Ipi => Some(Hooks::Ipis),
            Fadvise => Some(Hooks::Fadvise),
            Dentry => Some(Hooks::Lookups),
            Cpu | Reclaim | Oom | Tables | Counters | Mitigation => None,
        }
    }

    pub fn is_on_demand(self) -> bool {
        self >= Hooks::LookupTiming
    }

    /// Whether a recording may do without them. The others give counts that it calls exact.
    pub fn is_dispensable(self) -> bool {
        matches!(
            self,
            Hooks::Queues
                | Hooks::Exchanges
                | Hooks::Packets
                | Hooks::Leavings
                | Hooks::Softirqs
                | Hooks::Ipis
        )
    }

    /// With those that share their programs or their state, without which they would misread what they see.
    pub fn with_companions(self) -> impl Iterator<Item = Hooks> {
        let companions: &[Hooks] = match self {
            Hooks::Queues => &[Hooks::Sleeps, Hooks::Releases],
            Hooks::Sleeps => &[Hooks::Releases],
            // A cross-CPU call hands on the packets that RPS steers, and is all that tells their sender.
            Hooks::Softirqs => &[Hooks::Ipis],
            _ => &[],
        };
        companions.iter().copied().chain([self])
    }
}

pub struct Rule {
    /// Each is below what a warning takes.
    pub threshold: f64,
    /// Without these the loss has no total, or no culprit.
    pub needs: &'static [Hooks],
    /// The timing of run queues would add to that, as far as its ration goes.
    pub wants_queues: bool,
    /// After this many slices of looking, its level counts as usual. `None` where it is harm that
    /// only the hooks can lay on anyone.
    pub patience: Option<u32>,
    /// For how many slices a look outlasts it. `None` goes by how long it lasted.
    pub linger: Option<u32>,
}

impl Rule {
    pub fn of(signal: Signal) -> Rule {
        use Hooks::*;
        let harm = |threshold, needs| Rule {
            threshold,
            needs,
            wants_queues: false,
            patience: None,
            linger: None,
        };
        let wait = |threshold, needs| Rule { wants_queues: true, ..harm(threshold, needs) };
        let hint = |slices, rule| Rule { patience: Some(slices), ..rule };
        let state = |needs, slices| Rule { linger: Some(slices), ..harm(1.0, needs) };
        match signal {
            // Samples and the kernel's accounts go on naming the culprits of these two.
            Signal::Crowded(_) => hint(30, wait(0.1, &[])),
            Signal::Throttled(_) => hint(30, wait(0.03, &[])),
            Signal::BehindKernel(_) => harm(0.08, &[Queues, Softirqs]),
            Signal::WorkersStarved => harm(0.05, &[Queues]),
            Signal::DeepQueue => harm(5.0, &[Queues]),
            Signal::Locked(_) => wait(0.025, &[Releases]),
            Signal::Spinning(_) => hint(10, harm(0.04, &[Spins])),
            Signal::SpinningBehind(_) => harm(0.02, &[Spins]),
            Signal::FileRetried(_) => wait(0.025, &[Sleeps]),
            Signal::FileRefused(_) => hint(2, wait(3.0, &[Sleeps])),
            Signal::Blocked(_) => hint(2, wait(0.6, &[Sleeps])),
            Signal::HeldUp(_) => wait(0.05, &[Sleeps]),
            Signal::DiskInUse(_) => hint(2, harm(0.1, &[Sleeps])),
            Signal::DiskContended(_) => wait(0.025, &[Sleeps]),
            Signal::Refaults => hint(2, harm(0.04, &[Sleeps])),
            Signal::Refaulting(_) => wait(0.02, &[Sleeps]),
            Signal::Unread(_) => hint(2, harm(8.0, &[Exchanges])),
            Signal::Overdue(_) => hint(2, harm(0.8, &[Exchanges])),
            Signal::Overloaded(_) => hint(2, harm(0.5, &[Exchanges])),
            Signal::Stuck(_) => hint(2, harm(0.8, &[Exchanges, Sleeps])),
            Signal::Unanswered(_) => wait(0.01, &[Exchanges]),
            Signal::Unserved(_) => wait(0.01, &[Exchanges, Sleeps]),
            // The daemon's own finding goes on without these.
            Signal::Starved(_) => hint(30, wait(0.015, &[Exchanges])),
            // A full link is bound to get a second user.
            Signal::Backlog => hint(30, harm(0.5, &[Packets])),
            Signal::Overflow => hint(10, harm(1.0, &[Packets])),
            Signal::TimeOut => hint(10, harm(0.8, &[Packets])),
            Signal::Delayed(_) => harm(0.01, &[Packets]),
            Signal::Displaced(_) => harm(0.5, &[Packets]),
            Signal::Interrupted(_) => hint(1, harm(0.035, &[Softirqs])),
            Signal::ForeignSoftirqs(_) => harm(0.02, &[Softirqs]),
            Signal::CpuCalled => hint(1, harm(5000.0, &[Ipis])),
            Signal::ForeignCalls(_) => harm(2000.0, &[Ipis]),
            Signal::FadviseSeen => hint(2, harm(0.8, &[Fadvise])),
            Signal::FadviseStorm(_) => harm(50.0, &[Fadvise, Queues]),
            Signal::DentryFlood => harm(1.0, &[Lookups, NewDentries]),
            Signal::Shortage => state(&[Allocations], 10),
            // Evicted pages may be wanted back long after the shortage.
            Signal::Evictions => state(&[PageCache], 1800),
            Signal::Tight(Table::Conntrack) => state(&[Conntrack], 1),
            Signal::Tight(Table::SnatPorts) => state(&[Conntrack, Packets], 1),
            Signal::Tight(
                Table::TcpMemory | Table::Neighbours | Table::Ports | Table::ListenQueue,
            ) => state(&[], 1),
            Signal::Tight(
                Table::DiskSpace | Table::Inodes | Table::DiskQuota | Table::BpfJit | Table::Ptys,
            ) => state(&[Leavings], 1),
            Signal::Tight(_) => state(&[Refusals], 1),
        }
    }

    pub fn needed(&self) -> impl Iterator<Item = Hooks> + use<> {
        self.needs.iter().flat_map(|it| it.with_companions())
    }
}
