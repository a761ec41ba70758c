//! An episode's start or end as a log record of each victim.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};

use super::{attributes, resource, scope, text};
use crate::finding::Update;
use crate::profile::{Finding, Identity, InPod, Process, Role, Severity};

/// The worst hit stand for a crowd.
const MAX_VICTIMS: usize = 10;

pub fn request(news: &[Update], host: &str) -> ExportLogsServiceRequest {
    let mut resource_logs = Vec::new();
    for update in news {
        let Some(finding) = update.findings.first() else { continue };
        let edges = [update.is_new.then_some(false), update.is_over.then_some(true)];
        let records: Vec<LogRecord> =
            edges.into_iter().flatten().map(|is_end| record(finding, is_end)).collect();
        // Harm to the whole host is told of its culprit, or else of the root cgroup.
        let whole_host = [finding.culprit.clone().unwrap_or("/".into())];
        let subjects = if finding.victims.is_empty() { &whole_host[..] } else { &finding.victims };
        resource_logs.extend(subjects.iter().take(MAX_VICTIMS).map(|cgroup| ResourceLogs {
            resource: resource(&identity(finding, cgroup), host),
            scope_logs: vec![ScopeLogs {
                scope: scope(),
                log_records: records.clone(),
                ..ScopeLogs::default()
            }],
            ..ResourceLogs::default()
        }));
    }
    ExportLogsServiceRequest { resource_logs }
}

fn identity(finding: &Finding, cgroup: &str) -> Identity {
    let by_path = crate::workload::identify(cgroup);
    match finding.particulars.pods.iter().find(|it| it.cgroup == cgroup).cloned() {
        Some(InPod { namespace, pod, container, owner, .. }) => Identity {
            name: format!("{namespace}/{pod}"),
            namespace: Some(namespace),
            pod: Some(pod),
            container,
            owner,
            ..by_path
        },
        None => by_path,
    }
}

fn record(finding: &Finding, is_end: bool) -> LogRecord {
    let about = &finding.particulars;
    let number =
        |it: u64| AnyValue { value: Some(Value::IntValue(it.try_into().unwrap_or(i64::MAX))) };
    let code = |role| finding.processes(role).next().and_then(Process::place);
    let texts = [
        ("kprof.finding", Some(finding.id.to_string())),
        ("kprof.resource", finding.resource.map(|it| it.name().into())),
        ("kprof.table", about.table.map(|it| it.name().into())),
        ("kprof.basis", Some(finding.basis.name().into())),
        ("kprof.culprit", finding.culprit.clone()),
        ("kprof.culprit.name", finding.culprit.as_ref().map(|it| identity(finding, it).name)),
        ("kprof.culprit.code", code(Role::Culprit)),
        ("kprof.victim.code", code(Role::Victim)),
        ("kprof.object", about.object.clone()),
        ("kprof.fix", Some(finding.fix.clone())),
    ];
    let numbers = [
        ("kprof.lost_ns", finding.lost_ns),
        ("kprof.denied", about.denied),
        ("kprof.start_unix_ns", Some(about.start_unix_ns)),
    ];
    let texts = texts.map(|(key, it)| (key, it.as_deref().and_then(text)));
    let severity = match finding.severity {
        Severity::Info => SeverityNumber::Info,
        Severity::Warning => SeverityNumber::Warn,
        Severity::Critical => SeverityNumber::Error,
    };
    LogRecord {
        time_unix_nano: if is_end { about.end_unix_ns } else { about.start_unix_ns },
        observed_time_unix_nano: crate::time::now_unix_ns(),
        severity_number: severity.into(),
        severity_text: finding.severity.name().into(),
        event_name: if is_end { "kprof.episode.end" } else { "kprof.episode.start" }.into(),
        body: text(&finding.summary),
        attributes: attributes(
            texts.into_iter().chain(numbers.map(|(key, it)| (key, it.map(number)))),
        ),
        ..LogRecord::default()
    }
}
