//! The index of episodes, which are judged as windows come and outlast their detail.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::{OptionalExtension, params};
use tracing::{info, warn};

use super::database::{self, Database, signed};
use super::{Range, Store};
use crate::finding::{Finding, MAX_EPISODES, Tracker, Update};
use crate::profile::Profile;
use crate::text::printable;

/// How long each window may be held up to judge what an earlier release recorded.
const CATCHING_UP: Duration = Duration::from_millis(150);
const MAX_UNSAVED: usize = 1000;

/// An episode's run and serial, and its stored findings.
type Row = ((u64, u64), Vec<u8>);

/// Names in the table of notes. The last three are in time recorded.
mod note {
    pub const RUNS: &str = "runs";
    pub const JUDGED_UNTIL: &str = "judged_until";
    pub const BACKLOG_FROM: &str = "backlog_from";
    pub const BACKLOG_UNTIL: &str = "backlog_until";
}

#[derive(Default)]
pub struct Judge {
    live: Tracker,
    backlog: Tracker,
    /// Set once the database knows of this run. The backlog's is the next.
    run: Option<u64>,
    /// The time recorded in this run before that.
    early_ns: u64,
}

/// By serial: what the database does not have yet.
pub type Unsaved = BTreeMap<u64, Vec<Finding>>;

impl Database {
    pub fn note(&self, name: &str) -> database::Result<Option<u64>> {
        if !self.has_index()? {
            return Ok(None);
        }
        let value: Option<i64> = self
            .0
            .query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0))
            .optional()?;
        Ok(value.map(|it| it.max(0) as u64))
    }

    pub fn set_note(&self, name: &str, value: u64) -> database::Result<()> {
        if !self.has_index()? {
            self.0.execute_batch(include_str!("episodes.sql"))?;
        }
        self.0
            .prepare_cached("REPLACE INTO notes VALUES (?, ?)")?
            .execute(params![name, signed(value)])?;
        Ok(())
    }

    fn has_index(&self) -> database::Result<bool> {
        Ok(self
            .number("SELECT count(*) FROM sqlite_schema WHERE name IN ('episodes', 'notes')", [])?
            == 2)
    }

    /// What was recorded before this run and never judged becomes the backlog.
    fn begin_run(&self, own_ns: u64) -> database::Result<u64> {
        let (judged, before) = (
            self.note(note::JUDGED_UNTIL)?.unwrap_or(0),
            self.recorded_ns()?.saturating_sub(own_ns),
        );
        let run = self.note(note::RUNS)?.unwrap_or(0) + 2;
        self.set_note(note::RUNS, run)?;
        if judged < before {
            let from = self.backlog()?.map_or(judged, |(from, _)| from);
            self.0.execute("DELETE FROM episodes WHERE recorded_ns > ?", [signed(from)])?;
            self.set_note(note::BACKLOG_FROM, from)?;
            self.set_note(note::BACKLOG_UNTIL, before)?;
        }
        Ok(run)
    }

    fn backlog(&self) -> database::Result<Option<(u64, u64)>> {
        Ok(self
            .note(note::BACKLOG_FROM)?
            .zip(self.note(note::BACKLOG_UNTIL)?)
            .filter(|(from, until)| from < until))
    }

    fn put_episode(
        &self,
        (run, serial): (u64, u64),
        recorded_ns: u64,
        findings: &[Finding],
    ) -> database::Result<()> {
        let Some(Finding { particulars, severity, .. }) = findings.first() else { return Ok(()) };
        let cgroups: String =
            findings.iter().flat_map(Finding::cgroups).map(|it| searchable(it)).collect();
        let packed = serde_json::to_vec(findings)
            .ok()
            .and_then(|json| zstd::bulk::compress(&json, 3).ok())
            .unwrap_or_default();
        let [a, b, c, d, e, f] = [
            run,
            serial,
            particulars.start_unix_ns,
            particulars.end_unix_ns,
            *severity as u64,
            recorded_ns,
        ]
        .map(signed);
        self.0
            .prepare_cached("REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![a, b, c, d, e, f, cgroups, packed])?;
        Ok(())
    }

    /// The worst first, and then the newest.
    fn episodes(&self, range: Range, cgroup: Option<&str>) -> database::Result<Vec<Row>> {
        if !self.has_index()? {
            return Ok(Vec::new());
        }
        let mut statement = self.0.prepare_cached(
            "SELECT run, serial, findings FROM episodes WHERE rowid IN (
                SELECT rowid FROM episodes WHERE end_unix_ns > ?1 AND start_unix_ns < ?2
                AND (?3 IS NULL OR instr(cgroups, ?3)) ORDER BY severity DESC, end_unix_ns DESC LIMIT ?4)",
        )?;
        let values = params![
            signed(range.from_unix_ns),
            signed(range.to_unix_ns),
            cgroup.map(searchable),
            MAX_EPISODES as i64 + 1
        ];
        let rows = statement.query_map(values, |row| {
            Ok(((row.get::<_, i64>(0)? as u64, row.get::<_, i64>(1)? as u64), row.get(2)?))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Those that last changed before the oldest span began.
    pub fn delete_expired_episodes(&self) -> database::Result<()> {
        if let Some(oldest) = self.roots()?.first().filter(|_| self.has_index().unwrap_or(false)) {
            let began = oldest.recorded_ns.saturating_sub(oldest.length_ns());
            self.0
                .prepare_cached("DELETE FROM episodes WHERE recorded_ns < ?")?
                .execute([signed(began)])?;
        }
        Ok(())
    }
}

fn searchable(cgroup: &str) -> String {
    format!("\n{}/", cgroup.trim_end_matches('/'))
}

/// Stored episodes that overlap a range, worst first.
pub struct Episodes {
    pub findings: Vec<Finding>,
    /// False where there were more than an answer holds.
    pub is_whole: bool,
    /// False while history from an earlier release is still being judged.
    pub is_judged: bool,
}

impl Store {
    /// With `None`, the recording has ended, and every episode with it.
    pub(super) fn track(&self, window: Option<&Profile>) -> Vec<Update> {
        let mut judge = self.judge();
        judge.early_ns += window.map_or(0, Profile::duration_ns);
        let updates = match window {
            Some(window) => judge.live.add(window),
            None => judge.live.finish(),
        };
        let news: Vec<Update> =
            updates.iter().filter(|it| it.is_new || it.is_over).cloned().collect();
        news.iter().for_each(log);
        let mut state = self.lock();
        state.lost_episodes += std::mem::take(&mut judge.live.dropped);
        state.unsaved_episodes.extend(updates.into_iter().map(|it| (it.serial, it.findings)));
        while state.unsaved_episodes.len() > MAX_UNSAVED {
            state.unsaved_episodes.pop_first();
            state.lost_episodes += 1;
        }
        news
    }

    /// After the windows that they were judged from.
    pub(super) fn save_episodes(&self) -> Result<()> {
        let (mut judge, mut state) = (self.judge(), self.lock());
        let (unsaved, known_run) = (std::mem::take(&mut state.unsaved_episodes), judge.run);
        let saved = self.run(&mut state, |database| {
            let transaction = database.0.unchecked_transaction()?;
            // A database that was set aside took its runs along.
            let run =
                known_run.filter(|&run| database.note(note::RUNS).is_ok_and(|it| it == Some(run)));
            let run = run.map_or_else(|| database.begin_run(judge.early_ns), Ok)?;
            let recorded_ns = database.recorded_ns()?;
            unsaved.iter().try_for_each(|(&serial, findings)| {
                database.put_episode((run, serial), recorded_ns, findings)
            })?;
            database.set_note(note::JUDGED_UNTIL, recorded_ns)?;
            transaction.commit()?;
            Ok(run)
        });
        judge.run = Some(saved.inspect_err(|_| state.unsaved_episodes = unsaved)?);
        state.run = judge.run;
        Ok(())
    }

    pub(super) fn catch_up(&self) -> Result<()> {
        let (began, mut judge) = (Instant::now(), self.judge());
        while let Some(run) = judge.run.filter(|_| began.elapsed() < CATCHING_UP)
            && let Some((from, until)) = self.with_database(|database| database.backlog())?
        {
            let next = self.with_database(|database| database.finest_after(from))?;
            let window = next.map(|span| self.load(&span)).transpose()?.unwrap_or_default();
            let reached = next.map_or(until, |span| span.recorded_ns);
            let mut updates = judge.backlog.add(&window);
            if reached >= until {
                updates.extend(judge.backlog.finish());
                info!("the episodes of earlier history have been found");
            }
            self.with_database(|database| {
                updates.iter().try_for_each(|it| {
                    database.put_episode((run + 1, it.serial), reached, &it.findings)
                })?;
                database.set_note(note::BACKLOG_FROM, reached)
            })?;
        }
        Ok(())
    }

    pub fn episodes(&self, range: Range, cgroup: Option<&str>) -> Result<Episodes> {
        let mut state = self.lock();
        let read = |database: &mut Database| {
            let is_new =
                database.note(note::JUDGED_UNTIL)?.is_none() && database.recorded_ns()? > 0;
            Ok((database.episodes(range, cgroup)?, is_new || database.backlog()?.is_some()))
        };
        let (stored, has_backlog) =
            if state.database.is_some() { self.run(&mut state, read)? } else { Default::default() };
        let (unsaved, own_run) = (state.unsaved_episodes.clone(), state.run);
        drop(state);

        let is_whole = stored.len() <= MAX_EPISODES;
        let mut unpacker = zstd::bulk::Decompressor::new()?;
        let current = stored
            .into_iter()
            .filter(|((run, serial), _)| Some(*run) != own_run || !unsaved.contains_key(serial));
        let unpacked = current.filter_map(|((run, _), packed)| {
            let mut findings: Vec<Finding> =
                serde_json::from_slice(&unpacker.decompress(&packed, 1 << 20).ok()?).ok()?;
            // An agent that was killed never saw its end.
            findings.iter_mut().for_each(|it| it.particulars.goes_on &= Some(run) == own_run);
            Some(findings)
        });
        let mut findings: Vec<Finding> = unpacked.flatten().collect();
        findings.extend(unsaved.into_values().flatten());
        findings.retain(|it| {
            it.overlaps(range.from_unix_ns, range.to_unix_ns)
                && cgroup.is_none_or(|cgroup| it.involves(cgroup))
        });
        let is_whole = crate::finding::keep_worst(&mut findings) == 0 && is_whole;
        Ok(Episodes { findings, is_whole, is_judged: !has_backlog })
    }
}

fn log(Update { is_new, is_over, findings, .. }: &Update) {
    let Some(finding) = findings.first() else { return };
    let (what, when) = (printable(&finding.summary), crate::export::when(finding));
    if *is_new {
        warn!("episode starts: {} {}: {what}; {when}", finding.severity.name(), finding.id);
    }
    if *is_over {
        info!("episode ends: {} {}: {what}; {when}", finding.severity.name(), finding.id);
    }
}
