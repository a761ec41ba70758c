//! What a cgroup's path alone says about it, in the layouts that runtimes and systemd create.

use crate::profile::{Finding, Identity, InPod, Kind, cgroup_path};

/// Directory name prefixes that come before a container's id.
const CONTAINER_PREFIXES: [(&str, &str); 6] = [
    ("docker", "docker"),
    ("cri-containerd", "containerd"),
    ("nerdctl", "containerd"),
    ("crio", "cri-o"),
    ("libpod", "podman"),
    ("libpod-payload", "podman"),
];

/// A runtime's supervisors, which run beside a container and are not part of it.
const MONITOR_PREFIXES: [(&str, &str); 3] =
    [("crio-conmon-", "cri-o"), ("libpod-conmon-", "podman"), ("lxc.monitor.", "lxc")];

/// A cgroup whose subtree a user other than root may arrange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Delegation {
    /// The length of its path.
    pub end: usize,
    pub uid: u32,
}

impl Delegation {
    /// systemd hands `user@UID.service` to that user.
    pub fn by_name(path: &str) -> Option<Delegation> {
        ancestors(path).find_map(|above| {
            let uid = above.rsplit_once("/user@")?.1.strip_suffix(".service")?.parse().ok()?;
            Some(Delegation { end: above.len(), uid })
        })
    }
}

/// Those above it but for the root, outermost first.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end]).filter(|it| !it.is_empty())
}

/// A cgroup's workload, in two parts. Whoever may make cgroups can call them anything, so only the
/// first says which pod, container or unit it is.
pub(super) struct Place {
    /// What the node's own runtime made, with the workload's cgroup.
    pub outer: Identity,
    /// What the path claims, where a workload or a user made the rest of it.
    pub inner: Option<Identity>,
    /// Where that was a user.
    pub uid: Option<u32>,
}

impl Place {
    /// A container that holds one of `anchors` is the node itself, as with kind.
    pub fn of(path: &str, anchors: &[String], delegation: Option<Delegation>) -> Place {
        let claimed = claim(path);
        let is_node = |above: &str| anchors.iter().any(|it| cgroup_path::is_within(it, above));
        let enclosure = ancestors(&claimed.cgroup).find_map(|above| {
            let found = claim(above);
            let encloses = matches!(found.kind, Kind::Container | Kind::Machine);
            (encloses && found.cgroup == above && !is_node(above)).then_some(found)
        });
        let delegation = delegation.filter(|it| {
            it.end < enclosure.as_ref().unwrap_or(&claimed).cgroup.len()
                && claimed.kind != Kind::Cgroup
        });
        let Some(outer) = delegation.map(|it| claim(&path[..it.end])).or(enclosure) else {
            return Place { outer: claimed, inner: None, uid: None };
        };
        let kind = match claimed.kind {
            Kind::Container | Kind::Machine => claimed.kind,
            _ => Kind::Cgroup,
        };
        let outer = Identity { cgroup: claimed.cgroup.clone(), kind, ..outer };
        Place { outer, inner: Some(claimed), uid: delegation.map(|it| it.uid) }
    }

    pub fn into_identity(self) -> Identity {
        let Some(inner) = self.inner else { return self.outer };
        Identity { name: [&*self.outer.name, &inner.name].join(Identity::WITHIN), ..self.outer }
    }
}

/// The workload that a cgroup belongs to, by its path alone.
pub fn identify(path: &str) -> Identity {
    Place::of(path, &[], Delegation::by_name(path)).into_identity()
}

/// The same for a party to a finding, which knows its pod.
pub fn identify_in(finding: &Finding, cgroup: &str) -> Identity {
    let by_path = identify(cgroup);
    let Some(InPod { namespace, pod, uid, container, owner, .. }) =
        finding.particulars.pods.iter().find(|it| it.cgroup == cgroup).cloned()
    else {
        return Identity { cgroup: cgroup.into(), ..by_path };
    };
    Identity {
        cgroup: cgroup.into(),
        name: [&namespace, &pod]
            .into_iter()
            .chain(&container)
            .cloned()
            .collect::<Vec<_>>()
            .join("/"),
        namespace: Some(namespace),
        pod: Some(pod),
        pod_uid: uid,
        container,
        owner,
        ..by_path
    }
}

/// What a path says, whoever made it. The innermost container or machine wins and takes in its
/// sub-cgroups. Any other cgroup keeps its own path.
pub(super) fn claim(cgroup_path: &str) -> Identity {
    let mut enclosure: Option<Identity> = None;
    let mut pod: Option<Pod> = None;
    let (mut parent, mut last) = ("", "");
    let mut offset = 0;
    for name in cgroup_path.split('/') {
        let end = offset + name.len();
        offset = end + 1;
        if name.is_empty() {
            continue;
        }
        let grandparent = std::mem::replace(&mut parent, last);
        last = name;
        if let Some(found) = Pod::parse(parent, name) {
            // A pod inside a container is on a node inside a container, as with kind.
            (pod, enclosure) = (Some(found), None);
        }
        if let Some(found) = container(grandparent, parent, name).or_else(|| machine(parent, name))
        {
            let found = Identity { cgroup: cgroup_path[..end].to_owned(), ..found };
            enclosure = Some(Pod::apply(&pod, found));
        }
    }
    enclosure.unwrap_or_else(|| {
        let (kind, name) = match &pod {
            Some(pod) => (Kind::Pod, format!("pod-{}", short_id(&pod.uid, 8))),
            None if last.is_empty() => (Kind::Cgroup, "host".to_owned()),
            None if last.ends_with(".service") => (Kind::Service, last.to_owned()),
            None if parent.ends_with(".service") => (Kind::Cgroup, format!("{parent}/{last}")),
            None => (Kind::Cgroup, last.to_owned()),
        };
        let runtime = monitor_runtime(parent, last).map(str::to_owned);
        let cgroup = cgroup_path.to_owned();
        Pod::apply(&pod, Identity { cgroup, name, kind, runtime, ..Identity::default() })
    })
}

/// The start of an id, as `docker ps` shows it.
pub(super) fn short_id(id: &str, length: usize) -> &str {
    id.get(..length).unwrap_or(id)
}

pub(super) fn is_container_id(text: &str) -> bool {
    is_hex(text, 64)
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

struct Pod {
    uid: String,
    qos: Option<&'static str>,
}

impl Pod {
    /// `burstable/podUID` under the cgroupfs driver, `kubepods-burstable-podUID.slice` under
    /// systemd's.
    fn parse(parent: &str, name: &str) -> Option<Pod> {
        let unit = name.split(':').next()?;
        let (class, uid) = match unit.strip_suffix(".slice") {
            Some(slice) => {
                let (classes, uid) = slice.rsplit_once("-pod")?;
                (classes.rsplit('-').next()?, uid)
            }
            None => (parent, name.strip_prefix("pod")?),
        };
        let uid = uid.replace('_', "-");
        // A static pod's UID is a hash of its manifest, with no dashes.
        if !matches!(uid.len(), 32 | 36) || !is_hex(&uid.replace('-', ""), 32) {
            return None;
        }
        let qos = match class {
            "kubepods" => Some("guaranteed"),
            "burstable" => Some("burstable"),
            "besteffort" => Some("besteffort"),
            _ => None,
        };
        Some(Pod { uid, qos })
    }

    fn apply(pod: &Option<Pod>, identity: Identity) -> Identity {
        let Some(pod) = pod else { return identity };
        Identity { pod_uid: Some(pod.uid.clone()), qos: pod.qos.map(str::to_owned), ..identity }
    }
}

fn container(grandparent: &str, parent: &str, name: &str) -> Option<Identity> {
    let lxc_name = match parent {
        "lxc" | "lxc.payload" => Some(name),
        _ => name.strip_prefix("lxc.payload.").filter(|name| !name.is_empty()),
    };
    let (id, runtime) = match lxc_name {
        Some(name) => (name, Some("lxc")),
        None => oci_container(grandparent, parent, name)?,
    };
    Some(Identity {
        name: if is_container_id(id) { short_id(id, 12) } else { id }.to_owned(),
        kind: Kind::Container,
        runtime: runtime.map(str::to_owned),
        container_id: Some(id.to_owned()),
        ..Identity::default()
    })
}

/// A container's id, and its runtime where the path tells.
fn oci_container<'a>(
    grandparent: &str,
    parent: &str,
    name: &'a str,
) -> Option<(&'a str, Option<&'static str>)> {
    if is_container_id(name) {
        return match parent {
            "kata_overhead" => None,
            "docker" => Some((name, Some("docker"))),
            _ => Some((name, None)),
        };
    }
    if parent == "ecs" || grandparent == "ecs" {
        let (task, number) = name.split_once('-')?;
        return (is_hex(task, 32) && number.parse::<u64>().is_ok()).then_some((name, None));
    }
    // A runtime that is handed systemd's `slice:prefix:id` but does not use systemd makes a
    // directory of that whole name.
    let unit = name.split_once(".slice:").map_or(name, |(_, unit)| unit);
    let unit = unit.strip_suffix(".scope").unwrap_or(unit);
    let (prefix, id) = unit.rsplit_once(['-', ':'])?;
    let known = CONTAINER_PREFIXES.iter().find(|(known, _)| *known == prefix)?;
    is_container_id(id).then_some((id, Some(known.1)))
}

fn machine(parent: &str, name: &str) -> Option<Identity> {
    let in_machine_slice = parent.starts_with("machine") && parent.ends_with(".slice");
    let scope = || name.strip_prefix("machine-")?.strip_suffix(".scope");
    let instance = || Some(name.strip_suffix(".service")?.split_once('@')?.1);
    let name = if in_machine_slice {
        scope().or_else(instance)
    } else {
        name.strip_suffix(".libvirt-qemu").or_else(|| name.strip_suffix(".libvirt-lxc"))
    };
    let name = name.filter(|name| !name.is_empty())?.replace("\\x2d", "-");
    Some(Identity { name, kind: Kind::Machine, ..Identity::default() })
}

fn monitor_runtime(parent: &str, name: &str) -> Option<&'static str> {
    if (parent, name) == ("libpod_parent", "conmon") {
        return Some("podman");
    }
    MONITOR_PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|known| known.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A path, with `|` where it rolls up, then kind, name, runtime, container id, pod UID and QoS.
    const LAYOUTS: &str = r"
        /  Cgroup host - - - -
        /some/new/layout  Cgroup layout - - - -
        /kubepods.slice/kubepods-besteffort.slice  Cgroup kubepods-besteffort.slice - - - -
        /podinfo/podcast  Cgroup podcast - - - -
        /system.slice/sshd.service  Service sshd.service - - - -
        /system.slice/udevd.service/udev  Cgroup udevd.service/udev - - - -
        /system.slice/docker-compose.scope  Cgroup docker-compose.scope - - - -
        /docker/ID|/system.slice/cron.service  Container SHORT docker ID - -
        /system.slice/docker-ID.scope  Container SHORT docker ID - -
        /custom-parent/ID  Container SHORT - ID - -
        /machine.slice/libpod-ID.scope|/container  Container SHORT podman ID - -
        /system.slice/a.service/libpod-payload-ID  Container SHORT podman ID - -
        /machine.slice/libpod-conmon-ID.scope  Cgroup libpod-conmon-ID.scope podman - - -
        /libpod_parent/conmon  Cgroup conmon podman - - -
        /kubepods/podUUID  Pod pod-01234567 - - UUID guaranteed
        /kubepods/podUUID/kata_ID  Pod pod-01234567 - - UUID guaranteed
        /kata_overhead/ID  Cgroup ID - - - -
        /kubepods/burstable/podHASH/ID|/inner  Container SHORT - ID HASH burstable
        /kubepods/besteffort/podUUID/crio-ID  Container SHORT cri-o ID UUID besteffort
        /../../podUUID/ID  Container SHORT - ID UUID -
        /kubepods-podUNIT.slice/cri-containerd-ID.scope  Container SHORT containerd ID UUID guaranteed
        /kubepods-burstable-podUNIT.slice/crio-conmon-ID.scope  Pod pod-01234567 cri-o - UUID burstable
        /c.service/kubepods-burstable-podUNIT.slice:cri-containerd:ID  Container SHORT containerd ID UUID burstable
        /docker/OUTER/kubepods/podUUID/ID  Container eeeeeeeeeeee>SHORT docker OUTER - -
        /docker/OUTER/kubelet-kubepods-podUNIT.slice  Cgroup eeeeeeeeeeee>pod-01234567 docker OUTER - -
        /kubepods/podHASH/OUTER/podUUID/ID|/a  Container eeeeeeeeeeee>SHORT - OUTER HASH guaranteed
        /lxc/mail/docker/OUTER/docker/ID  Container mail>SHORT lxc mail - -
        /machine.slice/machine-ci.scope/docker-ID.scope  Container ci>SHORT - - - -
        /user.slice/user@7.service  Service user@7.service - - - -
        /user.slice/user@7.service/app.slice/a.scope  Cgroup a.scope - - - -
        /user.slice/user@7.service/app.slice/sshd.service  Cgroup user@7.service>sshd.service - - - -
        /user.slice/user@7.service/user.slice/docker-ID.scope  Container user@7.service>SHORT - - - -
        /user.slice/user@7.service/kubepods/podUUID/ID  Container user@7.service>SHORT - - - -
        /docker/ID|/user@7.service/a.service  Container SHORT docker ID - -
        /ecs/HASH/ID  Container SHORT - ID - -
        /ecs/HASH/HASH-42  Container HASH-42 - HASH-42 - -
        /lxc/mail|/init.scope  Container mail lxc mail - -
        /lxc.payload.mail|/system.slice/a.service  Container mail lxc mail - -
        /lxc.monitor.mail  Cgroup lxc.monitor.mail lxc - - -
        /machine.slice/machine-qemu\x2d1\x2dci.scope|/libvirt/vcpu3  Machine qemu-1-ci - - - -
        /machine.slice/systemd-nspawn@ci.service|/payload/a.service  Machine ci - - - -
        /machine/ci.libvirt-qemu|/emulator  Machine ci - - - -";

    fn expand(text: &str) -> String {
        let uuid = "01234567-89ab-4def-8123-456789abcdef";
        text.replace("UUID", uuid)
            .replace("UNIT", &uuid.replace('-', "_"))
            .replace("HASH", &uuid.replace('-', ""))
            .replace("OUTER", &"e".repeat(64))
            .replace("SHORT", "c0dec0dec0de")
            .replace("ID", &"c0de".repeat(16))
    }

    fn columns(identity: Identity) -> Vec<String> {
        let optional = [identity.runtime, identity.container_id, identity.pod_uid, identity.qos];
        let optional = optional.map(|field| field.unwrap_or("-".into()));
        [format!("{:?}", identity.kind), identity.name.replace(Identity::WITHIN, ">")]
            .into_iter()
            .chain(optional)
            .collect()
    }

    #[test]
    fn known_layouts_are_read_and_unknown_ones_keep_their_path() {
        for line in expand(LAYOUTS).trim().lines() {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let identity = identify(&fields[0].replace('|', ""));
            assert_eq!(identity.cgroup, fields[0].split('|').next().unwrap());
            assert_eq!(columns(identity), fields[1..], "{line}");
        }
    }

    #[test]
    fn the_pods_of_a_node_that_is_a_container_are_its_agents_own() {
        let anchors = [expand("/docker/OUTER/kubepods/podHASH/agent")];
        let read =
            |path| columns(Place::of(&expand(path), &anchors, None).into_identity()).join(" ");
        for (path, expected) in [
            ("/docker/OUTER/kubepods/podUUID/ID", "Container SHORT - ID UUID guaranteed"),
            (
                "/docker/OUTER/kubelet-kubepods-podUNIT.slice",
                "Pod pod-01234567 - - UUID guaranteed",
            ),
            ("/docker/OUTER/podUUID/ID/podHASH/OUTER", "Container SHORT>eeeeeeeeeeee - ID UUID -"),
            ("/docker/ID/podUUID/OUTER", "Container SHORT>eeeeeeeeeeee docker ID - -"),
        ] {
            assert_eq!(read(path), expand(expected));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn any_path_rolls_up_to_a_named_prefix_that_is_its_own_workload(
            path in "(/(|pod|kubepods-pod|docker-|crio-|lxc|ecs|machine|machine-|a@)\
                     (|ID|UUID|UNIT|HASH|\\PC{0,4})(|\\.slice|\\.scope|\\.service|\\.slice:crio:ID)){0,6}"
        ) {
            let path = expand(&path);
            let identity = identify(&path);
            prop_assert!(path.starts_with(&identity.cgroup));
            prop_assert!(!identity.name.is_empty());
            prop_assert_eq!(identify(&identity.cgroup), identity);
        }
    }
}
