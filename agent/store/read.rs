//! Answers a range of time from the fewest spans that still give good detail.

use std::sync::Arc;

use anyhow::Result;

use super::database::{self, Database, Span};
use super::{SECOND, Store, decode};
use crate::profile::reduce::{Merger, SizeLimit};
use crate::profile::{Gap, Profile, total};

/// Roll-ups give way to their children while the answer takes no more spans than this.
const AFFORDABLE_SPANS: usize = 36;
/// Counters are shared out at each cut, so a moving range is read afresh now and then.
const MAX_REUSES: u32 = 30;
pub const TIMELINE_SLICES: u64 = 360;
const MAX_RECORDED_NS: u64 = 8 * 86_400 * SECOND;

#[derive(Debug)]
pub struct RangeTooLong;

impl std::fmt::Display for RangeTooLong {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the range holds more than 8 days of history; ask for a shorter one")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    pub from_unix_ns: u64,
    pub to_unix_ns: u64,
    /// Takes the windows at the edges whole, which keeps counters exact.
    pub whole_windows: bool,
}

impl Range {
    pub(super) fn overlaps(&self, span: &Span) -> bool {
        span.start_unix_ns < self.to_unix_ns && span.end_unix_ns > self.from_unix_ns
    }

    fn cuts(&self, span: &Span) -> bool {
        span.start_unix_ns < self.from_unix_ns || span.end_unix_ns > self.to_unix_ns
    }
}

/// What the last reading of a moving range gave.
#[derive(Default)]
pub struct Latest {
    range: Option<Range>,
    profile: Option<Profile>,
    reuses: u32,
}

/// A span, with its file if that is not on disk yet.
pub(super) type Part = (Span, Option<Arc<[u8]>>);

impl Store {
    /// `None` where nothing was recorded. If detail has to go, that of `favoured` goes last.
    pub fn read(&self, range: Range, favoured: Option<&str>) -> Result<Option<Profile>> {
        self.completed(self.add_up(range, favoured, None)?, range)
    }

    /// The same for a range that moves with the present. It reads only the windows that are new.
    pub fn read_latest<'a>(
        &self,
        range: Range,
        latest: &'a mut Latest,
    ) -> Result<Option<&'a Profile>> {
        if latest.range != Some(range) {
            let before = latest.profile.take().filter(|_| latest.reuses < MAX_REUSES);
            let kept = before.map(|it| it.into_later(range.from_unix_ns));
            let kept = kept.filter(|it| !it.slices.is_empty());
            latest.reuses = if kept.is_some() { latest.reuses + 1 } else { 0 };
            latest.range = None;
            latest.profile = self.completed(self.add_up(range, None, kept)?, range)?;
            latest.range = Some(range);
        }
        Ok(latest.profile.as_ref())
    }

    /// `known` is the start of the range, if that has been read.
    fn add_up(
        &self,
        range: Range,
        favoured: Option<&str>,
        known: Option<Profile>,
    ) -> Result<Profile> {
        let mut parts = self.plan(range)?;
        let total_ns = total(parts.iter().map(|(span, _)| span.length_ns()));
        anyhow::ensure!(total_ns <= MAX_RECORDED_NS, RangeTooLong);
        let slice_ns = total_ns / TIMELINE_SLICES;
        let limit =
            SizeLimit { slice_ns, workloads: 4000, lines: 20_000, favoured, ..SizeLimit::NONE };
        let (mut merger, mut range) = (Merger::new(limit), range);
        if let Some(known) = known {
            // Well inside the next slice, as the clocks drift.
            range.from_unix_ns = known.extent().1.saturating_add(SECOND / 10);
            parts = self.plan(range)?;
            merger = Merger::resume(known, limit);
        }
        for part @ (span, _) in &parts {
            let profile = self.load_part(part)?;
            if range.cuts(span) && !(range.whole_windows && span.level == 0) {
                merger.add(&profile.between(range.from_unix_ns, range.to_unix_ns));
            } else {
                merger.add(&profile);
            }
        }
        Ok(merger.finish())
    }

    /// With its episodes, and the downtime at its edges.
    fn completed(&self, mut profile: Profile, range: Range) -> Result<Option<Profile>> {
        if profile.slices.is_empty() {
            return Ok(None);
        }
        let (first, last) = profile.extent();
        let (oldest, newest) = self.status().extent.unwrap_or((first, last));
        for (start_unix_ns, end_unix_ns) in
            [(range.from_unix_ns.max(oldest), first), (last, range.to_unix_ns.min(newest))]
        {
            // The ends of a window that is still being stored may differ by this much.
            if start_unix_ns.saturating_add(SECOND) < end_unix_ns
                && self
                    .plan(Range {
                        from_unix_ns: start_unix_ns + SECOND / 2,
                        to_unix_ns: end_unix_ns - SECOND / 2,
                        ..range
                    })?
                    .is_empty()
            {
                profile.add_gap(Gap { start_unix_ns, end_unix_ns, probe: None });
            }
        }
        let covered = Range {
            from_unix_ns: range.from_unix_ns.max(first),
            to_unix_ns: range.to_unix_ns.min(last),
            ..range
        };
        let episodes = self.episodes(
            if range.whole_windows {
                Range { from_unix_ns: first, to_unix_ns: last, ..range }
            } else {
                covered
            },
            None,
        )?;
        profile.dropped.extend((!episodes.is_whole).then(|| ("episodes".into(), 1)));
        profile.episodes = episodes.is_judged.then_some(episodes.all);
        Ok(Some(profile))
    }

    pub(super) fn load_part(&self, (span, unsaved): &Part) -> Result<Profile> {
        unsaved.as_ref().map_or_else(|| self.load(span), |file| Ok(decode(file)))
    }

    /// What to read, oldest first.
    fn plan(&self, range: Range) -> Result<Vec<Part>> {
        self.parts(range, |database| choose(database, range))
    }

    /// The spans that `pick` takes from the disk, and the range's windows that are not there yet.
    pub(super) fn parts(
        &self,
        range: Range,
        pick: impl Fn(&mut Database) -> database::Result<Vec<Span>>,
    ) -> Result<Vec<Part>> {
        // One lock for both, or a window that is being saved could be missed or counted twice.
        let mut state = self.lock();
        let saved = match state.database {
            Some(_) => self.run(&mut state, pick)?,
            None => Vec::new(),
        };
        let unsaved = state.unsaved.iter().filter(|window| range.overlaps(&window.span));
        let unsaved = unsaved.map(|window| (window.span, Some(Arc::clone(&window.file))));
        let mut parts: Vec<_> = saved.into_iter().map(|span| (span, None)).chain(unsaved).collect();
        parts.sort_by_key(|(span, _)| span.start_unix_ns);
        Ok(parts)
    }
}

fn choose(database: &Database, range: Range) -> database::Result<Vec<Span>> {
    let mut chosen = Vec::new();
    let mut open = database.roots()?;
    while let Some(span) = open.pop() {
        if range.overlaps(&span) {
            let children = if range.cuts(&span) { database.children(&span)? } else { Vec::new() };
            if children.is_empty() { chosen.push(span) } else { open.extend(children) }
        }
    }
    for level in (1..=chosen.iter().map(|span| span.level).max().unwrap_or(0)).rev() {
        let mut finer = Vec::new();
        for span in &chosen {
            let children = if span.level == level { database.children(span)? } else { Vec::new() };
            if children.is_empty() {
                finer.push(*span)
            } else {
                finer.extend(children)
            }
            if finer.len() > AFFORDABLE_SPANS {
                return Ok(chosen);
            }
        }
        chosen = finer;
    }
    Ok(chosen)
}
