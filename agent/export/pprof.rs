//! The pprof format: a gzipped `perftools.profiles.Profile` message.

use std::io::Write;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;

use super::Selection;
use crate::profile::{Frame, Origin, Profile, View, WorkloadId};

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    /// Pyroscope names a profile's type after it.
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    /// Without it, readers show the last type.
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Default)]
struct Encoder<'a> {
    /// What would be too many labels is frames at the root instead.
    is_for_series: bool,
    roots: FxHashMap<&'a str, u64>,
    document: Document,
    strings: FxHashMap<&'a str, u64>,
    mappings: FxHashMap<(u64, u64), u64>,
    functions: FxHashMap<(u64, u64), u64>,
}

/// Each profile's values are multiplied by its factor, so a negative one gives a difference.
pub fn write(profiles: &[(&Profile, &Selection, f64)], out: &mut dyn Write) -> Result<()> {
    encode(Encoder::default(), profiles, out)
}

/// For a store that makes a series of each combination of labels. Those of all pods of an owner are one.
pub fn write_series(profile: &Profile, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    encode(Encoder { is_for_series: true, ..Encoder::default() }, &[(profile, selection, 1.0)], out)
}

fn encode<'a>(
    mut encoder: Encoder<'a>,
    profiles: &[(&'a Profile, &'a Selection, f64)],
    out: &mut dyn Write,
) -> Result<()> {
    encoder.string("");
    let (name, unit) = sample_type(&profiles[0].1.view);
    let mut types = vec![ValueType { name: encoder.string(name), unit: encoder.string(unit) }];
    let period = profiles.iter().find_map(|(profile, ..)| profile.sample_period_ns());
    if let Some(period) = period.filter(|_| profiles[0].1.view == View::Cpu) {
        types.push(ValueType { name: encoder.string("cpu"), unit: encoder.string("nanoseconds") });
        encoder.document.period = period;
    }
    encoder.document.default_sample_type = types[0].name;
    encoder.document.period_type = types.last().map(|last| ValueType { ..*last });
    encoder.document.sample_types = types;
    for &(profile, selection, factor) in profiles {
        encoder.add(profile, selection, factor);
    }
    let mut packed = GzEncoder::new(out, Compression::fast());
    packed.write_all(&encoder.document.encode_to_vec())?;
    packed.finish()?;
    Ok(())
}

/// Innermost first: the process, its pod, the other side and the resource.
fn roots<'a>(profile: &'a Profile, origin: &'a Origin) -> impl Iterator<Item = &'a str> {
    let identity = |id: WorkloadId| &profile.workload(id).identity;
    let (pod, peer) =
        (identity(origin.workload).pod.as_deref(), origin.peer.map(|it| &*identity(it).name));
    [Some(&*origin.process), pod, peer, origin.resource.map(|it| it.name())].into_iter().flatten()
}

/// Its name and unit.
pub fn sample_type(view: &View) -> (&str, &'static str) {
    match view {
        View::Cpu => ("samples", "count"),
        View::Wait | View::Cause => (view.name(), "nanoseconds"),
        _ => (view.name(), "count"),
    }
}

impl<'a> Encoder<'a> {
    fn string(&mut self, text: &'a str) -> u64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.document.strings.push(crate::text::printable(text).into_owned());
            self.document.strings.len() as u64 - 1
        })
    }

    fn add(&mut self, profile: &'a Profile, selection: &'a Selection, factor: f64) {
        self.document.time_ns = profile.start_unix_ns();
        self.document.duration_ns = profile.duration_ns();
        let mut locations = vec![None; profile.frames.len()];
        let mut rows: FxHashMap<&Origin, usize> = FxHashMap::default();
        for sample in selection.samples(profile) {
            let row = *rows.entry(&sample.origin).or_insert_with(|| {
                let stack = profile.stacks[sample.origin.stack as usize].iter().rev();
                let locations = stack.map(|&id| id as usize).map(|id| {
                    *locations[id].get_or_insert_with(|| self.location(&profile.frames[id]))
                });
                let mut locations: Vec<u64> = locations.collect();
                if self.is_for_series {
                    locations.extend(roots(profile, &sample.origin).map(|it| self.root(it)));
                }
                let labels = self.labels(profile, &sample.origin);
                self.document.samples.push(Sample { locations, values: vec![0], labels });
                self.document.samples.len() - 1
            });
            let value = &mut self.document.samples[row].values[0];
            *value = value.saturating_add_unsigned(sample.value);
        }
        let period = (self.document.period > 0).then(|| profile.sample_period_ns().unwrap_or(0));
        for row in rows.into_values() {
            let values = &mut self.document.samples[row].values;
            values.extend(period.map(|ns| values[0].saturating_mul(ns as i64)));
            for value in values.iter_mut().filter(|_| factor != 1.0) {
                *value = (*value as f64 * factor).round() as i64;
            }
        }
    }

    fn labels(&mut self, profile: &'a Profile, origin: &'a Origin) -> Vec<Label> {
        let identity = |id: WorkloadId| &profile.workload(id).identity;
        let (victim, culprit) = match origin.view {
            View::Wait => (Some(origin.workload), origin.peer),
            View::Cause => (origin.peer, Some(origin.workload)),
            _ => (None, None),
        };
        let own = identity(origin.workload);
        let labels = [
            ("workload", Some(own.name.as_str())),
            ("cgroup", Some(own.cgroup.as_str())),
            ("namespace", own.namespace.as_deref()),
            ("pod", own.pod.as_deref()),
            ("container", own.container.as_deref()),
            ("process", Some(&origin.process)),
            ("victim", victim.map(|id| identity(id).name.as_str())),
            ("culprit", culprit.map(|id| identity(id).name.as_str())),
            ("resource", origin.resource.map(|resource| resource.name())),
        ];
        let few = [
            ("workload", own.owner.as_deref().or(own.pod.as_deref()).or(Some(&own.name))),
            ("namespace", own.namespace.as_deref()),
            ("container", own.container.as_deref()),
        ];
        let labels = if self.is_for_series { &few[..] } else { &labels[..] };
        let known = labels.iter().copied().filter_map(|(key, text)| Some((key, text?)));
        known.map(|(key, text)| Label { key: self.string(key), text: self.string(text) }).collect()
    }

    fn root(&mut self, name: &'a str) -> u64 {
        let id = self.roots.get(name).copied().unwrap_or_else(|| self.place([name, "", "", ""], 0));
        *self.roots.entry(name).or_insert(id)
    }

    fn location(&mut self, frame: &'a Frame) -> u64 {
        let [module, build_id, file] = [&frame.module, &frame.build_id, &frame.file]
            .map(|it| it.as_deref().unwrap_or_default());
        self.place([&frame.name, module, build_id, file], frame.line.unwrap_or(0))
    }

    fn place(&mut self, texts: [&'a str; 4], line: u32) -> u64 {
        let [name, module, build_id, file] = texts.map(|it| self.string(it));
        let Document { mappings, functions, locations, .. } = &mut self.document;
        let mapping = *self.mappings.entry((module, build_id)).or_insert_with(|| {
            let id = mappings.len() as u64 + 1;
            mappings.push(Mapping { id, file: module, build_id, has_functions: true });
            id
        });
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(Function { id, name, file });
            id
        });
        let id = locations.len() as u64 + 1;
        let lines = vec![Line { function, line }];
        locations.push(Location { id, mapping, lines });
        id
    }
}
