//! When the dentry table is in trouble, and whose doing that is. The ledger and the rule agree on it.

use super::{DentryTable, Profile, WorkloadId, counter};

const DENTRY_BYTES: u64 = 192;
/// A dentry with the largest common inode.
const FILE_BYTES: u64 = 1400;

impl DentryTable {
    pub fn load(&self) -> f64 {
        self.dentries as f64 / self.buckets.max(1) as f64
    }

    /// Mostly negative dentries, and enough of them to lengthen many chains.
    pub fn is_bloated(&self) -> bool {
        self.negative >= (self.buckets / 4).max(20_000) && self.negative >= self.dentries / 2
    }

    /// The share of a look-up's time that goes to negative dentries. A look-up costs about one
    /// cache miss for its bucket and one for each entry in it.
    pub fn wasted_share(&self) -> f64 {
        self.negative.min(self.dentries) as f64
            / self.dentries.saturating_add(self.buckets).max(1) as f64
    }

    /// Kernel memory that the host's real files cannot explain, with half the negative dentries on top.
    pub fn least_holder_bytes(&self) -> u64 {
        let files = self.dentries.saturating_sub(self.negative).saturating_mul(FILE_BYTES);
        files.saturating_add(self.negative.saturating_mul(DENTRY_BYTES / 2))
    }
}

impl Profile {
    /// The workloads that made negative dentries fast enough to matter, and how many.
    pub fn dentry_flooders(&self) -> Vec<(WorkloadId, u64)> {
        let Some(table) = self.host.dentry_table else { return Vec::new() };
        let made = self
            .workload_ids()
            .filter_map(|id| Some((id, self.counter(id, counter::NEGATIVE_DENTRIES)?)));
        let floods = |&(_, made): &(WorkloadId, u64)| {
            made >= (table.buckets / 100).clamp(2_000, 40_000)
                && self.per_second(made) >= (table.buckets / 8).clamp(250, 10_000) as f64
        };
        made.filter(floods).collect()
    }

    /// The workload that is charged for a bloated table, if the memory controller shows just one.
    pub fn dentry_holder(&self) -> Option<WorkloadId> {
        let least = self.host.dentry_table.filter(DentryTable::is_bloated)?.least_holder_bytes();
        let charged = |id: &WorkloadId| {
            self.workload(*id).gauges.get(counter::gauge::KERNEL_CACHE_BYTES) >= Some(&least)
        };
        match self.workload_ids().filter(charged).collect::<Vec<_>>()[..] {
            [holder] => Some(holder),
            _ => None,
        }
    }
}
