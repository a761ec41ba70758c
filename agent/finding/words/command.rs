//! A change of one setting as a command and its undo, for whatever owns the cgroup.

use serde_json::json;

use crate::profile::*;

#[derive(Clone, Copy)]
pub enum Setting {
    CpuQuota {
        quota_us: u64,
        period_us: u64,
    },
    /// In the unit of the host's cgroup version.
    CpuWeight(u64),
    CpuIdle(bool),
    /// Millicores. A limit may not be below its request.
    CpuRequest {
        request: u64,
        limit: Option<u64>,
    },
    Memory(u64),
    MemoryLow(u64),
    Tasks(u64),
    /// `None` is no limit.
    Io(DeviceNumber, IoLimit, Option<u64>),
}

/// A cgroup, its new value and its old.
pub type Step = (Identity, [Setting; 2]);

pub struct Remedy {
    pub steps: Vec<Step>,
    pub gain: Option<f64>,
    /// What the neighbours give up.
    pub price: String,
}

impl Remedy {
    pub fn of(
        profile: &Profile,
        id: WorkloadId,
        change: [Setting; 2],
        gain: Option<f64>,
        price: String,
    ) -> Remedy {
        Remedy { steps: vec![((*profile.workload(id).identity).clone(), change)], gain, price }
    }
}

/// Gives the finding both commands, or neither.
pub fn attach(profile: &Profile, finding: &mut Finding, Remedy { steps, gain, price }: Remedy) {
    let is_v2 = profile.host.has_cgroup_v2();
    let [command, undo] = [0, 1].map(|side| {
        let each = steps.iter().map(|(it, change)| set(it, change[side], is_v2));
        Some(each.collect::<Option<Vec<_>>>()?.join(" && ")).filter(|it| !it.is_empty())
    });
    let Some((command, undo)) = command.zip(undo) else { return };
    let manner = match &steps[0].0 {
        it if is_best_effort(it) => " It restarts the pods, and their QoS class becomes Burstable.",
        it if is_pod(it) => {
            " It resizes this pod in place, with no restart. New pods take the old value until their template has the new."
        }
        _ => "",
    };
    let it = &mut finding.particulars;
    (it.command, it.undo, it.effect) = (Some(command), Some(undo), Some(price + manner));
    it.expected_gain = gain.map(|it| (it * 100.0).round() / 100.0);
}

/// For a limit of the whole host.
pub fn attach_sysctl(finding: &mut Finding, name: &str, from: u64, to: u64) {
    let [command, undo] = [to, from].map(|value| Some(format!("sysctl -w {name}={value}")));
    (finding.particulars.command, finding.particulars.undo) = (command, undo);
    finding.particulars.effect =
        Some("It lasts until the next boot. A leak will fill the table again.".into());
}

pub fn is_pod(it: &Identity) -> bool {
    it.pod_uid.is_some() || it.pod.is_some()
}

fn is_best_effort(it: &Identity) -> bool {
    it.qos.as_deref().is_some_and(|it| it.eq_ignore_ascii_case("besteffort"))
}

fn set(it: &Identity, setting: Setting, is_v2: bool) -> Option<String> {
    // An owner would overwrite what is written to its files.
    match it.kind {
        _ if it.is_nested() || it.cgroup == "/" || reduce::is_group(&it.cgroup) => None,
        _ if is_pod(it) => for_pod(it, setting),
        Kind::Container => for_container(it, setting, is_v2),
        Kind::Service => for_unit(it, setting, is_v2),
        _ if it.cgroup.contains("kubepods") => None,
        _ => for_unit(it, setting, is_v2).or_else(|| for_cgroup(&it.cgroup, setting, is_v2)),
    }
}

/// A name from a container as one word of a command, which it can neither end nor make an option of.
fn word(name: &str) -> Option<String> {
    (!name.starts_with('-') && !name.contains(char::is_control))
        .then(|| shlex::try_quote(name).ok().map(Into::into))?
}

/// In place, since a change of its owner's template would restart every pod.
fn for_pod(it: &Identity, setting: Setting) -> Option<String> {
    let (namespace, container) = (word(it.namespace.as_ref()?)?, it.container.as_ref()?);
    let cpu = |millicores: u64| json!({"cpu": format!("{millicores}m")});
    let mut resources = match setting {
        // A resize may not change the QoS class.
        Setting::CpuRequest { request, .. } if is_best_effort(it) => {
            let kinds = ["Deployment/", "StatefulSet/", "DaemonSet/"];
            let owner = word(
                it.owner.as_ref().filter(|it| kinds.iter().any(|kind| it.starts_with(kind)))?,
            )?;
            return Some(match request {
                0 => format!("kubectl -n {namespace} rollout undo {owner}"),
                _ => format!(
                    "kubectl -n {namespace} set resources {owner} -c {} --requests=cpu={request}m",
                    word(container)?
                ),
            });
        }
        Setting::CpuRequest { request, limit: None } => json!({"requests": cpu(request)}),
        Setting::CpuRequest { request, limit: Some(limit) } => {
            json!({"requests": cpu(request), "limits": cpu(limit.max(request))})
        }
        Setting::CpuQuota { quota_us, period_us } => {
            json!({"limits": cpu(quota_us.saturating_mul(1000) / period_us.max(1))})
        }
        Setting::Memory(bytes) => json!({"limits": {"memory": bytes.to_string()}}),
        _ => return None,
    };
    if it.qos.as_deref()?.eq_ignore_ascii_case("guaranteed") {
        resources["requests"] = resources["limits"].clone();
    }
    let patch = json!({"spec": {"containers": [{"name": container, "resources": resources}]}});
    Some(format!(
        "kubectl -n {namespace} patch pod {} --subresource resize -p {}",
        word(it.pod.as_ref()?)?,
        word(&patch.to_string())?
    ))
}

fn for_container(it: &Identity, setting: Setting, is_v2: bool) -> Option<String> {
    let tool = it.runtime.as_deref().filter(|tool| ["docker", "podman"].contains(tool))?;
    let option = match setting {
        Setting::CpuQuota { quota_us, period_us } => {
            format!("--cpus {}", quota_us as f64 / period_us.max(1) as f64)
        }
        // It refuses a limit above that on memory and swap, which is twice the limit unless it was set.
        Setting::Memory(bytes) => {
            format!("--memory {bytes} --memory-swap {}", bytes.saturating_mul(2))
        }
        Setting::Tasks(most) => format!("--pids-limit {most}"),
        Setting::CpuWeight(shares) if !is_v2 => format!("--cpu-shares {shares}"),
        // It has no option for these, or none that could be taken back exactly.
        _ => {
            return for_unit(it, setting, is_v2).or_else(|| for_cgroup(&it.cgroup, setting, is_v2));
        }
    };
    Some(format!("{tool} update {option} {}", word(it.container_id.as_ref()?.get(..12)?)?))
}

fn for_unit(it: &Identity, setting: Setting, is_v2: bool) -> Option<String> {
    // Deeper down, a workload may name its cgroups as it likes.
    let (slices, unit) = it.cgroup.rsplit_once('/')?;
    [".service", ".scope", ".slice"].iter().find(|kind| unit.ends_with(*kind))?;
    let unit = word(unit).filter(|_| slices.split('/').skip(1).all(|it| it.ends_with(".slice")))?;
    let property = match setting {
        Setting::CpuQuota { quota_us, period_us } => {
            let hundredths = quota_us.saturating_mul(10_000).div_ceil(period_us.max(1));
            format!("CPUQuota={}%", hundredths as f64 / 100.0)
        }
        Setting::CpuWeight(weight) => {
            format!("CPU{}={weight}", if is_v2 { "Weight" } else { "Shares" })
        }
        Setting::CpuIdle(is_idle) if is_v2 => {
            format!("CPUWeight={}", if is_idle { "idle" } else { "100" })
        }
        Setting::CpuIdle(_) | Setting::CpuRequest { .. } => return None,
        Setting::Memory(bytes) => format!("MemoryMax={bytes}"),
        Setting::MemoryLow(bytes) => format!("MemoryLow={bytes}"),
        Setting::Tasks(most) => format!("TasksMax={most}"),
        Setting::Io(disk, IoLimit { on_writes, in_bytes, .. }, value) => format!(
            "'IO{}{}Max=/dev/block/{disk} {}'",
            if on_writes { "Write" } else { "Read" },
            if in_bytes { "Bandwidth" } else { "IOPS" },
            value.map_or("infinity".into(), |it| it.to_string())
        ),
    };
    Some(format!("systemctl set-property {unit} {property}"))
}

fn for_cgroup(path: &str, setting: Setting, is_v2: bool) -> Option<String> {
    let either = |v2: &str, v1: &str| if is_v2 { v2 } else { v1 }.to_owned();
    let (file, value) = match setting {
        Setting::CpuQuota { quota_us, period_us } if is_v2 => {
            ("cpu.max".into(), format!("{quota_us} {period_us}"))
        }
        Setting::CpuQuota { quota_us, .. } => ("cpu.cfs_quota_us".into(), quota_us.to_string()),
        Setting::CpuWeight(weight) => (either("cpu.weight", "cpu.shares"), weight.to_string()),
        Setting::CpuIdle(is_idle) => ("cpu.idle".into(), u8::from(is_idle).to_string()),
        Setting::CpuRequest { .. } => return None,
        Setting::Memory(bytes) => {
            (either("memory.max", "memory.limit_in_bytes"), bytes.to_string())
        }
        Setting::MemoryLow(bytes) => ("memory.low".into(), bytes.to_string()),
        Setting::Tasks(most) => ("pids.max".into(), most.to_string()),
        Setting::Io(disk, kind, value) if is_v2 => {
            let value = value.map_or("max".into(), |it| it.to_string());
            ("io.max".into(), format!("{disk} {}={value}", kind.key()))
        }
        Setting::Io(disk, kind, value) => {
            (kind.v1_file().to_string(), format!("{disk} {}", value.unwrap_or(0)))
        }
    };
    let controller = either("", &format!("/{}", file.split('.').next()?));
    Some(format!(
        "echo {} >{}",
        word(&value)?,
        word(&format!("/sys/fs/cgroup{controller}{path}/{file}"))?
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(quota_us: u64) -> Setting {
        Setting::CpuQuota { quota_us, period_us: 100_000 }
    }

    #[test]
    fn each_kind_of_workload_has_its_own_command() {
        let text = |it: &str| Some(it.to_owned());
        let resources = |qos| {
            let pod = Identity {
                namespace: text("shop"),
                pod: text("web-0"),
                container: text("app"),
                qos: text(qos),
                ..Identity::default()
            };
            let words = shlex::split(&for_pod(&pod, quota(50_000)).unwrap()).unwrap();
            assert_eq!(
                words[..8].join(" "),
                "kubectl -n shop patch pod web-0 --subresource resize"
            );
            let patch: serde_json::Value = serde_json::from_str(&words[9]).unwrap();
            patch["spec"]["containers"][0]["resources"].clone()
        };
        assert_eq!(resources("burstable"), json!({"limits": {"cpu": "500m"}}));
        assert_eq!(resources("guaranteed")["requests"]["cpu"], "500m");

        let container = Identity {
            runtime: text("docker"),
            container_id: text(&"3f".repeat(32)),
            ..Identity::default()
        };
        assert_eq!(
            for_container(&container, quota(150_000), true),
            text("docker update --cpus 1.5 3f3f3f3f3f3f")
        );
        let unit = |path: &str| {
            for_unit(
                &Identity { cgroup: path.into(), ..Identity::default() },
                Setting::Memory(4096),
                true,
            )
        };
        assert_eq!(
            unit("/system.slice/backup.service"),
            text("systemctl set-property backup.service MemoryMax=4096")
        );
        assert_eq!(unit("/system.slice/tenant.service/sshd.service"), None);
    }

    #[test]
    fn a_hostile_name_stays_one_word() {
        let command = for_cgroup("/a'; $(reboot) \"b", Setting::Tasks(7), true).unwrap();
        assert_eq!(
            shlex::split(&command).unwrap(),
            ["echo", "7", ">/sys/fs/cgroup/a'; $(reboot) \"b/pids.max"]
        );
        assert_eq!([word("--all"), word("a\nb")], [None, None]);
    }
}
