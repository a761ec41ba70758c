//! What the browser view loads: the JSON report, and the large tables as columns of numbers.
//! `ui/profile.js` reads it.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::Excerpt;
use super::json::Report;
use crate::profile::reduce::SizeLimit;
use crate::profile::*;

/// More than a timeline has room to draw.
const MAX_SLICES: usize = 360;
/// The lesser ones are listed without their evidence, which a range of their own then has.
const WHOLE_EPISODES: usize = 200;

#[derive(Serialize)]
pub struct Data<'a> {
    report: Report<'a>,
    /// The outlook in words.
    headline: Vec<String>,
    resources: Vec<About>,
    /// Whether it holds only a part of each workload's figures.
    is_narrowed: bool,
    /// For each workload: the CPU time that was not lost, and the time of its own I/O.
    work: Vec<[Option<u64>; 2]>,
    /// The findings, one for each time that it happened.
    episodes: Vec<Cow<'a, Finding>>,
    /// For each of the report's findings, and then for each episode: its parties, and what its fix does.
    words: Vec<(Vec<String>, Option<String>)>,
    /// In a baseline: each victim's name, and whether it is better off after.
    pub verdicts: Vec<(String, String)>,
    /// For each workload, the keys under which it is looked for in another profile.
    matches: Vec<[String; 2]>,
    /// Each row's cgroup and cells, as `kprof limits` prints them, under `limit_headings`.
    limits: Vec<(String, Vec<String>)>,
    limit_headings: &'static [&'static str],
    ns_per_sample: Option<f64>,
    /// Start and length, in milliseconds.
    slices: Vec<[f64; 2]>,
    /// Names in the other tables are indices into this. The first is empty.
    names: Vec<String>,
    /// Rows of name, kind, module, file, line and flags: 1 for inlined, and 2 for the application's.
    frames: Vec<u32>,
    /// For each stack: how many frames it shares with the last, how many follow, and those.
    stacks: Vec<u32>,
    /// Rows of slice, victim, culprit + 1, resource, detail, flags, time and events. Flag 1 is
    /// for inferred, and 2 for a wait that is no suffering.
    blame: Vec<u64>,
    /// Rows of slice, victim, culprit + 1, table and events.
    denials: Vec<u64>,
    /// Rows of slice, view, workload, peer + 1, resource, process, stack and value.
    samples: Vec<u64>,
    /// Rows of slice, workload and its p99 there, in nanoseconds.
    responses: Vec<[u64; 3]>,
}

#[derive(Default)]
struct Names<'a> {
    list: Vec<String>,
    index: FxHashMap<&'a str, u32>,
    details: FxHashMap<&'a Detail, u32>,
}

impl<'a> Names<'a> {
    fn add_detail(&mut self, detail: &'a Detail) -> u32 {
        *self.details.entry(detail).or_insert_with(|| {
            self.list.push(detail.in_full());
            self.list.len() as u32 - 1
        })
    }

    fn add(&mut self, name: &'a str) -> u32 {
        *self.index.entry(name).or_insert_with(|| {
            self.list.push(name.to_owned());
            self.list.len() as u32 - 1
        })
    }
}

impl<'a> Data<'a> {
    pub fn of(excerpt: &'a Excerpt) -> Self {
        Data::new(excerpt, true)
    }

    pub fn without_stacks(excerpt: &'a Excerpt) -> Self {
        Data::new(excerpt, false)
    }

    fn new(excerpt: &'a Excerpt, has_stacks: bool) -> Self {
        let whole = &*excerpt.profile;
        let limit = SizeLimit { slices: MAX_SLICES, ..SizeLimit::NONE };
        let coarse = (whole.slices.len() > MAX_SLICES).then(|| reduce::fit(whole.clone(), limit));
        let profile = coarse.as_ref().unwrap_or(whole);
        let mut names = Names::default();
        names.add("");
        let bare = Profile::default();
        let drawn = if has_stacks { profile } else { &bare };
        let frames = drawn.frames.iter().flat_map(|frame| {
            let [module, file] = [&frame.module, &frame.file]
                .map(|name| names.add(name.as_deref().unwrap_or_default()));
            let (name, kind) = (names.add(&frame.name), names.add(kind_name(frame.kind)));
            [
                name,
                kind,
                module,
                file,
                frame.line.unwrap_or(0),
                u32::from(frame.inlined) + 2 * u32::from(frame.is_applications()),
            ]
        });
        let frames = frames.collect();
        let (stacks, positions) = share_prefixes(&drawn.stacks);
        let optional = |id: Option<WorkloadId>| id.map_or(0, |id| u64::from(id) + 1);
        let blame =
            profile.blame.iter().flat_map(|Blame { slice, cause, lost_ns, events, .. }| {
                [
                    u64::from(*slice),
                    cause.victim.into(),
                    optional(cause.culprit),
                    names.add(cause.resource.name()).into(),
                    names.add_detail(&cause.detail).into(),
                    u64::from(cause.basis == Basis::Inferred)
                        + 2 * u64::from(cause.detail.is_expected()),
                    *lost_ns,
                    *events,
                ]
            });
        let blame = blame.collect();
        let denials =
            profile.denials.iter().filter_map(|Denial { slice, refusal, events, .. }| {
                let table = names.add(refusal.limit.table().name());
                Some([
                    u64::from(*slice),
                    refusal.victim?.into(),
                    optional(refusal.culprit),
                    table.into(),
                    *events,
                ])
            });
        let denials = denials.flatten().collect();
        let samples = drawn.samples.iter().flat_map(|Sample { slice, origin, value }| {
            [
                u64::from(*slice),
                names.add(origin.view.name()).into(),
                origin.workload.into(),
                optional(origin.peer),
                names.add(origin.resource.map_or("", Resource::name)).into(),
                names.add(&origin.process).into(),
                positions[origin.stack as usize].into(),
                *value,
            ]
        });
        let samples = samples.collect();
        let milliseconds = |slice: &Slice| {
            [(slice.start_unix_ns / 1_000_000) as f64, slice.duration_ns as f64 / 1e6]
        };
        let report = Report::without_ledger(excerpt);
        let targets = FxHashSet::from_iter(excerpt.targets());
        let mut limits =
            crate::finding::limits::of(excerpt.whole, |id| targets.contains(&id)).limits;
        limits.retain(|it| it.limit.is_some() || it.request.is_some());
        let (worst, lesser) =
            excerpt.occurrences.split_at(excerpt.occurrences.len().min(WHOLE_EPISODES));
        let brief = |it: &Finding| {
            let particulars = Particulars { processes: Vec::new(), ..it.particulars.clone() };
            Cow::Owned(Finding { evidence: Vec::new(), particulars, ..it.clone() })
        };
        let episodes =
            Vec::from_iter(worst.iter().map(Cow::Borrowed).chain(lesser.iter().map(brief)));
        let words = |it: &Finding| (super::text::parties(it), it.particulars.outcome());
        Data {
            headline: report.outlook.in_words(whole),
            report,
            resources: Resource::ALL.iter().map(|resource| resource.about()).collect(),
            words: excerpt
                .findings
                .iter()
                .chain(episodes.iter().map(|it| &**it))
                .map(words)
                .collect(),
            episodes,
            verdicts: Vec::new(),
            is_narrowed: excerpt.is_narrowed,
            work: whole
                .workload_ids()
                .map(|id| {
                    [
                        excerpt.losses_of(id).running_ns(whole, id),
                        excerpt.losses_of(id).own_io_ns(excerpt.whole, excerpt.ids[id as usize]),
                    ]
                })
                .collect(),
            limits: limits
                .into_iter()
                .map(|row| (row.cgroup.clone(), super::limits::cells(&row)))
                .collect(),
            limit_headings: &super::limits::HEADINGS,
            matches: whole.match_keys(),
            ns_per_sample: whole.ns_per_sample(),
            slices: profile.slices.iter().map(milliseconds).collect(),
            names: names.list,
            frames,
            stacks,
            blame,
            denials,
            samples,
            responses: Histogram::each(profile)
                .into_iter()
                .filter_map(|((slice, id), it)| Some([slice.into(), id.into(), it.times()?.p99_ns]))
                .collect(),
        }
    }
}

fn kind_name(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::User => "user",
        FrameKind::Kernel => "kernel",
        FrameKind::Jit => "jit",
        FrameKind::Interpreted => "interpreted",
        FrameKind::Marker => "marker",
    }
}

/// The stacks in sorted order with common prefixes left out, and where each one went.
fn share_prefixes(stacks: &[Vec<FrameId>]) -> (Vec<u32>, Vec<u32>) {
    let mut sorted: Vec<(&[FrameId], usize)> = stacks.iter().map(Vec::as_slice).zip(0..).collect();
    sorted.sort_unstable();
    let (mut packed, mut positions) = (Vec::new(), vec![0; stacks.len()]);
    let mut previous: &[FrameId] = &[];
    for (position, (stack, id)) in (0..).zip(sorted) {
        let shared = stack.iter().zip(previous).take_while(|(a, b)| a == b).count();
        packed.extend([shared as u32, (stack.len() - shared) as u32]);
        packed.extend(&stack[shared..]);
        positions[id] = position;
        previous = stack;
    }
    (packed, positions)
}
