//! Rolls windows up into minutes, ten minutes and hours, and deletes what is past the limits.

use anyhow::Result;

use super::database::{self, Database, Span};
use super::{Limits, SECOND, Store, encode, retention};
use crate::profile::reduce::{Merger, SizeLimit, follows};

const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const LOW_DISK_BYTES: u64 = 16 << 20;

struct Rollup {
    span_ns: u64,
    slice_ns: u64,
    /// How long the spans that it was made from are kept beside it.
    detail_kept_ns: u64,
}

/// Levels 1 and up.
const ROLLUPS: [Rollup; 3] = [
    Rollup { span_ns: MINUTE, slice_ns: 10 * SECOND, detail_kept_ns: HOUR },
    Rollup { span_ns: 10 * MINUTE, slice_ns: MINUTE, detail_kept_ns: 24 * HOUR },
    Rollup { span_ns: HOUR, slice_ns: 10 * MINUTE, detail_kept_ns: 7 * 24 * HOUR },
];

impl Store {
    /// Makes at most one roll-up at each level, so that a backlog never delays the next window.
    pub(super) fn compact(&self) -> Result<()> {
        for (level, rollup) in ROLLUPS.iter().enumerate() {
            let roots = self.with_database(|database| database.roots())?;
            let children = complete_group(&roots, level, rollup.span_ns);
            if !children.is_empty() {
                self.roll_up(children, rollup)?;
            }
        }
        let disk = rustix::fs::statvfs(&self.directory);
        let is_disk_low = disk.is_ok_and(|disk| disk.f_bavail * disk.f_frsize < LOW_DISK_BYTES);
        Ok(self.with_database(|database| prune(database, &self.limits, is_disk_low))?)
    }

    fn roll_up(&self, children: &[Span], rollup: &Rollup) -> Result<()> {
        let limit = SizeLimit {
            slice_ns: rollup.slice_ns,
            workloads: 1500,
            lines: 4000,
            ..SizeLimit::NONE
        };
        let mut merger = Merger::new(limit);
        for child in children {
            merger.add(&self.load(child)?);
        }
        let (first, last) = (children[0], children[children.len() - 1]);
        let span = Span { level: first.level + 1, start_unix_ns: first.start_unix_ns, ..last };
        let file = encode(&merger.finish())?;
        self.with_database(|database| database.insert(&span, &file, children))?;
        crate::memory::release_free();
        Ok(())
    }
}

/// The oldest run of spans at `level` that nothing more can join. A run ends with its period of
/// the clock, and at a restart or a clock step, so a roll-up never has a hole in it.
fn complete_group(roots: &[Span], level: usize, period_ns: u64) -> &[Span] {
    let Some(first) = roots.iter().position(|span| span.level == level) else { return &[] };
    let spans = &roots[first..];
    let joins = |earlier: &Span, later: &Span| {
        follows(earlier.end_unix_ns, later.start_unix_ns)
            && earlier.start_unix_ns / period_ns == later.start_unix_ns / period_ns
    };
    let run = spans.chunk_by(|a, b| b.level == level && joins(a, b)).next().unwrap_or_default();
    match spans.get(run.len()) {
        Some(next) if !joins(&run[run.len() - 1], next) => run,
        _ => &[],
    }
}

pub(super) fn prune(
    database: &Database,
    limits: &Limits,
    is_disk_low: bool,
) -> database::Result<()> {
    let (now_ns, is_reprieved) =
        (database.recorded_ns()?, retention::is_reprieved(database, limits.age_ns)?);
    if let Some(cutoff) = now_ns.checked_sub(limits.age_ns).filter(|_| !is_reprieved) {
        database.delete_before(cutoff)?;
    }
    for (level, rollup) in (1..).zip(&ROLLUPS) {
        if let Some(cutoff) = now_ns.checked_sub(rollup.detail_kept_ns) {
            database.delete_detail_before(level, cutoff)?;
        }
    }
    // The log, and the next window, need room too.
    let room = limits.disk_bytes.saturating_sub(2 * database::LOG_BYTES);
    // On a disk smaller than the limit, history reuses its own pages and does not fill the rest.
    let own_pages = database.file_bytes()?.max(LOW_DISK_BYTES) - 2 * database::LOG_BYTES;
    let allowed = if is_disk_low { room.min(own_pages) } else { room };
    database.delete_expired_episodes()?;
    while database.used_bytes()? > allowed && database.delete_least_needed()? {
        database.delete_expired_episodes()?;
    }
    if database.file_bytes()? > room + database::LOG_BYTES / 2 {
        database.release_free_pages()?;
    }
    Ok(())
}
