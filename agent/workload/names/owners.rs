//! Pods' owners from the Kubernetes API server: the metadata of this node's pods, nothing else.
//! It lists them once, and then watches.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use kube::Client;
use kube::api::WatchEvent;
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
const REMEMBERED_JOBS: usize = 256;

pub struct Owners {
    server: ApiServer,
    node: String,
    pods: HashMap<String, Label>,
    /// By path: the owner of each Job that was asked about.
    jobs: HashMap<String, Option<String>>,
    /// Where a watch goes on from. `None` calls for a list.
    version: Option<String>,
    failures: u32,
}

#[derive(Deserialize)]
struct PodList {
    metadata: Metadata,
    items: Option<Vec<Pod>>,
}

#[derive(Clone, Deserialize)]
struct Pod {
    #[serde(default)]
    metadata: Metadata,
}

impl Owners {
    pub fn from_environment() -> Option<Self> {
        Some(Self::new(ApiServer::from_environment()?, cluster::node_to_watch()?))
    }

    fn new(server: ApiServer, node: String) -> Self {
        Owners {
            server,
            node,
            pods: HashMap::new(),
            jobs: HashMap::new(),
            version: None,
            failures: 0,
        }
    }

    /// Makes one request, and returns how long to pause before the next.
    pub fn step(&mut self, learn: &dyn Fn(Labels)) -> Duration {
        let (began, is_watch) = (Instant::now(), self.version.is_some());
        let length = if is_watch { jittered(WATCH_LENGTH) } else { TIMEOUT };
        let server = self.server.clone();
        let outcome = server.call(length + TIMEOUT, async |client| match is_watch {
            true => self.watch(&client, length, learn).await,
            false => self.list(&client).await,
        });
        let outcome = outcome.with_context(|| format!("cannot get pods from {}", server.url));
        // All of them, since a pod that is idle for long falls out of the cache of names.
        learn(self.pods.clone().into_iter().collect());
        let status = outcome.as_ref().err().and_then(|it| match it.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.code),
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

    fn pods_path(&self, query: &[(&str, &str)]) -> Result<String> {
        let selector = format!("spec.nodeName={}", self.node);
        let query = [&[("fieldSelector", selector.as_str())], query].concat();
        Ok(format!("/api/v1/pods?{}", serde_urlencoded::to_string(query)?))
    }

    async fn list(&mut self, client: &Client) -> Result<()> {
        // Version 0 is served from the API server's cache, not from etcd.
        let path = self.pods_path(&[("resourceVersion", "0")])?;
        let list: PodList = client.request(get(&path, "PartialObjectMetadataList")?).await?;
        self.pods.clear();
        for pod in list.items.iter().flatten() {
            self.remember(client, &pod.metadata).await;
        }
        self.version = Some(list.metadata.resource_version);
        Ok(())
    }

    async fn watch(
        &mut self,
        client: &Client,
        length: Duration,
        learn: &dyn Fn(Labels),
    ) -> Result<()> {
        let path = self.pods_path(&[
            ("watch", "1"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &length.as_secs().to_string()),
            ("resourceVersion", self.version.as_deref().unwrap_or_default()),
        ])?;
        let changes = client.request_events::<Pod>(get(&path, "PartialObjectMetadata")?).await?;
        let mut changes = std::pin::pin!(changes);
        while let Some(change) = changes.next().await.transpose()? {
            self.version = match change {
                WatchEvent::Added(Pod { metadata }) | WatchEvent::Modified(Pod { metadata }) => {
                    learn(vec![self.remember(client, &metadata).await]);
                    Some(metadata.resource_version)
                }
                WatchEvent::Deleted(Pod { metadata }) => {
                    self.pods.remove(metadata.uid_on_node());
                    Some(metadata.resource_version)
                }
                WatchEvent::Bookmark(it) => Some(it.metadata.resource_version),
                WatchEvent::Error(status) if status.code != 410 => {
                    return Err(kube::Error::Api(status).into());
                }
                // The version is too old.
                WatchEvent::Error(_) => {
                    self.version = None;
                    break;
                }
            };
        }
        Ok(())
    }

    async fn remember(&mut self, client: &Client, pod: &Metadata) -> (String, Label) {
        let mut owner = pod.owner();
        // One that was made by hand from a CronJob may have any name, so only it can tell.
        if let Some(job) = owner.as_ref().and_then(|it| it.strip_prefix("Job/")) {
            let path = format!("/apis/batch/v1/namespaces/{}/jobs/{job}", pod.namespace);
            if !self.jobs.contains_key(&path) {
                let ask = async {
                    anyhow::Ok(client.request::<Pod>(get(&path, "PartialObjectMetadata")?).await?)
                };
                let above = ask.await.ok().and_then(|it| it.metadata.owner());
                if self.jobs.len() >= REMEMBERED_JOBS {
                    self.jobs.clear();
                }
                self.jobs.insert(path.clone(), above.filter(|it| it.starts_with("CronJob/")));
            }
            owner = self.jobs[&path].clone().or(owner);
        }
        let label = Label { owner, ..Label::pod(&pod.namespace, &pod.name) };
        self.pods.insert(pod.uid_on_node().into(), label.clone());
        (pod.uid_on_node().into(), label)
    }
}

/// Asks for the metadata alone.
fn get(path: &str, kind: &str) -> Result<hyper::Request<Vec<u8>>> {
    let accept = format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json");
    Ok(hyper::Request::get(path).header("Accept", accept).body(Vec::new())?)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    #[test]
    fn pods_are_listed_once_then_watched_and_failures_are_waited_out() {
        let pod = |uid: &str| json!({"metadata": {"uid": uid, "resourceVersion": uid, "ownerReferences": [{"kind": "Job", "name": uid, "controller": true}]}});
        let list = json!({"metadata": {"resourceVersion": "1"}, "items": [pod("1")]}).to_string();
        let failure = |code: u16| json!({"status": "Failure", "code": code}).to_string();
        let script = [
            ("resourceVersion=0", 200, list.clone()),
            ("/jobs/1 ", 403, failure(403)),
            ("resourceVersion=1", 200, json!({"type": "ADDED", "object": pod("2")}).to_string()),
            ("/jobs/2 ", 200, json!({"metadata": {"ownerReferences": [{"kind": "CronJob", "name": "backup", "controller": true}]}}).to_string()),
            ("resourceVersion=2", 500, failure(500)),
            (
                "resourceVersion=2",
                200,
                json!({"type": "ERROR", "object": {"code": 410}}).to_string(),
            ),
            ("resourceVersion=0", 200, list.clone()),
            ("watch=1", 403, failure(403)),
            ("resourceVersion=0", 200, list),
        ];
        let (listener, account) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(account.path().join("token"), "t").unwrap();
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
                let is_narrow = head.contains("spec.nodeName") || expected.contains("jobs");
                assert!(
                    head.contains(expected) && is_narrow && head.contains("Bearer t"),
                    "{head}"
                );
                write!(stream, "HTTP/1.0 {status} X\r\n\r\n{body}").unwrap();
            }
        });
        let (mut owners, learnt) = (Owners::new(server, "n".into()), RefCell::new(HashMap::new()));
        let pauses =
            [0; 7].map(|_| owners.step(&|labels| learnt.borrow_mut().extend(labels)).as_secs());
        stand_in.join().unwrap();
        assert_eq!(
            ["1", "2"].map(|it| learnt.borrow()[it].owner.clone().unwrap()),
            ["Job/1", "CronJob/backup"]
        );
        assert!(matches!(pauses, [0, 1..=2, 2..=4, 4..=8, 0, 30..=60, 0]), "{pauses:?}");
    }
}
