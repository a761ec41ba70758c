//! Sends stacks as profiles, and episodes as logs, over OTLP/HTTP.

mod logs;
mod profiles;

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::Sink;
use super::endpoint::Endpoint;
use super::notice::News;
use super::outbox::{Answer, Destination, Fate, Outbox, Parcel, complaint};
use crate::profile::{Identity, Profile};
use crate::server::api::Api;
use crate::text::printable;

/// Each signal has its own queue, as a collector may take only one of them.
pub struct Otlp {
    profiles: Option<Outbox>,
    logs: Option<Outbox>,
    host: String,
}

struct Collector {
    endpoint: Endpoint,
    is_for_logs: bool,
}

/// `google.rpc.Status`, in which a collector says why it refuses.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Otlp {
    /// Each endpoint has its signal's whole address.
    pub fn start(
        logs: Option<Endpoint>,
        profiles: Option<Endpoint>,
        api: &Arc<Api>,
    ) -> Result<Self> {
        let start = |endpoint: Option<Endpoint>, is_for_logs| {
            endpoint
                .map(|endpoint| Outbox::start(Collector { endpoint, is_for_logs }, api))
                .transpose()
        };
        Ok(Otlp {
            profiles: start(profiles, false)?,
            logs: start(logs, true)?,
            host: String::new(),
        })
    }
}

impl Sink for Otlp {
    fn window(&mut self, window: &Profile) -> Result<()> {
        self.host.clone_from(&window.host.name);
        let Some(outbox) = &self.profiles else { return Ok(()) };
        profiles::requests(window).try_for_each(|it| post(outbox, &it))
    }

    fn wants_news(&self) -> bool {
        self.logs.is_some()
    }

    fn news(&mut self, news: &[News]) -> Result<()> {
        self.logs.iter().try_for_each(|it| post(it, &logs::request(news, &self.host)))
    }

    fn outboxes(&self) -> Vec<&Outbox> {
        self.logs.iter().chain(&self.profiles).collect()
    }
}

fn post(outbox: &Outbox, request: &impl Message) -> Result<()> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&request.encode_to_vec())?;
    outbox.post(Parcel { path: String::new(), body: packed.finish()? });
    Ok(())
}

impl Destination for Collector {
    fn counted_as(&self) -> &'static str {
        if self.is_for_logs { "otlp_logs" } else { "otlp_profiles" }
    }

    fn action(&self) -> &'static str {
        if self.is_for_logs { "send logs over OTLP" } else { "send profiles over OTLP" }
    }

    fn advice(&self) -> &'static str {
        "check that --otlp is the collector's HTTP port, usually 4318, and that it has a pipeline for them, or leave them out with --otlp-signals"
    }

    fn send(&self, parcel: &Parcel) -> Result<Answer> {
        self.endpoint.post(
            parcel,
            &[("Content-Type", "application/x-protobuf"), ("Content-Encoding", "gzip")],
        )
    }

    fn fate(&self, status: u16, body: &[u8]) -> Fate {
        let why = || complaint(status, &Status::decode(body).unwrap_or_default().message);
        // Both signals' answers have the same fields.
        let partial =
            ExportLogsServiceResponse::decode(body).ok().and_then(|it| it.partial_success);
        match (status, partial.filter(|it| it.rejected_log_records > 0)) {
            (200..300, None) => Fate::Accepted,
            (200..300, Some(it)) => Fate::Refused(complaint(
                status,
                &format!("but rejects {}: {}", it.rejected_log_records, it.error_message),
            )),
            (401 | 403 | 429 | 502..=504, _) => Fate::Away(why()),
            _ => Fate::Refused(why()),
        }
    }
}

fn text(text: &str) -> Option<AnyValue> {
    Some(AnyValue { value: Some(Value::StringValue(printable(text).into())) })
}

/// Those that have a value.
fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Option<AnyValue>)>) -> Vec<KeyValue> {
    let known = pairs.into_iter().filter(|(_, value)| value.is_some());
    known.map(|(key, value)| KeyValue { key: key.into(), value, ..KeyValue::default() }).collect()
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "kprof".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    })
}

/// By OpenTelemetry's semantic conventions.
fn resource(it: &Identity, host: &str) -> Option<Resource> {
    let owner = it.owner.as_ref().and_then(|owner| owner.split_once('/'));
    let owner_key =
        owner.map(|(kind, _)| format!("k8s.{}.name", kind.to_lowercase())).unwrap_or_default();
    let service = owner.map(|(_, name)| name).or(it.pod.as_deref()).unwrap_or(&it.name);
    let pairs = [
        ("service.name", Some(service)),
        ("host.name", Some(host)),
        ("process.linux.cgroup", Some(&it.cgroup)),
        ("container.id", it.container_id.as_deref()),
        ("k8s.node.name", it.pod_uid.as_ref().map(|_| host)),
        ("k8s.namespace.name", it.namespace.as_deref()),
        ("k8s.pod.name", it.pod.as_deref()),
        ("k8s.pod.uid", it.pod_uid.as_deref()),
        (
            if it.pod.is_some() { "k8s.container.name" } else { "container.name" },
            it.container.as_deref(),
        ),
        (&owner_key, owner.map(|(_, name)| name)),
    ];
    Some(Resource {
        attributes: attributes(pairs.map(|(key, value)| (key, value.and_then(text)))),
        ..Resource::default()
    })
}
