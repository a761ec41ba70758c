//! The Kubernetes API server, as the agent's pod reaches it.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

pub struct ApiServer {
    pub url: String,
    /// The directory with `ca.crt` and `token`.
    pub service_account: PathBuf,
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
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

    /// A client, and the value of its `Authorization` header. The kubelet rotates both.
    pub fn connect(&self, timeout: Duration) -> Result<(ureq::Agent, String)> {
        let read = |name: &str| {
            let path = self.service_account.join(name);
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok((
            crate::http::private_client(timeout, read("ca.crt")?.as_bytes())?,
            format!("Bearer {}", read("token")?.trim()),
        ))
    }
}
