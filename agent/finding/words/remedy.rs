//! Which setting to change, and by how much. A change raises a victim's own limit, weight or protection,
//! or has a culprit give way. None can kill a process or make a call fail, and each knows the value
//! that it replaces.

use serde_json::json;

use super::command::{self, Remedy, Setting, is_pod};
use super::io_advice::{LEFT_TO_CULPRIT, Load};
use super::names::name;
use super::vital::is_vital;
use super::weights;
use crate::finding::sizing::{self, Loss, Sized};
use crate::profile::counter::gauge;
use crate::profile::*;
use crate::text::{bytes, percent};

const NO_CGROUP: &str = " It runs outside any container or unit, and a limit needs one: start it with systemd-run --scope.";

/// Gives a warning the command that its rule has not.
pub fn finish(profile: &Profile, finding: &mut Finding) {
    // A chain is mended at its root.
    let link = finding.particulars.chain.last();
    let (victim, culprit, resource) = match link {
        Some(link) => (Some(&link.workload), &link.culprit, Some(link.resource)),
        None => (finding.victims.first(), &finding.culprit, finding.resource),
    };
    let is_chain = link.is_some();
    let [victim, culprit] = [victim, culprit.as_ref()].map(|it| profile.workload_at(it?));
    let (Some(culprit), Some(resource)) = (culprit, resource) else { return };
    if finding.severity == Severity::Info {
        return;
    }
    if let Some(victim) = victim.filter(|_| finding.particulars.command.is_none()) {
        if let Some(remedy) = remedy_for(profile, victim, culprit, resource) {
            // Those further down also wait for what the root's victim does once it runs.
            command::attach(
                profile,
                finding,
                Remedy { gain: remedy.gain.filter(|_| !is_chain), ..remedy },
            );
        }
        if finding.particulars.command.is_none() {
            finding.particulars.placement =
                apart(&profile.workload(victim).identity, &profile.workload(culprit).identity);
        }
    }
    let is_host = profile.workload(culprit).identity.cgroup == "/";
    if is_host && finding.fix.contains("limit") && !finding.fix.ends_with(NO_CGROUP) {
        finding.fix += NO_CGROUP;
    }
}

fn remedy_for(
    profile: &Profile,
    victim: WorkloadId,
    culprit: WorkloadId,
    resource: Resource,
) -> Option<Remedy> {
    use Resource::*;
    let gauge = |name| profile.workload(culprit).gauge(name);
    let loss =
        || Loss::of(profile, victim, |it| (it.resource, it.culprit) == (resource, Some(culprit)));
    match resource {
        Throttle => {
            let (from, period_us) = (gauge(gauge::CPU_QUOTA_US)?, gauge(gauge::CPU_PERIOD_US)?);
            let Sized { to, gain } = loss().raised_quota(from, period_us, profile.host.cpus);
            let more = to.saturating_sub(from) as f64 / period_us.max(1) as f64;
            let change = [to, from].map(|quota_us| Setting::CpuQuota { quota_us, period_us });
            let price = format!(
                "{} may then take up to {more:.2} more CPUs from its neighbours.",
                name(profile, culprit)
            );
            Some(Remedy::of(profile, culprit, change, gain, price))
        }
        Reclaim | Eviction if victim == culprit => {
            more_memory(profile, culprit, gauge(gauge::MEMORY_LIMIT_BYTES)?)
        }
        _ if victim == culprit => None,
        Cpu => weights::remedy(profile, victim, culprit, &loss()),
        Eviction if can_give_back(profile, victim, culprit) => protection(profile, victim, culprit),
        Disk | Writeback if resource == Disk || profile.host.has_cgroup_v2() => {
            // Pages that are dirty already, and those that it may yet dirty, still have to be written.
            let remedy = slower_io(profile, culprit, &Load::of(profile, culprit, None)?)?;
            Some(Remedy { gain: remedy.gain.filter(|_| resource == Disk), ..remedy })
        }
        _ => None,
    }
}

/// `None` where the limit that it met is not its own `memory.max`: a new one could kill it.
pub fn more_memory(profile: &Profile, id: WorkloadId, limit: u64) -> Option<Remedy> {
    let from = profile.workload(id).gauge(gauge::MEMORY_MAX_BYTES).filter(|&it| it == limit)?;
    let Sized { to, gain } = sizing::raised_memory(profile, id, from);
    let price = format!("The host must have {} to spare.", bytes(to - from));
    Some(Remedy::of(profile, id, [to, from].map(Setting::Memory), gain, price))
}

/// Protection gives way where nothing else can be reclaimed, so the culprit's memory must be page cache,
/// or there must be swap.
fn can_give_back(profile: &Profile, victim: WorkloadId, culprit: WorkloadId) -> bool {
    let is_swapped = |it: &Blame| {
        it.cause.victim == victim
            && matches!(it.cause.detail, Detail::Eviction { from_swap: true, .. })
    };
    let taken = profile.samples.iter().filter(|Sample { origin: it, .. }| {
        (&it.view, it.workload, it.resource) == (&View::Cause, culprit, Some(Resource::Eviction))
    });
    let is_cache = |it: &&Sample| {
        let has = |part| profile.frames_of(it.origin.stack).any(|frame| frame.name.contains(part));
        (has("filemap_") || has("page_cache_")) && !has("shmem_")
    };
    profile.blame.iter().any(is_swapped)
        || total(taken.clone().filter(is_cache).map(|it| it.value))
            > total(taken.map(|it| it.value)) / 2
}

/// A cgroup is protected only as far as each of its ancestors is.
fn protection(profile: &Profile, victim: WorkloadId, culprit: WorkloadId) -> Option<Remedy> {
    let workload = profile.workload(victim);
    let reread = sizing::reread_bytes(profile, victim)?;
    let held = workload.gauge(gauge::PEAK_MEMORY_BYTES).unwrap_or(0);
    let wanted = (held.max(reread) as f64 * 1.15) as u64 + (4 << 20);
    let wanted = wanted.next_multiple_of(1 << 20);
    let more = wanted.checked_sub(workload.gauge(gauge::MEMORY_LOW_BYTES)?).filter(|&it| it > 0)?;
    let step = |(up, identity)| {
        let from = workload.gauge_above(gauge::MEMORY_LOW_BYTES, up)?;
        Some((identity, [from.saturating_add(more), from].map(Setting::MemoryLow)))
    };
    Some(Remedy {
        steps: weights::lineage(&workload.identity).enumerate().filter_map(step).collect(),
        gain: Some(0.9),
        price: format!(
            "While memory is short, {} has up to {} less, which it must be able to do without.",
            name(profile, culprit),
            bytes(wanted)
        ),
    })
}

pub fn slower_io(profile: &Profile, id: WorkloadId, load: &Load) -> Option<Remedy> {
    let (disk, to) = load.reduced(profile);
    let workload = profile.workload(id);
    workload.gauge(gauge::IO_LIMITS).filter(|_| !is_vital(profile, id))?;
    let change = [Some(to.value), workload.gauge(&gauge::io_max(disk, to))]
        .map(|it| Setting::Io(disk, to, it));
    let price = format!(
        "{} is held to {} of its rate there, even while the disk is idle.",
        name(profile, id),
        percent(LEFT_TO_CULPRIT)
    );
    Some(Remedy::of(profile, id, change, Some(1.0 - LEFT_TO_CULPRIT), price))
}

/// The agent keeps no labels, so this goes by namespace, or else by the usual label.
fn apart(victim: &Identity, culprit: &Identity) -> Option<String> {
    let theirs =
        culprit.namespace.as_ref().filter(|_| is_pod(victim) && victim.owner != culprit.owner)?;
    let selector = match victim.namespace.as_ref() == Some(theirs) {
        true => json!({"matchLabels": {"app": culprit.owner.as_ref()?.split_once('/')?.1}}),
        false => json!({}),
    };
    let term = json!({"topologyKey": "kubernetes.io/hostname", "namespaces": [theirs], "labelSelector": selector});
    let rule = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]});
    Some(format!("affinity: {}", json!({"podAntiAffinity": rule})))
}
