//! The fix for a crowded CPU. Weights count only where the paths of the two workloads part, and cost
//! the neighbour nothing while the victim is idle.

use super::command::{Remedy, Setting, is_pod};
use super::names::name;
use super::vital::is_vital;
use crate::finding::sizing::{Loss, round_up};
use crate::profile::counter::{CPU_REAL_TIME_NS, gauge};
use crate::profile::request::linear_weight;
use crate::profile::*;
use crate::text::percent;

const USUAL_WEIGHT: u64 = 100;
/// The least and the most, under cgroup v2 and v1.
const WEIGHTS: (u64, u64) = (1, 10_000);
const SHARES: (u64, u64) = (2, 262_144);

/// The workload, then each cgroup above it but the root.
pub fn lineage(it: &Identity) -> impl Iterator<Item = Identity> + use<> {
    let parent = |it: &Identity| {
        let (cgroup, _) = it.cgroup.rsplit_once('/').filter(|it| !it.0.is_empty())?;
        Some(Identity { cgroup: cgroup.into(), name: cgroup.into(), ..Identity::default() })
    };
    std::iter::successors(Some(it.clone()), parent)
}

/// How many levels above one workload its branch lies, which has nothing of the other.
fn branch(it: &Identity, other: &Identity) -> Option<(usize, Identity)> {
    lineage(it)
        .enumerate()
        .take_while(|(_, above)| !cgroup_path::is_within(&other.cgroup, &above.cgroup))
        .last()
}

pub fn remedy(
    profile: &Profile,
    victim: WorkloadId,
    culprit: WorkloadId,
    loss: &Loss,
) -> Option<Remedy> {
    let [own, theirs] = [victim, culprit].map(|id| profile.workload(id));
    let real_time = theirs.counters.get(CPU_REAL_TIME_NS).copied().unwrap_or(0);
    if real_time > profile.cpu_ns(culprit).unwrap_or(0) / 2 {
        return None;
    }
    let (up, own_branch) = branch(&own.identity, &theirs.identity)?;
    let is_rival = branch(&theirs.identity, &own.identity).is_some_and(|it| it.0 == 0);
    let may_yield = is_rival && !is_pod(&theirs.identity) && !is_vital(profile, culprit);
    let [victims, culprits] = [victim, culprit].map(|id| name(profile, id));
    // A weight does not shorten the slice that a waking thread must wait out.
    if loss.is_service
        && may_yield
        && theirs.gauge(gauge::HAS_CPU_IDLE).is_some()
        && theirs.cpu_weight(0) == Some(USUAL_WEIGHT)
    {
        let price = format!("{culprits} then runs only on CPUs that its siblings leave idle.");
        return Some(Remedy::of(
            profile,
            culprit,
            [true, false].map(Setting::CpuIdle),
            Some(0.9),
            price,
        ));
    }
    let outcome = |factor: f64| {
        let left = loss.lost / (factor * loss.alone + loss.lost);
        let rest = if loss.is_service {
            " A waking thread may still wait out its time slice."
        } else {
            ""
        };
        let price = format!(
            "{culprits} keeps {} of a CPU that both want, and all of it while {victims} is idle.{rest}",
            percent(left)
        );
        (Some(loss.gain_at(factor)).filter(|_| !loss.is_service), price)
    };
    let wanted = loss.factor_for_gain();
    if is_pod(&own.identity) {
        let (change, factor) = request(profile, own, up, wanted)?;
        let (gain, price) = outcome(factor);
        return Some(Remedy::of(
            profile,
            victim,
            change,
            gain,
            price + " The node must have that much unreserved.",
        ));
    }
    let (unit, (least, most)) = match profile.host.has_cgroup_v2() {
        true => (gauge::CPU_WEIGHT, WEIGHTS),
        false => (gauge::CPU_SHARES, SHARES),
    };
    own.cpu_weight(up).filter(|&it| it > 0)?;
    let from = own.gauge_above(unit, up).filter(|&it| it > 0)?;
    let to = round_up(from as f64 * wanted).min(most);
    let mut factor = to as f64 / from as f64;
    let mut steps =
        Vec::from_iter((to > from).then(|| (own_branch, [to, from].map(Setting::CpuWeight))));
    if let Some(from) = theirs.gauge(unit).filter(|&it| may_yield && factor < wanted && it > least)
    {
        let to = ((from as f64 * factor / wanted) as u64).max(least);
        factor *= from as f64 / to as f64;
        steps.push(((*theirs.identity).clone(), [to, from].map(Setting::CpuWeight)));
    }
    let (gain, price) = outcome(factor);
    Some(Remedy { steps, gain, price })
}

/// A pod's weight, and that of the burstable pods together, is the sum of their requests.
fn request(
    profile: &Profile,
    own: &Workload,
    up: usize,
    wanted: f64,
) -> Option<([Setting; 2], f64)> {
    let from = own.cpu_request_millicores()?;
    // Against the host's own services it has the weight of all pods, whatever it requests.
    let is_within_pods =
        lineage(&own.identity).nth(up + 1).is_some_and(|it| it.cgroup.contains("kubepods"));
    let weight = own.cpu_weight(up).filter(|_| is_within_pods)?;
    let branch = match own.gauge_above(gauge::CPU_SHARES, up) {
        Some(shares) => shares as f64 / 1.024,
        None if up <= 1 && from > 0 => from as f64,
        None => weight as f64 * 1e6 / linear_weight(1_000_000) as f64,
    };
    let most = 500 * u64::from(profile.host.cpus);
    let to = round_up(from as f64 + (wanted - 1.0) * branch).min(most);
    let limit = own.cpu_limit_millicores();
    let change = [to, from].map(|request| Setting::CpuRequest { request, limit });
    (to > from).then(|| (change, 1.0 + (to - from) as f64 / branch.max(1.0)))
}
