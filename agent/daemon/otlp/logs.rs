//! An episode's start or end as a log record of each party.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber};

use super::{attributes, resource, scope, text};
use crate::daemon::notice::{self, News, Notice};
use crate::profile::{Finding, Role, Severity};

pub fn request(news: &[News], host: &str) -> ExportLogsServiceRequest {
    let mut resource_logs = Vec::new();
    for News { is_new, is_over, finding, notices } in news {
        let edges = [is_new.then_some(false), is_over.then_some(true)];
        resource_logs.extend(notices.iter().map(|notice| ResourceLogs {
            resource: resource(&notice.to, host),
            scope_logs: vec![ScopeLogs {
                scope: scope(),
                log_records:
                    edges.iter().flatten().map(|&is_end| record(finding, notice, is_end)).collect(),
                ..ScopeLogs::default()
            }],
            ..ResourceLogs::default()
        }));
    }
    ExportLogsServiceRequest { resource_logs }
}

fn record(finding: &Finding, notice: &Notice, is_end: bool) -> LogRecord {
    let about = &finding.particulars;
    let number =
        |it: u64| AnyValue { value: Some(Value::IntValue(it.try_into().unwrap_or(i64::MAX))) };
    let role = match notice.role {
        Some(Role::Victim) => "victim",
        Some(Role::Culprit) => "culprit",
        None => "host",
    };
    let texts = [
        ("kprof.finding", Some(finding.id.to_string())),
        ("kprof.role", Some(role.into())),
        ("kprof.resource", finding.resource.map(|it| it.name().into())),
        ("kprof.table", about.table.map(|it| it.name().into())),
        ("kprof.basis", Some(finding.basis.name().into())),
        ("kprof.culprit", finding.culprit.clone()),
        ("kprof.culprit.name", notice.culprit.as_deref().map(notice::name)),
        ("kprof.culprit.code", notice.culprit_code.clone()),
        ("kprof.victim.code", notice.victim_code.clone()),
        ("kprof.object", notice.object.clone()),
        ("kprof.fix", notice.fix.clone()),
    ];
    // Only an end has the figures, so that a sum over all records counts each once.
    let numbers = [
        ("kprof.lost_ns", notice.lost_ns.filter(|_| is_end)),
        ("kprof.denied", notice.denied.filter(|_| is_end)),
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
        body: text(&notice.message),
        attributes: attributes(
            texts.into_iter().chain(numbers.map(|(key, it)| (key, it.map(number)))),
        ),
        ..LogRecord::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::notice::tests::{LOST_NS, two_victims};

    #[test]
    fn a_containers_logs_and_profiles_have_one_resource() {
        let (mut update, mut profile) = two_victims();
        update.finding.particulars.pods.clear();
        let it = profile.workloads[0].identity_mut();
        (it.namespace, it.pod, it.name) = (None, None, "named-by-docker".into());
        let logs = request(&notice::news(&[update], &profile), &profile.host.name);
        let own = &logs.resource_logs[0].resource;
        let mut profiles =
            super::super::profiles::requests(&profile).flat_map(|it| it.resource_profiles);
        assert!(
            format!("{own:?}").contains("named-by-docker")
                && profiles.any(|it| it.resource == *own)
        );
    }

    #[test]
    fn the_records_add_up_to_the_loss_of_the_episode() {
        let (update, profile) = two_victims();
        let request = request(&notice::news(&[update], &profile), "node");
        let records = request.resource_logs.iter().flat_map(|it| &it.scope_logs[0].log_records);
        let figures = records.flat_map(|it| &it.attributes).filter(|it| it.key == "kprof.lost_ns");
        let figures = figures.map(|it| match it.value.as_ref().unwrap().value {
            Some(Value::IntValue(ns)) => ns as u64,
            _ => panic!("{it:?}"),
        });
        assert_eq!(figures.sum::<u64>(), LOST_NS);
    }
}
