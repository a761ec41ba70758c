//! Adds profiles together.

use std::collections::BTreeMap;

use super::*;

/// More than a latency histogram has buckets, so that one is never folded.
const MAX_TALLY_LABELS: usize = 128;

impl Builder {
    /// Appends a later profile. Workloads match by cgroup path.
    pub fn absorb(&mut self, other: &Profile) {
        self.absorb_summary(other);
        let first_slice = self.profile.slices.len() as SliceId;
        self.profile.slices.extend(&other.slices);
        let workloads: Vec<WorkloadId> =
            other.workloads.iter().map(|workload| self.absorb_workload(workload)).collect();
        let frames: Vec<FrameId> = other.frames.iter().map(|frame| self.frame(frame)).collect();
        let stacks: Vec<StackId> = (other.stacks.iter())
            .map(|stack| self.stack(stack.iter().map(|&frame| frames[frame as usize]).collect()))
            .collect();
        // The slices are new, so no row can repeat an earlier one and none needs looking up.
        self.profile.blame.extend(other.blame.iter().cloned().map(|mut row| {
            row.slice += first_slice;
            row.cause.victim = workloads[row.cause.victim as usize];
            row.cause.culprit = row.cause.culprit.map(|id| workloads[id as usize]);
            row
        }));
        self.profile.denials.extend(other.denials.iter().cloned().map(|mut row| {
            row.slice += first_slice;
            row.refusal.renumber(|id| workloads[id as usize]);
            row
        }));
        self.profile.counts.extend(other.counts.iter().cloned().map(|mut row| {
            row.slice += first_slice;
            row.workload = workloads[row.workload as usize];
            row
        }));
        self.profile.samples.extend(other.samples.iter().cloned().map(|mut row| {
            row.slice += first_slice;
            row.origin.workload = workloads[row.origin.workload as usize];
            row.origin.peer = row.origin.peer.map(|id| workloads[id as usize]);
            row.origin.stack = stacks[row.origin.stack as usize];
            row
        }));
    }

    fn absorb_workload(&mut self, other: &Workload) -> WorkloadId {
        let id = self.workload(&other.identity);
        let workload = self.workload_mut(id);
        workload.identity = other.identity.clone();
        workload.selected |= other.selected;
        workload.add_totals_of(other);
        if workload.gauges.is_empty() {
            workload.gauges.clone_from(&other.gauges);
        } else {
            other.gauges.iter().for_each(|(name, &value)| workload.set_gauge(name, value));
        }
        workload.stack_hints.extend(other.stack_hints.iter().cloned());
        id
    }

    fn absorb_summary(&mut self, other: &Profile) {
        let profile = &mut self.profile;
        let is_first = profile.slices.is_empty();

        let mut facts = std::mem::take(&mut profile.host.facts);
        facts.extend(other.host.facts.clone());
        let dentry_table = other.host.dentry_table.or(profile.host.dentry_table);
        profile.host = Host { facts, dentry_table, ..other.host.clone() };

        let later = Coverage { measured: other.measured.clone(), probes: other.probes.clone() };
        let earlier = Coverage {
            measured: std::mem::take(&mut profile.measured),
            probes: std::mem::take(&mut profile.probes),
        };
        Coverage { measured: profile.measured, probes: profile.probes } =
            if is_first { later } else { earlier.then(&later) };
        profile.counts_are_estimates |= other.counts_are_estimates;
        add_totals(&mut profile.dropped, &other.dropped);
        other.gaps.iter().for_each(|gap| profile.add_gap(gap.clone()));
        other.rests.iter().for_each(|rest| profile.add_rest(rest.clone()));

        let cost = &mut profile.cost;
        cost.cpu_ns = cost.cpu_ns.saturating_add(other.cost.cpu_ns);
        cost.memory_bytes = cost.memory_bytes.max(other.cost.memory_bytes);
        let bpf_so_far = if is_first { Some(0) } else { cost.bpf_ns };
        cost.bpf_ns = bpf_so_far.zip(other.cost.bpf_ns).map(|(a, b)| a.saturating_add(b));
        for (name, later) in &other.cost.programs {
            let program = cost.programs.entry(name.clone()).or_default();
            program.runs = program.runs.saturating_add(later.runs);
            program.run_ns = program.run_ns.saturating_add(later.run_ns);
        }
    }
}

impl Workload {
    pub fn add_totals_of(&mut self, other: &Workload) {
        add_named(&mut self.counters, &other.counters);
        for (name, labels) in &other.tallies {
            let totals = self.tallies.entry(name.clone()).or_default();
            add_named(totals, labels);
            bound(totals);
        }
    }
}

fn add_totals(totals: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (name, &value) in more {
        match totals.get_mut(name) {
            Some(total) => *total = total.saturating_add(value),
            None => _ = totals.insert(name.clone(), value),
        }
    }
}

fn add_named(totals: &mut Named, more: &Named) {
    if totals.is_empty() {
        return totals.clone_from(more);
    }
    for (name, &value) in more {
        let total = totals.entry(name.clone()).or_default();
        *total = total.saturating_add(value);
    }
}

pub(super) fn bound(labels: &mut Named) {
    if labels.len() <= MAX_TALLY_LABELS {
        return;
    }
    let other = labels.remove(reduce::OTHER).unwrap_or(0);
    let mut largest: Vec<_> = std::mem::take(labels).into_iter().collect();
    largest.sort_by_key(|&(_, value)| std::cmp::Reverse(value));
    let smallest = largest.split_off(MAX_TALLY_LABELS - 1);
    let other = smallest.iter().fold(other, |sum, &(_, value)| sum.saturating_add(value));
    labels.extend(largest.into_iter().chain([(reduce::OTHER.into(), other)]));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::synthetic::{any_profile, incident, seeded, weights};
    use super::*;

    fn merged(profiles: &[&Profile]) -> Profile {
        let mut builder = Builder::default();
        profiles.iter().for_each(|profile| builder.absorb(profile));
        builder.finish()
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn every_weight_adds_up(a in any_profile(), b in any_profile()) {
            let mut expected = weights(&a);
            add_totals(&mut expected, &weights(&b));
            let both = merged(&[&a, &b]);
            prop_assert_eq!(weights(&both), expected);
            prop_assert_eq!(both.duration_ns(), a.duration_ns() + b.duration_ns());
        }

        #[test]
        fn one_profile_merges_to_itself(a in any_profile()) {
            prop_assert_eq!(merged(&[&a]), a);
        }
    }

    #[test]
    fn tallies_stay_bounded_and_keep_their_total() {
        let mut profile = incident();
        (1..=500).for_each(|n| profile.workloads[0].tally("files", &n.to_string(), n));
        let both = merged(&[&profile, &profile]);
        let files = both.workloads[0].tallies.get("files").unwrap();
        assert_eq!(files.len(), MAX_TALLY_LABELS);
        assert_eq!(files.values().sum::<u64>(), 500 * 501);
        assert_eq!(files.get("500"), Some(&1000));
    }

    #[test]
    fn what_ran_part_of_the_time_says_so() {
        let (whole, mut shed) = (incident(), incident());
        shed.probes[0].mode = Mode::Off;
        shed.measured.remove(counter::FADVISE_CALLS);
        shed.workloads[0].identity_mut().name = "renamed".into();
        let all = merged(&[&whole, &shed, &whole, &shed]);
        assert_eq!(all.probes[0].mode, whole.probes[0].mode);
        assert_eq!(all.probes[0].reason.as_deref(), Some("off for part of this time"));
        assert_eq!(all.measured[counter::FADVISE_CALLS], Precision::Estimate);
        assert_eq!(all.workloads[0].identity.name, "renamed");
    }
}
