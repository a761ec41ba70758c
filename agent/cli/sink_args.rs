//! The options with which the agent sends to other systems.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use axum::http::Uri;

use super::UsageError;
use crate::cluster::ApiServer;
use crate::daemon::{Endpoint, Events, Otlp, Pyroscope, Sink};
use crate::secret::read_secret;
use crate::server::api::Api;

#[derive(clap::Args)]
#[command(next_help_heading = "Other systems")]
pub struct SinkArgs {
    /// Also push each window's stacks to this Pyroscope server
    #[arg(long, env = "KPROF_PYROSCOPE_URL", value_name = "URL", hide_env_values = true)]
    pyroscope_url: Option<String>,
    /// A file with the value of the Authorization header for Pyroscope
    #[arg(
        long,
        env = "KPROF_PYROSCOPE_AUTH_FILE",
        value_name = "FILE",
        requires = "pyroscope_url"
    )]
    pyroscope_auth_file: Option<PathBuf>,
    /// The tenant of a multi-tenant Pyroscope
    #[arg(long, env = "KPROF_PYROSCOPE_TENANT", value_name = "ID", requires = "pyroscope_url")]
    pyroscope_tenant: Option<String>,
    /// Also send stacks as profiles, and episodes as logs, to this OTLP/HTTP endpoint
    #[arg(long, env = "KPROF_OTLP", value_name = "URL", hide_env_values = true)]
    otlp: Option<String>,
    /// A file with the value of the Authorization header for OTLP
    #[arg(long, env = "KPROF_OTLP_AUTH_FILE", value_name = "FILE", requires = "otlp")]
    otlp_auth_file: Option<PathBuf>,
    /// Post a Kubernetes Event on the victim and the culprit when an episode starts
    #[arg(long, env = "KPROF_KUBE_EVENTS")]
    kube_events: bool,
}

pub struct Destinations {
    pyroscope: Option<(Endpoint, Option<String>)>,
    otlp: Option<Endpoint>,
    events: Option<ApiServer>,
}

impl SinkArgs {
    pub fn check(&self) -> Result<Destinations> {
        let pyroscope = endpoint(
            &self.pyroscope_url,
            &self.pyroscope_auth_file,
            "--pyroscope-url must look like http://pyroscope:4040",
        )?;
        let tenant = self.pyroscope_tenant.as_deref().map(|tenant| tenant.trim().to_owned());
        let outside = || UsageError("--kube-events works only in a pod; leave it out here".into());
        Ok(Destinations {
            pyroscope: pyroscope.map(|it| (it, tenant)),
            otlp: endpoint(
                &self.otlp,
                &self.otlp_auth_file,
                "--otlp must look like http://collector:4318",
            )?,
            events: self
                .kube_events
                .then(|| ApiServer::from_environment().ok_or_else(outside))
                .transpose()?,
        })
    }
}

impl Destinations {
    pub fn start(self, api: &Arc<Api>) -> Result<Vec<Box<dyn Sink>>> {
        let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
        if let Some((endpoint, tenant)) = self.pyroscope {
            sinks.push(Box::new(Pyroscope::start(endpoint, tenant, api)?));
        }
        if let Some(endpoint) = self.otlp {
            sinks.push(Box::new(Otlp::start(endpoint, api)?));
        }
        if let Some(server) = self.events {
            sinks.push(Box::new(Events::start(server, api)?));
        }
        Ok(sinks)
    }
}

/// Not a clap parser, whose message would repeat a password in the URL.
fn endpoint(
    url: &Option<String>,
    auth_file: &Option<PathBuf>,
    complaint: &str,
) -> Result<Option<Endpoint>> {
    let Some(url) = url.as_deref().map(str::trim) else { return Ok(None) };
    let is_web =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    if !url.parse().is_ok_and(is_web) {
        bail!(UsageError(complaint.into()));
    }
    crate::http::check_authorities(url)?;
    let authorization = auth_file
        .as_deref()
        .map(|path| read_secret(path).with_context(|| format!("cannot use {}", path.display())));
    Ok(Some(Endpoint { url: url.to_owned(), authorization: authorization.transpose()? }))
}
