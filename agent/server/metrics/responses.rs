//! A histogram of response times for each of the busiest services.

use std::collections::BTreeMap;

use super::exposition::{Distribution, Exposition};
use super::series::Labels;
use crate::profile::{Histogram, Profile};

const MAX_SERVICES: usize = 100;
/// In seconds.
const BOUNDS: [f64; 10] = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];

pub struct Responses {
    /// With the windows since each last answered.
    services: BTreeMap<Labels, (Distribution, u32)>,
    expiry_windows: u32,
}

impl Responses {
    pub fn new(expiry_windows: u32) -> Self {
        Responses { services: BTreeMap::new(), expiry_windows }
    }

    pub fn observe(&mut self, window: &Profile, labels_of: impl Fn(usize) -> Labels) {
        self.services.retain(|_, (_, idle)| {
            *idle += 1;
            *idle <= self.expiry_windows
        });
        let histograms = window.workloads.iter().map(Histogram::of).enumerate();
        let mut answering =
            Vec::from_iter(histograms.filter_map(|(id, it)| Some((it.times()?.replies, id, it))));
        answering.sort_by_key(|it| std::cmp::Reverse(it.0));
        for (_, id, histogram) in answering {
            let labels = labels_of(id);
            if self.services.len() >= MAX_SERVICES && !self.services.contains_key(&labels) {
                continue;
            }
            let (totals, idle) =
                self.services.entry(labels).or_insert_with(|| (Distribution::new(&BOUNDS), 0));
            histogram
                .replies
                .iter()
                .for_each(|(&micros, &count)| totals.add(micros as f64 / 1e6, count));
            *idle = 0;
        }
    }

    pub fn expose(&self, out: &mut Exposition) {
        let help =
            "From a request's arrival to its reply, while the hooks on sockets are attached.";
        let all = self.services.iter().map(|(labels, (it, _))| (labels.clone(), it.clone()));
        out.histogram("response_seconds", help, all);
    }
}
