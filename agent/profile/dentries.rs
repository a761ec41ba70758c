//! When the dentry table is in trouble, and whose doing that is. The ledger and the judge agree on it.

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

    /// Whether making this many negative dentries in this time matters.
    pub fn is_flooded_by(&self, made: u64, duration_ns: u64) -> bool {
        let per_second = made as f64 * 1e9 / duration_ns.max(1) as f64;
        made >= (self.buckets / 100).clamp(2_000, 40_000) && per_second >= self.flood_rate()
    }

    /// Negative dentries a second.
    pub fn flood_rate(&self) -> f64 {
        (self.buckets / 8).clamp(250, 10_000) as f64
    }

    /// The share of a look-up's time that goes to negative dentries. A look-up costs about one
    /// cache miss for its bucket and one for each entry in it.
    pub fn wasted_share(&self) -> f64 {
        self.negative.min(self.dentries) as f64
            / self.dentries.saturating_add(self.buckets).max(1) as f64
    }

    /// Who is charged for a bloated table, if just one has kernel memory enough.
    pub fn sole_holder<T>(&self, charged: impl Iterator<Item = (T, u64)>) -> Option<T> {
        let mut holders = charged.filter(|(_, bytes)| *bytes >= self.least_holder_bytes());
        let (holder, _) = holders.next().filter(|_| self.is_bloated())?;
        holders.next().is_none().then_some(holder)
    }

    /// Kernel memory that the host's real files cannot explain, with half the negative dentries on top.
    pub fn least_holder_bytes(&self) -> u64 {
        let files = self.dentries.saturating_sub(self.negative).saturating_mul(FILE_BYTES);
        files.saturating_add(self.negative.saturating_mul(DENTRY_BYTES / 2))
    }
}

impl Profile {
    pub fn dentry_holder(&self) -> Option<WorkloadId> {
        let charged =
            |id| Some((id, *self.workload(id).gauges.get(counter::gauge::KERNEL_CACHE_BYTES)?));
        self.host.dentry_table?.sole_holder(self.workload_ids().filter_map(charged))
    }
}
