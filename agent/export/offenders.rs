//! What each pod's owner took from others on one host. Harm among its own pods is left out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::profile::counter::gauge;
use crate::profile::*;

/// The answer of `/api/v1/offenders`.
#[derive(Serialize, Deserialize)]
pub struct Offenders {
    pub recorded_ns: u64,
    /// Every owner that ran, and each workload outside a pod that took anything.
    pub offenders: Vec<Offender>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// `None` outside Kubernetes.
    pub namespace: Option<String>,
    /// Such as `Deployment/web`, `Pod/debug` or `backup.service`.
    pub name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offender {
    #[serde(flatten)]
    pub owner: Owner,
    /// Thread time that others lost, by resource.
    pub caused_ns: BTreeMap<String, u64>,
    pub denials: u64,
    /// What it lost to others in turn.
    #[serde(default)]
    pub lost_ns: u64,
    /// Warnings that name it as the culprit.
    pub episodes: u64,
    /// The victims of those.
    pub victims: BTreeSet<Owner>,
    /// `None` where CPU time was not measured.
    pub cpu_ns: Option<u64>,
    /// What kernel threads used on its behalf, outside its limit.
    #[serde(default)]
    pub deferred_cpu_ns: u64,
    /// The time from each pod's first CPU sample to its last, added up.
    pub active_ns: u64,
    /// Of its largest pod, page cache included.
    pub memory_bytes: Option<u64>,
}

impl Owner {
    pub fn of(it: &Identity) -> Owner {
        let pod = || Some(format!("Pod/{}", it.pod.as_ref()?));
        Owner {
            namespace: it.namespace.clone(),
            name: it.owner.clone().or_else(pod).unwrap_or_else(|| it.name.clone()),
        }
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(out, "{namespace}/"))?;
        out.write_str(&self.name)
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Offender {
    pub fn total_caused_ns(&self) -> u64 {
        total(self.caused_ns.values().copied())
    }

    /// Takes in the same owner's figures from another host.
    pub fn absorb(&mut self, other: Offender) {
        other
            .caused_ns
            .into_iter()
            .for_each(|(resource, ns)| add(self.caused_ns.entry(resource).or_default(), ns));
        add(&mut self.denials, other.denials);
        add(&mut self.lost_ns, other.lost_ns);
        add(&mut self.episodes, other.episodes);
        add(&mut self.deferred_cpu_ns, other.deferred_cpu_ns);
        self.victims.extend(other.victims);
        if let Some(ns) = other.cpu_ns {
            add(self.cpu_ns.get_or_insert(0), ns);
            add(&mut self.active_ns, other.active_ns);
        }
        self.memory_bytes = self.memory_bytes.max(other.memory_bytes);
    }
}

/// Only their time and denials.
pub fn harm(profile: &Profile) -> Vec<Offender> {
    let mut books = Books::of(profile);
    books.add_harm(profile);
    books.offenders
}

/// `memory_now` reads a cgroup that still exists.
pub fn of(
    profile: &Profile,
    episodes: &[Finding],
    memory_now: impl Fn(&str) -> Option<u64>,
) -> Offenders {
    let mut books = Books::of(profile);
    books.add_harm(profile);
    books.add_episodes(profile, episodes);
    books.add_use(profile, memory_now);
    let mut offenders = books.offenders;
    offenders
        .retain(|it| it.owner.namespace.is_some() || it.total_caused_ns() > 0 || it.denials > 0);
    offenders.sort_by_key(|it| std::cmp::Reverse(it.total_caused_ns()));
    Offenders { recorded_ns: profile.duration_ns(), offenders }
}

struct Books {
    offenders: Vec<Offender>,
    /// For each workload, its place among them.
    places: Vec<usize>,
}

impl Books {
    fn of(profile: &Profile) -> Books {
        let (mut known, mut offenders) = (BTreeMap::new(), Vec::new());
        let place = |it: &Workload| {
            *known.entry(Owner::of(&it.identity)).or_insert_with_key(|owner| {
                offenders.push(Offender { owner: owner.clone(), ..Offender::default() });
                offenders.len() - 1
            })
        };
        let places = profile.workloads.iter().map(place).collect();
        Books { offenders, places }
    }

    fn neighbour(
        &mut self,
        victim: Option<WorkloadId>,
        culprit: Option<WorkloadId>,
    ) -> Option<&mut Offender> {
        let [victim, culprit] = [victim?, culprit?].map(|id| self.places[id as usize]);
        (victim != culprit).then(|| &mut self.offenders[culprit])
    }

    fn add_harm(&mut self, profile: &Profile) {
        let mut caused = BTreeMap::<(usize, Resource), u64>::new();
        for Blame { cause, lost_ns, .. } in &profile.blame {
            let culprit = cause.culprit.map(|id| self.places[id as usize]);
            let victim = self.places[cause.victim as usize];
            if let Some(culprit) = culprit.filter(|&it| it != victim) {
                add(&mut self.offenders[victim].lost_ns, *lost_ns);
                add(caused.entry((culprit, cause.resource)).or_default(), *lost_ns);
            }
        }
        for ((place, resource), ns) in caused {
            self.offenders[place].caused_ns.insert(resource.name().into(), ns);
        }
        for Denial { refusal, events, .. } in &profile.denials {
            self.neighbour(refusal.victim, refusal.culprit)
                .into_iter()
                .for_each(|it| add(&mut it.denials, *events));
        }
    }

    fn add_episodes(&mut self, profile: &Profile, episodes: &[Finding]) {
        let ids: BTreeMap<&String, WorkloadId> =
            profile.workloads.iter().map(|it| &it.identity.cgroup).zip(0..).collect();
        for episode in episodes.iter().filter(|it| it.severity > Severity::Info) {
            let Some(&culprit) = episode.culprit.as_ref().and_then(|path| ids.get(path)) else {
                continue;
            };
            let culprit = self.places[culprit as usize];
            let victims = episode
                .victims
                .iter()
                .filter_map(|path| Some(self.places[*ids.get(path)? as usize]));
            let others: Vec<Owner> = victims
                .filter(|&it| it != culprit)
                .map(|it| self.offenders[it].owner.clone())
                .collect();
            let offender = &mut self.offenders[culprit];
            // A flood harms the whole host, and has no victim of its own.
            offender.episodes += u64::from(!others.is_empty() || episode.victims.is_empty());
            offender.victims.extend(others);
        }
    }

    fn add_use(&mut self, profile: &Profile, memory_now: impl Fn(&str) -> Option<u64>) {
        let mut sampled = vec![None::<(SliceId, SliceId)>; profile.workloads.len()];
        for Sample { slice, origin, .. } in
            profile.samples.iter().filter(|it| it.origin.view == View::Cpu)
        {
            let span = &mut sampled[origin.workload as usize];
            *span =
                Some(span.map_or((*slice, *slice), |(first, last)| {
                    (first.min(*slice), last.max(*slice))
                }));
        }
        let mut pods = BTreeMap::<(usize, &String), Vec<WorkloadId>>::new();
        for (id, Workload { identity, .. }) in (0..).zip(&profile.workloads) {
            pods.entry((
                self.places[id as usize],
                identity.pod_uid.as_ref().unwrap_or(&identity.cgroup),
            ))
            .or_default()
            .push(id);
        }
        for ((place, _), members) in pods {
            let spans = members.iter().filter_map(|&id| sampled[id as usize]);
            let span = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            let slices = span.map_or(&profile.slices[..], |(first, last)| {
                &profile.slices[first as usize..=last as usize]
            });
            let memory = |it: &Workload| {
                memory_now(&it.identity.cgroup).max(it.gauges.get(gauge::MEMORY_BYTES).copied())
            };
            // A pod's own cgroup holds what its containers do, and the root what all do.
            let leaves = members
                .iter()
                .map(|&id| profile.workload(id))
                .filter(|it| it.identity.kind != Kind::Pod && it.identity.cgroup != "/");
            self.offenders[place].absorb(Offender {
                cpu_ns: members
                    .iter()
                    .filter_map(|&id| profile.cpu_ns(id))
                    .reduce(u64::saturating_add),
                deferred_cpu_ns: total(
                    members.iter().filter_map(|&id| profile.counter(id, counter::CPU_DEFERRED_NS)),
                ),
                active_ns: total(slices.iter().map(|it| it.duration_ns)),
                memory_bytes: leaves.filter_map(memory).reduce(u64::saturating_add),
                ..Offender::default()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned_by(owners: [&str; 3]) -> Vec<Offender> {
        let mut profile = synthetic::incident();
        for (workload, owner) in profile.workloads.iter_mut().zip(owners) {
            let identity = workload.identity_mut();
            (identity.namespace, identity.owner) = (Some("ns".into()), Some(owner.into()));
        }
        of(&profile, &crate::finding::occurrences(&profile), |cgroup| {
            (cgroup == "/hog").then_some(7)
        })
        .offenders
    }

    #[test]
    fn an_owner_answers_for_what_its_pods_took_from_others() {
        let [indexer, api, hog] = &owned_by(["Deployment/api", "Job/indexer", "Job/hog"])[..]
        else {
            panic!()
        };
        assert_eq!(
            (indexer.owner.to_string(), indexer.caused_ns["lock"], indexer.episodes),
            ("ns/Job/indexer".into(), 3_200_000_000, 1)
        );
        assert_eq!(
            (Vec::from_iter(&indexer.victims), api.lost_ns),
            (vec![&api.owner], 3_200_000_000)
        );
        assert_eq!(
            (indexer.cpu_ns, indexer.active_ns, indexer.memory_bytes),
            (Some(3_600_000_000), 4_000_000_000, None)
        );
        assert_eq!((hog.total_caused_ns(), hog.episodes, hog.memory_bytes), (0, 0, Some(7)));
    }

    #[test]
    fn harm_among_its_own_pods_is_no_offence() {
        let all = owned_by(["Job/both", "Job/both", "Job/hog"]);
        assert!(
            all.len() == 2 && all.iter().all(|it| it.total_caused_ns() == 0 && it.episodes == 0)
        );
    }
}
