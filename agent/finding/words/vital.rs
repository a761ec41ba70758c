//! The workloads that no advice may slow down.

use crate::profile::counter::gauge;
use crate::profile::{Identity, Kind, Profile, WorkloadId};

/// The programs that keep the node running, an operator's way into it, and the agent, which can hold
/// up a workload if it is starved.
const VITAL: &str =
    "containerd crio docker podman conmon kubelet k3s rke2 k0s init systemd dbus ssh kprof.service";

/// Whether a cap on it could take the node down, by its unit's name or a process's.
pub fn is_vital(profile: &Profile, id: WorkloadId) -> bool {
    let Identity { cgroup, namespace, kind, .. } = &*profile.workload(id).identity;
    let own_stacks = profile.samples.iter().filter(|it| it.origin.workload == id);
    // A container's scope begins with its runtime's name.
    let unit = cgroup.rsplit('/').next().filter(|_| *kind != Kind::Container);
    let mut names = unit.into_iter().chain(own_stacks.map(|it| &*it.origin.process));
    // The root or a slice may hold any of them.
    cgroup == "/"
        || cgroup.ends_with(".slice")
        || namespace.as_deref() == Some("kube-system")
        || profile.workload(id).gauge(gauge::IS_AGENT).is_some()
        || names.any(|name| VITAL.split(' ').any(|vital| name.starts_with(vital)))
}
