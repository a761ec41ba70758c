//! Who is behind one victim's trouble: a workload or two, the pods of one owner, or the children of
//! one cgroup.

use std::collections::BTreeMap;
use std::path::Path;

use crate::finding::thresholds::{CULPRIT_SHARE, FAMILY_SHARE};
use crate::finding::toll::Toll;
use crate::profile::*;

/// For each troubled second. Calm changes nobody's standing.
const FADING: f64 = 0.75;
/// In levels.
const LEAST_WEIGHT: f64 = 1e-3;
const MOST_NAMED: usize = 2;

#[derive(Clone)]
struct Suspect {
    /// Its cgroup, or that of one of its pods. Empty where it is not known.
    path: String,
    resource: Resource,
    /// A moving sum of levels, and that of the last troubled stretch alone.
    weight: f64,
    latest: f64,
    since_unix_ns: u64,
}

#[derive(Clone, Default)]
pub struct Suspects {
    all: BTreeMap<Topic, Suspect>,
    /// What a steady level of 1 would weigh.
    unit: f64,
    named: Vec<Topic>,
}

impl Suspects {
    /// Takes a stretch of trouble.
    pub fn add(&mut self, profile: &Profile, toll: &Toll, seconds: f64, start_unix_ns: u64) {
        let fading = FADING.powf(seconds);
        self.unit = self.unit * fading + seconds;
        self.all.retain(|_, suspect| {
            (suspect.weight, suspect.latest) = (suspect.weight * fading, 0.0);
            suspect.weight >= LEAST_WEIGHT
        });
        let victim = &profile.workload(toll.victim).identity;
        for (part, weight) in
            toll.parts.iter().map(|it| (it, toll.weight(it))).filter(|it| it.1 > 0.0)
        {
            let culprit = part.culprit.map(|id| &*profile.workload(id).identity);
            let harm = Harm::of_loss(part.resource, culprit.is_some());
            let topic = Topic { culprit: answerable(culprit, victim, harm), harm };
            let suspect = self.all.entry(topic).or_insert_with(|| Suspect {
                path: culprit.map(|it| it.cgroup.clone()).unwrap_or_default(),
                resource: part.resource,
                weight: 0.0,
                latest: 0.0,
                since_unix_ns: start_unix_ns,
            });
            if weight > suspect.latest {
                suspect.resource = part.resource;
            }
            // What it took while others did the harm does not date its own part.
            if suspect.weight < weight * seconds / 10.0 {
                suspect.since_unix_ns = start_unix_ns;
            }
            suspect.weight += weight * seconds;
            suspect.latest += weight;
        }
    }

    /// Those who answer for the latest trouble, and since when. It holds to those it named before.
    pub fn name(&mut self, victim: &str) -> Vec<(Topic, u64)> {
        let known = || self.all.iter().filter(|(topic, _)| topic.culprit != Culprit::Unknown);
        let sum =
            |weights: &mut dyn Iterator<Item = f64>| weights.sum::<f64>().max(f64::MIN_POSITIVE);
        // A lock's unknown holder may be the known one. Whoever else had the CPU is someone else.
        let mut others = self
            .all
            .iter()
            .filter(|(topic, it)| topic.culprit != Culprit::Unknown || it.resource == Resource::Cpu)
            .map(|it| it.1.weight);
        let (whole, of_known) = (sum(&mut self.all.values().map(|it| it.weight)), sum(&mut others));
        // One that alone would raise no warning is named only if it did much of all the harm.
        let reaches = |topic: &Topic, weight: f64, share: f64| {
            let share = if self.named.contains(topic) { share / 2.0 } else { share };
            weight >= share * if weight >= self.unit { of_known } else { whole }
        };
        let mut singles =
            Vec::from_iter(known().filter(|(topic, it)| reaches(topic, it.weight, CULPRIT_SHARE)));
        singles.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight));
        singles.truncate(MOST_NAMED);

        let mut families = BTreeMap::<&str, (f64, usize)>::new();
        for (_, suspect) in
            known().filter(|(topic, it)| topic.harm == Harm::Time && it.path != victim)
        {
            for parent in Path::new(&suspect.path).ancestors().skip(1).filter_map(Path::to_str) {
                let (weight, members) = families.entry(parent).or_default();
                (*weight, *members) = (*weight + suspect.weight, *members + 1);
            }
        }
        let family = families.into_iter().filter_map(|(parent, (weight, members))| {
            let topic = Topic { culprit: Culprit::Beneath(parent.into()), harm: Harm::Time };
            let is_named = self.named.contains(&topic);
            // The victim's own siblings are one culprit only where none stands out.
            let stands_out = |it: &(&Topic, &Suspect)| {
                it.1.weight >= FAMILY_SHARE * weight
                    || !is_named && cgroup_path::is_within(victim, parent)
            };
            (members > 1
                && reaches(&topic, weight, FAMILY_SHARE)
                && !singles.iter().any(stands_out))
            .then_some(((is_named, parent.len()), topic))
        });
        let mut named: Vec<Topic> = match family.max() {
            Some((_, topic)) => vec![topic],
            None => singles.iter().map(|it| it.0.clone()).collect(),
        };

        // A wait that has lost its culprit is part of the same incident as those that have theirs.
        let is_explained = |resource| {
            self.all.iter().any(|(of, it)| {
                it.resource == resource && named.iter().any(|topic| it.is_in(of, topic, victim))
            })
        };
        let unknown = self
            .all
            .iter()
            .filter(|(topic, it)| topic.culprit == Culprit::Unknown && !is_explained(it.resource));
        let heaviest = unknown.clone().max_by(|a, b| a.1.weight.total_cmp(&b.1.weight));
        let unexplained: f64 = unknown.map(|it| it.1.weight).sum();
        let counts = named.is_empty()
            || named.len() < MOST_NAMED && unexplained >= self.unit.max(CULPRIT_SHARE * whole);
        named.extend(heaviest.filter(|_| counts).map(|it| it.0.clone()));
        if named.is_empty() {
            named.extend(
                known().max_by(|a, b| a.1.weight.total_cmp(&b.1.weight)).map(|it| it.0.clone()),
            );
        }

        let latest = sum(&mut self.all.values().map(|it| it.latest));
        let present = named.iter().filter_map(|topic| {
            let members =
                self.all.iter().filter(|(of, it)| it.is_in(of, topic, victim)).map(|it| it.1);
            let since = members.clone().map(|it| it.since_unix_ns).min()?;
            (members.map(|it| it.latest).sum::<f64>() >= latest / 10.0)
                .then(|| (topic.clone(), since))
        });
        let present = present.collect();
        self.named = named;
        present
    }
}

impl Suspect {
    fn is_in(&self, own: &Topic, topic: &Topic, victim: &str) -> bool {
        match &topic.culprit {
            Culprit::Beneath(parent) => {
                own.harm == Harm::Time
                    && self.path != victim
                    && cgroup_path::is_within(&self.path, parent)
            }
            _ => own == topic,
        }
    }
}

fn answerable(culprit: Option<&Identity>, victim: &Identity, harm: Harm) -> Culprit {
    match culprit {
        None => Culprit::Unknown,
        Some(Identity { namespace: Some(namespace), owner: Some(owner), .. })
            if harm == Harm::Time
                && (Some(namespace), Some(owner))
                    != (victim.namespace.as_ref(), victim.owner.as_ref()) =>
        {
            Culprit::Owner { namespace: namespace.clone(), owner: owner.clone() }
        }
        Some(it) if reduce::is_group(&it.cgroup) => {
            Culprit::Beneath(reduce::home_of_group(&it.cgroup).into())
        }
        Some(it) => Culprit::Workload(it.cgroup.clone()),
    }
}
