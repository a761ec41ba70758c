//! Questions that rules and exports ask of a profile.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::*;

impl Profile {
    pub fn start_unix_ns(&self) -> u64 {
        self.slices.first().map_or(0, |slice| slice.start_unix_ns)
    }

    /// The earliest moment and the latest, also after a step of the clock.
    pub fn extent(&self) -> (u64, u64) {
        let start = self.slices.iter().map(|slice| slice.start_unix_ns).min();
        start.zip(self.slices.iter().map(Slice::end_unix_ns).max()).unwrap_or_default()
    }

    pub fn workload_at(&self, cgroup: &str) -> Option<WorkloadId> {
        self.workload_ids().find(|&id| self.workload(id).identity.cgroup == cgroup)
    }

    /// Of those among the cgroups that it has, in their order.
    pub fn workloads_at<'a>(
        &self,
        cgroups: impl IntoIterator<Item = &'a String>,
    ) -> Vec<WorkloadId> {
        let paths = self.workloads.iter().map(|it| &it.identity.cgroup);
        let ids: FxHashMap<&String, WorkloadId> = paths.zip(0..).collect();
        cgroups.into_iter().filter_map(|cgroup| ids.get(cgroup).copied()).collect()
    }

    pub fn duration_ns(&self) -> u64 {
        self.slices.iter().fold(0, |sum, slice| sum.saturating_add(slice.duration_ns))
    }

    pub fn workload(&self, id: WorkloadId) -> &Workload {
        &self.workloads[id as usize]
    }

    pub fn workload_ids(&self) -> impl Iterator<Item = WorkloadId> + use<> {
        0..self.workloads.len() as WorkloadId
    }

    /// `None` where the counter was not measured.
    pub fn counter(&self, workload: WorkloadId, name: &str) -> Option<u64> {
        let value = self.workload(workload).counters.get(name).copied();
        self.measured.contains_key(name).then(|| value.unwrap_or(0))
    }

    pub fn cpu_ns(&self, workload: WorkloadId) -> Option<u64> {
        let user = self.counter(workload, counter::CPU_USER_NS)?;
        Some(user.saturating_add(self.counter(workload, counter::CPU_KERNEL_NS)?))
    }

    /// One counter over another, such as instructions over cycles.
    pub fn ratio(&self, workload: WorkloadId, above: &str, below: &str) -> Option<f64> {
        let below = self.counter(workload, below).filter(|&value| value > 0)?;
        Some(self.counter(workload, above)? as f64 / below as f64)
    }

    pub fn per_second(&self, total: u64) -> f64 {
        total as f64 * 1e9 / self.duration_ns().max(1) as f64
    }

    /// The CPU time that one sample stands for, on average.
    pub fn sample_period_ns(&self) -> Option<u64> {
        let mut samples = vec![0u64; self.workloads.len()];
        for sample in self.samples.iter().filter(|it| it.origin.view == View::Cpu) {
            let count = &mut samples[sample.origin.workload as usize];
            *count = count.saturating_add(sample.value);
        }
        let sampled = self.workload_ids().filter(|&id| samples[id as usize] > 0);
        total(sampled.filter_map(|id| self.cpu_ns(id)))
            .checked_div(total(samples.iter().copied()))
            .filter(|&ns| ns > 0)
    }

    pub fn frames_of(&self, stack: StackId) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
        self.stacks[stack as usize].iter().map(|&frame| &self.frames[frame as usize])
    }

    /// The blame of all slices added up, largest first. `slice` is 0 in every line.
    pub fn ledger(&self) -> Vec<Blame> {
        let mut totals: FxHashMap<&Cause, Blame> = FxHashMap::default();
        for row in &self.blame {
            totals
                .entry(&row.cause)
                .and_modify(|total| total.add(row))
                .or_insert_with(|| Blame { slice: 0, ..row.clone() });
        }
        let mut lines: Vec<Blame> = totals.into_values().collect();
        lines.sort_by(|a, b| b.lost_ns.cmp(&a.lost_ns).then_with(|| a.cause.cmp(&b.cause)));
        lines
    }

    /// Whether a probe that books this resource was on. If none was, its loss is unknown.
    pub fn measures(&self, resource: Resource) -> bool {
        resource.is_watched_by(&self.probes)
    }
}

impl Host {
    pub fn has_cgroup_v2(&self) -> bool {
        self.facts.get(counter::fact::IO_CONTROLLER).is_some_and(|it| it == "v2")
    }
}

impl ProbeState {
    /// The reason of a probe that was not asked for. Files store it.
    pub const NOT_CHOSEN: &str = "not among --probes";

    /// Whether it could have shown a loss, and was not asked to. Perf counters show none.
    pub fn was_left_out(&self) -> bool {
        self.mode == Mode::Off
            && self.reason.as_deref() == Some(Self::NOT_CHOSEN)
            && self.name != "counters"
    }
}

impl Cause {
    /// Whether the loss is part of the victim's CPU time too.
    pub fn overlaps_running(&self) -> bool {
        self.resource.about().overlaps_running
            || matches!(
                self.detail,
                Detail::Spinning(_)
                    | Detail::Eviction { on_cpu: true, .. }
                    | Detail::Rules { in_replies: false, .. }
                    | Detail::Hook(_)
            )
    }

    /// A wait for a CPU behind workloads that each took too little to be kept apart.
    pub fn is_behind_many(&self) -> bool {
        self.resource == Resource::Cpu
            && self.culprit.is_none()
            && matches!(self.detail, Detail::RunQueue(Behind::ManyWorkloads) | Detail::Folded)
    }
}

impl Slice {
    pub fn middle_unix_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add(self.duration_ns / 2)
    }

    pub fn end_unix_ns(&self) -> u64 {
        self.start_unix_ns.saturating_add(self.duration_ns)
    }
}

impl Blame {
    pub fn new(slice: SliceId, cause: Cause, lost_ns: u64, events: u64) -> Self {
        let (stall_ns, longest_ns, holder_throttled_ns, holder_preempted_ns) = Default::default();
        Blame {
            slice,
            cause,
            lost_ns,
            events,
            stall_ns,
            longest_ns,
            holder_throttled_ns,
            holder_preempted_ns,
        }
    }

    pub fn add(&mut self, other: &Blame) {
        self.lost_ns = self.lost_ns.saturating_add(other.lost_ns);
        self.events = self.events.saturating_add(other.events);
        self.stall_ns = self.stall_ns.saturating_add(other.stall_ns);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.holder_throttled_ns =
            self.holder_throttled_ns.saturating_add(other.holder_throttled_ns);
        self.holder_preempted_ns =
            self.holder_preempted_ns.saturating_add(other.holder_preempted_ns);
    }
}

impl Workload {
    pub fn new(identity: Arc<Identity>) -> Self {
        let (selected, counters, tallies, gauges, stack_hints) = Default::default();
        Workload { identity, selected, counters, tallies, gauges, stack_hints }
    }

    #[cfg(test)]
    pub fn identity_mut(&mut self) -> &mut Identity {
        Arc::make_mut(&mut self.identity)
    }

    /// Its own, or that of the ancestor so many levels up. `None` without the CPU controller.
    pub fn cpu_weight(&self, levels_up: usize) -> Option<u64> {
        self.gauge_above(counter::gauge::CPU_WEIGHT, levels_up)
    }

    pub fn gauge(&self, name: &str) -> Option<u64> {
        self.gauges.get(name).copied()
    }

    pub fn gauge_above(&self, name: &str, levels_up: usize) -> Option<u64> {
        self.gauge(&counter::gauge::above(name, levels_up))
    }

    pub fn set_gauge(&mut self, name: &str, value: u64) {
        let least = self.gauge(name).filter(|_| name.starts_with(counter::gauge::PEAK));
        self.gauges.insert(name.into(), value.max(least.unwrap_or(0)));
    }

    pub fn count(&mut self, counter: &str, value: u64) {
        let total = self.counters.entry(counter.into()).or_default();
        *total = total.saturating_add(value);
    }

    pub fn tally(&mut self, tally: &str, label: &str, value: u64) {
        let labels = self.tallies.entry(tally.into()).or_default();
        let total = labels.entry(label.into()).or_default();
        *total = total.saturating_add(value);
    }
}

impl Frame {
    /// A named frame with no module or source position.
    pub fn new(name: &str, kind: FrameKind) -> Self {
        Frame {
            name: name.into(),
            kind,
            module: None,
            build_id: None,
            file: None,
            line: None,
            named: true,
            inlined: false,
        }
    }

    /// The name without a compiler's suffix, such as `.isra.0` or `.cold`, for matching kernel
    /// functions.
    pub fn base_name(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Basis::Measured => "measured",
            Basis::Inferred => "inferred",
        }
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Fentry => "fentry",
            Mode::Kprobe => "kprobe",
            Mode::Tracepoint => "tracepoint",
            Mode::PerfEvent => "perf-event",
            Mode::Procfs => "procfs",
            Mode::Off => "off",
        }
    }
}

impl View {
    pub const BUILT_IN: [View; 8] = [
        View::Cpu,
        View::Wait,
        View::Cause,
        View::Via,
        View::Fadvise,
        View::Dentry,
        View::Denied,
        View::Growth,
    ];

    /// Any name that is not a built-in view is a counter's.
    pub fn from_name(name: &str) -> View {
        View::BUILT_IN
            .into_iter()
            .find(|view| view.name() == name)
            .unwrap_or_else(|| View::Counter(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            View::Cpu => "cpu",
            View::Wait => "wait",
            View::Cause => "cause",
            View::Via => "via",
            View::Fadvise => "fadvise",
            View::Dentry => "dentry",
            View::Denied => "denied",
            View::Growth => "growth",
            View::Counter(name) => name,
        }
    }
}

/// A sum that stops at the largest value, since a file may hold any numbers.
pub fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}

/// Splits `total` in proportion to the weights, with nothing lost to rounding.
pub fn apportion<T>(total: u64, weighted: impl IntoIterator<Item = (T, u64)>) -> Vec<(T, u64)> {
    let mut parts: Vec<(T, u64)> = weighted.into_iter().collect();
    let whole: u128 = parts.iter().map(|(_, weight)| u128::from(*weight)).sum();
    let (mut weight_so_far, mut given) = (0, 0);
    for (_, weight) in &mut parts {
        weight_so_far += u128::from(*weight);
        let due =
            (u128::from(total) * weight_so_far + whole / 2).checked_div(whole).unwrap_or(0) as u64;
        *weight = due - given;
        given = due;
    }
    parts
}
