//! The index of episodes, which are judged as windows come and outlast their detail.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::{OptionalExtension, params};
use tracing::{info, warn};

use super::database::{self, Database, signed};
use super::{Range, Store};
use crate::finding::{Judge, MAX_EPISODES, Update};
use crate::profile::{Episode, Profile, file};
use crate::text::printable;

/// How long each window may be held up to judge what an earlier release recorded.
const CATCHING_UP: Duration = Duration::from_millis(150);
const MAX_UNSAVED: usize = 1000;

/// An episode's run and serial, and its file.
type Row = ((u64, u64), Vec<u8>);

/// Names in the table of notes. The last three are in time recorded.
mod note {
    pub const RUNS: &str = "runs";
    pub const JUDGED_UNTIL: &str = "judged_until";
    pub const BACKLOG_FROM: &str = "backlog_from";
    pub const BACKLOG_UNTIL: &str = "backlog_until";
}

#[derive(Default)]
pub struct Judges {
    live: Judge,
    backlog: Judge,
    /// Set once the database knows of this run. The backlog's is the next.
    run: Option<u64>,
    /// The time recorded in this run before that.
    early_ns: u64,
}

/// By serial: what the database does not have yet.
pub type Unsaved = BTreeMap<u64, Episode>;

impl Database {
    pub fn note(&self, name: &str) -> database::Result<Option<u64>> {
        let value: Option<i64> = self
            .0
            .query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0))
            .optional()?;
        Ok(value.map(|it| it.max(0) as u64))
    }

    pub fn set_note(&self, name: &str, value: u64) -> database::Result<()> {
        self.0
            .prepare_cached("REPLACE INTO notes VALUES (?, ?)")?
            .execute(params![name, signed(value)])?;
        Ok(())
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
        episode: &Episode,
    ) -> database::Result<()> {
        let cgroups: String = episode.cgroups().map(|it| searchable(it)).collect();
        let packed = database::file_of(vec![episode.clone()]);
        let [a, b, c, d, e, f] = [
            run,
            serial,
            episode.start_unix_ns(),
            episode.end_unix_ns(),
            episode.severity as u64,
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
        if let Some(oldest) = self.roots()?.first() {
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
    pub all: Vec<Episode>,
    /// False where there were more than an answer holds, or some could not be read.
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
        updates.iter().for_each(log);
        let mut state = self.lock();
        state.lost_episodes += std::mem::take(&mut judge.live.dropped);
        state.unsaved_episodes.extend(updates.iter().map(|it| (it.serial, it.episode.clone())));
        while state.unsaved_episodes.len() > MAX_UNSAVED {
            state.unsaved_episodes.pop_first();
            state.lost_episodes += 1;
        }
        updates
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
            unsaved.iter().try_for_each(|(&serial, episode)| {
                database.put_episode((run, serial), recorded_ns, episode)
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
                    database.put_episode((run + 1, it.serial), reached, &it.episode)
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

        let (mut all, mut is_whole) = (Vec::new(), stored.len() <= MAX_EPISODES);
        for ((run, serial), bytes) in stored {
            let is_ours = Some(run) == own_run;
            match file::decode(&bytes).map(|it| it.episodes.unwrap_or_default()) {
                _ if is_ours && unsaved.contains_key(&serial) => {}
                // An agent that was killed never saw their end.
                Ok(episodes) => all.extend(
                    episodes.into_iter().map(|it| Episode { goes_on: it.goes_on && is_ours, ..it }),
                ),
                Err(_) => is_whole = false,
            }
        }
        all.extend(unsaved.into_values());
        all.retain(|it| {
            it.overlaps(range.from_unix_ns, range.to_unix_ns)
                && cgroup.is_none_or(|cgroup| it.involves(cgroup))
        });
        let is_whole = crate::finding::keep_worst(&mut all) == 0 && is_whole;
        Ok(Episodes { all, is_whole, is_judged: !has_backlog })
    }
}

fn log(Update { is_new, is_over, finding, .. }: &Update) {
    let (what, when) = (printable(&finding.summary), crate::export::when(finding));
    if *is_new {
        warn!("episode starts: {} {}: {what}; {when}", finding.severity.name(), finding.id);
    }
    if *is_over {
        info!("episode ends: {} {}: {what}; {when}", finding.severity.name(), finding.id);
    }
}
