//! A pod, or all pods of an owner, as people name them to kubectl.

use anyhow::{Result, anyhow};

use super::cluster::{Cluster, Pod, name};
use crate::profile::InPod;

/// Each kind, its API group and its other names. The plural is the kind with an `s`.
const KINDS: [(&str, &str, &str); 9] = [
    ("Pod", "", "po"),
    ("Deployment", "apps/v1", "deploy"),
    ("StatefulSet", "apps/v1", "sts"),
    ("DaemonSet", "apps/v1", "ds"),
    ("ReplicaSet", "apps/v1", "rs"),
    ("Job", "batch/v1", "job"),
    ("CronJob", "batch/v1", "cj"),
    ("Rollout", "argoproj.io/v1alpha1", "ro"),
    ("DeploymentConfig", "apps.openshift.io/v1", "dc"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Empty until the cluster's is filled in.
    namespace: String,
    kind: &'static str,
    name: String,
}

fn kind(word: &str) -> Option<&'static str> {
    // As `kubectl get -o name` prints it, with the group.
    let word = word.split('.').next()?;
    let is_it = |(kind, _, short): &&(&str, &str, &str)| {
        word == *short || word.strip_suffix('s').unwrap_or(word).eq_ignore_ascii_case(kind)
    };
    KINDS.iter().find(is_it).map(|it| it.0)
}

impl Target {
    pub fn parse(typed: &str) -> Result<Target, String> {
        let parts = typed.split('/').map(name).collect::<Result<Vec<_>, _>>()?;
        let (namespace, kind, name) = match &parts[..] {
            [name] => ("", "Pod", name),
            [first, name] => {
                kind(first).map_or((first.as_str(), "Pod", name), |kind| ("", kind, name))
            }
            // The other reading is a container's name in a finding.
            [namespace, second, third] => kind(second)
                .map_or((namespace.as_str(), "Pod", second), |kind| (namespace, kind, third)),
            _ => return Err("give [NAMESPACE/]POD or [NAMESPACE/]KIND/NAME".into()),
        };
        Ok(Target { namespace: namespace.into(), kind, name: name.clone() })
    }

    pub fn within(mut self, cluster: &Cluster) -> Result<Target> {
        if self.namespace.is_empty() {
            self.namespace =
                name(cluster.namespace()).map_err(|why| anyhow!("check the namespace: {why}"))?;
        }
        Ok(self)
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "Pod"
    }

    /// Its place in the API.
    pub fn path(&self) -> String {
        let group = KINDS
            .iter()
            .find(|it| it.0 == self.kind && !self.is_pod())
            .map_or("api/v1".into(), |it| format!("apis/{}", it.1));
        format!(
            "/{group}/namespaces/{}/{}s/{}",
            self.namespace,
            self.kind.to_lowercase(),
            self.name
        )
    }

    fn is_owner(&self, owner: Option<&str>) -> bool {
        owner.and_then(|it| it.split_once('/')) == Some((self.kind, &self.name))
    }

    pub fn has(&self, it: &InPod) -> bool {
        // Where agents know no owners, or know only the one above, the pod's name still begins with it.
        let by_name = || {
            it.pod.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('-')).is_some_and(
                |rest| {
                    let is_hidden = it.owner.as_ref().is_none_or(|owner| {
                        matches!(
                            (self.kind, owner.split('/').next()),
                            ("Job", Some("CronJob"))
                                | ("ReplicaSet", Some("Deployment" | "Rollout"))
                        )
                    });
                    is_hidden
                        && rest.split('-').count()
                            == if ["Deployment", "Rollout", "CronJob"].contains(&self.kind) {
                                2
                            } else {
                                1
                            }
                },
            )
        };
        it.namespace == self.namespace
            && if self.is_pod() {
                it.pod == self.name
            } else {
                self.is_owner(it.owner.as_deref()) || by_name()
            }
    }

    /// Those that are on a node now, running ones first.
    pub async fn pods(&self, cluster: &Cluster) -> Result<Vec<Pod>> {
        let mut pods = if self.is_pod() {
            Vec::from_iter(cluster.get::<Pod>(&self.path()).await?)
        } else {
            cluster.list(&format!("/api/v1/namespaces/{}/pods", self.namespace)).await?
        };
        pods.retain(|Pod { metadata, spec, .. }| {
            let (namespace, pod) = (metadata.namespace.clone(), metadata.name.clone());
            spec.node_name.is_some()
                && self.has(&InPod { namespace, pod, owner: metadata.owner(), ..InPod::default() })
        });
        pods.sort_by_key(|pod| !pod.is_running());
        Ok(pods)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.is_pod() { String::new() } else { format!("{}/", self.kind) };
        write!(out, "{}/{kind}{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn targets_are_read_as_people_type_them() {
        for (typed, expected) in [
            (" web-0\n", "/web-0"),
            ("pod/web-0", "/web-0"),
            ("shop/web-0", "shop/web-0"),
            ("shop/web-0/app", "shop/web-0"),
            ("deploy/web", "/Deployment/web"),
            ("deployment.apps/web", "/Deployment/web"),
            ("batch/CronJob/backup", "batch/CronJob/backup"),
            ("jobs/pod/x", "jobs/x"),
        ] {
            assert_eq!(Target::parse(typed).unwrap().to_string(), expected);
        }
        assert!(["", "a//b", "../x", "a?b", "a/b/c/d"].iter().all(|it| Target::parse(it).is_err()));
    }

    #[test]
    fn an_owner_has_its_own_pods_and_no_namesakes() {
        let has = |target: &str, pod: &str, owner: Option<&str>| {
            Target::parse(target).unwrap().has(&InPod {
                namespace: "n".into(),
                pod: pod.into(),
                owner: owner.map(Into::into),
                ..InPod::default()
            })
        };
        assert!(
            has("n/deploy/web", "x", Some("Deployment/web"))
                && has("n/deploy/web", "web-5d9-abcde", None)
        );
        assert!(has("n/job/backup-28333333", "backup-28333333-abcde", Some("CronJob/backup")));
        assert!(
            !has("m/deploy/web", "x", Some("Deployment/web"))
                && !has("n/deploy/web", "web-db-5d9-abcde", None)
        );
        assert!(!has("n/deploy/web", "web-db-0", Some("StatefulSet/web-db")));
    }

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(2000))]

        #[test]
        fn any_target_stays_inside_its_path(typed in "(deploy|[a-c/.?%# é-]){0,9}") {
            if let Ok(target) = Target::parse(&format!("n/{typed}")) {
                prop_assert!(!target.path().contains(['?', '%', '#', ' ']) && !target.path().contains("/."));
            }
        }
    }
}
