//! Which workloads a recording is about.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, bail};

use super::hierarchy::Layout;
use crate::profile::{Identity, cgroup_path};

/// A choice of victims, as the user gave it.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Cgroup(String),
    Pid(u32),
    /// An id, a prefix of one, or a name.
    Container(String),
    /// `NAME`, `NAMESPACE/NAME` or a UID.
    Pod(String),
}

/// A target that is ready to be matched against cgroups as they appear.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Beneath(String),
    ContainerName(String),
    ContainerId(String),
    Pod(String),
}

impl Target {
    /// The v1 hierarchy that has to name workloads if this target is to be found.
    pub fn only_in(&self, layout: &Layout) -> Option<usize> {
        let Target::Cgroup(pasted) = self else { return None };
        let paths = cgroup_path::readings(pasted);
        let holds = |it: &super::Hierarchy| paths.iter().any(|path| it.directory(path).is_dir());
        let is_known = layout.identifying().into_iter().any(holds);
        let has_controller =
            |it: &super::Hierarchy| it.controllers.iter().any(|name| !name.contains('='));
        layout.all.iter().position(|it| !is_known && has_controller(it) && holds(it))
    }

    /// `known` holds each live cgroup's path and workload. With `may_wait`, a target that matches
    /// none of them is no error.
    pub fn resolve(
        &self,
        layout: &Layout,
        known: &[(&str, &Identity)],
        may_wait: bool,
    ) -> Result<Selector> {
        match self {
            Target::Cgroup(pasted) => resolve_cgroup(pasted, known, may_wait),
            Target::Pid(pid) => {
                let path = process_of(*pid).and_then(|pid| layout.path_of(pid));
                let advice =
                    || format!("no process has the id {pid}; look it up on the host with ps");
                Ok(Selector::Beneath(super::identify(&path.with_context(advice)?).cgroup))
            }
            Target::Container(typed) => resolve_container(typed, known, may_wait),
            Target::Pod(typed) => resolve_pod(typed, known, may_wait),
        }
    }
}

impl Selector {
    pub fn matches(&self, path: &str, identity: &Identity) -> bool {
        let is = |field: &Option<String>, text: &str| field.as_deref() == Some(text);
        match self {
            Selector::Beneath(ancestor) => cgroup_path::is_within(path, ancestor),
            Selector::ContainerName(name) => {
                identity.name == *name
                    || outer_name(identity) == name
                    || is(&identity.container, name)
            }
            Selector::ContainerId(prefix) => {
                identity.container_id.as_ref().is_some_and(|id| id.starts_with(prefix))
            }
            Selector::Pod(pod) => match pod.split_once('/') {
                Some((namespace, name)) => {
                    is(&identity.namespace, namespace) && is(&identity.pod, name)
                }
                None => is(&identity.pod, pod) || is(&identity.pod_uid, pod),
            },
        }
    }

    /// A label for each distinct thing that it matches.
    fn candidates(
        &self,
        known: &[(&str, &Identity)],
        label: impl Fn(&Identity) -> Option<String>,
    ) -> BTreeSet<String> {
        let matching = known.iter().filter(|(path, identity)| self.matches(path, identity));
        matching.filter_map(|(_, identity)| label(identity)).collect()
    }
}

/// A container takes in those that it made inside itself.
fn outer_name(identity: &Identity) -> &str {
    identity.name.split_once(Identity::WITHIN).map_or(&identity.name, |(outer, _)| outer)
}

/// A thread's id stands for its process.
fn process_of(id: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()
}

fn resolve_cgroup(pasted: &str, known: &[(&str, &Identity)], may_wait: bool) -> Result<Selector> {
    let readings = cgroup_path::readings(pasted);
    let found = readings.iter().find(|reading| known.iter().any(|(path, _)| path == reading));
    if found.is_none() && !may_wait {
        let advice =
            suggest(&readings[0], known.iter().map(|(path, _)| *path), "see /proc/PID/cgroup");
        bail!("there is no cgroup {}; {advice}", readings[0]);
    }
    Ok(Selector::Beneath(found.unwrap_or(&readings[0]).clone()))
}

fn resolve_container(typed: &str, known: &[(&str, &Identity)], may_wait: bool) -> Result<Selector> {
    // Kubernetes prints `containerd://ID`, and Docker a name with a slash before it.
    let text = typed.trim().rsplit("://").next().unwrap_or_default().trim_start_matches('/');
    let label = |identity: &Identity| match &identity.container_id {
        Some(id) if !id.starts_with(outer_name(identity)) => {
            Some(format!("{} ({id:.12})", outer_name(identity)))
        }
        Some(id) => Some(id.clone()),
        None => Some(identity.cgroup.clone()),
    };
    let (by_name, by_id) =
        (Selector::ContainerName(text.into()), Selector::ContainerId(text.to_lowercase()));
    let looks_like_id = text.len() >= 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let order = if looks_like_id { [by_id, by_name] } else { [by_name, by_id] };
    for selector in order.iter().filter(|_| !text.is_empty()) {
        let candidates = selector.candidates(known, label);
        match candidates.len() {
            0 => {}
            1 => return Ok(selector.clone()),
            _ if may_wait && matches!(selector, Selector::ContainerName(_)) => {
                return Ok(selector.clone());
            }
            count => bail!(
                "the container {text} is ambiguous: {count} match ({}); give more of the id",
                first_few(candidates)
            ),
        }
    }
    if may_wait && !text.is_empty() {
        return Ok(order[0].clone());
    }
    let containers = known.iter().filter(|(_, identity)| identity.container_id.is_some());
    let names = containers.map(|(_, identity)| outer_name(identity));
    bail!(
        "no running container has the id or name {text}; {}",
        suggest(text, names, "try --pid or --cgroup")
    )
}

fn resolve_pod(typed: &str, known: &[(&str, &Identity)], may_wait: bool) -> Result<Selector> {
    let full_name =
        |it: &Identity| Some(format!("{}/{}", it.namespace.as_ref()?, it.pod.as_ref()?));
    let text = typed.trim();
    // `kubectl get -o name` prints `pod/NAME`.
    for reading in [text, text.trim_start_matches("pod/").trim_start_matches("pods/")] {
        let selector = Selector::Pod(reading.into());
        let names = selector.candidates(known, full_name);
        if names.len() > 1 {
            bail!("the pod {text} is ambiguous ({}); give NAMESPACE/NAME", first_few(names));
        }
        if known.iter().any(|(path, identity)| selector.matches(path, identity)) {
            return Ok(selector);
        }
    }
    if may_wait {
        return Ok(Selector::Pod(text.into()));
    }
    let names: BTreeSet<String> =
        known.iter().filter_map(|(_, identity)| full_name(identity)).collect();
    let otherwise = if names.is_empty() {
        "pod names come from the kubelet's /var/log/pods, so mount that, or give the pod's UID"
    } else {
        "see which node runs it with kubectl get pod -o wide"
    };
    bail!(
        "no pod {text} runs on this node; {}",
        suggest(text, names.iter().map(String::as_str), otherwise)
    )
}

fn suggest<'a>(wanted: &str, known: impl Iterator<Item = &'a str>, otherwise: &str) -> String {
    let distinct: BTreeSet<&str> = known.collect();
    match &cgroup_path::near_matches(wanted, distinct)[..] {
        [] => otherwise.into(),
        near => format!("did you mean {}?", near.join(" or ")),
    }
}

fn first_few(labels: BTreeSet<String>) -> String {
    let more = if labels.len() > 4 { ", …" } else { "" };
    labels.into_iter().take(4).collect::<Vec<_>>().join(", ") + more
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(namespace: &str, id: &str) -> Identity {
        Identity {
            cgroup: format!("/{id}"),
            name: format!("{namespace}/web-0/app"),
            container_id: Some(id.into()),
            namespace: Some(namespace.into()),
            pod: Some("web-0".into()),
            container: Some("app".into()),
            ..Identity::default()
        }
    }

    #[test]
    fn containers_and_pods_resolve_as_people_paste_them() {
        let (shop, blog) = (pod("shop", "ab12cd"), pod("blog", "ab34ef"));
        let inner = Identity { name: format!("{} > ab34ef", shop.name), ..shop.clone() };
        let known = [("/ab12cd", &shop), ("/ab34ef", &blog), ("/ab12cd/ab34ef", &inner)];
        let container = |text| resolve_container(text, &known, false).map_err(|it| it.to_string());
        assert_eq!(container(" containerd://AB12\n"), Ok(Selector::ContainerId("ab12".into())));
        assert_eq!(
            container("shop/web-0/app"),
            Ok(Selector::ContainerName("shop/web-0/app".into()))
        );
        assert!(container("ab").unwrap_err().contains("ambiguous"));
        assert!(container("app").unwrap_err().contains("ambiguous"));
        assert!(container("").unwrap_err().contains("no running container"));

        let pod = |text| resolve_pod(text, &known, false).map_err(|it| it.to_string());
        assert_eq!(pod("shop/web-0"), Ok(Selector::Pod("shop/web-0".into())));
        assert!(pod("pod/web-0").unwrap_err().contains("blog/web-0, shop/web-0"));
        assert!(pod("shop/web-1").unwrap_err().contains("did you mean shop/web-0"));
    }
}
