//! A window as one profile for each workload and view, over a dictionary for each namespace.

use std::collections::BTreeMap;
use std::hash::Hash;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::profiles::v1development as wire;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{resource, scope, text};
use crate::daemon::SENT_VIEWS;
use crate::profile::{Frame, FrameKind, Origin, Profile, View, WorkloadId};

/// One of the dictionary's tables. Its first entry is the empty one, and none is there twice.
struct Table<T> {
    entries: Vec<T>,
    indices: FxHashMap<Vec<u8>, i32>,
}

impl<T: Message + Default> Default for Table<T> {
    fn default() -> Self {
        Table { entries: vec![T::default()], indices: [(Vec::new(), 0)].into_iter().collect() }
    }
}

impl<T: Message> Table<T> {
    fn index(&mut self, entry: T) -> i32 {
        *self.indices.entry(entry.encode_to_vec()).or_insert_with(|| {
            self.entries.push(entry);
            self.entries.len() as i32 - 1
        })
    }
}

#[derive(Default)]
struct Dictionary {
    strings: Table<String>,
    attributes: Table<wire::KeyValueAndUnit>,
    mappings: Table<wire::Mapping>,
    functions: Table<wire::Function>,
    locations: Table<wire::Location>,
    stacks: Table<wire::Stack>,
    location_of_frame: FxHashMap<u32, i32>,
}

type Totals<'a> = BTreeMap<WorkloadId, BTreeMap<&'a View, FxHashMap<&'a Origin, u64>>>;

/// One for each namespace. A request's dictionary has the functions and paths of all its profiles,
/// and goes along with each of them where a collector routes them to tenants.
pub fn requests(window: &Profile) -> impl Iterator<Item = ExportProfilesServiceRequest> {
    let mut namespaces = BTreeMap::<&Option<String>, Totals>::new();
    for sample in window.samples.iter().filter(|it| SENT_VIEWS.contains(&it.origin.view)) {
        let origin = &sample.origin;
        let namespace = &window.workload(origin.workload).identity.namespace;
        let totals = namespaces.entry(namespace).or_default();
        add(
            totals.entry(origin.workload).or_default().entry(&origin.view).or_default(),
            origin,
            sample.value,
        );
    }
    namespaces.into_values().map(|totals| request(window, totals))
}

fn request(window: &Profile, totals: Totals) -> ExportProfilesServiceRequest {
    let (mut dictionary, period_ns) = (Dictionary::default(), window.sample_period_ns());
    let resource_profiles = totals.into_iter().map(|(id, views)| {
        let profiles = views.into_iter().map(|(view, origins)| {
            let period = period_ns.filter(|_| *view == View::Cpu);
            let sample_type = crate::export::sample_type(view);
            wire::Profile {
                sample_type: dictionary.value_type(sample_type),
                period_type: dictionary
                    .value_type(period.map_or(sample_type, |_| ("cpu", "nanoseconds"))),
                period: period.unwrap_or(1) as i64,
                time_unix_nano: window.start_unix_ns(),
                duration_nano: window.duration_ns(),
                samples: origins
                    .into_iter()
                    .map(|(origin, value)| dictionary.sample(window, origin, value))
                    .collect(),
                ..wire::Profile::default()
            }
        });
        wire::ResourceProfiles {
            resource: resource(&window.workload(id).identity, &window.host.name),
            scope_profiles: vec![wire::ScopeProfiles {
                scope: scope(),
                profiles: profiles.collect(),
                ..wire::ScopeProfiles::default()
            }],
            ..wire::ResourceProfiles::default()
        }
    });
    ExportProfilesServiceRequest {
        resource_profiles: resource_profiles.collect(),
        dictionary: Some(dictionary.finish()),
    }
}

fn add<K: Eq + Hash>(sums: &mut FxHashMap<K, u64>, key: K, value: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(value);
}

impl Dictionary {
    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(crate::text::printable(text).into())
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> Option<wire::ValueType> {
        Some(wire::ValueType { type_strindex: self.string(name), unit_strindex: self.string(unit) })
    }

    /// Those that have a value.
    fn attributes(&mut self, pairs: &[(&str, Option<&str>)]) -> Vec<i32> {
        let index = |&(key, value): &(&str, Option<&str>)| {
            let (value, key_strindex) = (text(value?), self.string(key));
            Some(self.attributes.index(wire::KeyValueAndUnit {
                key_strindex,
                value,
                unit_strindex: 0,
            }))
        };
        pairs.iter().filter_map(index).collect()
    }

    fn sample(&mut self, window: &Profile, origin: &Origin, value: u64) -> wire::Sample {
        let location = |&id: &u32| {
            let known = self.location_of_frame.get(&id).copied();
            let index = known.unwrap_or_else(|| self.location(&window.frames[id as usize]));
            self.location_of_frame.insert(id, index);
            index
        };
        let location_indices =
            window.stacks[origin.stack as usize].iter().rev().map(location).collect();
        let peer = origin.peer.map(|id| window.workload(id).identity.name.as_str());
        wire::Sample {
            stack_index: self.stacks.index(wire::Stack { location_indices }),
            attribute_indices: self.attributes(&[
                ("process.executable.name", Some(&origin.process)),
                ("kprof.resource", origin.resource.map(|it| it.name())),
                (
                    if origin.view == View::Cause {
                        "kprof.victim.name"
                    } else {
                        "kprof.culprit.name"
                    },
                    peer,
                ),
            ]),
            values: vec![value.try_into().unwrap_or(i64::MAX)],
            ..wire::Sample::default()
        }
    }

    fn location(&mut self, frame: &Frame) -> i32 {
        let [module, file] =
            [&frame.module, &frame.file].map(|it| self.string(it.as_deref().unwrap_or_default()));
        let attribute_indices =
            self.attributes(&[("process.executable.build_id.gnu", frame.build_id.as_deref())]);
        let mapping = wire::Mapping {
            filename_strindex: module,
            attribute_indices,
            ..wire::Mapping::default()
        };
        let function = wire::Function {
            name_strindex: self.string(&frame.name),
            filename_strindex: file,
            ..wire::Function::default()
        };
        let kind = match frame.kind {
            FrameKind::Kernel => Some("kernel"),
            FrameKind::User => Some("native"),
            _ => None,
        };
        let location = wire::Location {
            mapping_index: self.mappings.index(mapping),
            lines: vec![wire::Line {
                function_index: self.functions.index(function),
                line: frame.line.unwrap_or(0).into(),
                column: 0,
            }],
            attribute_indices: self.attributes(&[("profile.frame.type", kind)]),
            address: 0,
        };
        self.locations.index(location)
    }

    fn finish(self) -> wire::ProfilesDictionary {
        wire::ProfilesDictionary {
            string_table: self.strings.entries,
            attribute_table: self.attributes.entries,
            mapping_table: self.mappings.entries,
            function_table: self.functions.entries,
            location_table: self.locations.entries,
            stack_table: self.stacks.entries,
            link_table: vec![wire::Link::default()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespaces_request_has_no_code_of_another() {
        let (_, window) = crate::daemon::notice::tests::two_victims();
        let has = |request: ExportProfilesServiceRequest| {
            let all = format!("{request:?}");
            ["api-ns", "create_upload", "scan_spool", "spin"].map(|it| all.contains(it))
        };
        assert_eq!(
            Vec::from_iter(requests(&window).map(has)),
            [[true, true, false, false], [false, false, false, true], [false, false, true, false]]
        );
    }
}
