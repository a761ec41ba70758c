//! The Kubernetes API server, as the agent's pod reaches it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::json;

use crate::environment::setting;

#[derive(Clone)]
pub struct ApiServer {
    pub url: String,
    /// The directory with `ca.crt` and `token`.
    pub service_account: PathBuf,
}

/// The node whose pods' owners are to be looked up.
pub fn node_to_watch() -> Option<String> {
    setting("KPROF_KUBE_NODE")
}

/// In a pod, the kernel gives the pod's name instead.
pub fn host_name() -> Option<String> {
    setting("KPROF_HOST_NAME").or_else(node_to_watch)
}

impl ApiServer {
    pub fn from_environment() -> Option<Self> {
        let url = setting("KPROF_KUBE_API").or_else(|| {
            let host = setting("KUBERNETES_SERVICE_HOST")?;
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            Some(format!("https://{host}:{}", setting("KUBERNETES_SERVICE_PORT")?))
        })?;
        let service_account = "/var/run/secrets/kubernetes.io/serviceaccount".into();
        Some(ApiServer { url: url.trim_end_matches('/').into(), service_account })
    }

    /// Blocks for `timeout` at most. The client is made anew, as the kubelet rotates its token and its
    /// authority, and takes no memory in between.
    pub fn call<T>(
        &self,
        timeout: Duration,
        work: impl AsyncFnOnce(Client) -> Result<T>,
    ) -> Result<T> {
        let authority = self.url.starts_with("https:").then(|| self.service_account.join("ca.crt"));
        let path = self.service_account.join("token");
        let token = std::fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let settings: Kubeconfig = serde_json::from_value(json!({
            "current-context": "pod",
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
            "clusters": [{"name": "pod", "cluster": {"server": self.url, "certificate-authority": authority}}],
            "users": [{"name": "pod", "user": {"token": token.trim()}}],
        }))?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut config = Config::from_custom_kubeconfig(settings, &Default::default()).await?;
            // Its callers pause and count failures themselves.
            (config.proxy_url, config.default_retry) = (None, false);
            let work = work(Client::try_from(config)?);
            tokio::time::timeout(timeout, work).await.context("it does not answer")?
        })
    }
}
