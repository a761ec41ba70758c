//! Finds the nodes' agents, and asks them through port-forwards. The API server's proxy for pods
//! would not pass their token on, and network policies may stand in its way.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use kube::client::UpgradeConnectionError::ProtocolSwitch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, Pod, ROLE_ADVICE};
use super::{Range, SECOND, counted};
use crate::export::Listing;
use crate::export::unseen::{Unseen, WithUnseen};
use crate::finding::MAX_EPISODES;
use crate::profile::{Profile, file};
use crate::secret::{parse_secret, read_secret};
use crate::text::printable;

const PORT: u16 = 7476;
pub const AT_ONCE: usize = 64;
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// The longest window, and some for clocks that differ.
pub const STALE_NS: u64 = 360 * SECOND;
/// In the first line of an answer.
const MAX_REASONS: usize = 3;

pub struct Agent<'a> {
    cluster: &'a Cluster,
    pub node: String,
    pod: Pod,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Secret {
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
}

/// What an answer lacks: for each reason, the nodes.
#[derive(Default, Serialize)]
pub struct Gaps {
    nodes_answered: usize,
    nodes_silent: BTreeMap<String, BTreeSet<String>>,
    nodes_partial: BTreeMap<String, BTreeSet<String>>,
}

pub struct Fleet<'a> {
    agents: Vec<Agent<'a>>,
    /// The nodes that ought to have one.
    expected: Vec<String>,
}

impl<'a> Fleet<'a> {
    /// With `None`, on every node.
    pub async fn find(cluster: &'a Cluster, node: Option<&str>) -> Result<Fleet<'a>> {
        let namespace = &cluster.args.agent_namespace;
        let fields = node.map(|node| format!("spec.nodeName={node}")).unwrap_or_default();
        let query = serde_urlencoded::to_string([
            ("labelSelector", "app.kubernetes.io/name=kprof"),
            ("fieldSelector", &fields),
        ])?;
        let path = format!("/api/v1/namespaces/{namespace}/pods?{query}");
        let expected = async {
            match node {
                Some(node) => vec![node.into()],
                // Without that right, only nodes that have an agent are known.
                None => cluster.linux_nodes().await.unwrap_or_default(),
            }
        };
        let (pods, expected) = tokio::join!(cluster.list(&path), expected);
        let mut pods = pods?;
        let place = node.map(|node| format!(" on {node}")).unwrap_or_default();
        ensure!(
            !pods.is_empty(),
            "namespace {namespace} has no kprof agent{place}; install the chart, or give --agent-namespace"
        );

        let given = cluster.args.token_file.as_deref().map(|path| {
            read_secret(path).with_context(|| format!("cannot use {}", path.display()))
        });
        let (given, mut tokens, mut by_node) =
            (given.transpose()?, BTreeMap::new(), BTreeMap::new());
        // During an update a node may have two, and the later in this order wins.
        pods.sort_by_key(|pod| (pod.is_running(), pod.metadata.created_unix()));
        for pod in pods {
            let Some(node) = pod.spec.node_name.clone() else { continue };
            let volume = pod.spec.volumes.iter().find(|it| it.name == "token" && given.is_none());
            let secret = volume.and_then(|it| Some(it.secret.as_ref()?.secret_name.clone()));
            if let Some(name) = secret.as_ref().filter(|&name| !tokens.contains_key(name)) {
                tokens.insert(name.clone(), read_token(cluster, name).await?);
            }
            let token = secret.map(|name| tokens[&name].clone()).or(given.clone());
            by_node.insert(node.clone(), Agent { cluster, node, pod, token });
        }
        Ok(Fleet { agents: by_node.into_values().collect(), expected })
    }

    pub async fn on(cluster: &'a Cluster, node: &str) -> Result<Agent<'a>> {
        Fleet::find(cluster, Some(node))
            .await?
            .agents
            .pop()
            .with_context(|| format!("{node} has no agent"))
    }

    pub fn agent(&self, node: &str) -> Option<&Agent<'a>> {
        self.agents.iter().find(|it| it.node == node)
    }

    /// Hands over each answer as it comes. Fails only if there is none.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        mut take: impl FnMut(&str, T, &Unseen, &mut Gaps),
    ) -> Result<Gaps> {
        let mut gaps = Gaps::default();
        let answers =
            stream::iter(&self.agents).map(async |agent| (&agent.node, agent.json(path).await));
        let mut answers = std::pin::pin!(answers.buffer_unordered(AT_ONCE));
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(WithUnseen { answer, unseen }) => {
                    gaps.nodes_answered += 1;
                    unseen.in_words().iter().for_each(|reason| gaps.partial(node, reason));
                    take(node, answer, &unseen, &mut gaps);
                }
                Err(error) => {
                    _ = gaps
                        .nodes_silent
                        .entry(format!("{error:#}"))
                        .or_default()
                        .insert(node.clone())
                }
            }
        }
        if let Some((reason, nodes)) = gaps
            .nodes_silent
            .iter()
            .max_by_key(|it| it.1.len())
            .filter(|_| gaps.nodes_answered == 0)
        {
            bail!(
                "no agent answered; on {}: {reason}",
                Vec::from_iter(nodes.iter().take(3).cloned()).join(", ")
            );
        }
        for node in self.expected.iter().filter(|node| self.agent(node).is_none()) {
            gaps.nodes_silent.entry("it has no agent".into()).or_default().insert(node.clone());
        }
        Ok(gaps)
    }
}

async fn read_token(cluster: &Cluster, name: &str) -> Result<String> {
    let secret = cluster
        .get::<Secret>(&format!(
            "/api/v1/namespaces/{}/secrets/{name}",
            cluster.args.agent_namespace
        ))
        .await?;
    let token = secret.and_then(|mut it| it.data.remove("token"));
    parse_secret(&token.with_context(|| format!("there is no Secret {name} with a token; create it, as the agents wait for it too"))?.0)
}

impl Gaps {
    pub fn answered(&self) -> usize {
        self.nodes_answered
    }

    pub fn partial(&mut self, node: &str, reason: &str) {
        self.nodes_partial.entry(reason.into()).or_default().insert(node.into());
    }

    pub fn check(&mut self, node: &str, listing: &Listing, unseen: &Unseen, range: Range) {
        if listing
            .newest_unix_ns
            .is_none_or(|newest| newest.saturating_add(STALE_NS) < range.to_unix_ns)
        {
            self.partial(node, "its history ends before the range does");
        } else if listing.oldest_unix_ns > Some(range.from_unix_ns) {
            self.partial(node, "its history starts after the range does");
        }
        if !listing.complete && (unseen.gaps.is_empty() || listing.episodes.len() >= MAX_EPISODES) {
            self.partial(node, "it lists only some of its episodes");
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes_silent.is_empty() && self.nodes_partial.is_empty()
    }

    /// Where the answer lacks anything, the line that goes before it.
    pub fn write_warning(&self, out: &mut dyn Write) -> Result<()> {
        let all = || self.nodes_silent.iter().chain(&self.nodes_partial);
        let clause = |(reason, nodes): (&String, &BTreeSet<String>)| match nodes.first() {
            Some(only) if nodes.len() == 1 => format!("on {only}, {reason}"),
            _ => format!("on {}, {reason}", counted(nodes.len(), "node")),
        };
        let mut clauses = Vec::from_iter(all().take(MAX_REASONS).map(clause));
        clauses.extend(all().nth(MAX_REASONS).map(|_| "more is listed below".into()));
        if !clauses.is_empty() {
            writeln!(out, "Not all could be seen: {}.", printable(&clauses.join("; ")))?;
        }
        Ok(())
    }

    /// Such as `2 episodes`. A count is only of what was seen.
    pub fn episodes(&self, number: usize) -> String {
        match number {
            _ if self.is_empty() => counted(number, "episode"),
            0 => "no episode in what was seen".into(),
            _ => format!("{} in what was seen", counted(number, "episode")),
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let silent = self
            .nodes_silent
            .iter()
            .map(|(reason, nodes)| ("No answer from", reason.as_str(), nodes));
        let partial = self
            .nodes_partial
            .iter()
            .map(|(reason, nodes)| ("Only a part from", reason.as_str(), nodes));
        for (what, reason, nodes) in silent.chain(partial) {
            writeln!(
                out,
                "{}",
                printable(&format!(
                    "{what} {}: {reason}",
                    Vec::from_iter(nodes.iter().cloned()).join(", ")
                ))
            )?;
        }
        Ok(())
    }
}

impl Agent<'_> {
    pub async fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_slice(&successful(self.get(path).await?)?)
            .context("its answer cannot be read; use the plugin of the agent's version")
    }

    /// `None` where the pod did nothing in the range, or nothing was recorded.
    pub async fn profile(&self, range: Range, pod_uid: &str) -> Result<Option<Profile>> {
        let query = serde_urlencoded::to_string([("format", "kprof"), ("cgroup", pod_uid)])?;
        let read = async {
            let answer = self.get(&format!("/api/v1/profile?{query}&{}", range.query())).await?;
            (answer.status() != 404).then(|| file::decode(&successful(answer)?)).transpose()
        };
        read.await.with_context(|| format!("the agent on {}", self.node))
    }

    pub async fn get(&self, path: &str) -> Result<Response<Bytes>> {
        ensure!(self.pod.is_running(), "its agent's pod is {}", self.pod.status.phase);
        self.cluster.in_time(self.exchange(path)).await
    }

    async fn exchange(&self, path: &str) -> Result<Response<Bytes>> {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.cluster.client.clone(),
            &self.cluster.args.agent_namespace,
        );
        let mut tunnel =
            Tunnel(pods.portforward(&self.pod.metadata.name, &[PORT]).await.map_err(|error| {
                match error {
                    kube::Error::UpgradeConnection(ProtocolSwitch(status)) if status == 403 => {
                        anyhow!("you may not port-forward to its agent; {ROLE_ADVICE}")
                    }
                    kube::Error::UpgradeConnection(ProtocolSwitch(status)) => {
                        anyhow!("the API server cannot reach its agent ({status})")
                    }
                    other => self.cluster.explain(other),
                }
            })?);
        let stream = tunnel.0.take_stream(PORT).context("the port-forward has no stream")?;
        // A refusal that nobody is left to hear would end the tunnel before its stream.
        let _refusal = tunnel.0.take_error(PORT);
        let mut request = hyper::Request::get(path).header(header::HOST, "localhost");
        if let Some(token) = &self.token {
            request = request.header(
                header::AUTHORIZATION,
                format!("Bearer {}", token.trim_start_matches("Bearer ")),
            );
        }
        let request = request.body(Empty::<Bytes>::new())?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, body) = sender
            .send_request(request)
            .await
            .map_err(|_| anyhow!("its agent is not listening"))?
            .into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!("its answer broke off ({error})"))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// A port-forward that ends with its request.
struct Tunnel(kube::api::Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

fn successful(answer: Response<Bytes>) -> Result<Bytes> {
    if answer.status().is_success() {
        return Ok(answer.into_body());
    }
    let body: serde_json::Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    match body["error"].as_str() {
        _ if answer.status() == 401 => bail!(
            "its agent wants another token; give --token-file, or restart it if its Secret has changed"
        ),
        Some(said) => bail!("its agent says: {said}"),
        None => bail!("its agent answers {}", answer.status()),
    }
}
