//! An episode as each of its parties may hear of it: its own side, and the other's name. A rule's
//! words may hold anybody's code and paths, so a notice is worded afresh from the typed fields.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::finding::Update;
use crate::profile::{
    Finding, Identity, Process, Profile, Role, Table, WorkloadId, apportion, reduce,
};
use crate::text::{count, duration};

/// An episode that has started or ended.
pub struct News<'a> {
    pub is_new: bool,
    pub is_over: bool,
    /// Its text and particulars are not for tenants.
    pub finding: &'a Finding,
    /// Victims first, worst first. Their figures add up to the finding's.
    pub notices: Vec<Notice>,
}

#[derive(Debug, Default)]
pub struct Notice {
    pub to: Arc<Identity>,
    /// `None` for the host, which gets what is no one workload's.
    pub role: Option<Role>,
    pub message: String,
    pub culprit: Option<Arc<Identity>>,
    pub victim_code: Option<String>,
    pub culprit_code: Option<String>,
    pub object: Option<String>,
    pub fix: Option<String>,
    pub lost_ns: Option<u64>,
    pub denied: Option<u64>,
}

/// `history` holds the episodes' time, as far as it could be read.
pub fn news<'a>(updates: &'a [Update], history: &Profile) -> Vec<News<'a>> {
    let ids = history.workloads.iter().map(|it| it.identity.cgroup.as_str()).zip(0..).collect();
    let history = &History { profile: history, ids };
    let tell = |&Update { is_new, is_over, ref finding, .. }: &'a Update| News {
        is_new,
        is_over,
        finding,
        notices: notices(finding, history),
    };
    updates.iter().map(tell).collect()
}

/// A pod goes by its own name, without its container's.
pub fn name(it: &Identity) -> String {
    let pod = it.namespace.as_ref().zip(it.pod.as_ref());
    pod.map_or(it.name.clone(), |(namespace, pod)| format!("{namespace}/{pod}"))
}

fn notices(finding: &Finding, history: &History) -> Vec<Notice> {
    let culprit = finding.culprit.as_ref().map(|it| history.identity(finding, it));
    let culprit_code = || finding.processes(Role::Culprit).next().and_then(Process::place);
    let mut lost = Shares::of(finding.lost_ns, history.losses(finding));
    let mut denied = Shares::of(finding.particulars.denied, history.denials(finding));
    let mut notices = Vec::new();
    for (position, victim) in finding.victims.iter().enumerate() {
        let is_culprit = finding.culprit.as_ref() == Some(victim);
        let mut notice = Notice {
            to: history.identity(finding, victim),
            role: Some(Role::Victim),
            culprit: culprit.clone(),
            victim_code: history.victims_process(finding, victim).and_then(Process::place),
            culprit_code: culprit_code().filter(|_| is_culprit),
            lost_ns: lost.take(position),
            denied: denied.take(position),
            ..Notice::default()
        };
        notice.message = victims_message(finding, &notice);
        notices.push(notice);
    }
    if let Some(culprit) = culprit.as_ref().filter(|it| !finding.victims.contains(&it.cgroup)) {
        notices.push(Notice {
            to: Arc::clone(culprit),
            role: Some(Role::Culprit),
            message: culprits_message(finding, culprit, &notices),
            culprit: Some(Arc::clone(culprit)),
            culprit_code: culprit_code(),
            ..Notice::default()
        });
    }
    if let [only] = &mut notices[..]
        && is_its_own_affair(finding, &only.to.cgroup)
    {
        (only.message, only.fix) = (finding.summary.clone(), Some(finding.fix.clone()));
        only.object = finding.particulars.object.clone();
    }
    let (lost_ns, denied) = (lost.rest(), denied.rest());
    if notices.is_empty() || lost_ns.or(denied).is_some() {
        let message = format!("{} on the host{}", finding.id, through(finding));
        let to = crate::workload::identify("/").into();
        notices.push(Notice { to, message, culprit, lost_ns, denied, ..Notice::default() });
    }
    notices
}

/// Nobody else has a part in it, so the rule's words are about this cgroup alone.
fn is_its_own_affair(finding: &Finding, cgroup: &str) -> bool {
    let behind = finding.particulars.chain.iter();
    let behind = behind.flat_map(|link| link.culprit.iter().chain([&link.workload]));
    finding.culprit.is_some() && finding.cgroups().chain(behind).all(|it| it == cgroup)
}

fn through(finding: &Finding) -> String {
    let table = finding.particulars.table.map(|it| format!(", for want of {}", it.name()));
    table.or(finding.resource.map(|it| format!(", {}", it.about().words))).unwrap_or_default()
}

fn victims_message(finding: &Finding, notice: &Notice) -> String {
    let harm = match (notice.lost_ns, notice.denied) {
        (Some(ns), _) => format!("lost {}", duration(ns)),
        (_, Some(kills)) if finding.particulars.table == Some(Table::Memory) => {
            format!("had {} of its processes killed", count(kills))
        }
        (_, Some(1)) => "was refused once".into(),
        (_, Some(times)) => format!("was refused {} times", count(times)),
        _ => "was harmed".into(),
    };
    let culprit = match &notice.culprit {
        Some(it) if it.cgroup == notice.to.cgroup => "it is its own culprit".into(),
        Some(it) => format!("the culprit is {}", name(it)),
        None => "the culprit is not known".into(),
    };
    format!("{} {harm}{}; {culprit}", name(&notice.to), through(finding))
}

fn culprits_message(finding: &Finding, culprit: &Identity, victims: &[Notice]) -> String {
    let whom = match victims {
        [] => "its host".into(),
        [only] => name(&only.to),
        [worst, ..] => format!("{} and others", name(&worst.to)),
    };
    format!("{} harmed {whom}{}", name(culprit), through(finding))
}

/// A finding's figure, divided among its victims.
struct Shares {
    left: Option<u64>,
    parts: Vec<Option<u64>>,
}

impl Shares {
    /// A sole victim has it all. Of several, one with no weight has an unknown share.
    fn of(whole: Option<u64>, weights: Vec<u64>) -> Shares {
        let parts = match (whole, weights.len()) {
            (Some(whole), 2..) => apportion(whole, weights.iter().map(|&it| (it > 0, it)))
                .into_iter()
                .map(|(is_known, part)| is_known.then_some(part))
                .collect(),
            (_, victims) => vec![whole; victims],
        };
        Shares { left: whole, parts }
    }

    fn take(&mut self, position: usize) -> Option<u64> {
        let part = self.parts[position]?;
        self.left = self.left.map(|left| left - part);
        Some(part)
    }

    fn rest(self) -> Option<u64> {
        self.left.filter(|&left| left > 0)
    }
}

struct History<'a> {
    profile: &'a Profile,
    ids: FxHashMap<&'a str, WorkloadId>,
}

impl History<'_> {
    fn id(&self, cgroup: &str) -> Option<WorkloadId> {
        self.ids.get(cgroup).copied()
    }

    fn identity(&self, finding: &Finding, cgroup: &str) -> Arc<Identity> {
        let recorded = self.id(cgroup).map(|id| &self.profile.workload(id).identity);
        let has_pod = finding.particulars.pods.iter().any(|it| it.cgroup == cgroup);
        let recorded =
            recorded.filter(|it| (it.pod.is_some() || !has_pod) && !reduce::is_group(cgroup));
        recorded.cloned().unwrap_or_else(|| crate::workload::identify_in(finding, cgroup).into())
    }

    fn losses(&self, finding: &Finding) -> Vec<u64> {
        let lines =
            self.profile.blame.iter().filter(|it| Some(it.cause.resource) == finding.resource);
        self.weigh(
            finding,
            lines.map(|it| (it.slice, it.cause.victim, it.cause.culprit, it.lost_ns)),
        )
    }

    fn denials(&self, finding: &Finding) -> Vec<u64> {
        let lines = self.profile.denials.iter();
        let lines = lines.filter(|it| Some(it.refusal.limit.table()) == finding.particulars.table);
        self.weigh(
            finding,
            lines.filter_map(|it| {
                Some((it.slice, it.refusal.victim?, it.refusal.culprit, it.events))
            }),
        )
    }

    /// Adds up each victim's lines with the finding's culprit, in its time. A line is a slice, a
    /// victim, a culprit and an amount.
    fn weigh(
        &self,
        finding: &Finding,
        lines: impl Iterator<Item = (u32, WorkloadId, Option<WorkloadId>, u64)>,
    ) -> Vec<u64> {
        let blamed = finding.culprit.as_ref().map(|it| self.id(it));
        let mut sums = FxHashMap::<WorkloadId, u64>::default();
        for (slice, victim, culprit, amount) in lines {
            let slice = self.profile.slices[slice as usize];
            if blamed.is_none_or(|it| it == culprit)
                && finding.overlaps(slice.start_unix_ns, slice.end_unix_ns())
            {
                let sum = sums.entry(victim).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
        let sum = |victim: &String| sums.get(&self.id(victim)?).copied();
        finding.victims.iter().map(|it| sum(it).unwrap_or(0)).collect()
    }

    /// A finding's processes are those of all its victims, so one must show in this one's stacks.
    fn victims_process<'f>(&self, finding: &'f Finding, victim: &str) -> Option<&'f Process> {
        let id = self.id(victim);
        let is_its_own = |process: &&Process| {
            let origins = self.profile.samples.iter().map(|it| &it.origin);
            let own = origins.filter(|it| Some(it.workload) == id && *it.process == process.name);
            own.flat_map(|it| self.profile.frames_of(it.stack)).any(|frame| {
                (Some(&*frame.name), frame.file.as_deref(), frame.line)
                    == (process.function.as_deref(), process.file.as_deref(), process.line)
            })
        };
        finding.processes(Role::Victim).find(|it| finding.victims.len() == 1 || is_its_own(it))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::profile::{Blame, Cause, Link, synthetic};

    pub const LOST_NS: u64 = 4_000_000_000;

    /// `indexer` takes 3.2 s from `api` and 0.8 s from `hog`. Each is a pod in its own namespace.
    pub fn two_victims() -> (Update, Profile) {
        let mut profile = synthetic::incident();
        for it in profile.workloads.iter_mut().map(|it| it.identity_mut()) {
            (it.namespace, it.pod) = (Some(format!("{}-ns", it.name)), Some(it.name.clone()));
        }
        let mut finding = crate::finding::occurrences(&profile).remove(0);
        let cause = Cause { victim: 2, ..profile.blame[0].cause.clone() };
        profile.blame.push(Blame::new(0, cause, 800_000_000, 1));
        finding.victims.push("/hog".into());
        finding.lost_ns = Some(LOST_NS);
        finding.summary = "indexer made api and hog wait on /secret".into();
        finding.fix = "List /secret less often.".into();
        finding.particulars.object = Some("/secret".into());
        (
            Update {
                serial: 1,
                is_new: true,
                is_over: true,
                episode: crate::finding::episodes(&profile)[0].clone(),
                finding,
            },
            profile,
        )
    }

    #[test]
    fn each_party_hears_its_own_side_and_the_others_name() {
        let (update, profile) = two_victims();
        let [api, hog, indexer] = &news(&[update], &profile).remove(0).notices[..] else {
            panic!()
        };
        for (notice, has, lacks) in [
            (api, &["create_upload", "lost 3.2 s", "indexer"][..], &["scan_spool", "hog"][..]),
            (hog, &["lost 800 ms", "indexer"], &["scan_spool", "create_upload", "api"]),
            (indexer, &["scan_spool", "api-ns/api and others"], &["create_upload"]),
        ] {
            let all = format!("{notice:?}");
            assert!(has.iter().all(|it| all.contains(it)), "{all}");
            assert!(!lacks.iter().chain(&["/secret"]).any(|it| all.contains(it)), "{all}");
        }
    }

    #[test]
    fn a_loss_that_cannot_be_divided_is_the_hosts() {
        let notices = news(&[two_victims().0], &Profile::default()).remove(0).notices;
        let figures = Vec::from_iter(notices.iter().map(|it| (it.to.cgroup.as_str(), it.lost_ns)));
        assert_eq!(
            figures,
            [("/shop/api", None), ("/hog", None), ("/batch/indexer", None), ("/", Some(LOST_NS))]
        );
        assert!(notices.iter().all(|it| it.victim_code.is_none()));
    }

    #[test]
    fn only_trouble_that_is_all_its_own_keeps_the_rules_words() {
        let (mut update, profile) = two_victims();
        let object = |update: &Update| {
            news(std::slice::from_ref(update), &profile).remove(0).notices.remove(0).object
        };
        update.finding.victims = vec!["/batch/indexer".into()];
        assert_eq!(object(&update).as_deref(), Some("/secret"));
        update.finding.particulars.chain.push(Link {
            workload: "/batch/indexer".into(),
            resource: crate::profile::Resource::Cpu,
            culprit: Some("/hog".into()),
            basis: crate::profile::Basis::Measured,
            summary: String::new(),
        });
        assert_eq!(object(&update), None);
    }
}
