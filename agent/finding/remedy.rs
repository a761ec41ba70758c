//! A fix as a command, for the kind of workload that it is applied to.

use serde_json::json;

use super::case::is_host;
use super::io_advice::Load;
use crate::profile::counter::{fact, gauge};
use crate::profile::*;

const MIB: u64 = 1 << 20;
const LEAST_MEBIBYTES: u64 = 16;
const LEAST_MILLICORES: u64 = 50;
const NO_CGROUP: &str = " It runs outside any container or unit, and a limit needs one: start it with systemd-run --scope.";

#[derive(Clone, Copy)]
pub enum Change {
    /// In thousandths of a CPU.
    Cpu(u64),
    Memory(u64),
    Tasks(u64),
    Io(DeviceNumber, IoLimit),
    Stop,
}

/// Gives a warning the command that its rule has not. Its processes must be known.
pub fn finish(profile: &Profile, finding: &mut Finding) {
    // A chain is mended at its root.
    let link = finding.particulars.chain.last();
    let (culprit, resource) =
        link.map_or((&finding.culprit, finding.resource), |it| (&it.culprit, Some(it.resource)));
    let (Some(path), Some(resource)) = (culprit, resource) else { return };
    let Some(id) = profile.workload_at(path).filter(|_| finding.severity > Severity::Info) else {
        return;
    };
    let is_own = link.map_or(finding.victims.contains(path), |it| it.workload == *path);
    let process =
        finding.processes(Role::Culprit).next().filter(|it| link.is_none() && it.share > 0.5);
    let by_pid =
        process.and_then(|it| it.pid).filter(|&pid| pid > 1 && !is_own).map(|pid| match resource {
            Resource::Cpu => format!("renice -n 19 -p {pid}"),
            _ => format!("kill {pid}"),
        });
    let by_workload = || command(profile, id, change_for(profile, id, resource, is_own)?);
    finding.particulars.command =
        finding.particulars.command.take().or_else(by_workload).or(by_pid);
    if is_host(profile, id) && finding.fix.contains("limit") && !finding.fix.ends_with(NO_CGROUP) {
        finding.fix += NO_CGROUP;
    }
}

/// A workload's own limit is doubled, and a neighbour gets half of what it takes.
fn change_for(
    profile: &Profile,
    id: WorkloadId,
    resource: Resource,
    is_own: bool,
) -> Option<Change> {
    use Resource::*;
    let gauge = |name| profile.workload(id).gauges.get(name).copied();
    match resource {
        Throttle => Some(Change::Cpu(
            gauge(gauge::CPU_QUOTA_US)?.saturating_mul(2000) / gauge(gauge::CPU_PERIOD_US)?.max(1),
        )),
        Reclaim | Eviction if is_own => {
            Some(Change::Memory(gauge(gauge::MEMORY_LIMIT_BYTES)?.saturating_mul(2)))
        }
        _ if is_own => None,
        Reclaim | Eviction => Some(Change::Memory(gauge(gauge::MEMORY_BYTES)? / 2)),
        Cpu | Softirq | Ipi => {
            Some(Change::Cpu((profile.per_second(profile.cpu_ns(id)?) / 2e6) as u64))
        }
        Disk | Writeback => Load::of(profile, id, None)
            .map(|it| it.halved(profile))
            .filter(|_| resource == Disk || is_v2(profile))
            .map(|(disk, limit)| Change::Io(disk, limit)),
        // A limit would make it hold what it holds for longer.
        Lock | FileLock | PageCache | Dentry | Journal => Some(Change::Stop),
        Mitigation | Other => None,
    }
}

fn is_v2(profile: &Profile) -> bool {
    profile.host.facts.get(fact::IO_CONTROLLER).is_some_and(|it| it == "v2")
}

pub fn command(profile: &Profile, id: WorkloadId, change: Change) -> Option<String> {
    let it = &profile.workload(id).identity;
    let change = match change {
        Change::Cpu(millicores) => Change::Cpu((millicores / 10 * 10).max(LEAST_MILLICORES)),
        Change::Memory(bytes) => {
            Change::Memory(bytes.div_ceil(MIB).max(LEAST_MEBIBYTES).saturating_mul(MIB))
        }
        Change::Tasks(most) => Change::Tasks(most.max(1)),
        other => other,
    };
    let by_file =
        || for_cgroup(&it.cgroup, change).filter(|_| is_v2(profile) && !is_host(profile, id));
    for_pod(it, change)
        .or_else(|| for_container(it, change))
        .or_else(|| for_unit(it, change))
        .or_else(by_file)
}

/// A name from a container as one word of a command, which it can neither end nor make an option of.
fn word(name: &str) -> Option<String> {
    (!name.starts_with('-') && !name.contains(char::is_control))
        .then(|| shlex::try_quote(name).ok().map(Into::into))?
}

fn for_pod(it: &Identity, change: Change) -> Option<String> {
    let (kubectl, pod) =
        (format!("kubectl -n {}", word(it.namespace.as_ref()?)?), word(it.pod.as_ref()?)?);
    let limits = match change {
        Change::Cpu(millicores) => json!({"cpu": format!("{millicores}m")}),
        Change::Memory(bytes) => json!({"memory": format!("{}Mi", bytes / MIB)}),
        Change::Stop => return Some(format!("{kubectl} delete pod {pod}")),
        Change::Tasks(_) | Change::Io(..) => return None,
    };
    let spec = json!({"spec": {"containers": [{"name": it.container.as_ref()?, "resources": {"limits": limits}}]}});
    let has_template = |owner: &&String| {
        ["Deployment/", "StatefulSet/", "DaemonSet/"].iter().any(|kind| owner.starts_with(kind))
    };
    Some(match it.owner.as_ref().filter(has_template) {
        Some(owner) => format!(
            "{kubectl} patch {} -p {}",
            word(&owner.to_lowercase())?,
            word(&json!({"spec": {"template": spec}}).to_string())?
        ),
        None => format!(
            "{kubectl} patch pod {pod} --subresource resize -p {}",
            word(&spec.to_string())?
        ),
    })
}

fn for_container(it: &Identity, change: Change) -> Option<String> {
    let tool = it
        .runtime
        .as_deref()
        .filter(|tool| ["docker", "podman"].contains(tool) && it.pod_uid.is_none())?;
    let action = match change {
        Change::Cpu(millicores) => format!("update --cpus {}", millicores as f64 / 1e3),
        Change::Memory(bytes) => format!("update --memory {0}m --memory-swap {0}m", bytes / MIB),
        Change::Tasks(most) => format!("update --pids-limit {most}"),
        Change::Stop => "stop".into(),
        Change::Io(..) => return None,
    };
    Some(format!("{tool} {action} {}", word(it.container_id.as_ref()?.get(..12)?)?))
}

fn for_unit(it: &Identity, change: Change) -> Option<String> {
    // Deeper down, a workload may name its cgroups as it likes.
    let (slices, unit) = it.cgroup.rsplit_once('/').filter(|_| it.kind == Kind::Service)?;
    let unit = word(unit).filter(|_| slices.split('/').skip(1).all(|it| it.ends_with(".slice")))?;
    let property = match change {
        Change::Cpu(millicores) => format!("CPUQuota={}%", millicores / 10),
        Change::Memory(bytes) => format!("MemoryMax={}M", bytes / MIB),
        Change::Tasks(most) => format!("TasksMax={most}"),
        Change::Io(disk, IoLimit { on_writes, in_bytes, value }) => {
            format!(
                "'IO{}{}Max=/dev/block/{disk} {value}'",
                if on_writes { "Write" } else { "Read" },
                if in_bytes { "Bandwidth" } else { "IOPS" }
            )
        }
        Change::Stop => return Some(format!("systemctl stop {unit}")),
    };
    Some(format!("systemctl set-property {unit} {property}"))
}

fn for_cgroup(path: &str, change: Change) -> Option<String> {
    let (file, value) = match change {
        Change::Cpu(millicores) => {
            ("cpu.max", format!("{} 100000", millicores.saturating_mul(100)))
        }
        Change::Memory(bytes) => ("memory.max", format!("{}M", bytes / MIB)),
        Change::Tasks(most) => ("pids.max", most.to_string()),
        Change::Io(disk, limit) => ("io.max", format!("{disk} {limit}")),
        Change::Stop => return None,
    };
    Some(format!("echo {} >{}", word(&value)?, word(&format!("/sys/fs/cgroup{path}/{file}"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_workload_has_its_own_command() {
        let text = |it: &str| Some(it.to_owned());
        let pod = Identity {
            namespace: text("shop"),
            pod: text("web-0"),
            container: text("app"),
            owner: text("StatefulSet/web"),
            ..Identity::default()
        };
        let words = shlex::split(&for_pod(&pod, Change::Cpu(500)).unwrap()).unwrap();
        assert_eq!(words[..6], ["kubectl", "-n", "shop", "patch", "statefulset/web", "-p"]);
        let patch: serde_json::Value = serde_json::from_str(&words[6]).unwrap();
        assert_eq!(
            patch["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"],
            "500m"
        );

        let container = Identity {
            runtime: text("docker"),
            container_id: text(&"3f".repeat(32)),
            ..Identity::default()
        };
        assert_eq!(
            for_container(&container, Change::Cpu(1500)),
            text("docker update --cpus 1.5 3f3f3f3f3f3f")
        );
        let unit = |path: &str| {
            for_unit(
                &Identity { cgroup: path.into(), kind: Kind::Service, ..Identity::default() },
                Change::Memory(64 * MIB),
            )
        };
        assert_eq!(
            unit("/system.slice/backup.service"),
            text("systemctl set-property backup.service MemoryMax=64M")
        );
        assert_eq!(unit("/system.slice/tenant.service/sshd.service"), None);
    }

    #[test]
    fn a_hostile_name_stays_one_word() {
        let command = for_cgroup("/a'; $(reboot) \"b", Change::Tasks(7)).unwrap();
        assert_eq!(
            shlex::split(&command).unwrap(),
            ["echo", "7", ">/sys/fs/cgroup/a'; $(reboot) \"b/pids.max"]
        );
        assert_eq!([word("--all"), word("a\nb")], [None, None]);
    }
}
