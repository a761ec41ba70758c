//! The options with which the agent sends to other systems.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use axum::http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::{UsageError, note};
use crate::cluster::ApiServer;
use crate::daemon::{Endpoint, Events, Otlp, Pyroscope, Sink};
use crate::environment::setting;
use crate::server::api::Api;

const LOGS_PATH: &str = "/v1/logs";
const PROFILES_PATH: &str = "/v1development/profiles";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Signal {
    Logs,
    Profiles,
}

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
    /// Also send stacks as profiles, and episodes as logs, to this OTLP/HTTP endpoint [default: by the OTEL_EXPORTER_OTLP_* variables]
    #[arg(long, env = "KPROF_OTLP", value_name = "URL", hide_env_values = true)]
    otlp: Option<String>,
    /// A file with the value of the Authorization header for OTLP
    #[arg(long, env = "KPROF_OTLP_AUTH_FILE", value_name = "FILE")]
    otlp_auth_file: Option<PathBuf>,
    /// What to send over OTLP
    #[arg(long, env = "KPROF_OTLP_SIGNALS", value_name = "LIST", default_value = "logs,profiles")]
    #[arg(value_delimiter = ',', value_parser = |it: &str| <Signal as clap::ValueEnum>::from_str(it.trim(), true).map_err(|_| "give logs, profiles or both"))]
    otlp_signals: Vec<Signal>,
    /// Post a Kubernetes Event on the victim and the culprit when an episode starts
    #[arg(long, env = "KPROF_KUBE_EVENTS")]
    kube_events: bool,
}

pub struct Destinations {
    pyroscope: Option<Endpoint>,
    logs: Option<Endpoint>,
    profiles: Option<Endpoint>,
    events: Option<ApiServer>,
}

impl SinkArgs {
    pub fn check(&self) -> Result<Destinations> {
        let outside = || UsageError("--kube-events works only in a pod; leave it out here".into());
        let (logs, profiles) = (self.otlp(Signal::Logs)?, self.otlp(Signal::Profiles)?);
        if self.otlp_auth_file.is_some() && logs.is_none() && profiles.is_none() {
            bail!(UsageError("--otlp-auth-file needs a collector; give --otlp too".into()));
        }
        Ok(Destinations {
            pyroscope: self.pyroscope_url.as_deref().map(|it| self.pyroscope(it)).transpose()?,
            logs,
            profiles,
            events: self
                .kube_events
                .then(|| ApiServer::from_environment().ok_or_else(outside))
                .transpose()?,
        })
    }

    fn pyroscope(&self, url: &str) -> Result<Endpoint> {
        let url = checked(url, "--pyroscope-url must look like http://pyroscope:4040")?;
        let mut endpoint =
            Endpoint::new(base(url, &["/ingest"]).into(), self.pyroscope_auth_file.clone())?;
        endpoint.headers.extend(
            self.pyroscope_tenant.iter().map(|it| ("X-Scope-OrgID".into(), it.trim().into())),
        );
        Ok(endpoint)
    }

    /// By the flag, or else by OpenTelemetry's own variables.
    fn otlp(&self, signal: Signal) -> Result<Option<Endpoint>> {
        let (name, path) = match signal {
            Signal::Logs => ("LOGS", LOGS_PATH),
            Signal::Profiles => ("PROFILES", PROFILES_PATH),
        };
        let own = |what| setting(&format!("OTEL_EXPORTER_OTLP_{name}_{what}"));
        let either = |what| own(what).or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{what}")));
        let is =
            |value: Option<String>, word| value.is_some_and(|it| it.eq_ignore_ascii_case(word));
        let is_off = is(setting(&format!("OTEL_{name}_EXPORTER")), "none")
            || is(setting("OTEL_SDK_DISABLED"), "true");
        let routed = |url| format!("{}{path}", base(url, &[LOGS_PATH, PROFILES_PATH]));
        let url = match (&self.otlp, either("ENDPOINT")) {
            _ if !self.otlp_signals.contains(&signal) => return Ok(None),
            (Some(url), _) => routed(checked(url, "--otlp must look like http://collector:4318")?),
            (None, Some(_)) if !is_off && is(either("PROTOCOL"), "grpc") => {
                note(&format!(
                    "OTEL_EXPORTER_OTLP_PROTOCOL is grpc, so no {} are sent; give --otlp the collector's HTTP port",
                    name.to_lowercase()
                ));
                return Ok(None);
            }
            (None, Some(url)) if !is_off => {
                let url = checked(
                    &url,
                    "OTEL_EXPORTER_OTLP_ENDPOINT and its like must look like http://collector:4318",
                )?;
                if own("ENDPOINT").is_some() {
                    url.into()
                } else {
                    format!("{}{path}", base(url, &[]))
                }
            }
            (None, _) => return Ok(None),
        };
        let mut endpoint = Endpoint::new(url, self.otlp_auth_file.clone())?;
        let complaint =
            "OTEL_EXPORTER_OTLP_HEADERS and its like must look like api-key=secret,tenant=shop";
        endpoint.headers =
            headers(&either("HEADERS").unwrap_or_default()).ok_or(UsageError(complaint.into()))?;
        Ok(Some(endpoint))
    }
}

impl Destinations {
    pub fn start(self, api: &Arc<Api>) -> Result<Vec<Box<dyn Sink>>> {
        let mut sinks: Vec<Box<dyn Sink>> =
            vec![Box::new(Otlp::start(self.logs, self.profiles, api)?)];
        if let Some(endpoint) = self.pyroscope {
            sinks.push(Box::new(Pyroscope::start(endpoint, api)?));
        }
        if let Some(server) = self.events {
            sinks.push(Box::new(Events::start(server, api)?));
        }
        Ok(sinks)
    }
}

/// Not a clap parser, whose message would repeat a password in the URL.
fn checked<'a>(url: &'a str, complaint: &str) -> Result<&'a str> {
    let is_web =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    if !url.trim().parse().is_ok_and(is_web) {
        bail!(UsageError(complaint.into()));
    }
    Ok(url.trim())
}

/// `routes` are what people may have typed after the base address.
fn base<'a>(url: &'a str, routes: &[&str]) -> &'a str {
    let url = url.trim_end_matches('/');
    routes.iter().find_map(|route| url.strip_suffix(route)).unwrap_or(url)
}

fn headers(list: &str) -> Option<Vec<(String, String)>> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8().ok()?;
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::from_str(&value).ok())?;
        Some((name.trim().into(), value.into()))
    };
    list.split(',').filter(|it| !it.trim().is_empty()).map(header).collect()
}
