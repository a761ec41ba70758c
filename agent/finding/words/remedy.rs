//! Which setting to change. A change raises a victim's own limit or weight, or slows a culprit's
//! I/O. None can kill a process or make a call fail, and each knows the value that it replaces.

use super::command::{self, Change};
use super::io_advice::{Load, is_vital};
use crate::profile::counter::gauge;
use crate::profile::*;

const NO_CGROUP: &str = " It runs outside any container or unit, and a limit needs one: start it with systemd-run --scope.";
/// It leaves a neighbour of the same weight a tenth of a CPU that both want.
const WEIGHT_FACTOR: u64 = 10;
const MAX_WEIGHT: u64 = 10_000;

/// Gives a warning the command that its rule has not.
pub fn finish(profile: &Profile, finding: &mut Finding) {
    // A chain is mended at its root.
    let link = finding.particulars.chain.last();
    let (victim, culprit, resource) = match link {
        Some(link) => (Some(&link.workload), &link.culprit, Some(link.resource)),
        None => (finding.victims.first(), &finding.culprit, finding.resource),
    };
    let [victim, culprit] = [victim, culprit.as_ref()].map(|it| profile.workload_at(it?));
    let (Some(culprit), Some(resource)) = (culprit, resource) else { return };
    if finding.severity == Severity::Info {
        return;
    }
    if let Some(victim) = victim.filter(|_| finding.particulars.command.is_none())
        && let Some((target, change)) = change_for(profile, victim, culprit, resource)
    {
        command::attach(profile, finding, target, change);
    }
    let is_host = profile.workload(culprit).identity.cgroup == "/";
    if is_host && finding.fix.contains("limit") && !finding.fix.ends_with(NO_CGROUP) {
        finding.fix += NO_CGROUP;
    }
}

fn change_for(
    profile: &Profile,
    victim: WorkloadId,
    culprit: WorkloadId,
    resource: Resource,
) -> Option<(WorkloadId, Change)> {
    use Resource::*;
    let gauge = |name| profile.workload(culprit).gauges.get(name).copied();
    let change = match resource {
        Throttle => {
            let (quota_us, period_us) = (gauge(gauge::CPU_QUOTA_US)?, gauge(gauge::CPU_PERIOD_US)?);
            Change::CpuQuota { from: quota_us, to: quota_us.saturating_mul(2), period_us }
        }
        Reclaim | Eviction if victim == culprit => {
            more_memory(profile, culprit, gauge(gauge::MEMORY_LIMIT_BYTES)?)?
        }
        _ if victim == culprit => return None,
        Cpu => return Some((victim, more_weight(profile, victim, culprit)?)),
        Disk | Writeback if resource == Disk || profile.host.has_cgroup_v2() => {
            slower_io(profile, culprit, &Load::of(profile, culprit, None)?)?
        }
        _ => return None,
    };
    Some((culprit, change))
}

/// `None` where the limit that it met is not its own `memory.max`: a new one could kill it.
pub fn more_memory(profile: &Profile, id: WorkloadId, limit: u64) -> Option<Change> {
    let from = *profile.workload(id).gauges.get(gauge::MEMORY_MAX_BYTES)?;
    (from == limit).then_some(Change::Memory { from, to: from.saturating_mul(2) })
}

/// A weight counts only among siblings.
fn more_weight(profile: &Profile, victim: WorkloadId, culprit: WorkloadId) -> Option<Change> {
    let [victim, culprit] = [victim, culprit].map(|id| profile.workload(id));
    let (parent, _) = victim.identity.cgroup.rsplit_once('/')?;
    let from = victim.cpu_weight(0).filter(|&weight| weight > 0)?;
    let to = from.saturating_mul(WEIGHT_FACTOR).min(MAX_WEIGHT);
    (to > from && cgroup_path::is_within(&culprit.identity.cgroup, parent))
        .then_some(Change::CpuWeight { from, to })
}

pub fn slower_io(profile: &Profile, id: WorkloadId, load: &Load) -> Option<Change> {
    let (disk, to) = load.halved(profile);
    let gauges = &profile.workload(id).gauges;
    let from = gauges.get(gauge::io_max(disk, to).as_str()).copied();
    (gauges.contains_key(gauge::IO_LIMITS) && !is_vital(profile, id)).then_some(Change::Io {
        disk,
        from,
        to,
    })
}
