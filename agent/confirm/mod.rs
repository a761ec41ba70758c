//! An experiment: pauses a suspect in half of many short spells, and compares its victim in both.
//! It is the only part of kprof that touches a workload.

mod doubts;
mod freezer;
mod parties;
mod progress;
mod verdict;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Serialize;

use crate::attribute::Attribution;
use crate::collect::{Collector, Options};
use crate::profile::reduce::{Merger, SizeLimit};
use crate::profile::{Profile, Slice, total};
use freezer::Freezer;
pub use freezer::{GuardArgs, run_guard};
pub use parties::Parties;
pub use progress::Progress;
pub use verdict::{Effect, Verdict};
use verdict::{LEAST_PAIRS, Pair};

/// It looks at its results this often, and ends as soon as they are clear.
const PAIRS_A_LOOK: usize = LEAST_PAIRS + 2;
/// For what the suspect has set going to die down, or to start again.
const SETTLING: Duration = Duration::from_millis(10);
/// The most of a random rest before each spell, so that spells keep step with nothing periodic.
const JITTER_MS: u64 = 30;
/// A command may outlast its spell by this part of it.
const OVERRUN: u32 = 10;

pub struct Plan {
    pub parties: Parties,
    pub spell: Duration,
    pub duration: Duration,
    /// Where the user has given a command.
    pub progress: Option<Progress>,
}

#[derive(Serialize)]
pub struct Outcome {
    schema: u32,
    pub verdict: Verdict,
    pub reason: String,
    pub suspect: String,
    pub victim: String,
    /// Another workload, on which the ledger lays far more.
    pub likelier: Option<String>,
    pub pauses: usize,
    pub paused_ns: u64,
    /// Pairs of spells whose progress was left out, as measuring it outlasted a spell.
    pub overruns: usize,
    pub progress_signal: Option<&'static str>,
    /// For each second.
    pub progress: Option<Effect>,
    /// In threads.
    pub lost: Option<Effect>,
}

struct Spell {
    slice: Slice,
    progress: Option<f64>,
    /// Known once its window is attributed.
    lost: Option<f64>,
}

struct Experiment<'a> {
    plan: &'a Plan,
    progress: Option<&'a Progress>,
    // First, so that it thaws before the slow detaching.
    freezer: Freezer,
    collector: Collector,
    attribution: Attribution,
    whole: Vec<Profile>,
    /// With the suspect running, and paused.
    pairs: Vec<[Spell; 2]>,
}

pub fn run(plan: &Plan, options: &Options, should_stop: impl Fn() -> bool) -> Result<Outcome> {
    let freezer = Freezer::start(&plan.parties.freezer)?;
    // A command that does not work shows before anything is paused.
    plan.progress.as_ref().map(|it| it.until(Instant::now(), &plan.parties)).transpose()?;
    let collector = Collector::start(options)?;
    let own = plan.progress.is_none().then(|| Progress::of(&plan.parties)).flatten();
    let (attribution, whole, pairs) = Default::default();
    let progress = plan.progress.as_ref().or(own.as_ref());
    let mut experiment =
        Experiment { plan, progress, freezer, collector, attribution, whole, pairs };
    let end = Instant::now() + plan.duration;
    let longest_pair = 2 * (plan.spell + Duration::from_millis(JITTER_MS) + 5 * SETTLING);
    while Instant::now() + longest_pair <= end {
        if should_stop() {
            bail!("interrupted; the suspect runs again");
        }
        experiment.run_pair()?;
        if experiment.pairs.len().is_multiple_of(PAIRS_A_LOOK) {
            let outcome = experiment.conclude()?;
            if outcome.verdict != Verdict::Inconclusive || outcome.likelier.is_some() {
                return Ok(outcome);
            }
        }
    }
    experiment.conclude()
}

impl Experiment<'_> {
    fn run_pair(&mut self) -> Result<()> {
        let pauses_first = crate::random::number().is_multiple_of(2);
        let mut pair = [self.run_spell(pauses_first)?, self.run_spell(!pauses_first)?];
        pair.rotate_left(pauses_first.into());
        self.pairs.push(pair);
        Ok(())
    }

    /// Both kinds take the same steps, so that kprof's own work weighs alike on both.
    fn run_spell(&mut self, pauses: bool) -> Result<Spell> {
        self.collector.poll()?;
        std::thread::sleep(Duration::from_millis(crate::random::number() % JITTER_MS));
        if pauses {
            self.freezer.pause(self.plan.spell)?;
        }
        let end = Instant::now() + self.plan.spell - 2 * freezer::MARGIN;
        std::thread::sleep(SETTLING);
        self.collector.cut()?;
        let progress = self.progress.map(|it| it.until(end, &self.plan.parties)).transpose()?;
        std::thread::sleep(end.duration_since(Instant::now()));
        let is_in_time = end.elapsed() <= freezer::MARGIN + self.plan.spell / OVERRUN;
        let slice = self.collector.cut()?;
        self.freezer.await_thaw()?;
        Ok(Spell { slice, progress: progress.filter(|_| is_in_time), lost: None })
    }

    fn conclude(&mut self) -> Result<Outcome> {
        let Plan { parties, spell, .. } = self.plan;
        let latest = self.attribution.profile(&self.collector.take()?);
        for spell in self.pairs.iter_mut().flatten() {
            spell.lost = spell.lost.or_else(|| threads_lost(&latest, spell.slice, &parties.victim));
        }
        self.whole.push(latest);
        let mut merger = Merger::new(SizeLimit::NONE);
        self.whole.iter().for_each(|it| merger.add(it));
        let profile = merger.finish();

        let pairs = |figure: fn(&Spell) -> Option<f64>| -> Vec<Pair> {
            let of = |[running, paused]: &[Spell; 2]| {
                Some(Pair { running: figure(running)?, paused: figure(paused)? })
            };
            self.pairs.iter().filter_map(of).collect()
        };
        let (rates, pauses) = (pairs(|it| it.progress), self.pairs.len());
        let progress = Effect::on_progress(&rates);
        let working = doubts::threads_running(&profile, &parties.victim);
        let lost = Effect::on_lost_time(&pairs(|it| it.lost), working);
        let doubt = doubts::find(&profile, parties).or_else(|| self.blindness(progress));
        let (mut verdict, mut reason) = verdict::judge(progress, lost, doubt);
        let likelier = doubts::likelier_culprit(&profile, parties);
        if let Some(other) = likelier.as_ref().filter(|_| verdict != Verdict::Cleared) {
            verdict = Verdict::Inconclusive;
            reason = format!(
                "the victim loses most of its time to {other}, and next to none to the suspect; test that one first"
            );
        }
        Ok(Outcome {
            schema: 1,
            verdict,
            reason,
            suspect: parties.suspect.clone(),
            victim: parties.victim.clone(),
            likelier,
            pauses,
            paused_ns: spell.as_nanos() as u64 * pauses as u64,
            overruns: self.progress.map_or(0, |_| pauses - rates.len()),
            progress_signal: self.progress.map(Progress::name),
            progress,
            lost,
        })
    }

    fn blindness(&self, progress: Option<Effect>) -> Option<String> {
        let reason = match self.progress {
            Some(signal) if signal.shows_work() && progress.is_some() => return None,
            Some(Progress::Rate(_) | Progress::Count(_)) => {
                "the command showed no progress within a spell; give a quicker one, or a longer --spell"
            }
            _ => "nothing shows how much the victim gets done; give --count or --rate",
        };
        Some(reason.into())
    }
}

/// `None` if the profile lacks the slice.
fn threads_lost(profile: &Profile, slice: Slice, victim: &str) -> Option<f64> {
    let index = profile.slices.iter().position(|it| *it == slice)?;
    let lines = profile.blame.iter().filter(|it| {
        it.slice as usize == index
            && !it.cause.detail.is_expected()
            && doubts::is_in(profile, it.cause.victim, victim)
    });
    Some(total(lines.map(|it| it.lost_ns)) as f64 / slice.duration_ns.max(1) as f64)
}
