//! From a profile to its stored tables.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::wire::{self, Entry, Table, code, entry};
use super::{MAX_DEPTH, MAX_NAME_BYTES};
use crate::profile::{Precision, Profile};

#[derive(Default)]
struct Names<'a> {
    list: Vec<&'a str>,
    index: FxHashMap<&'a str, wire::Name>,
}

impl<'a> Names<'a> {
    fn add(&mut self, name: &'a str) -> wire::Name {
        *self.index.entry(name).or_insert_with(|| {
            self.list.push(shortened(name));
            self.list.len() as wire::Name - 1
        })
    }
}

fn shortened(name: &str) -> &str {
    let fits = (0..=name.len().min(MAX_NAME_BYTES)).rfind(|&at| name.is_char_boundary(at));
    &name[..fits.unwrap_or(0)]
}

pub fn append<T: Serialize>(
    body: &mut Vec<u8>,
    table: u32,
    rows: impl IntoIterator<Item = T>,
) -> Result<()> {
    let (mut bytes, mut count) = (Vec::new(), 0);
    for row in rows {
        bytes = postcard::to_extend(&row, bytes)?;
        count += 1;
    }
    let heading = wire::Heading { table, rows: count, bytes: bytes.len().try_into()? };
    body.extend(postcard::to_stdvec(&heading)?);
    body.extend(bytes);
    Ok(())
}

pub fn tables(profile: &Profile) -> Result<Vec<u8>> {
    let (details, detail_ids) = distinct(profile.blame.iter().map(|row| &row.cause.detail));
    let (mut body, mut names) = (Vec::new(), Names::default());
    let typed = details.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    append(&mut body, Table::Details as u32, typed)?;
    append(&mut body, Table::Summary as u32, [summary(profile)])?;
    let slices = profile.slices.iter().map(|slice| (slice.start_unix_ns, slice.duration_ns));
    append(&mut body, Table::Slices as u32, slices)?;
    let workloads = profile.workloads.iter().map(|workload| {
        let id = &workload.identity;
        let details = [
            &id.runtime,
            &id.container_id,
            &id.pod_uid,
            &id.qos,
            &id.namespace,
            &id.pod,
            &id.container,
            &id.owner,
        ];
        wire::Workload {
            cgroup: &id.cgroup,
            name: &id.name,
            kind: code(&wire::KINDS, id.kind),
            selected: workload.selected,
            details: details.map(Option::as_deref),
        }
    });
    append(&mut body, Table::Workloads as u32, workloads)?;
    append(&mut body, Table::Entries as u32, entries(profile))?;
    let frames = profile.frames.iter().map(|frame| wire::Frame {
        name: names.add(&frame.name),
        kind: code(&wire::FRAME_KINDS, frame.kind),
        module: frame.module.as_deref().map(|name| names.add(name)),
        build_id: frame.build_id.as_deref().map(|name| names.add(name)),
        file: frame.file.as_deref().map(|name| names.add(name)),
        line: frame.line,
        named: frame.named,
        inlined: frame.inlined,
    });
    append(&mut body, Table::Frames as u32, frames)?;
    let stacks = profile.stacks.iter().map(|stack| &stack[stack.len().saturating_sub(MAX_DEPTH)..]);
    append(&mut body, Table::Stacks as u32, stacks)?;
    let blame = profile.blame.iter().zip(detail_ids).map(|(row, detail)| {
        (
            wire::Blame {
                slice: row.slice,
                victim: row.cause.victim,
                culprit: row.cause.culprit,
                resource: row.cause.resource.about().code,
                detail,
                basis: code(&wire::BASES, row.cause.basis),
                lost_ns: row.lost_ns,
                events: row.events,
                holder_throttled_ns: row.holder_throttled_ns,
                holder_preempted_ns: row.holder_preempted_ns,
            },
            row.stall_ns,
            row.longest_ns,
        )
    });
    append(&mut body, Table::Blame as u32, blame)?;
    let denials = profile.denials.iter().map(|row| {
        Ok((row.slice, row.events, serde_json::to_string(&(&row.refusal, row.figures))?))
    });
    append(&mut body, Table::Denials as u32, denials.collect::<Result<Vec<_>>>()?)?;
    let samples = profile.samples.iter().map(|sample| wire::Sample {
        slice: sample.slice,
        view: names.add(sample.origin.view.name()),
        workload: sample.origin.workload,
        peer: sample.origin.peer,
        resource: sample.origin.resource.map(|resource| resource.about().code),
        process: names.add(&sample.origin.process),
        stack: sample.origin.stack,
        value: sample.value,
    });
    append(&mut body, Table::Samples as u32, samples)?;
    let (measures, measure_ids) = distinct(profile.counts.iter().map(|row| &*row.measure));
    let measures = measures.iter().map(|it| (it.name.as_str(), it.label.as_deref()));
    append(&mut body, Table::Measures as u32, measures)?;
    let counts = profile.counts.iter().zip(measure_ids);
    let counts = counts.map(|(row, measure)| (row.slice, row.workload, measure, row.value));
    append(&mut body, Table::Counts as u32, counts)?;
    let episodes = profile.episodes.iter().flatten();
    let episodes = episodes.map(|it| Ok((serde_json::to_string(it)?, tables(&it.evidence)?)));
    append(&mut body, Table::Episodes as u32, episodes.collect::<Result<Vec<_>>>()?)?;
    append(&mut body, Table::Names as u32, names.list)?;
    Ok(body)
}

/// Each value once, and the position of each row's among them.
fn distinct<T: Copy + Eq + std::hash::Hash>(rows: impl Iterator<Item = T>) -> (Vec<T>, Vec<u32>) {
    let (mut values, mut known) = (Vec::new(), FxHashMap::default());
    let positions = rows.map(|value| {
        *known.entry(value).or_insert_with(|| {
            values.push(value);
            values.len() as u32 - 1
        })
    });
    let positions = positions.collect();
    (values, positions)
}

fn summary(profile: &Profile) -> wire::Summary<'_> {
    let (host, cost) = (&profile.host, &profile.cost);
    wire::Summary {
        host: &host.name,
        kernel: &host.kernel,
        cpus: host.cpus,
        dentry_table: host
            .dentry_table
            .map(|table| (table.dentries, table.negative, table.buckets, table.buckets_estimated)),
        cpu_ns: cost.cpu_ns,
        bpf_ns: cost.bpf_ns,
        memory_bytes: cost.memory_bytes,
    }
}

fn entries<'a>(profile: &'a Profile) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    let mut add = |kind: u8, key: &'a str, text: Option<&'a str>, numbers: [u64; 2]| {
        entries.push(Entry { kind, key, text, numbers });
    };
    let flags = [
        (entry::JUDGED, profile.episodes.is_some()),
        (entry::COUNTS_ARE_ESTIMATES, profile.counts_are_estimates),
    ];
    flags.into_iter().filter(|it| it.1).for_each(|(kind, _)| add(kind, "", None, [0, 0]));
    for (name, setting) in &profile.host.facts {
        add(entry::FACT, name, Some(setting), [0, 0]);
    }
    for (limit, level) in &profile.host.tables {
        add(entry::LEVEL, limit.about().setting, None, [level.used, level.capacity]);
    }
    for (kind, gaps) in [(entry::GAP, &profile.gaps), (entry::REST, &profile.rests)] {
        for gap in gaps {
            add(kind, "", gap.probe.as_deref(), [gap.start_unix_ns, gap.end_unix_ns]);
        }
    }
    for (name, &precision) in &profile.measured {
        add(entry::MEASURED, name, None, [u64::from(precision == Precision::Estimate), 0]);
    }
    for probe in &profile.probes {
        let mode = code(&wire::MODES, probe.mode);
        add(entry::PROBE, &probe.name, probe.reason.as_deref(), [mode.into(), 0]);
    }
    for (cause, &count) in &profile.dropped {
        add(entry::DROPPED, cause, None, [count, 0]);
    }
    for (name, cost) in &profile.cost.programs {
        add(entry::PROGRAM, name, None, [cost.runs, cost.run_ns]);
    }
    for (id, workload) in (0..).zip(&profile.workloads) {
        for (name, &value) in &workload.counters {
            add(entry::COUNTER, name, None, [value, id]);
        }
        for (name, &value) in &workload.gauges {
            add(entry::GAUGE, name, None, [value, id]);
        }
        for (name, labels) in &workload.tallies {
            for (label, &value) in labels {
                add(entry::TALLY, name, Some(label), [value, id]);
            }
        }
        for hint in &workload.stack_hints {
            add(entry::STACK_HINT, hint, None, [0, id]);
        }
    }
    entries
}
