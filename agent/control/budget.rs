//! Keeps kprof within its share of the host: past it, it takes fewer stacks or sheds a probe.

use std::collections::BTreeMap;

use crate::profile::Probe;
use crate::raw::{Load, Setup};
use crate::text::percent;

/// Stacks a second on the whole host, for CPU samples and for all other events.
const RECORDING_RATES: (u32, u32) = (1200, 400);
const CONTINUOUS_RATES: (u32, u32) = (100, 40);
/// Stacks a second of each busy CPU for which nobody waits, in the agent.
const CALM_RATE: u32 = 20;
/// One costly moment, such as loading symbols, is no reason to act.
const READINGS_OVER_BUDGET: u32 = 2;
const MAX_THINNING: u32 = 64;
/// Seconds.
const RETRY_AFTER: f64 = 120.0;
/// By default. User space has few threads, so a share of a large host would never hold it back.
const MOST_IN_USER_SPACE: f64 = 0.5;
/// Either keeps the hook on the page cache attached, so shedding one alone would save nothing.
const SHED_TOGETHER: [Probe; 2] = [Probe::Reclaim, Probe::Eviction];

/// Of all CPUs' time: a tenth of the first eight, and a fiftieth of the rest.
pub fn default_share(cpus: u32) -> f64 {
    (0.1 * f64::from(cpus.min(8)) + 0.02 * f64::from(cpus.saturating_sub(8))) / f64::from(cpus)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    /// One CPU sample in this many gets a stack: as a rule, and on a busy CPU for which nobody waits.
    pub sample_stride: u32,
    pub calm_stride: u32,
    /// Stacks of events, for each CPU and slice.
    pub stack_budget: u32,
}

#[derive(Default)]
pub struct Budget {
    readings_over: u32,
    /// How often the rates have been divided by four.
    thinned: u32,
    /// Each step, with the reason for it.
    shed: Vec<(Vec<Probe>, String)>,
    changed_at: f64,
}

fn share(setup: &Setup) -> f64 {
    setup.max_overhead.unwrap_or(default_share(setup.cpus))
}

/// Of all CPUs' time.
fn overhead(load: &Load, setup: &Setup) -> f64 {
    (load.process + load.probes.values().sum::<f64>()) / f64::from(setup.cpus)
}

pub fn is_exceeded(load: &Load, setup: &Setup) -> bool {
    overhead(load, setup) > share(setup)
}

impl Budget {
    fn thinning(&self) -> u32 {
        4u32.pow(self.thinned)
    }

    pub fn rates(&self, &Setup { cpus, frequency, continuous, .. }: &Setup) -> Rates {
        let (samples, events) = if continuous { CONTINUOUS_RATES } else { RECORDING_RATES };
        // Whoever raises the frequency wants the stacks too, up to a point.
        let stride = |rate: u32| {
            (frequency * cpus).div_ceil((rate * frequency / 99).clamp(rate, 4 * rate))
                * self.thinning()
        };
        Rates {
            sample_stride: stride(samples),
            calm_stride: stride(if continuous { samples.min(CALM_RATE * cpus) } else { samples }),
            stack_budget: (events / cpus / self.thinning()).max(2),
        }
    }

    pub fn shed(&self) -> BTreeMap<Probe, String> {
        let steps = self.shed.iter();
        steps.flat_map(|(probes, reason)| probes.iter().map(|&it| (it, reason.clone()))).collect()
    }

    pub fn note(&self, setup: &Setup) -> Option<String> {
        let (limit, thinning) = (percent(share(setup)), self.thinning());
        (thinning > 1).then(|| format!("1 in {thinning} of the usual stacks are taken, to stay within --max-overhead ({limit})"))
    }

    /// `is_spared` picks the probes that an incident has just called for.
    pub fn enforce(
        &mut self,
        load: &Load,
        setup: &Setup,
        now: f64,
        is_spared: impl Fn(Probe) -> bool,
    ) {
        let in_kernel: f64 = load.probes.values().sum();
        let overhead = overhead(load, setup);
        let may_thin = self.thinning() < MAX_THINNING;
        let of_own = setup.max_overhead.map_or(load.process / MOST_IN_USER_SPACE, |_| 0.0);
        let used = overhead / share(setup);
        if used <= 1.0 && (of_own <= 1.0 || !may_thin) {
            self.readings_over = 0;
            if used.max(of_own) < 0.5 && now - self.changed_at >= RETRY_AFTER {
                (self.changed_at, self.thinned) = (now, self.thinned.saturating_sub(1));
                self.shed.pop();
            }
            return;
        }
        self.readings_over += 1;
        if self.readings_over < READINGS_OVER_BUDGET {
            return;
        }
        self.changed_at = now;
        // CPU sampling is never shed: its cost is bounded, and every rule needs it.
        let costs = load.probes.iter().filter(|&(&probe, _)| probe != Probe::Cpu);
        let most = costs.clone().map(|it| *it.1).fold(0.0, f64::max);
        // To shed a cheap one in place of a dear one that is spared would only lose sight.
        let candidates = costs.filter(|&(&it, &cost)| cost > most / 4.0 && !is_spared(it));
        let dearest = candidates.max_by(|a, b| a.1.total_cmp(b.1));
        if (load.process > in_kernel || of_own > 1.0 || dearest.is_none()) && may_thin {
            self.thinned += 1;
        } else if let Some((&probe, _)) = dearest {
            let (used, limit) = (percent(overhead), percent(share(setup)));
            let reason = format!(
                "shed for a while: kprof took {used} of the host's CPU time, and --max-overhead is {limit}"
            );
            let probes = if probe == SHED_TOGETHER[0] { SHED_TOGETHER.into() } else { vec![probe] };
            self.shed.push((probes, reason));
        }
    }
}
