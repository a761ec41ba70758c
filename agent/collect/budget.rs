//! Keeps kprof within its share of the host: past it, it takes fewer stacks or sheds a probe.

use std::time::{Duration, Instant};

use super::Options;
use super::cost::Load;
use crate::probe::catalog::{PROBES, Probe};
use crate::probe::ladder::Ladder;
use crate::text::percent;

/// Stacks a second on the whole host, for CPU samples and for all other events.
const RECORDING_RATES: (u32, u32) = (1200, 400);
const CONTINUOUS_RATES: (u32, u32) = (100, 40);
/// One costly moment, such as loading symbols, is no reason to act.
const READINGS_OVER_BUDGET: u32 = 2;
const MAX_THINNING: u32 = 64;
const RETRY_AFTER: Duration = Duration::from_secs(120);

pub struct Budget {
    max_overhead: f64,
    cpus: u32,
    frequency: u32,
    rates: (u32, u32),
    readings_over: u32,
    /// By how much the rates are divided.
    thinning: u32,
    shed: Vec<&'static Probe>,
    changed_at: Instant,
}

impl Budget {
    pub fn new(options: &Options, cpus: u32) -> Self {
        Budget {
            max_overhead: options.max_overhead,
            cpus,
            frequency: options.request.frequency,
            rates: if options.continuous { CONTINUOUS_RATES } else { RECORDING_RATES },
            readings_over: 0,
            thinning: 1,
            shed: Vec::new(),
            changed_at: Instant::now(),
        }
    }

    pub fn apply(&self, ladder: &mut Ladder) {
        // Whoever raises the frequency wants the stacks too, up to a point.
        let sample_rate =
            self.rates.0.max((self.rates.0 * self.frequency / 99).min(4 * self.rates.0));
        ladder.object.update_control(|control| {
            control.sample_stride =
                (self.frequency * self.cpus).div_ceil(sample_rate) * self.thinning;
            control.stack_budget = (self.rates.1 / self.cpus / self.thinning).max(2);
        });
    }

    pub fn note(&self) -> Option<String> {
        let (limit, thinning) = (percent(self.max_overhead), self.thinning);
        (thinning > 1).then(|| format!("1 in {thinning} of the usual stacks are taken, to stay within --max-overhead ({limit})"))
    }

    /// Returns whether a probe has come back, whose state in the kernel is then stale.
    pub fn enforce(&mut self, load: &Load, ladder: &mut Ladder) -> bool {
        let in_kernel: f64 = load.programs.values().sum();
        let overhead = (load.process + in_kernel) / f64::from(self.cpus);
        if overhead <= self.max_overhead {
            self.readings_over = 0;
            return overhead < self.max_overhead / 2.0 && self.relax(ladder);
        }
        self.readings_over += 1;
        if self.readings_over < READINGS_OVER_BUDGET {
            return false;
        }
        self.changed_at = Instant::now();
        if load.process > in_kernel && self.thinning < MAX_THINNING {
            self.thinning *= 4;
            self.apply(ladder);
        } else if let Some(probe) = dearest(load, ladder) {
            let (used, limit) = (percent(overhead), percent(self.max_overhead));
            let reason = format!(
                "shed for a while: kprof took {used} of the host's CPU time, and --max-overhead is {limit}"
            );
            ladder.stop(probe, reason);
            self.shed.push(probe);
        }
        false
    }

    fn relax(&mut self, ladder: &mut Ladder) -> bool {
        if self.changed_at.elapsed() < RETRY_AFTER {
            return false;
        }
        self.changed_at = Instant::now();
        self.thinning = (self.thinning / 4).max(1);
        self.apply(ladder);
        self.shed.pop().is_some_and(|probe| ladder.start(probe).is_ok())
    }
}

/// CPU sampling is never shed: its cost is bounded, and every rule needs it.
fn dearest(load: &Load, ladder: &Ladder) -> Option<&'static Probe> {
    let cost = |probe: &Probe| {
        let programs = ladder.rung(probe.name).filter(|_| probe.name != "cpu")?.programs();
        Some(programs.filter_map(|name| load.programs.get(name)).sum::<f64>())
            .filter(|&sum| sum > 0.0)
    };
    let costs = PROBES.iter().filter_map(|probe| Some((probe, cost(probe)?)));
    costs.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(probe, _)| probe)
}
