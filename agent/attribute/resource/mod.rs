//! One file for each resource. Each lays the waits that it is given on someone, or on nobody.

pub mod cpu;
pub mod daemon;
pub mod dentry;
pub mod disk;
pub mod eviction;
mod file_lock;
pub mod held_up;
mod hooks;
mod ipi;
pub mod journal;
pub mod lock;
mod mitigation;
mod network;
mod other;
mod page_cache;
pub mod programs;
pub mod reclaim;
mod softirq;
mod spinning;
mod throttle;
pub mod writeback;

use super::books::Books;
use super::evidence::Evidence;
use super::wait::Waits;
use crate::profile::Resource;

pub(super) fn book_all<'a>(
    books: &mut Books<'a>,
    evidence: &mut Evidence<'a, '_>,
    mut waits: Waits<'a>,
) {
    for resource in Resource::ALL {
        let waits = waits.remove(resource).unwrap_or_default();
        match resource {
            Resource::Lock => lock::book(books, evidence, waits),
            Resource::PageCache => page_cache::book(books, &waits),
            Resource::Dentry => dentry::book(books, evidence),
            Resource::Cpu => cpu::book(books, evidence, &waits),
            Resource::Throttle => throttle::book(books, &waits),
            Resource::Reclaim => reclaim::book(books, &evidence.recent.memory, &waits),
            Resource::Eviction => eviction::book(books, evidence, waits),
            Resource::Journal => journal::book(books, evidence, waits),
            Resource::Disk => disk::book(books, evidence, waits),
            Resource::Writeback => writeback::book(books, evidence, waits),
            Resource::FileLock => file_lock::book(books, &waits),
            Resource::Softirq => softirq::book(books, &waits),
            Resource::Ipi => ipi::book(books, evidence.slice, &waits),
            Resource::Mitigation => mitigation::book(books, &evidence.kernel_time),
            Resource::Daemon => daemon::book(books, &mut evidence.daemons, &waits),
            Resource::Network => network::book(books, evidence.slice, &waits),
            Resource::Hooks => hooks::book(books, evidence.slice),
            Resource::Other => other::book(books, &waits),
        }
    }
}
