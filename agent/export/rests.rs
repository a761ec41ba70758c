//! When the agent's hooks rested, in words.

use std::collections::BTreeMap;

use crate::profile::{Gap, Profile};
use crate::text::{printable, rough_duration};
use crate::time::moment_after;

/// Two clocks time a slice, so a rest to the end may stop this short of it.
const DRIFT_NS: u64 = 100_000_000;

/// A line for each set of probes that rested alike, with the moment from which it has culprits.
pub fn in_words(profile: &Profile) -> Vec<String> {
    let mut rests = BTreeMap::<&str, (u64, Option<u64>)>::new();
    let (began, ended) = profile.extent();
    for Gap { start_unix_ns, end_unix_ns, probe } in &profile.rests {
        let (length, woke) = rests.entry(probe.as_deref().unwrap_or_default()).or_default();
        *length = length.saturating_add(end_unix_ns.saturating_sub(*start_unix_ns));
        if end_unix_ns.saturating_add(DRIFT_NS) < ended {
            *woke = Some(*end_unix_ns);
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (probe, (length, woke)) in rests {
        alike.entry((woke, rough_duration(length))).or_default().push(printable(probe));
    }
    let lines = alike.into_iter().rev().map(|((woke, length), probes)| {
        let woke = woke.map(|at| format!("; last attached at {}", moment_after(at, began)));
        let (probes, woke) = (probes.join(", "), woke.unwrap_or_default());
        format!("At rest for {length}, with estimates that may lack a culprit: {probes}{woke}")
    });
    lines.collect()
}
