//! One recording from start to end, as `record` and `demo` both make it.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::interrupt::Interrupt;
use crate::atomic_file;
use crate::attribute::Attribution;
use crate::collect::Collector;
use crate::export::{self, Format, Selection};
use crate::finding::{self, Judge, Update};
use crate::profile::reduce::{Merger, SizeLimit};
use crate::profile::{Episode, Profile};
use crate::raw::Window;

const POLL: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(10);
/// A recording with no end stays bounded: it loses detail, never totals.
const SIZE_LIMIT: SizeLimit = SizeLimit { slices: 240, lines: 200_000, ..SizeLimit::NONE };

/// Adds up the windows of one recording.
pub struct Recording {
    attribution: Attribution,
    whole: Merger<'static>,
    judge: Judge,
    episodes: Vec<Episode>,
    /// Where the raw windows go, and those so far.
    raw: Option<(PathBuf, Vec<Window>)>,
}

impl Recording {
    pub fn new(raw: Option<&Path>) -> Self {
        let raw = raw.map(|path| (path.into(), Vec::new()));
        let (attribution, judge, episodes) = Default::default();
        Recording { attribution, whole: Merger::new(SIZE_LIMIT), judge, episodes, raw }
    }

    pub fn add(&mut self, window: Window) {
        let profile = self.attribution.profile(&window);
        if let Some((_, windows)) = &mut self.raw {
            windows.push(window);
        }
        self.whole.add(&profile);
        let updates = self.judge.add(&profile);
        self.keep(updates);
    }

    fn keep(&mut self, updates: Vec<Update>) {
        self.episodes.extend(updates.into_iter().filter(|it| it.is_over).map(|it| it.episode));
        self.judge.dropped += finding::keep_worst(&mut self.episodes);
    }

    pub fn finish(mut self) -> Result<Profile> {
        if let Some((path, windows)) = &self.raw {
            atomic_file::write(path, |out| Ok(serde_json::to_writer(out, windows)?))?;
        }
        let updates = self.judge.finish();
        self.keep(updates);
        let mut profile = self.whole.finish();
        profile.episodes = Some(self.episodes);
        profile
            .dropped
            .extend((self.judge.dropped > 0).then(|| ("episodes".into(), self.judge.dropped)));
        Ok(profile)
    }
}

/// Hands over windows until `length` has passed, a signal comes, or `is_over` says so.
pub fn record(
    mut collector: Collector,
    length: Option<Duration>,
    (interrupt, progress): (&Interrupt, &ProgressBar),
    mut is_over: impl FnMut() -> bool,
    mut keep: impl FnMut(Window),
) -> Result<()> {
    let (began, mut window_began) = (Instant::now(), Instant::now());
    let remaining = || length.map_or(POLL, |length| length.saturating_sub(began.elapsed()));
    while !remaining().is_zero() && !interrupt.requested() && !is_over() {
        collector.poll()?;
        if window_began.elapsed() >= WINDOW && length.is_none_or(|_| remaining() > WINDOW / 10) {
            window_began = Instant::now();
            keep(collector.take()?);
        }
        progress.set_position(began.elapsed().as_millis() as u64);
        std::thread::sleep(remaining().min(POLL));
    }
    progress.finish_and_clear();
    keep(collector.finish()?);
    Ok(())
}

/// It draws only on a terminal.
pub fn progress_bar(length: Option<Duration>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (
            ProgressBar::new(length.as_millis() as u64),
            "{bar:40} {elapsed}, Ctrl-C ends it early",
        ),
        None => (ProgressBar::new_spinner(), "{spinner} {elapsed}, Ctrl-C ends it"),
    };
    bar.with_style(ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar()))
}

pub fn print_report(
    profile: &Profile,
    (format, full): (Format, bool),
    out: impl Write,
) -> Result<()> {
    let mut out = BufWriter::new(out);
    export::write(profile, format, &Selection { full, ..Selection::default() }, &mut out)?;
    Ok(out.flush()?)
}
