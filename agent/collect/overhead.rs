//! Keeps kprof within its share of the host: past it, it takes fewer stacks or sheds a probe.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Options;
use super::cost::Load;
use crate::probe::attached::Attached;
use crate::probe::catalog::{HookSet, Probe};
use crate::text::percent;

/// Stacks a second on the whole host, for CPU samples and for all other events.
const RECORDING_RATES: (u32, u32) = (1200, 400);
const CONTINUOUS_RATES: (u32, u32) = (100, 40);
/// One costly moment, such as loading symbols, is no reason to act.
const READINGS_OVER_BUDGET: u32 = 2;
const MAX_THINNING: u32 = 64;
const RETRY_AFTER: Duration = Duration::from_secs(120);
/// By default. User space has few threads, so a share of a large host would never hold it back.
const MOST_IN_USER_SPACE: f64 = 0.5;

/// Of all CPUs' time: a tenth of the first eight, and a fiftieth of the rest.
fn default_budget(cpus: u32) -> f64 {
    (0.1 * f64::from(cpus.min(8)) + 0.02 * f64::from(cpus.saturating_sub(8))) / f64::from(cpus)
}

pub struct OverheadLimit {
    max_overhead: Option<f64>,
    pub cpus: u32,
    frequency: u32,
    rates: (u32, u32),
    readings_over: u32,
    /// By how much the rates are divided.
    thinning: u32,
    shed: Vec<&'static Probe>,
    changed_at: Instant,
}

impl OverheadLimit {
    pub fn new(options: &Options, cpus: u32) -> Self {
        OverheadLimit {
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

    pub fn apply(&self, attached: &mut Attached) {
        // Whoever raises the frequency wants the stacks too, up to a point.
        let sample_rate =
            self.rates.0.max((self.rates.0 * self.frequency / 99).min(4 * self.rates.0));
        attached.object.update_control(|control| {
            control.sample_stride =
                (self.frequency * self.cpus).div_ceil(sample_rate) * self.thinning;
            control.stack_budget = (self.rates.1 / self.cpus / self.thinning).max(2);
        });
    }

    fn budget(&self) -> f64 {
        self.max_overhead.unwrap_or(default_budget(self.cpus))
    }

    pub fn shed(&self) -> Vec<std::sync::Arc<str>> {
        self.shed.iter().map(|probe| probe.name.into()).collect()
    }

    pub fn note(&self) -> Option<String> {
        let (limit, thinning) = (percent(self.budget()), self.thinning);
        (thinning > 1).then(|| format!("1 in {thinning} of the usual stacks are taken, to stay within --max-overhead ({limit})"))
    }

    /// Returns whether a probe has come back, whose state in the kernel is then stale.
    pub fn enforce(&mut self, load: &Load, attached: &mut Attached) -> bool {
        let in_kernel: f64 = load.programs.values().sum();
        let overhead = (load.process + in_kernel) / f64::from(self.cpus);
        let may_thin = self.thinning < MAX_THINNING;
        let of_own = self.max_overhead.map_or(load.process / MOST_IN_USER_SPACE, |_| 0.0);
        let used = overhead / self.budget();
        if used <= 1.0 && (of_own <= 1.0 || !may_thin) {
            self.readings_over = 0;
            return used.max(of_own) < 0.5 && self.relax(attached);
        }
        self.readings_over += 1;
        if self.readings_over < READINGS_OVER_BUDGET {
            return false;
        }
        self.changed_at = Instant::now();
        if (load.process > in_kernel || of_own > 1.0) && may_thin {
            self.thinning *= 4;
            self.apply(attached);
        } else if let Some(probe) = dearest(load.programs.clone(), attached.running()) {
            let (used, limit) = (percent(overhead), percent(self.budget()));
            let reason = format!(
                "shed for a while: kprof took {used} of the host's CPU time, and --max-overhead is {limit}"
            );
            attached.stop(probe, reason);
            self.shed.push(probe);
        }
        false
    }

    fn relax(&mut self, attached: &mut Attached) -> bool {
        if self.changed_at.elapsed() < RETRY_AFTER {
            return false;
        }
        self.changed_at = Instant::now();
        self.thinning = (self.thinning / 4).max(1);
        self.apply(attached);
        self.shed.pop().is_some_and(|probe| attached.start(probe).is_ok())
    }
}

/// A program that probes share is billed to the first of them, whose work it mostly does. CPU
/// sampling is never shed: its cost is bounded, and every rule needs it.
fn dearest(
    mut unbilled: BTreeMap<String, f64>,
    running: impl Iterator<Item = (&'static Probe, &'static HookSet)>,
) -> Option<&'static Probe> {
    let costs = running.map(|(probe, hooks)| {
        (probe, hooks.programs().filter_map(|name| unbilled.remove(name)).sum::<f64>())
    });
    let candidates = costs.filter(|&(probe, cost)| probe.name != "cpu" && cost > 0.0);
    candidates.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(probe, _)| probe)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::catalog::PROBES;

    fn shed_first(loads: &[(&str, f64)]) -> Option<&'static str> {
        let loads = loads.iter().map(|&(program, load)| (program.into(), load)).collect();
        let running = PROBES.iter().map(|probe| (probe, &probe.hook_sets[0]));
        dearest(loads, running).map(|probe| probe.name)
    }

    #[test]
    fn the_default_budget_is_a_few_cores_on_any_host() {
        let cores =
            [2, 8, 192].map(|cpus| (100.0 * default_budget(cpus) * f64::from(cpus)).round());
        assert_eq!(cores, [20.0, 80.0, 448.0]);
    }

    #[test]
    fn a_probe_is_not_billed_for_the_programs_that_it_borrows() {
        let storm = [("sched_switched", 0.2), ("sched_woken", 0.1), ("task_waking", 0.05)];
        assert_eq!(shed_first(&storm), Some("sched"));
        assert_eq!(shed_first(&[storm[0], ("journal_handle", 0.3)]), Some("journal"));
        assert_eq!(shed_first(&[("cpu_sample", 0.3)]), None);
    }
}
