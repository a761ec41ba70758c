//! A change of one setting as a command and its undo, for whatever owns the cgroup.

use serde_json::json;

use crate::profile::*;

#[derive(Clone, Copy)]
pub enum Change {
    CpuQuota { from: u64, to: u64, period_us: u64 },
    CpuWeight { from: u64, to: u64 },
    Memory { from: u64, to: u64 },
    Tasks { from: u64, to: u64 },
    Io { disk: DeviceNumber, from: Option<u64>, to: IoLimit },
}

#[derive(Clone, Copy)]
enum Setting {
    CpuQuota {
        quota_us: u64,
        period_us: u64,
    },
    CpuWeight(u64),
    Memory(u64),
    Tasks(u64),
    /// `None` is no limit.
    Io(DeviceNumber, IoLimit, Option<u64>),
}

impl Change {
    /// The new value and the old.
    fn settings(self) -> [Setting; 2] {
        match self {
            Change::CpuQuota { from, to, period_us } => [to, from]
                .map(|quota_us| Setting::CpuQuota { quota_us, period_us: period_us.max(1) }),
            Change::CpuWeight { from, to } => [to, from].map(Setting::CpuWeight),
            Change::Memory { from, to } => [to, from].map(Setting::Memory),
            Change::Tasks { from, to } => [to, from].map(Setting::Tasks),
            Change::Io { disk, from, to } => {
                [Some(to.value), from].map(|it| Setting::Io(disk, to, it))
            }
        }
    }
}

/// Gives the finding both commands, or neither.
pub fn attach(profile: &Profile, finding: &mut Finding, id: WorkloadId, change: Change) {
    let [command, undo] = change.settings().map(|it| set(profile, id, it));
    (finding.particulars.command, finding.particulars.undo) = command.zip(undo).unzip();
}

/// For a limit of the whole host.
pub fn attach_sysctl(finding: &mut Finding, name: &str, from: u64, to: u64) {
    let [command, undo] = [to, from].map(|value| Some(format!("sysctl -w {name}={value}")));
    (finding.particulars.command, finding.particulars.undo) = (command, undo);
}

fn set(profile: &Profile, id: WorkloadId, setting: Setting) -> Option<String> {
    let it = &profile.workload(id).identity;
    // An owner would overwrite what is written to its files.
    match it.kind {
        _ if it.is_nested() => None,
        _ if it.pod_uid.is_some() || it.pod.is_some() => for_pod(it, setting),
        Kind::Container => for_container(it, setting),
        Kind::Service => for_unit(it, setting),
        _ if it.cgroup == "/" || reduce::is_group(&it.cgroup) => None,
        _ => for_cgroup(&it.cgroup, setting).filter(|_| profile.host.has_cgroup_v2()),
    }
}

/// A name from a container as one word of a command, which it can neither end nor make an option of.
fn word(name: &str) -> Option<String> {
    (!name.starts_with('-') && !name.contains(char::is_control))
        .then(|| shlex::try_quote(name).ok().map(Into::into))?
}

/// In place, since a change of its owner's template would restart every pod.
fn for_pod(it: &Identity, setting: Setting) -> Option<String> {
    let limits = match setting {
        Setting::CpuQuota { quota_us, period_us } => {
            json!({"cpu": format!("{}m", quota_us.saturating_mul(1000) / period_us)})
        }
        Setting::Memory(bytes) => json!({"memory": bytes.to_string()}),
        _ => return None,
    };
    // A resize may not change the QoS class.
    let resources = match it.qos.as_deref()? {
        qos if qos.eq_ignore_ascii_case("guaranteed") => {
            json!({"limits": limits, "requests": limits})
        }
        _ => json!({"limits": limits}),
    };
    let patch =
        json!({"spec": {"containers": [{"name": it.container.as_ref()?, "resources": resources}]}});
    Some(format!(
        "kubectl -n {} patch pod {} --subresource resize -p {}",
        word(it.namespace.as_ref()?)?,
        word(it.pod.as_ref()?)?,
        word(&patch.to_string())?
    ))
}

fn for_container(it: &Identity, setting: Setting) -> Option<String> {
    let tool = it.runtime.as_deref().filter(|tool| ["docker", "podman"].contains(tool))?;
    let option = match setting {
        Setting::CpuQuota { quota_us, period_us } => {
            format!("--cpus {}", quota_us as f64 / period_us as f64)
        }
        Setting::Memory(bytes) => format!("--memory {bytes}"),
        Setting::Tasks(most) => format!("--pids-limit {most}"),
        Setting::CpuWeight(_) | Setting::Io(..) => return None,
    };
    Some(format!("{tool} update {option} {}", word(it.container_id.as_ref()?.get(..12)?)?))
}

fn for_unit(it: &Identity, setting: Setting) -> Option<String> {
    // Deeper down, a workload may name its cgroups as it likes.
    let (slices, unit) = it.cgroup.rsplit_once('/')?;
    let unit = word(unit).filter(|_| slices.split('/').skip(1).all(|it| it.ends_with(".slice")))?;
    let property = match setting {
        Setting::CpuQuota { quota_us, period_us } => {
            format!("CPUQuota={}%", quota_us.saturating_mul(100).div_ceil(period_us))
        }
        Setting::CpuWeight(weight) => format!("CPUWeight={weight}"),
        Setting::Memory(bytes) => format!("MemoryMax={bytes}"),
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

fn for_cgroup(path: &str, setting: Setting) -> Option<String> {
    let (file, value) = match setting {
        Setting::CpuQuota { quota_us, period_us } => ("cpu.max", format!("{quota_us} {period_us}")),
        Setting::CpuWeight(weight) => ("cpu.weight", weight.to_string()),
        Setting::Memory(bytes) => ("memory.max", bytes.to_string()),
        Setting::Tasks(most) => ("pids.max", most.to_string()),
        Setting::Io(disk, kind, value) => {
            let value = value.map_or("max".into(), |it| it.to_string());
            ("io.max", format!("{disk} {}={value}", kind.key()))
        }
    };
    Some(format!("echo {} >{}", word(&value)?, word(&format!("/sys/fs/cgroup{path}/{file}"))?))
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
            for_container(&container, quota(150_000)),
            text("docker update --cpus 1.5 3f3f3f3f3f3f")
        );
        let unit = |path: &str| {
            for_unit(
                &Identity { cgroup: path.into(), ..Identity::default() },
                Setting::Memory(4096),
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
        let command = for_cgroup("/a'; $(reboot) \"b", Setting::Tasks(7)).unwrap();
        assert_eq!(
            shlex::split(&command).unwrap(),
            ["echo", "7", ">/sys/fs/cgroup/a'; $(reboot) \"b/pids.max"]
        );
        assert_eq!([word("--all"), word("a\nb")], [None, None]);
    }
}
