//! Which probes the user asked for, and so which programs are loaded.

use std::collections::BTreeSet;

use super::catalog::{self, HookSet, Tier};
use super::event::Event;
use crate::profile::Probe;

/// Which probes to run, and how.
#[derive(Clone, Debug)]
pub struct Request {
    /// Empty for all that work. One that is named must attach.
    pub probes: Vec<String>,
    /// In addition to the hardware's defaults. Each must attach.
    pub counters: Vec<Event>,
    pub tier: Option<Tier>,
    pub frequency: u32,
}

impl Request {
    /// All that its probes could use.
    pub fn programs(&self) -> BTreeSet<&'static str> {
        let hook_sets = Probe::all().flat_map(|probe| self.hook_sets(probe));
        hook_sets
            .flat_map(HookSet::programs)
            .chain(catalog::COMMON)
            .chain([catalog::SWEEP])
            .collect()
    }

    pub(super) fn wants(&self, probe: Probe) -> bool {
        self.probes.is_empty() || self.demands(probe)
    }

    pub(super) fn demands(&self, probe: Probe) -> bool {
        self.probes.iter().any(|name| name == probe.name())
            || (probe == Probe::Counters && !self.counters.is_empty())
    }

    /// The tier that this probe is forced to: the one asked for, or its last if it has none so low.
    pub(super) fn forced_tier(&self, probe: Probe) -> Option<Tier> {
        let hook_sets = catalog::about(probe).hook_sets;
        let lowest = hook_sets.last()?.tier;
        self.tier.filter(|_| hook_sets[0].tier == Tier::Fentry).map(|tier| tier.min(lowest))
    }

    pub(super) fn hook_sets(&self, probe: Probe) -> impl Iterator<Item = &'static HookSet> + use<> {
        let (wanted, forced) = (self.wants(probe), self.forced_tier(probe));
        let hook_sets = catalog::about(probe).hook_sets.iter();
        hook_sets.filter(move |hooks| wanted && forced.is_none_or(|tier| hooks.tier == tier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalog_and_the_object_name_the_same_programs() {
        let all = Request { probes: Vec::new(), counters: Vec::new(), tier: None, frequency: 99 };
        let compiled = crate::probe::object::sections().unwrap();
        assert_eq!(all.programs(), compiled.keys().map(String::as_str).collect());
    }
}
