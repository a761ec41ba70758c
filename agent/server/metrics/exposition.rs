//! Writes metric families in Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::series::Labels;

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    values: Vec<(Labels, Value)>,
}

/// The counts of a histogram, each up to its bound and above the one before.
#[derive(Clone, Debug)]
pub struct Distribution {
    sum: f64,
    buckets: Vec<(f64, u64)>,
}

impl Distribution {
    pub fn new(bounds: &[f64]) -> Self {
        Distribution {
            sum: 0.0,
            buckets: bounds.iter().chain(&[f64::MAX]).map(|&it| (it, 0)).collect(),
        }
    }

    pub fn add(&mut self, value: f64, count: u64) {
        self.sum += value * count as f64;
        self.buckets.iter_mut().find(|it| value <= it.0).into_iter().for_each(|it| it.1 += count);
    }
}

#[derive(Debug)]
enum Value {
    Counter(f64),
    Gauge(f64),
    Histogram(Distribution),
}

#[derive(Debug, Default)]
pub struct Exposition(Vec<Family>);

impl Exposition {
    /// `_total` is added to the name.
    pub fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let values = values.into_iter().map(|(labels, it)| (labels, Value::Counter(it))).collect();
        self.0.push(Family { name, help, kind: MetricType::Counter, values });
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let values = values.into_iter().map(|(labels, it)| (labels, Value::Gauge(it))).collect();
        self.0.push(Family { name, help, kind: MetricType::Gauge, values });
    }

    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl Iterator<Item = (Labels, Distribution)>,
    ) {
        let values = values.map(|(labels, it)| (labels, Value::Histogram(it))).collect();
        self.0.push(Family { name, help, kind: MetricType::Histogram, values });
    }

    pub fn into_text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("kprof");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in self.0.iter().filter(|family| !family.values.is_empty()) {
            let mut encoder =
                encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for (labels, value) in &family.values {
                let labels: Vec<(&str, &str)> =
                    labels.iter().map(|(key, it)| (*key, &**it)).collect();
                if labels.is_empty() {
                    value.encode(&mut encoder)?;
                } else {
                    value.encode(&mut encoder.encode_family(&labels)?)?;
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, encoder: &mut MetricEncoder) -> fmt::Result {
        match self {
            Value::Counter(value) => encoder.encode_counter::<NoLabelSet, f64, u64>(value, None),
            Value::Gauge(value) => encoder.encode_gauge(value),
            Value::Histogram(Distribution { sum, buckets }) => encoder
                .encode_histogram::<NoLabelSet>(
                    *sum,
                    buckets.iter().map(|it| it.1).sum(),
                    buckets,
                    None,
                ),
        }
    }
}
