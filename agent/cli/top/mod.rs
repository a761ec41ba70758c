//! `kprof top`.

mod board;
mod draw;
mod screen;

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use super::collect_args::{CollectArgs, parse_duration};
use super::headroom::Headroom;
use super::interrupt::Interrupt;
use crate::attribute::Attribution;
use crate::collect::Collector;
use crate::finding::Judge;
use crate::profile::Profile;
use crate::raw::Window;
use board::Board;
use screen::Screen;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, such as 30s [default: until q or Ctrl-C]
    #[arg(short, long, env = "KPROF_DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// How much time each update covers, from 500ms to 1m
    #[arg(short, long, env = "KPROF_INTERVAL", default_value = "2s", value_parser = parse_interval)]
    interval: Duration,
    #[command(flatten)]
    collect: CollectArgs,
}

fn parse_interval(typed: &str) -> Result<Duration, String> {
    let interval = parse_duration(typed)?;
    let is_usable = (Duration::from_millis(500)..=Duration::from_secs(60)).contains(&interval);
    is_usable.then_some(interval).ok_or("give an interval from 500ms to 1m".into())
}

/// The probes, read once in each interval.
struct Feed {
    collector: Collector,
    verdicts: Verdicts,
    interrupt: Interrupt,
    interval: Duration,
    due: Instant,
    end: Option<Instant>,
    headroom: Option<Headroom>,
}

impl Feed {
    fn is_over(&self) -> bool {
        self.interrupt.requested() || self.end.is_some_and(|end| Instant::now() >= end)
    }

    fn poll(&mut self) -> Result<Option<Profile>> {
        self.collector.poll()?;
        if self.headroom.as_mut().is_some_and(Headroom::is_used_up) {
            self.end = Some(Instant::now());
        }
        // A sliver of time before the end joins the last interval.
        let is_last = self.end.is_some_and(|end| end < self.due + self.interval / 4);
        if Instant::now() < self.due || is_last {
            return Ok(None);
        }
        self.due = (self.due + self.interval).max(Instant::now() + self.interval / 2);
        Ok(Some(self.verdicts.of(&self.collector.take()?)))
    }
}

#[derive(Default)]
struct Verdicts {
    attribution: Attribution,
    judge: Judge,
}

impl Verdicts {
    /// An interval's profile, with the episodes that a recording up to now would have.
    fn of(&mut self, window: &Window) -> Profile {
        let profile = self.attribution.profile(window);
        let mut updates = self.judge.add(&profile);
        updates.retain(|it| it.is_over);
        updates.extend(self.judge.clone().finish());
        Profile { episodes: Some(updates.into_iter().map(|it| it.episode).collect()), ..profile }
    }
}

pub fn run(args: Args) -> Result<()> {
    let interrupt = Interrupt::watch()?;
    let headroom = Headroom::claim()?;
    let collector = Collector::start(&args.collect.options(false))?;
    let (now, interval) = (Instant::now(), args.interval);
    let end = args.duration.map(|length| now + length);
    let mut feed = Feed {
        collector,
        verdicts: Verdicts::default(),
        interrupt,
        interval,
        due: now + interval,
        end,
        headroom,
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if is_dumb || !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        return print_lines(feed);
    }
    let shown = ratatui::try_init()
        .context("cannot take over the terminal (pipe the output for plain lines)")
        .and_then(|mut terminal| show(&mut feed, &mut terminal));
    ratatui::restore();
    shown
}

fn print_lines(mut feed: Feed) -> Result<()> {
    let print = |profile: Profile| {
        let mut lines = Vec::new();
        Board::of(profile).write_plain(&mut lines)?;
        anyhow::Ok(std::io::stdout().write_all(&lines)?)
    };
    while !feed.is_over() {
        feed.poll()?.map(print).transpose()?;
        std::thread::sleep(POLL);
    }
    print(feed.verdicts.of(&feed.collector.finish()?))
}

fn show(feed: &mut Feed, terminal: &mut DefaultTerminal) -> Result<()> {
    let mut screen = Screen::default();
    let mut is_stale = true;
    while !feed.is_over() && !screen.has_quit {
        if let Some(profile) = feed.poll()? {
            screen.update(profile);
            is_stale = true;
        }
        if is_stale {
            terminal.draw(|frame| draw::screen(frame, &screen))?;
        }
        is_stale = event::poll(POLL)?;
        if is_stale && let Event::Key(key) = event::read()? {
            screen.press(key);
        }
    }
    Ok(())
}
