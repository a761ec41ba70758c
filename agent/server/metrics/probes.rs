//! The state of each probe, with the reason why it measures nothing.

use std::collections::BTreeSet;

use super::exposition::Exposition;
use crate::profile::{Mode, ProbeState, Profile};

#[derive(Default)]
pub struct Probes {
    /// Those of `--probes`. Empty for all.
    pub selected: Vec<String>,
    states: Vec<ProbeState>,
    have_run: BTreeSet<String>,
    /// For any part of the latest window. `None` before the first.
    resting: Option<BTreeSet<String>>,
}

impl Probes {
    pub fn set(&mut self, states: &[ProbeState]) {
        let running = states.iter().filter(|it| it.mode != Mode::Off);
        self.have_run.extend(running.map(|it| it.name.clone()));
        self.states = states.to_vec();
    }

    pub fn observe(&mut self, window: &Profile) {
        self.set(&window.probes);
        let resting = window.rests.iter().filter_map(|it| it.probe.as_deref());
        self.resting = Some(resting.map(Into::into).collect());
    }

    fn why_off(&self, name: &String) -> &'static str {
        if self.have_run.contains(name) {
            "stopped"
        } else if self.selected.is_empty() || self.selected.contains(name) {
            "unavailable"
        } else {
            "unselected"
        }
    }

    pub fn expose(&self, out: &mut Exposition) {
        let up = self.states.iter().map(|ProbeState { name, mode, .. }| {
            let mut labels = vec![("probe", name.as_str().into()), ("mode", mode.name().into())];
            labels.extend((*mode == Mode::Off).then(|| ("reason", self.why_off(name).into())));
            (labels, f64::from(*mode != Mode::Off))
        });
        out.gauge("probe_up", "1 if the probe is on.", up);
        let running = self.states.iter().filter(|it| it.mode != Mode::Off);
        let resting = running.filter_map(|ProbeState { name, .. }| {
            let rests = self.resting.as_ref()?.contains(name);
            Some((vec![("probe", name.as_str().into())], f64::from(rests)))
        });
        out.gauge("probe_resting", "1 if its costly hooks rested in the latest window.", resting);
    }
}
