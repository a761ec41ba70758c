//! Tells of an episode's start in Kubernetes Events, on the pods of both sides.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde_json::json;

use super::Sink;
use super::notice::News;
use super::outbox::{self, Answer, Destination, Fate, Outbox, Parcel, complaint};
use crate::cluster::{self, ApiServer};
use crate::profile::{InPod, Role};
use crate::server::api::Api;
use crate::text::printable;

/// In this time a pod gets one Event for each kind of finding, and a node's pods so many in all.
const PERIOD: Duration = Duration::from_secs(300);
const MAX_IN_PERIOD: usize = 25;
const MAX_MESSAGE_CHARS: usize = 1000;

pub struct Events {
    outbox: Outbox,
    ration: Ration,
}

#[derive(Default)]
struct Ration(VecDeque<(Instant, String)>);

impl Ration {
    fn grants(&mut self, topic: String, now: Instant) -> bool {
        self.0.retain(|(then, _)| now.duration_since(*then) < PERIOD);
        let is_granted =
            self.0.len() < MAX_IN_PERIOD && self.0.iter().all(|(_, told)| *told != topic);
        self.0.extend(is_granted.then_some((now, topic)));
        is_granted
    }
}

impl Events {
    pub fn start(server: ApiServer, api: &Arc<Api>) -> Result<Self> {
        Ok(Events { outbox: Outbox::start(server, api)?, ration: Ration::default() })
    }
}

impl Sink for Events {
    fn wants_news(&self) -> bool {
        true
    }

    fn news(&mut self, news: &[News]) -> Result<()> {
        // A pod with several containers, or several locks, is told once.
        let mut topics = BTreeSet::new();
        for News { finding, notices, .. } in news.iter().filter(|it| it.is_new) {
            let mut pods = Vec::from_iter(
                notices.iter().filter_map(|it| Some((it.role?, InPod::of(&it.to)?, &it.message))),
            );
            // The culprit first, so that a crowd of victims does not use up the ration.
            pods.sort_by_key(|(role, ..)| *role == Role::Victim);
            for (role, pod, message) in pods {
                let topic = format!("{}/{} {} {role:?}", pod.namespace, pod.pod, finding.id);
                if !topics.insert(topic.clone()) {
                    continue;
                }
                if self.ration.grants(topic, Instant::now()) {
                    self.outbox.post(event(&finding.id, message, role, &pod));
                } else {
                    self.outbox.count_dropped();
                }
            }
        }
        Ok(())
    }

    fn outboxes(&self) -> Vec<&Outbox> {
        vec![&self.outbox]
    }
}

fn event(id: &str, message: &str, role: Role, pod: &InPod) -> Parcel {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let summary: String = printable(message).chars().take(MAX_MESSAGE_CHARS).collect();
    let event = json!({
        "metadata": {"generateName": "kprof-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.pod, "uid": pod.uid},
        "type": "Warning",
        "reason": if role == Role::Victim { "Harmed" } else { "HarmsOthers" },
        "message": format!("{summary} ({id}). More: kubectl kprof why {}/{}", pod.namespace, pod.pod),
        "source": {"component": "kprof", "host": cluster::host_name()},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    Parcel {
        path: format!("/api/v1/namespaces/{}/events", pod.namespace),
        body: event.to_string().into(),
    }
}

impl Destination for ApiServer {
    fn counted_as(&self) -> &'static str {
        "kubernetes_events"
    }

    fn action(&self) -> &'static str {
        "post Kubernetes Events"
    }

    fn advice(&self) -> &'static str {
        "check that the agent's role may create events"
    }

    fn send(&self, parcel: &Parcel) -> Result<Answer> {
        let request = hyper::Request::post(&parcel.path).header("Content-Type", "application/json");
        let request = request.body(parcel.body.clone().into())?;
        self.call(outbox::TIMEOUT, async |client| {
            let (head, body) = client.send(request).await?.into_parts();
            Ok(Answer::from_parts(head, body.collect_bytes().await?.into()))
        })
    }

    fn fate(&self, status: u16, body: &[u8]) -> Fate {
        let answer: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let why = complaint(status, answer["message"].as_str().unwrap_or_default());
        match status {
            200..300 => Fate::Accepted,
            429 | 500.. => Fate::Doubtful(why),
            _ => Fate::Refused(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_rationed_for_each_pod_and_for_the_node() {
        let (mut ration, now) = (Ration::default(), Instant::now());
        assert_eq!(["a", "a", "b"].map(|it| ration.grants(it.into(), now)), [true, false, true]);
        assert_eq!(
            (0..100).filter(|it| ration.grants(it.to_string(), now)).count(),
            MAX_IN_PERIOD - 2
        );
        assert!(ration.grants("a".into(), now + PERIOD));
    }
}
