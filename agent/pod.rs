//! What a pod's metadata says of it.

use std::collections::HashMap;

use serde::Deserialize;

const MINUTES_IN_A_DAY: i64 = 1440;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    creation_timestamp: Option<String>,
    labels: HashMap<String, String>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.hash")]
    manifest_hash: Option<String>,
    #[serde(rename = "openshift.io/deployment-config.name")]
    deployment_config: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

impl Metadata {
    /// The one in its cgroup's path, which for a static pod is not the API server's.
    pub fn uid_on_node(&self) -> &str {
        let is_static = self.owner_references.iter().any(|it| it.kind == "Node");
        self.annotations.manifest_hash.as_deref().filter(|_| is_static).unwrap_or(&self.uid)
    }

    pub fn created_unix(&self) -> Option<i64> {
        Some(self.creation_timestamp.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_second())
    }

    /// The controller that people deploy, such as `Deployment/web`. Those that work through another
    /// name it after themselves, which saves asking for the right to read it.
    pub fn owner(&self) -> Option<String> {
        let owner = self.owner_references.iter().find(|it| it.controller && it.kind != "Node")?;
        let above = owner.name.rsplit_once('-').and_then(|(name, suffix)| {
            let is_hash = |label: &str| self.labels.get(label).is_some_and(|hash| hash == suffix);
            match owner.kind.as_str() {
                "ReplicaSet" if is_hash("pod-template-hash") => Some(("Deployment", name)),
                "ReplicaSet" if is_hash("rollouts-pod-template-hash") => Some(("Rollout", name)),
                "ReplicationController"
                    if self.annotations.deployment_config.as_deref() == Some(name) =>
                {
                    Some(("DeploymentConfig", name))
                }
                "Job" if self.was_scheduled_at(suffix) => Some(("CronJob", name)),
                _ => None,
            }
        });
        let (kind, name) = above.unwrap_or((&owner.kind, &owner.name));
        Some(format!("{kind}/{name}"))
    }

    /// A CronJob numbers its Jobs by the minute at which they were due.
    fn was_scheduled_at(&self, minute: &str) -> bool {
        let late = |(created, due): (i64, u32)| created / 60 - i64::from(due);
        self.created_unix()
            .zip(minute.parse().ok())
            .is_some_and(|it| (-5..30 * MINUTES_IN_A_DAY).contains(&late(it)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_owner_is_the_controller_that_people_deploy() {
        for (kind, name, label, expected) in [
            ("ReplicaSet", "my-web-5d9", "pod-template-hash", Some("Deployment/my-web")),
            ("ReplicaSet", "web-5d9", "rollouts-pod-template-hash", Some("Rollout/web")),
            ("ReplicaSet", "web-5d9", "app", Some("ReplicaSet/web-5d9")),
            ("Job", "backup-28333333", "app", Some("CronJob/backup")),
            ("Job", "backup-20231114", "app", Some("Job/backup-20231114")),
            ("ReplicationController", "shop-3", "app", Some("DeploymentConfig/shop")),
            ("ReplicationController", "old-3", "app", Some("ReplicationController/old-3")),
            ("StatefulSet", "db", "app", Some("StatefulSet/db")),
            ("Node", "node-1", "app", None),
        ] {
            let pod = json!({"creationTimestamp": "2023-11-14T22:13:20Z", "labels": {label: "5d9"},
                "uid": "1", "annotations": {"kubernetes.io/config.hash": "2", "openshift.io/deployment-config.name": "shop"},
                "ownerReferences": [{"kind": "ConfigMap", "name": "c"}, {"kind": kind, "name": name, "controller": true}]});
            let pod: Metadata = serde_json::from_value(pod).unwrap();
            assert_eq!(pod.owner().as_deref(), expected);
            assert_eq!(pod.uid_on_node(), if kind == "Node" { "2" } else { "1" });
        }
    }
}
