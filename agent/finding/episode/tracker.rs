//! Judges a moving span over windows as they come, and joins neighbouring spans into episodes.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::signal::{Signal, Times};
use super::{SECOND, Topic};
use crate::finding::{Finding, Severity, judge_with, sides, zombie_cgroups};
use crate::profile::reduce::{self, Merger, SizeLimit, follows, is_group};
use crate::profile::{Builder, Profile};

const SPAN_NS: u64 = 9 * SECOND / 2;
const HOP_NS: u64 = 3 * SECOND / 2;
/// A shorter profile is one span.
pub const LEAST_TRACKED_NS: u64 = 8 * SECOND;
/// The span for a drip that no short one notices.
const LONG_SPAN_NS: u64 = 300 * SECOND;
/// An episode ends after this long with no sign of it.
const PATIENCE_NS: u64 = 10 * SECOND;
/// For this long after its last warning, a mere mention is such a sign.
const HYSTERESIS_NS: u64 = 60 * SECOND;
const MAX_OPEN: usize = 64;
const SLICES_AT_ONCE: usize = 16;
const EPISODE_SIZE: SizeLimit =
    SizeLimit { slices: 32, workloads: 200, lines: 600, ..SizeLimit::NONE };
const LONG_SPAN_SIZE: SizeLimit =
    SizeLimit { slice_ns: 60 * SECOND, workloads: 1000, lines: 1500, ..SizeLimit::NONE };

/// An episode as it stands now. It replaces all earlier updates of the same serial.
#[derive(Clone)]
pub struct Update {
    pub serial: u64,
    pub is_new: bool,
    pub is_over: bool,
    /// More than one where the same culprit holds several locks, say.
    pub findings: Vec<Finding>,
}

struct Episode {
    serial: u64,
    /// The verdict on its worst span.
    worst: Finding,
    times: Times,
    cgroups: FxHashSet<String>,
    /// On the tracker's clock, as is the next.
    warned_at: u64,
    seen_at: u64,
    /// What concerns it, from its start up to the tracker's tail or its own end.
    evidence: Profile,
    /// The end of the last slice in `evidence`.
    gathered_until: u64,
    /// The lull since, which joins the evidence if the episode goes on.
    lull: Profile,
    is_told: bool,
    has_news: bool,
}

/// The episodes that spans of one length show.
#[derive(Default)]
struct Open(BTreeMap<Topic, Episode>);

#[derive(Default)]
pub struct Tracker {
    /// The time recorded so far, which never steps.
    clock: u64,
    serials: u64,
    /// The last slices, with which the next spans begin.
    tail: Profile,
    is_tail_judged: bool,
    short: Open,
    long: Open,
    long_span: Option<(Merger<'static>, u64)>,
    /// What short spans have shown within the long one.
    shown: BTreeSet<Topic>,
    /// Episodes that found no room.
    pub dropped: u64,
}

fn joined(earlier: Profile, later: &Profile) -> Profile {
    let mut builder =
        if earlier.slices.is_empty() { Builder::default() } else { Builder::resume(earlier) };
    if !later.slices.is_empty() {
        builder.absorb(later);
    }
    builder.finish()
}

/// The first of the slices before `end` that together last this long.
fn reach_back(profile: &Profile, end: usize, length_ns: u64) -> Option<usize> {
    let mut covered = 0u64;
    (0..end).rfind(|&index| {
        covered = covered.saturating_add(profile.slices[index].duration_ns);
        covered >= length_ns
    })
}

impl Tracker {
    /// The episodes of a whole profile, as good as its slices allow.
    pub fn over(profile: &Profile) -> Vec<Finding> {
        let mut tracker = Tracker::default();
        let mut updates = tracker.add(profile);
        updates.extend(tracker.finish());
        updates.into_iter().filter(|it| it.is_over).flat_map(|it| it.findings).collect()
    }

    /// Takes the window that follows those given so far.
    pub fn add(&mut self, window: &Profile) -> Vec<Update> {
        let (mut updates, mut first) = (Vec::new(), 0);
        for run in window.slices.chunk_by(|a, b| follows(a.end_unix_ns(), b.start_unix_ns)) {
            if self
                .tail
                .slices
                .last()
                .is_some_and(|last| !follows(last.end_unix_ns(), run[0].start_unix_ns))
            {
                // Nobody knows what happened in a gap, so nothing goes on across it.
                updates.extend(self.finish());
            }
            for chunk in run.chunks(SLICES_AT_ONCE) {
                let part = (chunk.len() < window.slices.len())
                    .then(|| window.part(first..first + chunk.len()));
                self.advance(part.as_ref().unwrap_or(window), &mut updates);
                first += chunk.len();
            }
        }
        for episode in
            self.short.0.values_mut().chain(self.long.0.values_mut()).filter(|it| it.has_news)
        {
            updates.push(episode.tell(false));
        }
        updates
    }

    /// Ends every episode. More windows may follow, as after a gap.
    pub fn finish(&mut self) -> Vec<Update> {
        let (tail, mut updates) = (std::mem::take(&mut self.tail), Vec::new());
        if !std::mem::take(&mut self.is_tail_judged) && !tail.slices.is_empty() {
            self.judge(&tail, self.clock, false);
            self.short.gather(&tail);
        }
        self.judge_long_span(&mut updates);
        updates.extend(
            [&mut self.short, &mut self.long].into_iter().flat_map(|open| open.close(u64::MAX)),
        );
        updates
    }

    fn advance(&mut self, fresh: &Profile, updates: &mut Vec<Update>) {
        let known = self.tail.slices.len();
        let recent = joined(std::mem::take(&mut self.tail), fresh);
        let mut ends = vec![recent.slices.len()];
        while let Some(end) =
            reach_back(&recent, ends[ends.len() - 1], HOP_NS).filter(|&end| end > known)
        {
            ends.push(end);
        }
        self.clock = self.clock.saturating_add(fresh.duration_ns());
        for end in ends.into_iter().rev() {
            let Some(start) = reach_back(&recent, end, SPAN_NS) else { continue };
            // The first span takes in all before it.
            let start = if self.is_tail_judged { start } else { 0 };
            let later = crate::profile::total(recent.slices[end..].iter().map(|it| it.duration_ns));
            let now = self.clock.saturating_sub(later);
            self.judge(&recent.part(start..end), now, false);
            self.is_tail_judged = true;
            let over = self.short.0.values_mut().filter(|it| it.is_over(now));
            over.for_each(|episode| episode.gather(&recent, end));
            updates.extend(self.short.close(now));
        }
        self.short.gather(&recent);
        let kept = reach_back(&recent, recent.slices.len(), SPAN_NS).unwrap_or(0);
        let end = recent.slices.len();
        self.tail = recent.into_part(kept..end);
        // Or the tail would keep every workload that there ever was.
        let present = self.tail.workloads_at(fresh.workloads.iter().map(|it| &it.identity.cgroup));
        self.tail.drop_unmentioned(&present);

        let (span, length_ns) =
            self.long_span.get_or_insert_with(|| (Merger::new(LONG_SPAN_SIZE), 0));
        span.add(fresh);
        span.settle();
        *length_ns = length_ns.saturating_add(fresh.duration_ns());
        if *length_ns >= LONG_SPAN_NS {
            self.judge_long_span(updates);
        }
    }

    fn judge_long_span(&mut self, updates: &mut Vec<Update>) {
        // What is left of one at the end of a recording is judged with the whole range.
        if let Some((span, _)) =
            self.long_span.take().filter(|&(_, length_ns)| length_ns >= LONG_SPAN_NS)
        {
            let span = span.finish();
            self.judge(&span, self.clock, true);
            self.long.gather(&span);
            updates.extend(self.long.close(self.clock));
        }
        self.shown = self.short.0.keys().cloned().collect();
    }

    fn judge(&mut self, span: &Profile, now: u64, is_long: bool) {
        let lasting: &[fn(&Profile) -> Vec<Finding>] =
            if is_long { &[zombie_cgroups::evaluate] } else { &[] };
        for finding in judge_with(span, lasting) {
            let (topic, is_warning) = (Topic::of(&finding), finding.severity > Severity::Info);
            let open = if is_long { &mut self.long.0 } else { &mut self.short.0 };
            let goes_on = open
                .get(&topic)
                .is_some_and(|it| now.saturating_sub(it.warned_at) <= HYSTERESIS_NS);
            if !(is_warning || goes_on) || (is_long && self.shown.contains(&topic)) {
                continue;
            }
            let peak = open.get(&topic).map_or(0.0, |it| it.times.peak);
            let Some(times) = Signal::of(span, &finding)
                .times(span, peak)
                .or_else(|| is_warning.then(|| Signal::of(span, &finding).times(span, 0.0))?)
            else {
                continue;
            };
            if !is_long {
                self.shown.insert(topic.clone());
            }
            if open.len() >= MAX_OPEN && !open.contains_key(&topic) {
                self.dropped += 1;
                continue;
            }
            let episode = open.entry(topic).or_insert_with(|| {
                self.serials += 1;
                Episode::new(self.serials, &finding, times)
            });
            episode.extend(finding, times, now);
        }
    }
}

impl Open {
    fn gather(&mut self, recent: &Profile) {
        self.0.values_mut().for_each(|episode| episode.gather(recent, recent.slices.len()));
    }

    fn close(&mut self, now: u64) -> Vec<Update> {
        let over = self.0.values_mut().filter(|it| it.is_over(now));
        let updates = over.map(|episode| episode.tell(true)).collect();
        self.0.retain(|_, episode| !episode.is_over(now));
        updates
    }
}

impl Episode {
    fn new(serial: u64, finding: &Finding, times: Times) -> Self {
        Episode {
            serial,
            worst: finding.clone(),
            times,
            cgroups: FxHashSet::default(),
            warned_at: 0,
            seen_at: 0,
            evidence: Profile::default(),
            gathered_until: times.start,
            lull: Profile::default(),
            is_told: false,
            has_news: true,
        }
    }

    fn extend(&mut self, finding: Finding, times: Times, now: u64) {
        (self.times, self.seen_at, self.has_news) = (self.times.join(times), now, true);
        self.cgroups.extend(finding.cgroups().cloned());
        if finding.severity > Severity::Info {
            self.warned_at = now;
        }
        if (finding.severity, finding.lost_ns) > (self.worst.severity, self.worst.lost_ns) {
            self.worst = finding;
        }
    }

    fn is_over(&self, now: u64) -> bool {
        // A span still shows it for its own length after its end.
        now.saturating_sub(self.seen_at) > PATIENCE_NS - SPAN_NS
    }

    /// Or an episode that lasts for days would remember every pod that came and went.
    fn forget_the_departed(&mut self, recent: &Profile) {
        if self.cgroups.len() > 2 * recent.workloads.len().max(EPISODE_SIZE.workloads) {
            let present = recent.workloads.iter().chain(&self.evidence.workloads);
            self.cgroups =
                present.filter_map(|it| self.cgroups.take(&it.identity.cgroup)).collect();
        }
    }

    /// Takes in the slices before `end` that it lacks.
    fn gather(&mut self, recent: &Profile, end: usize) {
        self.forget_the_departed(recent);
        let is_involved: Vec<bool> =
            recent.workloads.iter().map(|it| self.cgroups.contains(&it.identity.cgroup)).collect();
        let known_until =
            self.lull.slices.last().map_or(self.gathered_until, |it| it.end_unix_ns());
        let first = recent.slices.partition_point(|it| {
            it.start_unix_ns.saturating_add(it.duration_ns / 2) < known_until
        });
        let fresh = recent.focus_on(&is_involved).into_part(first.min(end)..end);
        let lull = std::mem::take(&mut self.lull);
        let pending = if lull.slices.is_empty() { fresh } else { joined(lull, &fresh) };
        let inside = pending.slices.partition_point(|it| {
            it.start_unix_ns.saturating_add(it.duration_ns / 2) < self.times.end
        });
        let lull =
            (inside < pending.slices.len()).then(|| pending.part(inside..pending.slices.len()));
        self.lull = lull.unwrap_or_default();
        if inside > 0 {
            self.gathered_until = pending.slices[inside - 1].end_unix_ns();
            let evidence =
                joined(std::mem::take(&mut self.evidence), &pending.into_part(0..inside));
            self.evidence = reduce::fit(evidence, EPISODE_SIZE);
        }
    }

    fn tell(&mut self, is_over: bool) -> Update {
        let topic = Topic::of(&self.worst);
        let mut findings = judge_with(&self.evidence, &[zombie_cgroups::evaluate]);
        findings.retain(|it| Topic::of(it) == topic);
        // Folding the evidence adds up losses that each raised nothing, and may hide the victim.
        let of_groups =
            findings.extract_if(.., |it| it.victims.first().is_some_and(|it| is_group(it)));
        let sums =
            Vec::from_iter(of_groups.map(|it| format!("in the whole episode, {}", it.summary)));
        let lesser = findings
            .split_off(findings.len().min(1))
            .into_iter()
            .filter(|it| it.severity > Severity::Info);
        // Lulls may have watered it down below the rule's bar.
        let mut chief = findings.pop().unwrap_or_else(|| self.worst.clone());
        chief.evidence.extend(sums);
        // No span need have lain exactly over it.
        if self.evidence.duration_ns() >= SPAN_NS {
            self.worst.severity = self.worst.severity.max(chief.severity);
        }
        let mut findings = vec![Finding { severity: self.worst.severity, ..chief }];
        findings.extend(
            lesser.map(|it| Finding { severity: it.severity.min(self.worst.severity), ..it }),
        );
        for finding in &mut findings {
            self.times.stamp(finding);
            sides::describe(&self.evidence, finding);
            finding.particulars.goes_on = !is_over && self.lull.duration_ns() < HOP_NS;
        }
        self.has_news = findings[0].particulars.goes_on;
        Update {
            serial: self.serial,
            is_new: !std::mem::replace(&mut self.is_told, true),
            is_over,
            findings,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::synthetic::spell;

    #[test]
    fn an_episode_whose_victims_come_and_go_stays_bounded() {
        let mut tracker = Tracker::default();
        for start in (0..3000).step_by(5) {
            let mut window = spell(start, 5, |_| true);
            window.workloads[0].identity_mut().cgroup = format!("/jobs/{start}");
            tracker.add(&window);
        }
        let [episode] = Vec::from_iter(tracker.short.0.values())[..] else { panic!() };
        assert_eq!(tracker.tail.workloads.len(), spell(0, 5, |_| true).workloads.len());
        assert!(episode.cgroups.len() <= 2 * EPISODE_SIZE.workloads);
        let lost_ns: u64 = episode.evidence.blame.iter().map(|it| it.lost_ns).sum();
        assert_eq!(lost_ns, 3000 * 800_000_000);
    }
}
