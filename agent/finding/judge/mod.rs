//! The one judge. For each slice and victim it asks how bad it was, when that began, and then who.
//! Victims of one culprit are one incident.

mod cusum;
mod detector;
mod incident;
pub mod lesser;
mod storms;
mod suspects;
mod usual;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::stretch::Stretch;
use super::thresholds::SHORT_RECORDING;
use super::toll::{Assessor, Levels, Toll};
use super::words;
use crate::profile::reduce::{self, SizeLimit, follows};
use crate::profile::*;
use detector::Detector;
use incident::Incident;
use usual::Usual;

const MAX_OPEN: usize = 64;
/// How far back an episode can be dated when it is found. A standby is known as one after a minute.
const LOOKBACK_NS: u64 = 70_000_000_000;
const LOOKBACK_SIZE: SizeLimit = SizeLimit { workloads: 1000, stacks: 1000, ..SizeLimit::NONE };
/// After this many seconds without trouble, an episode no longer `goes_on`.
const GOES_ON: f64 = 1.5;

/// An episode as it stands now. It replaces all earlier updates of the same serial.
#[derive(Clone)]
pub struct Update {
    pub serial: u64,
    pub is_new: bool,
    pub is_over: bool,
    pub episode: Episode,
    /// The whole of it, as it is shown.
    pub finding: Finding,
}

#[derive(Clone, Default)]
pub struct Judge {
    assessor: Assessor,
    usual: Usual,
    /// By cgroup, while they are not calm.
    victims: BTreeMap<String, Detector>,
    storms: BTreeMap<Topic, Detector>,
    open: BTreeMap<Topic, Incident>,
    ended: Vec<Incident>,
    /// Where each topic's last episode ended, while another could be dated back that far.
    last_ends: BTreeMap<Topic, u64>,
    /// What an episode may yet want of the windows before this one.
    recent: VecDeque<Profile>,
    /// Seconds watched with no gap, and the end of that time.
    watched: f64,
    watched_until: u64,
    serials: u64,
    /// Episodes that found no room.
    pub dropped: u64,
}

impl Judge {
    /// The episodes of a whole profile, as good as its slices allow.
    pub fn over(profile: &Profile) -> Vec<Episode> {
        let mut judge = Judge::default();
        let mut updates = judge.add(profile);
        updates.extend(judge.finish());
        updates.into_iter().filter(|it| it.is_over).map(|it| it.episode).collect()
    }

    /// Takes the window that follows those given so far.
    pub fn add(&mut self, window: &Profile) -> Vec<Update> {
        let (mut updates, mut first) = (Vec::new(), 0);
        for run in window.slices.chunk_by(|a, b| follows(a.end_unix_ns(), b.start_unix_ns)) {
            if self.watched > 0.0 && !follows(self.watched_until, run[0].start_unix_ns) {
                // Nobody knows what happened in a gap, so nothing goes on across it.
                updates.extend(self.finish());
            }
            let part =
                (run.len() < window.slices.len()).then(|| window.part(first..first + run.len()));
            updates.extend(self.advance(part.as_ref().unwrap_or(window)));
            first += run.len();
        }
        updates
    }

    /// Ends every episode. More windows may follow, as after a gap.
    pub fn finish(&mut self) -> Vec<Update> {
        let (victims, storms) =
            (std::mem::take(&mut self.victims), std::mem::take(&mut self.storms));
        let watched = std::mem::take(&mut self.watched);
        if watched < SHORT_RECORDING {
            for (victim, mut detector) in victims {
                detector.end_short_recording(watched);
                self.accuse(&victim, &mut detector);
            }
            for (topic, mut detector) in storms {
                detector.end_short_recording(watched);
                self.extend(topic, None, &detector, 0);
            }
        }
        self.ended.extend(std::mem::take(&mut self.open).into_values());
        let updates = self.tell(None);
        self.recent.clear();
        updates
    }

    fn advance(&mut self, window: &Profile) -> Vec<Update> {
        let mut refusals = FxHashMap::<SliceId, Vec<&Denial>>::default();
        window.denials.iter().for_each(|it| refusals.entry(it.slice).or_default().push(it));
        for ((id, &slice), stretch) in (0..).zip(&window.slices).zip(Stretch::each(window)) {
            (self.watched, self.watched_until) =
                (self.watched + stretch.seconds, slice.end_unix_ns());
            self.open.values_mut().for_each(|it| it.lull += stretch.seconds);
            self.follow_victims(&stretch, slice);
            self.follow_storms(&stretch, slice);
            for denial in refusals.remove(&id).unwrap_or_default() {
                self.note_refusal(window, denial, slice);
            }
            let over = Vec::from_iter(
                self.open.iter().filter(|(_, it)| it.lull >= it.patience).map(|it| it.0.clone()),
            );
            for (topic, incident) in over.iter().filter_map(|it| self.open.remove_entry(it)) {
                self.last_ends.insert(topic, incident.episode.end_unix_ns());
                self.ended.push(incident);
            }
        }
        self.usual.learn(window, |slice, id| {
            let troubled =
                self.victims.get(&window.workload(id).identity.cgroup).map(|it| &it.troubled);
            let began = troubled.and_then(|it| Some(it.first()?.0.start_unix_ns));
            began.is_none_or(|began| window.slices[slice as usize].middle_unix_ns() < began)
        });
        let updates = self.tell(Some(window));
        self.remember(window);
        let earliest = self.recent.front().map_or(self.watched_until, Profile::start_unix_ns);
        self.last_ends.retain(|_, &mut end| end > earliest);
        updates
    }

    fn follow_victims(&mut self, stretch: &Stretch, slice: Slice) {
        let mut earlier = std::mem::take(&mut self.victims);
        for toll in self.assessor.tolls(stretch) {
            let workload = stretch.profile.workload(toll.victim);
            let victim = &workload.identity.cgroup;
            let levels = toll.levels(|_| true);
            let known = earlier.remove_entry(victim);
            if !is_someone(workload) || known.is_none() && levels.highest() < 1.0 {
                continue;
            }
            let (victim, mut detector) =
                known.unwrap_or_else(|| (victim.clone(), Detector::default()));
            self.follow(&victim, &mut detector, (stretch, slice), &toll, levels);
            self.victims.insert(victim, detector);
        }
        for (victim, mut detector) in earlier {
            detector.add(slice, Levels::default(), false);
            self.victims.insert(victim, detector);
        }
        self.victims.retain(|_, detector| !detector.is_calm());
    }

    fn follow(
        &mut self,
        victim: &str,
        detector: &mut Detector,
        (stretch, slice): (&Stretch, Slice),
        toll: &Toll,
        levels: Levels,
    ) {
        let has_ended = |it: &&Blame| {
            matches!(it.cause.detail, Detail::FileLock { standby: false, .. }) && it.events > 0
        };
        let got_its_lock = stretch.lines[&toll.victim].iter().any(has_ended);
        if got_its_lock {
            detector.end_doubt();
        }
        let was_alarmed = detector.severity().is_some();
        let is_doubtful = !got_its_lock && toll.levels(|it| !it.is_open()).highest() < 1.0;
        let is_troubled = detector.add(slice, levels, is_doubtful);
        if is_troubled {
            detector.suspects.add(stretch.profile, toll, stretch.seconds, slice.start_unix_ns);
        }
        if is_troubled || !was_alarmed {
            self.accuse(victim, detector);
        }
    }

    fn accuse(&mut self, victim: &str, detector: &mut Detector) {
        if detector.severity().is_some() {
            for (topic, since_unix_ns) in detector.suspects.name(victim) {
                self.extend(topic, Some(victim), detector, since_unix_ns);
            }
        }
    }

    fn follow_storms(&mut self, stretch: &Stretch, slice: Slice) {
        let mut detectors = std::mem::take(&mut self.storms);
        let mut levels = BTreeMap::from_iter(storms::levels(stretch));
        levels.keys().for_each(|topic| _ = detectors.entry(topic.clone()).or_default());
        detectors.retain(|topic, detector| {
            if detector.add(slice, levels.remove(topic).unwrap_or_default(), false) {
                self.extend(topic.clone(), None, detector, 0);
            }
            !detector.is_calm()
        });
        self.storms = detectors;
    }

    /// One refusal is trouble, however brief, and so is a filesystem that will soon be full.
    fn note_refusal(
        &mut self,
        window: &Profile,
        Denial { refusal, events, figures, .. }: &Denial,
        slice: Slice,
    ) {
        let path = |id: WorkloadId| &window.workload(id).identity.cgroup;
        let victim = refusal.victim.filter(|_| *events > 0);
        if victim.is_none() && figures.forecast.is_none() {
            return;
        }
        let culprit =
            refusal.culprit.map_or(Culprit::Unknown, |id| Culprit::Workload(path(id).clone()));
        if let Some(incident) = self.incident(Topic { culprit, harm: Harm::of_refusal(refusal) }) {
            incident.extend(
                victim.map(|it| &**path(it)),
                Severity::Warning,
                &[(slice, *events as f64 + 0.5)],
            );
        }
    }

    fn extend(
        &mut self,
        topic: Topic,
        victim: Option<&str>,
        detector: &Detector,
        since_unix_ns: u64,
    ) {
        let Some(severity) = detector.severity() else { return };
        // What an earlier episode of it has had is not told again.
        let earlier = self.last_ends.get(&topic).copied();
        let remembered = self.recent.front().map(Profile::start_unix_ns);
        let since = earlier.max(remembered).unwrap_or(0).max(since_unix_ns);
        let first = detector.troubled.partition_point(|(it, _)| it.middle_unix_ns() < since);
        if let Some(incident) = self.incident(topic) {
            incident.extend(victim, severity, &detector.troubled[first..]);
            incident.patience = incident.patience.max(detector.patience());
        }
    }

    fn incident(&mut self, topic: Topic) -> Option<&mut Incident> {
        if self.open.len() >= MAX_OPEN && !self.open.contains_key(&topic) {
            self.dropped += 1;
            return None;
        }
        Some(self.open.entry(topic).or_insert_with_key(|topic| {
            self.serials += 1;
            Incident::new(self.serials, topic.clone())
        }))
    }

    fn tell(&mut self, window: Option<&Profile>) -> Vec<Update> {
        let mut ended = std::mem::take(&mut self.ended);
        let all = ended
            .iter_mut()
            .map(|it| (it, true))
            .chain(self.open.values_mut().map(|it| (it, false)));
        let mut shown = Vec::new();
        for (incident, is_over) in all.filter(|(it, is_over)| *is_over || it.has_news) {
            self.recent.iter().chain(window).for_each(|it| incident.gather(it, &self.usual));
            incident.episode.goes_on = !is_over && incident.lull < GOES_ON;
            incident.has_news = incident.episode.goes_on;
            let Some(finding) = words::of_whole(&incident.episode) else { continue };
            let episode = &mut incident.episode;
            let accused = finding.parties().skip(finding.victims.len());
            (episode.severity, episode.accused) = (finding.severity, accused.cloned().collect());
            shown.push((incident, is_over, finding));
        }
        let chains = Vec::from_iter(
            shown.iter().map(|it| &it.2).filter(|it| !it.particulars.chain.is_empty()).cloned(),
        );
        let tell = |(incident, is_over, finding): (&mut Incident, bool, Finding)| {
            incident.is_link |= chains.iter().any(|chain| is_link(&finding, chain));
            if incident.is_link && !incident.is_told {
                // It is its own incident again if it outlasts the other.
                incident.is_link = !incident.episode.goes_on;
                return None;
            }
            let (serial, is_new) =
                (incident.serial, !std::mem::replace(&mut incident.is_told, true));
            Some(Update { serial, is_new, is_over, episode: incident.episode.clone(), finding })
        };
        shown.into_iter().filter_map(tell).collect()
    }

    /// Keeps as much of the past as a detector or an open episode may still ask for.
    fn remember(&mut self, window: &Profile) {
        let detectors = self.victims.values().chain(self.storms.values());
        let unalarmed = detectors.filter(|it| it.severity().is_none());
        let suspected = unalarmed.filter_map(|it| Some(it.troubled.first()?.0.start_unix_ns));
        let lulls = self.open.values().map(|it| it.gathered_until);
        // Another may be named for the latest slices.
        let latest = (!self.victims.is_empty()).then(|| window.start_unix_ns());
        let Some(wanted_from) = suspected.chain(lulls).chain(latest).min() else {
            return self.recent.clear();
        };
        let wanted_from = wanted_from.max(self.watched_until.saturating_sub(LOOKBACK_NS));
        let matters = |Workload { identity, .. }: &Workload| {
            self.victims.contains_key(&identity.cgroup)
                || self.storms.keys().any(|it| it.culprit.includes(identity))
                || self.open.values().any(|it| it.concerns(identity))
        };
        let mut kept = window.focus_on(&Vec::from_iter(window.workloads.iter().map(matters)));
        kept.samples.retain(|it| !matches!(it.origin.view, View::Cpu | View::Counter(_)));
        let first = kept.slices.partition_point(|it| it.end_unix_ns() <= wanted_from);
        let slices = first.min(kept.slices.len() - 1)..kept.slices.len();
        self.recent
            .push_back(reduce::fit(kept.into_part(slices).without_unused_stacks(), LOOKBACK_SIZE));
        self.recent.retain(|it| it.extent().1 > wanted_from || it.extent().1 == self.watched_until);
    }
}

/// Nobody owns the root cgroup, and a folded group's loss is the sum of many that were each too light.
/// No tenant is accused for the agent's sake: what that misses is a gap.
fn is_someone(it: &Workload) -> bool {
    let cgroup = &it.identity.cgroup;
    cgroup != "/" && !reduce::is_group(cgroup) && it.gauge(counter::gauge::IS_AGENT).is_none()
}

fn is_link(finding: &Finding, of: &Finding) -> bool {
    let is_told_there = |victim: &String| {
        of.particulars
            .chain
            .iter()
            .any(|link| (&link.workload, &link.culprit) == (victim, &finding.culprit))
    };
    finding.lost_ns.is_some()
        && !finding.victims.is_empty()
        && finding.victims.iter().all(is_told_there)
}
