//! Pods' owners from the Kubernetes API server: the metadata of this node's pods, nothing else.
//! It lists them once, and then watches.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Label, Labels};
use crate::cluster::{self, ApiServer};
use crate::http::{back_off, jittered};
use crate::pod::Metadata;

const TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_LENGTH: Duration = Duration::from_secs(600);
/// For a role that grants only `list`.
const POLL_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: u64 = 32 << 20;

pub struct Owners {
    server: ApiServer,
    node: String,
    pods: HashMap<String, Label>,
    /// Where a watch goes on from. `None` calls for a list.
    version: Option<String>,
    failures: u32,
}

#[derive(Deserialize)]
struct PodList {
    metadata: Metadata,
    items: Option<Vec<Pod>>,
}

#[derive(Deserialize)]
struct Pod {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Change {
    r#type: String,
    object: Pod,
}

impl Owners {
    pub fn from_environment() -> Option<Self> {
        Some(Self::new(ApiServer::from_environment()?, cluster::node_to_watch()?))
    }

    fn new(server: ApiServer, node: String) -> Self {
        Owners { server, node, pods: HashMap::new(), version: None, failures: 0 }
    }

    /// Makes one request, and returns how long to pause before the next.
    pub fn step(&mut self, learn: &dyn Fn(Labels)) -> Duration {
        let (began, is_watch) = (Instant::now(), self.version.is_some());
        let outcome = if is_watch { self.watch(learn) } else { self.list() };
        // All of them, since a pod that is idle for long falls out of the cache of names.
        learn(self.pods.clone().into_iter().collect());
        let status = outcome.as_ref().err().and_then(|it| match it.downcast_ref() {
            Some(&ureq::Error::StatusCode(status)) => Some(status),
            _ => None,
        });
        if is_watch && matches!(status, Some(403 | 410)) {
            self.version = None;
            return jittered(POLL_INTERVAL);
        }
        match outcome {
            Ok(()) if !is_watch => return Duration::ZERO,
            Err(error) if self.failures == 0 => {
                tracing::warn!(
                    "new pods will have no owner until the API server answers: {error:#}"
                );
            }
            _ => {}
        }
        // A watch that ends at once is a failure too.
        self.failures = if began.elapsed() > 3 * TIMEOUT { 0 } else { self.failures + 1 };
        back_off(self.failures, LONGEST_PAUSE)
    }

    fn get(
        &self,
        kind: &str,
        query: &[(&str, &str)],
        length: Duration,
    ) -> Result<impl Read + use<>> {
        let (client, authorization) = self.server.connect(length + TIMEOUT)?;
        let response = client
            .get(format!("{}/api/v1/pods", self.server.url))
            .query("fieldSelector", format!("spec.nodeName={}", self.node))
            .query_pairs(query.iter().copied())
            .header(
                "Accept",
                format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json"),
            )
            .header("Authorization", authorization)
            .call()
            .with_context(|| format!("cannot get pods from {}", self.server.url))?;
        Ok(BufReader::new(response.into_body().into_with_config().limit(MAX_ANSWER_BYTES).reader()))
    }

    fn list(&mut self) -> Result<()> {
        // Version 0 is served from the API server's cache, not from etcd.
        let body =
            self.get("PartialObjectMetadataList", &[("resourceVersion", "0")], Duration::ZERO)?;
        let list: PodList =
            serde_json::from_reader(body).context("cannot read the list of pods")?;
        self.pods = list.items.iter().flatten().map(|pod| labelled(&pod.metadata)).collect();
        self.version = Some(list.metadata.resource_version);
        Ok(())
    }

    fn watch(&mut self, learn: &dyn Fn(Labels)) -> Result<()> {
        let (length, version) = (jittered(WATCH_LENGTH), self.version.clone().unwrap_or_default());
        let seconds = length.as_secs().to_string();
        let query = [
            ("watch", "1"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
            ("resourceVersion", &version),
        ];
        let body = self.get("PartialObjectMetadata", &query, length)?;
        for change in serde_json::Deserializer::from_reader(body).into_iter() {
            let Change { r#type, object: Pod { metadata } } =
                change.context("the watch of pods broke off")?;
            match r#type.as_str() {
                "ADDED" | "MODIFIED" => {
                    self.pods.extend([labelled(&metadata)]);
                    learn(vec![labelled(&metadata)]);
                }
                "DELETED" => _ = self.pods.remove(metadata.uid_on_node()),
                "BOOKMARK" => {}
                // The version is too old.
                _ => {
                    self.version = None;
                    break;
                }
            }
            self.version = Some(metadata.resource_version);
        }
        Ok(())
    }
}

fn labelled(pod: &Metadata) -> (String, Label) {
    (
        pod.uid_on_node().into(),
        Label { owner: pod.owner(), ..Label::pod(&pod.namespace, &pod.name) },
    )
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::io::{BufRead, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    #[test]
    fn pods_are_listed_once_then_watched_and_failures_are_waited_out() {
        let pod = |uid: &str| json!({"metadata": {"uid": uid, "resourceVersion": uid, "ownerReferences": [{"kind": "Job", "name": uid, "controller": true}]}});
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [pod("1")]}).to_string();
        let script = [
            ("resourceVersion=0", 200, list.clone()),
            ("resourceVersion=1", 200, json!({"type": "ADDED", "object": pod("2")}).to_string()),
            ("resourceVersion=2", 500, String::new()),
            (
                "resourceVersion=2",
                200,
                json!({"type": "ERROR", "object": {"code": 410}}).to_string(),
            ),
            ("resourceVersion=0", 200, list.clone()),
            ("watch=1", 403, String::new()),
            ("resourceVersion=0", 200, list),
        ];
        let (listener, account) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(account.path().join("token"), "t").unwrap();
        std::fs::write(
            account.path().join("ca.crt"),
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
        )
        .unwrap();
        let server = ApiServer {
            url: format!("http://{}", listener.local_addr().unwrap()),
            service_account: account.path().into(),
        };
        let stand_in = std::thread::spawn(move || {
            for (expected, status, body) in script {
                let mut stream = listener.accept().unwrap().0;
                let head: String = BufReader::new(&stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|it| !it.is_empty())
                    .collect();
                assert!(head.contains(expected) && head.contains("spec.nodeName"), "{head}");
                write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}").unwrap();
            }
        });
        let (mut owners, learnt) = (Owners::new(server, "n".into()), RefCell::new(HashMap::new()));
        let pauses =
            [0; 7].map(|_| owners.step(&|labels| learnt.borrow_mut().extend(labels)).as_secs());
        stand_in.join().unwrap();
        assert_eq!(learnt.borrow()["2"].owner.as_deref(), Some("Job/2"));
        assert!(matches!(pauses, [0, 1..=2, 2..=4, 4..=8, 0, 30..=60, 0]), "{pauses:?}");
    }
}
