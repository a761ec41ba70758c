//! Whether collection is running, as the collecting thread last told.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::profile::{Mode, ProbeState};

const STALL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Health(Mutex<Option<Beat>>);

#[derive(Clone, Copy)]
struct Beat {
    at: Instant,
    is_attached: bool,
}

impl Health {
    pub fn beat(&self, probes: &[ProbeState]) {
        // Reading procfs needs no attachment, and so proves none.
        let is_attached =
            probes.iter().any(|probe| !matches!(probe.mode, Mode::Off | Mode::Procfs));
        let beat = Beat { at: Instant::now(), is_attached };
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(beat);
    }

    /// Why the agent is not ready, if it is not.
    pub fn fault(&self, now: Instant) -> Option<&'static str> {
        match *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            None => Some("the probes are still loading"),
            Some(beat) if now.duration_since(beat.at) > STALL => Some("collection has stalled"),
            Some(beat) if !beat.is_attached => Some("no probe is attached; run `kprof doctor`"),
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_means_attached_and_moving() {
        let health = Health::default();
        let probe = |mode| [ProbeState { name: "lock".into(), mode, reason: None }];
        assert!(health.fault(Instant::now()).unwrap().contains("loading"));
        health.beat(&probe(Mode::Off));
        assert!(health.fault(Instant::now()).unwrap().contains("no probe"));
        health.beat(&probe(Mode::Tracepoint));
        assert_eq!(health.fault(Instant::now()), None);
        assert!(health.fault(Instant::now() + 2 * STALL).unwrap().contains("stalled"));
    }
}
