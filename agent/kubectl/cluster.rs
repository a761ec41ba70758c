//! The API server that the user's kubeconfig names.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::pod::Metadata;
use crate::time::parse_duration;

pub const ROLE_ADVICE: &str = "ask for the kprof-user roles";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Args {
    /// The pod's namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The namespace in which the agents run
    #[arg(
        long,
        global = true,
        env = "KPROF_AGENT_NAMESPACE",
        value_name = "NAMESPACE",
        default_value = "kprof"
    )]
    #[arg(value_parser = name)]
    pub agent_namespace: String,
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    context: Option<String>,
    /// A file with the agents' token [default: read from their Secret]
    #[arg(long, global = true, env = "KPROF_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// How long to wait for each answer
    #[arg(long, global = true, value_name = "TIME", default_value = "20s", value_parser = parse_duration)]
    request_timeout: Duration,
}

pub struct Cluster {
    pub client: Client,
    pub args: Args,
    address: String,
}

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Deserialize)]
pub struct Volume {
    pub name: String,
    pub secret: Option<SecretVolume>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecretVolume {
    pub secret_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
}

impl Pod {
    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }
}

impl Cluster {
    pub async fn connect(args: Args) -> Result<Cluster> {
        let options =
            KubeConfigOptions { context: args.context.clone(), ..KubeConfigOptions::default() };
        let config = async {
            anyhow::Ok(match (&args.kubeconfig, &args.context) {
                (Some(path), _) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
                }
                // Only then, since that would fall back to another cluster.
                (None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                    Config::infer().await?
                }
                (None, _) => Config::from_kubeconfig(&options).await?,
            })
        };
        // These errors repeat their causes in their own words.
        let unusable = |error: &dyn std::fmt::Display| {
            anyhow!("cannot use the kubeconfig ({error}); give --kubeconfig or --context")
        };
        let mut config = config.await.map_err(|error| unusable(&error))?;
        // Where the kubeconfig names no proxy, the library takes this one whatever the exceptions are.
        if config.proxy_url == crate::proxy::variable("HTTPS_PROXY").and_then(|it| it.parse().ok())
        {
            config.proxy_url =
                crate::proxy::for_url(&config.cluster_url).and_then(|it| it.parse().ok());
        }
        let address = config.cluster_url.authority().map_or("", |it| it.as_str()).into();
        Ok(Cluster {
            client: Client::try_from(config).map_err(|error| unusable(&error))?,
            args,
            address,
        })
    }

    pub fn namespace(&self) -> &str {
        self.args.namespace.as_deref().unwrap_or(self.client.default_namespace())
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.args.request_timeout;
        let late = |_| {
            anyhow!(
                "no answer in {}; --request-timeout waits longer",
                humantime::format_duration(limit)
            )
        };
        tokio::time::timeout(limit, work).await.map_err(late)?
    }

    /// `None` where there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        self.get_as(path, "application/json").await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Pod>> {
        Ok(self.get::<List<Pod>>(path).await?.and_then(|it| it.items).unwrap_or_default())
    }

    pub async fn linux_nodes(&self) -> Result<Vec<String>> {
        let path = "/api/v1/nodes?labelSelector=kubernetes.io/os%3Dlinux&resourceVersion=0";
        let list = self
            .get_as::<List<Pod>>(
                path,
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            )
            .await?;
        Ok(list.and_then(|it| it.items).into_iter().flatten().map(|it| it.metadata.name).collect())
    }

    async fn get_as<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<Option<T>> {
        let request = hyper::Request::get(path).header("Accept", accept).body(Vec::new())?;
        let answer = self.in_time(async { Ok(self.client.request::<T>(request).await) }).await;
        match answer.with_context(|| format!("cannot reach the cluster at {}", self.address))? {
            Ok(found) => Ok(Some(found)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    pub fn explain(&self, error: kube::Error) -> anyhow::Error {
        match error {
            kube::Error::Api(status) if status.code == 403 => {
                anyhow!("{}; {ROLE_ADVICE}", status.message)
            }
            kube::Error::Api(status) if status.code == 401 => {
                anyhow!("the cluster does not accept your credentials; log in to it again")
            }
            kube::Error::Api(status) => anyhow!("the API server says: {}", status.message),
            other => anyhow!(
                "cannot reach the cluster at {} ({}); check that kubectl can",
                self.address,
                anyhow!(other).root_cause()
            ),
        }
    }
}

/// A name that Kubernetes could have given, and so one that is safe in a URL.
pub fn name(typed: &str) -> Result<String, String> {
    const MAX_NAME_BYTES: usize = 253;
    let name = typed.trim().to_lowercase();
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() <= MAX_NAME_BYTES
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    is_name.then_some(name).ok_or(
        "a name has only letters, digits, dashes and dots, as in shop/web-0 or deploy/web".into(),
    )
}
