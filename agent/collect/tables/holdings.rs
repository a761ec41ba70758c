//! How much of one table each workload holds.

use std::collections::BTreeMap;

use crate::raw::CgroupId;

#[derive(Default)]
pub struct Holdings {
    pub held: BTreeMap<CgroupId, u64>,
    pub inferred: bool,
}

impl Holdings {
    pub fn add(&mut self, holder: CgroupId, amount: u64) {
        let held = self.held.entry(holder).or_default();
        *held = held.saturating_add(amount);
    }
}
