//! What was being measured, and how that adds up over time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Mode, Precision, ProbeState};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub measured: BTreeMap<String, Precision>,
    pub probes: Vec<ProbeState>,
}

impl Coverage {
    /// The coverage of this time and a later one together.
    pub fn then(mut self, later: &Coverage) -> Coverage {
        // A counter that ran for only part of the time gives no exact total.
        for (name, precision) in &mut self.measured {
            *precision = *later.measured.get(name).unwrap_or(&Precision::Estimate).max(precision);
        }
        for name in later.measured.keys() {
            if !self.measured.contains_key(name) {
                self.measured.insert(name.clone(), Precision::Estimate);
            }
        }
        for later in &later.probes {
            match self.probes.iter_mut().find(|probe| probe.name == later.name) {
                Some(probe) => *probe = merged_probe(probe, later),
                None => self.probes.push(later.clone()),
            }
        }
        self
    }
}

/// A probe that ran at any time counts as on, and says that it has gaps.
fn merged_probe(earlier: &ProbeState, later: &ProbeState) -> ProbeState {
    const PARTIAL: &str = "off for part of this time";
    let partial = |on: &ProbeState, off: &ProbeState| {
        let why = off.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        ProbeState { reason: Some(format!("{PARTIAL}{why}")), ..on.clone() }
    };
    let had_gaps = earlier.reason.as_ref().is_some_and(|reason| reason.starts_with(PARTIAL));
    match (earlier.mode != Mode::Off, later.mode != Mode::Off) {
        (true, false) => partial(earlier, later),
        (false, true) => partial(later, earlier),
        (true, true) if had_gaps => ProbeState { mode: later.mode, ..earlier.clone() },
        _ => later.clone(),
    }
}
