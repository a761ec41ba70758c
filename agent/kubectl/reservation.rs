//! What each of an owner's pods requests, and is limited to.

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde_json::Value;

use super::cluster::Cluster;
use super::target::Target;
use crate::export::offenders::Owner;

/// `None` where it sets none. A limit counts only if every container has one.
#[derive(Debug, PartialEq, Serialize)]
pub struct Reservation {
    pub cpu_request: Option<f64>,
    pub cpu_limit: Option<f64>,
    pub memory_request_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

pub async fn of(cluster: &Cluster, owner: &Owner) -> Result<Reservation> {
    owner.namespace.as_ref().context("it is not in a pod")?;
    let target = Target::parse(&owner.to_string())
        .ok()
        .filter(|it| it.is_pod() == owner.name.starts_with("Pod/"));
    let object: Value = cluster
        .get(&target.ok_or(anyhow!("its kind is not known"))?.path())
        .await?
        .context("it has been deleted")?;
    let places = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];
    let spec = places
        .iter()
        .find_map(|place| object.pointer(place).filter(|it| it["containers"].is_array()));
    spec.map(in_spec).context("it has no template")
}

fn in_spec(spec: &Value) -> Reservation {
    let listed = |name: &str| spec[name].as_array().into_iter().flatten();
    let sidecars = listed("initContainers").filter(|it| it["restartPolicy"] == "Always");
    let containers: Vec<&Value> = listed("containers").chain(sidecars).collect();
    let figure = |holder: &Value, kind: &str, name: &str| {
        quantity(holder["resources"][kind][name].as_str()?)
    };
    let limit = |name: &str| {
        figure(spec, "limits", name)
            .or_else(|| containers.iter().map(|it| figure(it, "limits", name)).sum())
    };
    // A limit stands in for a missing request.
    let request = |name: &str| {
        let each = containers
            .iter()
            .filter_map(|it| figure(it, "requests", name).or(figure(it, "limits", name)));
        figure(spec, "requests", name).or_else(|| each.reduce(|a, b| a + b))
    };
    Reservation {
        cpu_request: request("cpu"),
        cpu_limit: limit("cpu"),
        memory_request_bytes: request("memory").map(|it| it as u64),
        memory_limit_bytes: limit("memory").map(|it| it as u64),
    }
}

/// Such as `700m` or `128Mi`.
fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .iter()
        .position(|it| *it == prefix.replace('K', "k"))?;
    Some(number.parse::<f64>().ok()? * base.powi(power as i32 - 3))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_reserves_what_its_containers_and_sidecars_do() {
        let spec = json!({
            "containers": [{"resources": {"requests": {"cpu": "250m"}, "limits": {"memory": "1Gi"}}}],
            "initContainers": [
                {"restartPolicy": "Always", "resources": {"limits": {"cpu": "1", "memory": "1024Ki"}}},
                {"resources": {"requests": {"cpu": "9"}}},
            ],
        });
        let memory = Some(1025 << 20);
        assert_eq!(
            in_spec(&spec),
            Reservation {
                cpu_request: Some(1.25),
                cpu_limit: None,
                memory_request_bytes: memory,
                memory_limit_bytes: memory
            }
        );
        assert_eq!(["1e3", "2M", "x", "1é"].map(quantity), [Some(1e3), Some(2e6), None, None]);
    }
}
