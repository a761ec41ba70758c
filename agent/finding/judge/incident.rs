//! An episode while it is open: its victims and spells so far, and the evidence that it gathers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::storms;
use super::usual::Usual;
use crate::finding::family;
use crate::finding::thresholds::{PATIENCE, STORM_VICTIM_SHARE};
use crate::profile::counter::tally;
use crate::profile::reduce::{self, SizeLimit, follows};
use crate::profile::*;

const MAX_SPELLS: usize = 64;
/// An episode that lasts for days must not remember every pod that came and went.
const MAX_VICTIMS: usize = 1000;
const EVIDENCE_SIZE: SizeLimit =
    SizeLimit { slice_ns: u64::MAX, workloads: 200, lines: 600, stacks: 100, ..SizeLimit::NONE };

#[derive(Clone)]
pub struct Incident {
    pub serial: u64,
    pub episode: Episode,
    victims: BTreeSet<String>,
    worst_level: f64,
    /// Seconds since its last trouble, and how many end it.
    pub lull: f64,
    pub patience: f64,
    /// The end of the last slice in its evidence. Zero before the first.
    pub gathered_until: u64,
    pub is_told: bool,
    pub has_news: bool,
    /// It is a link in the chain of another, and is told there.
    pub is_link: bool,
}

impl Incident {
    pub fn new(serial: u64, topic: Topic) -> Incident {
        let (victims, accused, spells, evidence, worded) = Default::default();
        let (severity, worst_unix_ns, goes_on) = (Severity::Info, 0, true);
        Incident {
            serial,
            episode: Episode {
                topic,
                severity,
                victims,
                accused,
                spells,
                worst_unix_ns,
                goes_on,
                evidence,
                worded,
            },
            victims: BTreeSet::new(),
            worst_level: 0.0,
            lull: 0.0,
            patience: PATIENCE,
            gathered_until: 0,
            is_told: false,
            has_news: false,
            is_link: false,
        }
    }

    pub fn extend(&mut self, victim: Option<&str>, severity: Severity, troubled: &[(Slice, f64)]) {
        if let Some(victim) = victim.filter(|&it| !self.victims.contains(it)) {
            self.victims.insert(victim.into());
        }
        let episode = &mut self.episode;
        (episode.severity, self.lull, self.has_news) = (episode.severity.max(severity), 0.0, true);
        // Its evidence cannot be added to at the front.
        let earliest = if self.gathered_until > 0 { episode.end_unix_ns() } else { 0 };
        for &(slice, level) in troubled.iter().filter(|(it, _)| it.middle_unix_ns() >= earliest) {
            if level > self.worst_level {
                (self.worst_level, episode.worst_unix_ns) = (level, slice.middle_unix_ns());
            }
            episode.spells.push((slice.start_unix_ns, slice.end_unix_ns()));
        }
        episode.spells.sort_unstable();
        let mut count = 1;
        episode.spells.dedup_by(|next, last| {
            let joins = next.0 <= last.1 || follows(last.1, next.0) || count >= MAX_SPELLS;
            if joins {
                last.1 = last.1.max(next.1)
            } else {
                count += 1
            }
            joins
        });
    }

    pub fn concerns(&self, it: &Identity) -> bool {
        self.victims.contains(&it.cgroup) || self.episode.topic.culprit.includes(it)
    }

    /// Takes from a window the slices that it lacks, up to its last trouble.
    pub fn gather(&mut self, window: &Profile, usual: &Usual) {
        let before =
            |unix_ns: u64| window.slices.partition_point(|it| it.middle_unix_ns() < unix_ns);
        let from = self.gathered_until.max(self.episode.start_unix_ns());
        let slices = before(from)..before(self.episode.end_unix_ns());
        let Some(last) = window.slices.get(slices.clone()).and_then(|it| it.last()) else { return };
        self.gathered_until = last.end_unix_ns();
        if let Harm::TimeOn(_) = self.episode.topic.harm {
            let part = window.part(slices.clone());
            self.victims.extend(storms::victims(&part, &self.episode.topic, STORM_VICTIM_SHARE));
        }
        let is_party =
            Vec::from_iter(window.workloads.iter().map(|it| self.concerns(&it.identity)));
        let part = window.focus_on(&is_party).into_part(slices);

        let mut whole =
            Builder::resume(Arc::unwrap_or_clone(std::mem::take(&mut self.episode.evidence)));
        whole.absorb(&self.bearing_on_it(part));
        let mut evidence = reduce::fit(whole.finish(), EVIDENCE_SIZE);
        usual.note_in(&mut evidence);
        if self.victims.len() > MAX_VICTIMS {
            let present = window.workloads.iter().chain(&evidence.workloads);
            self.victims =
                present.filter_map(|it| self.victims.take(&it.identity.cgroup)).collect();
        }
        // The evidence has folded its least victims into groups, which answer for their losses.
        let groups = evidence
            .workloads
            .iter()
            .map(|it| &it.identity.cgroup)
            .filter(|it| reduce::is_group(it));
        self.episode.victims = self.victims.iter().chain(groups).cloned().collect();
        self.episode.evidence = evidence.into();
    }

    /// Whoever may read the episode may read its evidence, so that has nothing but what bears on it.
    fn bearing_on_it(&self, part: Profile) -> Profile {
        let Topic { culprit, harm } = &self.episode.topic;
        let victims = part.workloads_at(&self.victims);
        let (part, head) = family::unite(&part, culprit, &victims);
        let mut part = part.into_owned();
        let mut is_party = vec![false; part.workloads.len()];
        victims.iter().chain(&head).for_each(|&id| is_party[id as usize] = true);

        let is_refusal = matches!(harm, Harm::Refusals { .. });
        part.blame.retain(|it| !is_refusal && is_party[it.cause.victim as usize]);
        part.denials
            .retain(|it| Harm::of_refusal(&it.refusal) == *harm && it.refusal.culprit == head);
        let resources = BTreeSet::from_iter(part.blame.iter().map(|it| it.cause.resource));
        part.samples.retain(|Sample { origin, .. }| match (&origin.view, harm) {
            (View::Wait, _) => {
                !is_refusal
                    && is_party[origin.workload as usize]
                    && (head.is_none() || origin.peer == head)
            }
            (View::Cause, _) => {
                !is_refusal
                    && Some(origin.workload) == head
                    && origin.peer.is_some_and(|it| is_party[it as usize])
            }
            (View::Via, _) => !is_refusal && origin.peer.is_some_and(|it| is_party[it as usize]),
            (View::Denied | View::Growth, _) => is_refusal && is_party[origin.workload as usize],
            (view, Harm::TimeOn(resource)) => {
                Some(origin.workload) == head && resource.about().culprit_view == view.name()
            }
            _ => false,
        });
        let names_files_of = |tally: &str| match tally {
            tally::DISK_FILES => &[Resource::Disk, Resource::Journal, Resource::Writeback][..],
            tally::REFAULT_FILES => &[Resource::Eviction],
            tally::FADVISE_FILES => &[Resource::PageCache],
            tally::DENTRY_DIRECTORIES => &[Resource::Dentry],
            _ => &[],
        };
        let bears = |it: &Resource| resources.contains(it) || *harm == Harm::TimeOn(*it);
        for (workload, &is_party) in part.workloads.iter_mut().zip(&is_party) {
            workload.tallies.retain(|name, _| {
                is_party
                    && (names_files_of(name).is_empty() || names_files_of(name).iter().any(bears))
            });
            workload.stack_hints.clear();
        }
        part.drop_unmentioned(&Vec::from_iter(victims.into_iter().chain(head)));
        let (counts, probes, gaps, rests, dropped, cost, episodes) = Default::default();
        part.host.facts.retain(|name, _| name == counter::fact::IO_CONTROLLER);
        Profile { counts, probes, gaps, rests, dropped, cost, episodes, ..part }
    }
}
