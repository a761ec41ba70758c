//! From stored tables to a profile, trusting nothing in them.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use strum::VariantArray;

use super::wire::{self, Rows, Table, Tables, UNKNOWN_CODE, entry, from_json, value};
use super::{MAX_DEPTH, MAX_MEMORY, MAX_NAME_BYTES, Refusal, version_1};
use crate::profile::*;

type Result<T> = std::result::Result<T, Refusal>;

type Details = FxHashMap<u32, Detail>;

const TOO_MUCH_MEMORY: Refusal = Refusal::PastLimit("1 GiB of tables in memory");
const BAD_INDEX: Refusal = Refusal::Corrupt("an index points outside its table");

struct Reader<'a> {
    tables: Tables<'a>,
    names: Vec<Arc<str>>,
    version: u32,
}

pub fn profile(body: &[u8], version: u32) -> Result<Profile> {
    let tables = Tables::split(body)?;
    let memory = tables.memory();
    if memory > MAX_MEMORY {
        return Err(TOO_MUCH_MEMORY);
    }
    // A failed allocation later on would abort the process, so ask for all of it once first.
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(memory).map_err(|_| Refusal::NoMemory(memory))?;
    drop(std::hint::black_box(trial));

    let mut episodes = tables.rows(Table::Episodes);
    let mut profile = without_episodes(tables, version)?;
    if version == 1 {
        profile.episodes =
            (episodes.count > 0).then(|| version_1::episodes(episodes.take()?)).transpose()?;
        profile.spread_totals();
        return Ok(profile);
    }
    let mut memory = memory;
    for _ in 0..episodes.count {
        let (json, evidence) = episodes.take::<(&str, &[u8])>()?;
        let tables = Tables::split(evidence)?;
        memory += tables.memory();
        if memory > 2 * MAX_MEMORY {
            return Err(TOO_MUCH_MEMORY);
        }
        let episode =
            Episode { evidence: without_episodes(tables, version)?.into(), ..from_json(json)? };
        profile.episodes.get_or_insert_default().push(episode);
    }
    Ok(profile)
}

fn without_episodes(tables: Tables, version: u32) -> Result<Profile> {
    let mut reader = Reader { tables, names: Vec::new(), version };
    reader.names = reader.table(Table::Names, |rows| match rows.take::<&str>()? {
        name if name.len() > MAX_NAME_BYTES => Err(Refusal::PastLimit("16 KiB for a name")),
        name => Ok(name.into()),
    })?;
    let details = reader.table(Table::Details, |rows| from_json(rows.take()?))?;
    let mut details: Details = (0..).zip(details).collect();
    let measures = reader.table(Table::Measures, |rows| {
        let (name, label) = rows.take::<(&str, Option<&str>)>()?;
        Ok(Arc::new(Measure { name: name.into(), label: label.map(Into::into) }))
    })?;
    let mut profile = Profile {
        slices: reader.table(Table::Slices, |rows| {
            rows.take().map(|(start_unix_ns, duration_ns)| Slice { start_unix_ns, duration_ns })
        })?,
        workloads: reader.table(Table::Workloads, |rows| workload(rows.take()?))?,
        frames: reader.table(Table::Frames, |rows| reader.frame(rows.take()?))?,
        stacks: reader.table(Table::Stacks, |rows| reader.stack(rows))?,
        blame: reader.table(Table::Blame, |rows| reader.blame(rows, &mut details))?,
        denials: reader.table(Table::Denials, |rows| reader.denial(rows.take()?))?,
        counts: reader.table(Table::Counts, |rows| reader.count(rows.take()?, &measures))?,
        samples: reader.table(Table::Samples, |rows| reader.sample(rows.take()?))?,
        ..summary(reader.tables.rows(Table::Summary).take()?)
    };
    let mut entries: Vec<wire::Entry> = reader.table(Table::Entries, Rows::take)?;
    // A workload's figures are quick to add only in the order of their names.
    entries.sort_by_key(|it| {
        let is_figure = matches!(it.kind, entry::COUNTER | entry::GAUGE | entry::TALLY);
        is_figure.then_some((it.numbers[1], it.kind, it.key, it.text))
    });
    entries.into_iter().try_for_each(|row| add_entry(&mut profile, row))?;
    let mut cgroups = FxHashSet::default();
    if !profile.workloads.iter().all(|workload| cgroups.insert(&workload.identity.cgroup)) {
        return Err(Refusal::Corrupt("a cgroup is listed twice"));
    }
    Ok(profile)
}

impl<'a> Reader<'a> {
    fn table<T>(
        &self,
        table: Table,
        mut parse: impl FnMut(&mut Rows<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = self.tables.rows(table);
        let mut parsed = Vec::with_capacity(rows.count);
        for _ in 0..rows.count {
            parsed.push(parse(&mut rows)?);
        }
        Ok(parsed)
    }

    fn index(&self, table: Table, index: u32) -> Result<u32> {
        if (index as usize) < self.tables.rows(table).count { Ok(index) } else { Err(BAD_INDEX) }
    }

    fn name(&self, name: wire::Name) -> Result<Arc<str>> {
        self.names.get(name as usize).cloned().ok_or(BAD_INDEX)
    }

    fn frame(&self, row: wire::Frame) -> Result<Frame> {
        let optional = |name: Option<wire::Name>| name.map(|name| self.name(name)).transpose();
        Ok(Frame {
            name: self.name(row.name)?,
            kind: value(&wire::FRAME_KINDS, row.kind)?,
            module: optional(row.module)?,
            build_id: optional(row.build_id)?,
            file: optional(row.file)?,
            line: row.line,
            named: row.named,
            inlined: row.inlined,
        })
    }

    fn stack(&self, rows: &mut Rows) -> Result<Vec<FrameId>> {
        let depth: usize = rows.take()?;
        if depth > MAX_DEPTH {
            return Err(Refusal::PastLimit("a stack depth of 2,048 frames"));
        }
        let mut frames = Vec::with_capacity(depth);
        for _ in 0..depth {
            frames.push(self.index(Table::Frames, rows.take()?)?);
        }
        Ok(frames)
    }

    fn count(
        &self,
        (slice, workload, measure, value): (u32, u32, u32, u64),
        measures: &[Arc<Measure>],
    ) -> Result<Count> {
        Ok(Count {
            slice: self.index(Table::Slices, slice)?,
            workload: self.index(Table::Workloads, workload)?,
            measure: measures.get(measure as usize).ok_or(BAD_INDEX)?.clone(),
            value,
        })
    }

    fn blame(&self, rows: &mut Rows, details: &mut Details) -> Result<Blame> {
        let row: wire::Blame = rows.take()?;
        let (stall_ns, longest_ns) = if self.version == 1 { (0, 0) } else { rows.take()? };
        let resource = Resource::from_code(row.resource).ok_or(UNKNOWN_CODE)?;
        if self.version == 1 {
            let words = self.name(row.detail)?;
            details.entry(row.detail).or_insert_with(|| version_1::detail(resource, &words));
        }
        let detail = details.get(&row.detail).ok_or(BAD_INDEX)?;
        Ok(Blame {
            slice: self.index(Table::Slices, row.slice)?,
            cause: Cause {
                victim: self.index(Table::Workloads, row.victim)?,
                culprit: row.culprit.map(|id| self.index(Table::Workloads, id)).transpose()?,
                resource,
                detail: detail.clone(),
                basis: value(&wire::BASES, row.basis)?,
            },
            lost_ns: row.lost_ns,
            events: row.events,
            stall_ns,
            longest_ns,
            holder_throttled_ns: row.holder_throttled_ns,
            holder_preempted_ns: row.holder_preempted_ns,
        })
    }

    fn denial(&self, (slice, events, json): (u32, u64, &str)) -> Result<Denial> {
        let (refusal, figures) = from_json::<(crate::profile::Refusal, _)>(json)?;
        refusal.workloads().try_for_each(|id| self.index(Table::Workloads, id).map(drop))?;
        Ok(Denial { slice: self.index(Table::Slices, slice)?, refusal, events, figures })
    }

    fn sample(&self, row: wire::Sample) -> Result<Sample> {
        let view = self.name(row.view)?;
        let built_in = View::BUILT_IN.into_iter().find(|known| known.name() == &*view);
        Ok(Sample {
            slice: self.index(Table::Slices, row.slice)?,
            origin: Origin {
                // Unlike `View::from_name`, this shares a counter's name among its samples.
                view: built_in.unwrap_or(View::Counter(view)),
                workload: self.index(Table::Workloads, row.workload)?,
                peer: row.peer.map(|id| self.index(Table::Workloads, id)).transpose()?,
                resource: row
                    .resource
                    .map(|it| Resource::from_code(it).ok_or(UNKNOWN_CODE))
                    .transpose()?,
                process: self.name(row.process)?,
                stack: self.index(Table::Stacks, row.stack)?,
            },
            value: row.value,
        })
    }
}

fn summary(row: wire::Summary) -> Profile {
    let dentry_table = row.dentry_table.map(|(dentries, negative, buckets, buckets_estimated)| {
        DentryTable { dentries, negative, buckets, buckets_estimated }
    });
    let wire::Summary { cpus, cpu_ns, bpf_ns, memory_bytes, .. } = row;
    let (name, kernel) = (row.host.to_owned(), row.kernel.to_owned());
    Profile {
        host: Host { name, kernel, cpus, dentry_table, ..Host::default() },
        cost: Cost { cpu_ns, bpf_ns, memory_bytes, ..Cost::default() },
        ..Profile::default()
    }
}

fn workload(row: wire::Workload) -> Result<Workload> {
    let [runtime, container_id, pod_uid, qos, namespace, pod, container, owner] =
        row.details.map(|detail| detail.map(str::to_owned));
    let identity = Identity {
        cgroup: row.cgroup.to_owned(),
        name: row.name.to_owned(),
        kind: value(&wire::KINDS, row.kind)?,
        runtime,
        container_id,
        pod_uid,
        qos,
        namespace,
        pod,
        container,
        owner,
    };
    Ok(Workload { selected: row.selected, ..Workload::new(identity.into()) })
}

fn add_entry(profile: &mut Profile, row: wire::Entry) -> Result<()> {
    let (key, text) = (row.key, row.text.unwrap_or_default());
    let [first, second] = row.numbers;
    let workload = profile.workloads.get_mut(second as usize).ok_or(BAD_INDEX);
    match row.kind {
        entry::FACT => _ = profile.host.facts.insert(key.into(), text.to_owned()),
        entry::MEASURED if first == 0 => _ = profile.measured.insert(key.into(), Precision::Exact),
        entry::MEASURED => _ = profile.measured.insert(key.into(), Precision::Estimate),
        entry::PROBE => profile.probes.push(ProbeState {
            name: key.into(),
            mode: value(&wire::MODES, first as u8)?,
            reason: row.text.map(str::to_owned),
        }),
        entry::LEVEL => {
            let known = Limit::VARIANTS.iter().find(|limit| limit.about().setting == key);
            profile
                .host
                .tables
                .insert(*known.ok_or(UNKNOWN_CODE)?, Level { used: first, capacity: second });
        }
        entry::GAP | entry::REST => {
            let gaps = if row.kind == entry::GAP { &mut profile.gaps } else { &mut profile.rests };
            gaps.push(Gap {
                start_unix_ns: first,
                end_unix_ns: second,
                probe: row.text.map(Into::into),
            });
        }
        entry::DROPPED => _ = profile.dropped.insert(key.into(), first),
        entry::PROGRAM => {
            profile.cost.programs.insert(key.into(), ProgramCost { runs: first, run_ns: second });
        }
        entry::COUNTER => _ = workload?.counters.insert(key.into(), first),
        entry::GAUGE => _ = workload?.gauges.insert(key.into(), first),
        entry::TALLY => workload?.tally(key, text, first),
        entry::STACK_HINT => _ = workload?.stack_hints.insert(key.into()),
        entry::JUDGED => profile.episodes = Some(Vec::new()),
        entry::COUNTS_ARE_ESTIMATES => profile.counts_are_estimates = true,
        _ => return Err(UNKNOWN_CODE),
    }
    Ok(())
}
