//! Pods' owners from the Kubernetes API server: the metadata of this node's pods, nothing else.

use std::collections::HashMap;
use std::env;
use std::fs;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Label, Labels};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 32 << 20;
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct ApiServer {
    url: String,
    node: String,
    service_account: PathBuf,
    failing: bool,
}

#[derive(Deserialize)]
struct PodList {
    items: Option<Vec<Pod>>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    name: String,
    namespace: String,
    labels: HashMap<String, String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    controller: bool,
}

impl ApiServer {
    /// `None` unless `KPROF_KUBE_NODE` asks for it.
    pub fn from_environment() -> Option<Self> {
        let setting = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let node = setting("KPROF_KUBE_NODE")?;
        let url = setting("KPROF_KUBE_API").or_else(|| {
            let host = setting("KUBERNETES_SERVICE_HOST")?;
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            Some(format!("https://{host}:{}", setting("KUBERNETES_SERVICE_PORT")?))
        })?;
        let service_account = "/var/run/secrets/kubernetes.io/serviceaccount".into();
        Some(ApiServer { url, node, service_account, failing: false })
    }

    pub fn read(&mut self) -> Labels {
        let listed = self.list();
        if let (Err(error), false) = (&listed, self.failing) {
            tracing::warn!("pods will have no owner until the API server answers: {error:#}");
        }
        self.failing = listed.is_err();
        listed.map(labels).unwrap_or_default()
    }

    fn list(&self) -> Result<PodList> {
        // Both files are read each time, since the kubelet rotates them.
        let read = |name: &str| {
            let path = self.service_account.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        let response = crate::http::private_client(TIMEOUT, read("ca.crt")?.as_bytes())?
            .get(format!("{}/api/v1/pods", self.url.trim_end_matches('/')))
            .query("fieldSelector", format!("spec.nodeName={}", self.node))
            // Served from the API server's cache, not from etcd.
            .query("resourceVersion", "0")
            .header("Accept", METADATA_ONLY)
            .header("Authorization", format!("Bearer {}", read("token")?.trim()))
            .call()
            .with_context(|| format!("cannot list pods at {}", self.url))?;
        let body = response.into_body().into_with_config().limit(MAX_ANSWER_BYTES).reader();
        serde_json::from_reader(BufReader::new(body)).context("cannot read the list of pods")
    }
}

fn labels(list: PodList) -> Labels {
    let label = |Pod { metadata }| {
        let owner = owner(&metadata);
        (metadata.uid, Label { owner, ..Label::pod(&metadata.namespace, &metadata.name) })
    };
    list.items.into_iter().flatten().map(label).collect()
}

/// A Deployment names its ReplicaSets after itself and the template's hash, which saves asking
/// for the right to read them.
fn owner(pod: &Metadata) -> Option<String> {
    let owner = pod.owner_references.iter().find(|owner| owner.controller)?;
    let hash = pod.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    Some(match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) => format!("Deployment/{deployment}"),
        None => format!("{}/{}", owner.kind, owner.name),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_is_the_controller_that_people_deploy() {
        let list = r#"{"items": [
            {"metadata": {"uid": "1", "labels": {"pod-template-hash": "5d9"}, "ownerReferences":
                [{"kind": "ReplicaSet", "name": "web-5d9", "controller": true}]}},
            {"metadata": {"uid": "2", "ownerReferences": [{"kind": "ConfigMap", "name": "c"},
                {"kind": "StatefulSet", "name": "db", "controller": true}]}},
            {"metadata": {"uid": "3"}}]}"#;
        let labels = labels(serde_json::from_str(list).unwrap());
        let owners: Vec<_> = labels.iter().map(|(_, label)| label.owner.as_deref()).collect();
        assert_eq!(owners, [Some("Deployment/web"), Some("StatefulSet/db"), None]);
    }
}
