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
    is_counter: bool,
    values: Vec<(Labels, f64)>,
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
        self.0.push(Family { name, help, is_counter: true, values: values.into_iter().collect() });
    }

    pub fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.0.push(Family { name, help, is_counter: false, values: values.into_iter().collect() });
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
            let kind = if family.is_counter { MetricType::Counter } else { MetricType::Gauge };
            let mut encoder = encoder.encode_descriptor(family.name, family.help, None, kind)?;
            for (labels, value) in &family.values {
                let labels: Vec<(&str, &str)> =
                    labels.iter().map(|(key, it)| (*key, &**it)).collect();
                if labels.is_empty() {
                    family.encode_value(&mut encoder, *value)?;
                } else {
                    family.encode_value(&mut encoder.encode_family(&labels)?, *value)?;
                }
            }
        }
        Ok(())
    }
}

impl Family {
    fn encode_value(&self, encoder: &mut MetricEncoder, value: f64) -> fmt::Result {
        if self.is_counter {
            encoder.encode_counter::<NoLabelSet, f64, u64>(&value, None)
        } else {
            encoder.encode_gauge(&value)
        }
    }
}
