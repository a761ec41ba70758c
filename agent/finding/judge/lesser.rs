//! Losses that are worth a mention and no episode. They are judged on a range as a whole.

use std::collections::BTreeMap;

use super::storms;
use super::suspects::Suspects;
use crate::finding::stretch::Stretch;
use crate::finding::thresholds::{MENTION, STORM_VICTIM_SHARE};
use crate::finding::toll::Assessor;
use crate::profile::*;

/// Each topic with its victims, but for what the episodes have told.
pub fn topics(profile: &Profile, told: &[&Episode]) -> BTreeMap<Topic, Vec<String>> {
    let whole = Stretch::whole(profile);
    let mut topics = BTreeMap::<Topic, Vec<String>>::new();
    let mut told_of = BTreeMap::<&String, Vec<&Episode>>::new();
    for episode in told {
        episode.cgroups().for_each(|it| told_of.entry(it).or_default().push(episode));
    }
    let mut assessor = Assessor::default();
    assessor.with_remarks = true;
    for mut toll in assessor.tolls(&whole) {
        let victim = &profile.workload(toll.victim).identity.cgroup;
        let is_told = |culprit: Option<WorkloadId>, resource| {
            let tells = |Episode { topic, victims, accused, .. }: &&Episode| match culprit {
                Some(id) => {
                    let other = &profile.workload(id).identity;
                    // What a culprit loses to its own victims is the same fight.
                    topic.culprit.includes(other)
                        || accused.contains(victim) && victims.contains(&other.cgroup)
                }
                None => topic.harm == Harm::Time || topic.harm == Harm::TimeOn(resource),
            };
            told_of.get(victim).into_iter().flatten().any(tells)
        };
        toll.parts.retain(|it| !is_told(it.culprit, it.resource));
        if toll.levels(|_| true).highest() >= MENTION {
            let mut suspects = Suspects::default();
            suspects.add(profile, &toll, 1.0, 0);
            for (topic, _) in suspects.name(victim) {
                topics.entry(topic).or_default().push(victim.clone());
            }
        }
    }
    for (topic, _) in storms::levels(&whole) {
        if !told.iter().any(|it| it.topic == topic) {
            let victims = storms::victims(profile, &topic, MENTION * STORM_VICTIM_SHARE);
            topics.entry(topic).or_insert(victims);
        }
    }
    topics
}
