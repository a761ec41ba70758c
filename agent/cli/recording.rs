//! One recording from start to end, as `record` and `demo` both make it.

use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use super::interrupt::Interrupt;
use crate::collect::Collector;
use crate::export::{self, Format, Selection};
use crate::profile::{Builder, Profile};

const POLL: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(10);
/// A recording with no end stays bounded: it loses detail, never totals.
const MAX_SLICES: usize = 240;
const MAX_STACKS: usize = 400_000;

/// Records until `length` has passed, a signal comes, or `is_over` says so.
pub fn record(
    mut collector: Collector,
    length: Option<Duration>,
    interrupt: &Interrupt,
    progress: &ProgressBar,
    mut is_over: impl FnMut() -> bool,
) -> Result<Profile> {
    let (began, mut window_began) = (Instant::now(), Instant::now());
    let remaining = || length.map_or(POLL, |length| length.saturating_sub(began.elapsed()));
    let mut whole = Builder::default();
    while !remaining().is_zero() && !interrupt.requested() && !is_over() {
        collector.poll()?;
        if window_began.elapsed() >= WINDOW && length.is_none_or(|_| remaining() > WINDOW / 10) {
            window_began = Instant::now();
            whole.absorb(&collector.take()?);
            keep_bounded(&mut whole);
        }
        progress.set_position(began.elapsed().as_millis() as u64);
        std::thread::sleep(remaining().min(POLL));
    }
    progress.finish_and_clear();
    whole.absorb(&collector.finish()?);
    Ok(whole.finish())
}

fn keep_bounded(whole: &mut Builder) {
    if whole.profile.slices.len() > MAX_SLICES || whole.profile.stacks.len() > MAX_STACKS {
        let reduced = whole.profile.coarsen(MAX_SLICES / 2).limit_stacks(MAX_STACKS / 2);
        *whole = Builder::default();
        whole.absorb(&reduced);
    }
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

pub fn print_report(profile: &Profile) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    export::write(profile, Format::Text, &Selection::default(), &mut out)?;
    Ok(out.flush()?)
}
