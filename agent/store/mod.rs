//! The agent's history: windows and their roll-ups, each a profile file inside one SQLite database.

mod compaction;
mod database;
mod directory;
mod episodes;
mod privacy;
mod read;
mod retention;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use tracing::{info, warn};

use crate::finding::Update;
use crate::profile::reduce::{self, SizeLimit};
use crate::profile::{Profile, Slice, file};
use database::{Database, Span};
pub use episodes::Episodes;
use episodes::Judges;
pub use read::{Latest, Range, RangeTooLong, TIMELINE_SLICES};

pub const SECOND: u64 = 1_000_000_000;
/// What is held in memory while the disk refuses writes.
const MAX_UNSAVED_BYTES: usize = 8 << 20;
const WINDOW_LIMIT: SizeLimit = SizeLimit { workloads: 4000, lines: 10_000, ..SizeLimit::NONE };

pub struct Limits {
    /// Counted in time recorded, so neither a clock step nor downtime erases history.
    pub age_ns: u64,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The earliest and latest moments in history, in Unix nanoseconds.
    pub extent: Option<(u64, u64)>,
    pub disk_bytes: u64,
    /// Why writing fails, while it does.
    pub problem: Option<String>,
    pub unsaved_windows: usize,
    pub lost_windows: u64,
    pub lost_episodes: u64,
    pub databases_set_aside: u64,
}

struct Unsaved {
    span: Span,
    duration_ns: u64,
    file: Arc<[u8]>,
}

#[derive(Default)]
struct State {
    database: Option<Database>,
    claim: Option<File>,
    unsaved: VecDeque<Unsaved>,
    unsaved_episodes: episodes::Unsaved,
    /// As the index of episodes numbers this run of the agent.
    run: Option<u64>,
    lost_windows: u64,
    lost_episodes: u64,
    databases_set_aside: u64,
}

/// One thread appends; any number read.
pub struct Store {
    directory: PathBuf,
    limits: Limits,
    state: Mutex<State>,
    /// Apart from the state, so that health checks never wait for the disk.
    status: Mutex<Status>,
    /// Only the thread that appends takes it, before the state.
    judge: Mutex<Judges>,
    /// Only readers take it, before the state.
    sights: Mutex<Vec<Arc<survey::Sight>>>,
}

impl Store {
    /// A full disk is no failure: the store starts, and says so in its status.
    pub fn open(directory: &Path, limits: Limits) -> Result<Store> {
        let store = Store {
            judge: Mutex::default(),
            sights: Mutex::default(),
            directory: directory.to_owned(),
            limits,
            state: Mutex::new(State {
                claim: Some(directory::claim(directory)?),
                ..State::default()
            }),
            status: Mutex::default(),
        };
        let opened = store.with_database(|_| Ok(()));
        if let Err(newer @ database::Error::Newer(_)) = opened {
            bail!("cannot use {}: {newer}", directory.join(database::FILE_NAME).display());
        }
        store.publish_status(opened.map_err(Into::into));
        Ok(store)
    }

    /// A window that cannot be written waits in memory, where readers see it too. Returns the
    /// episodes that have started or ended. `observe` sees it whole, with the episodes of its time.
    pub fn judge_and_append(
        &self,
        mut window: Profile,
        observe: impl FnOnce(&Profile),
    ) -> Result<Vec<Update>> {
        let mut news = self.track(Some(&window));
        window.episodes = Some(news.iter().map(|it| it.episode.clone()).collect());
        observe(&window);
        window.episodes = None;
        news.retain(|it| it.is_new || it.is_over);
        let window = reduce::fit(window, WINDOW_LIMIT);
        let starts = window.slices.iter().map(|slice| slice.start_unix_ns);
        let ends = window.slices.iter().map(Slice::end_unix_ns);
        let Some((start_unix_ns, end_unix_ns)) = starts.min().zip(ends.max()) else {
            return Ok(news);
        };
        let span = Span { start_unix_ns, end_unix_ns, ..Span::default() };
        let file = encode(&window)?.into();
        self.lock().unsaved.push_back(Unsaved { span, duration_ns: window.duration_ns(), file });
        drop(window);
        self.publish_status(
            self.save().and_then(|()| self.catch_up()).and_then(|()| self.compact()),
        );
        Ok(news)
    }

    #[cfg(test)]
    pub fn append(&self, window: Profile) -> Result<Vec<Update>> {
        self.judge_and_append(window, |_| {})
    }

    /// The recording is over. Returns the episodes that were still open.
    pub fn end_episodes(&self) -> Vec<Update> {
        self.track(None)
    }

    /// Fails if windows are left that could not be written.
    pub fn close(&self) -> Result<()> {
        self.end_episodes();
        self.save().with_context(|| {
            let lost = self.lock().unsaved.len();
            format!("the last {lost} windows could not be written to {}", self.directory.display())
        })?;
        // What this leaves in the log is still read at the next start.
        let _ = self.with_database(|database| database.checkpoint());
        Ok(())
    }

    pub fn status(&self) -> Status {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn judge(&self) -> MutexGuard<'_, Judges> {
        self.judge.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn save(&self) -> Result<()> {
        let saved = self.tend().and_then(|()| self.save_windows());
        self.lock().bound_unsaved();
        saved.and_then(|()| self.save_episodes())
    }

    fn save_windows(&self) -> Result<()> {
        let mut state = self.lock();
        while let Some(window) = state.unsaved.pop_front() {
            let saved = self.run(&mut state, |database| {
                let recorded_ns = database.recorded_ns()?.saturating_add(window.duration_ns);
                database.insert(&Span { recorded_ns, ..window.span }, &window.file, &[])
            });
            if let Err(error) = saved {
                state.unsaved.push_front(window);
                return Err(error.into());
            }
        }
        Ok(())
    }

    fn load(&self, span: &Span) -> Result<Profile> {
        Ok(decode(&self.with_database(|database| database.file(span))?.unwrap_or_default()))
    }

    fn with_database<T>(
        &self,
        work: impl Fn(&mut Database) -> database::Result<T>,
    ) -> database::Result<T> {
        self.run(&mut self.lock(), work)
    }

    /// Opens the database if it is not open, and starts a new one if it proves damaged.
    fn run<T>(
        &self,
        state: &mut State,
        work: impl Fn(&mut Database) -> database::Result<T>,
    ) -> database::Result<T> {
        let attempt = |slot: &mut Option<Database>| match slot {
            Some(database) => work(database),
            None => work(slot.insert(Database::open(&self.directory)?)),
        };
        let mut outcome = attempt(&mut state.database);
        if let Err(database::Error::Refused(_)) = outcome {
            state.database = None;
            outcome = attempt(&mut state.database);
        }
        let how = match outcome {
            Err(database::Error::Damaged(how)) => how,
            outcome => return outcome,
        };
        state.database = None;
        let aside = database::set_aside(&self.directory).map_err(|error| {
            database::Error::Unavailable(format!("it is damaged and cannot be set aside: {error}"))
        })?;
        state.databases_set_aside += 1;
        warn!(
            "the history is damaged ({how}); it is kept as {}, and a new one begins",
            aside.display()
        );
        attempt(&mut state.database)
    }

    fn publish_status(&self, written: Result<()>) {
        let status = self.lock().status(written.err().map(|error| format!("{error:#}")));
        let directory = self.directory.display();
        match (&self.status().problem, &status.problem) {
            (None, Some(problem)) => warn!(
                "cannot write history to {directory}: {problem}; recent windows are kept in memory \
                 until that is mended"
            ),
            (Some(_), None) => info!("history is being written to {directory} again"),
            _ => {}
        }
        *self.status.lock().unwrap_or_else(PoisonError::into_inner) = status;
    }
}

impl State {
    fn bound_unsaved(&mut self) {
        while self.unsaved.iter().map(|window| window.file.len()).sum::<usize>() > MAX_UNSAVED_BYTES
        {
            self.unsaved.pop_front();
            self.lost_windows += 1;
        }
    }

    fn status(&self, problem: Option<String>) -> Status {
        let database = self.database.as_ref();
        let mut spans = database.and_then(|database| database.roots().ok()).unwrap_or_default();
        spans.extend(self.unsaved.iter().map(|window| window.span));
        let oldest = spans.iter().map(|span| span.start_unix_ns).min();
        Status {
            extent: oldest.zip(spans.iter().map(|span| span.end_unix_ns).max()),
            disk_bytes: database.and_then(|database| database.file_bytes().ok()).unwrap_or(0),
            problem,
            unsaved_windows: self.unsaved.len(),
            lost_windows: self.lost_windows,
            lost_episodes: self.lost_episodes,
            databases_set_aside: self.databases_set_aside,
        }
    }
}

fn encode(profile: &Profile) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file::encode(profile, &mut bytes)?;
    Ok(bytes)
}

/// A span that has rotted, or was deleted a moment ago, costs only its own time and is counted.
fn decode(bytes: &[u8]) -> Profile {
    file::decode(bytes).unwrap_or_else(|_| Profile {
        dropped: [("unreadable_spans".to_owned(), 1)].into(),
        ..Profile::default()
    })
}
