//! The budget of every buffer and cache.

use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::priority::time_yielded;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For each CPU.
    pub ring_bytes: usize,
    /// Well under the life of the shortest process that must get symbols.
    pub read_interval: Duration,
    pub take_wait: Duration,
    /// Longer, since what is not ready by then is lost.
    pub final_wait: Duration,
    pub backlog_bytes: usize,
    /// Captures that wait to be taken.
    pub captures: usize,
    pub processes: usize,
    /// Addresses whose names and unwind rules are remembered, at up to 1 KiB each.
    pub sites: usize,
    /// Indexes of symbols and unwind tables, in all.
    pub table_bytes: usize,
    /// The largest section that is read whole.
    pub section_bytes: usize,
    /// The share of time that may go to building indexes, after an allowance at the start.
    pub indexing_share: f64,
    /// Entries of all perf maps.
    pub jit_symbols: usize,
    /// Helper processes that read DWARF, the memory of each and of all, and the largest
    /// `.debug_info`.
    pub dwarf_readers: usize,
    pub dwarf_reader_bytes: usize,
    pub dwarf_bytes: usize,
    pub debug_info_bytes: u64,
    /// How long stacks wait for debuginfod, in all.
    pub download_wait: Duration,
    /// Script functions whose names and lines are remembered.
    pub script_functions: usize,
    /// Whether a new interpreter is looked into as it starts, and not at its first stack.
    pub meets_every_script: bool,
    /// Helper processes that poll Python and Ruby.
    pub pollers: usize,
    pub poll_hertz: u32,
    pub samples_before_polling: u32,
}

impl Limits {
    pub fn new(continuous: bool) -> Self {
        if continuous {
            Limits {
                ring_bytes: ring_bytes(8 * MIB, MIB),
                read_interval: Duration::from_millis(100),
                take_wait: Duration::from_millis(500),
                final_wait: Duration::from_secs(2),
                backlog_bytes: 6 * MIB,
                captures: 20_000,
                processes: 8192,
                sites: 10_000,
                table_bytes: 10 * MIB,
                section_bytes: 16 * MIB,
                indexing_share: 0.003,
                jit_symbols: 150_000,
                dwarf_readers: 2,
                dwarf_reader_bytes: 16 * MIB,
                dwarf_bytes: 32 * MIB,
                debug_info_bytes: 1 << 20,
                download_wait: Duration::ZERO,
                script_functions: 4096,
                meets_every_script: false,
                pollers: 4,
                poll_hertz: 7,
                samples_before_polling: 8,
            }
        } else {
            Limits {
                ring_bytes: ring_bytes(32 * MIB, 4 * MIB),
                read_interval: Duration::from_millis(40),
                take_wait: Duration::from_secs(5),
                final_wait: Duration::from_secs(45),
                backlog_bytes: 96 * MIB,
                captures: 200_000,
                processes: 32_768,
                sites: 100_000,
                table_bytes: 128 * MIB,
                section_bytes: 128 * MIB,
                indexing_share: 0.25,
                jit_symbols: 2_000_000,
                dwarf_readers: 24,
                dwarf_reader_bytes: 128 * MIB,
                dwarf_bytes: 256 * MIB,
                debug_info_bytes: 64 << 20,
                download_wait: Duration::from_secs(4),
                script_functions: 32_768,
                meets_every_script: true,
                pollers: 32,
                poll_hertz: 101,
                samples_before_polling: 3,
            }
        }
    }
}

/// Holds some work to a share of all time, after an allowance.
pub struct TimeBudget {
    share: f64,
    /// When the time spent so far will have been earned.
    paid_at: Instant,
}

impl TimeBudget {
    const ALLOWANCE: Duration = Duration::from_secs(10);

    pub fn new(share: f64) -> Self {
        TimeBudget { share, paid_at: Instant::now() }
    }

    /// `None` while the budget is used up.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        let (now, yielded) = (Instant::now(), time_yielded());
        let result = (self.paid_at <= now + Self::ALLOWANCE.div_f64(self.share)).then(work)?;
        let spent = now.elapsed().saturating_sub(time_yielded() - yielded);
        self.paid_at = self.paid_at.max(now) + spent.div_f64(self.share);
        Some(result)
    }
}

fn ring_bytes(total: usize, most: usize) -> usize {
    // SAFETY: sysconf takes no pointers.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    let may_lock =
        capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK));
    // Without that capability perf grants 512 KiB for each CPU, and then RLIMIT_MEMLOCK.
    let lockable = match getrlimit(Resource::Memlock).current {
        Some(limit) if !may_lock => 512 * KIB + limit as usize / cpus / 2,
        _ => usize::MAX,
    };
    1 << (total / cpus).min(lockable).clamp(128 * KIB, most).ilog2()
}
