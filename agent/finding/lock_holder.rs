//! `lock-holder`: a workload waits for a kernel lock that another holds.

use super::case::{Bar, Case, Heading, cases};
use super::{Finding, Severity};
use crate::profile::{Cause, Detail, Lock, LockName, Profile, Resource};

const ADVICE: [(LockName, &str, &str); 10] = [
    (
        LockName::Directory,
        "a directory lock",
        "Give each its own directory, or list and change this one less often.",
    ),
    (
        LockName::Mmap,
        "mmap_lock",
        "Read that process's smaps, maps or memory less often (smaps_rollup is cheaper), or map and unmap less.",
    ),
    (
        LockName::Rtnl,
        "rtnl_lock",
        "Add, remove and query network devices less often: all network namespaces share this lock.",
    ),
    (
        LockName::Mount,
        "the mount lock",
        "Mount and unmount less often, and keep mount tables small: all mount namespaces share this lock.",
    ),
    (
        LockName::LruDrain,
        "the LRU drain lock",
        "Drop, migrate or lock pages less often: each time drains every CPU under one lock.",
    ),
    (LockName::Cgroup, "cgroup_mutex", "Create, remove and move between cgroups less often."),
    (
        LockName::Dentry,
        "a dentry's lock",
        "Share fewer directories, and clear out those that have very many entries or negative dentries.",
    ),
    (
        LockName::GracePeriod,
        "RCU grace periods",
        "Have the culprit spend less time at a stretch in the kernel, or unmount and tear down namespaces less often.",
    ),
    (
        LockName::KernelWork,
        "a queue of kernel work",
        "Have the culprit do less of what leaves work to the kernel, such as tearing down namespaces.",
    ),
    (LockName::FileWrite, "a file's write lock", "Give each writer its own file."),
];

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    cases(profile, Resource::Lock, Bar::USUAL, lock_of).iter().map(describe).collect()
}

fn lock_of(cause: &Cause) -> Option<Heading<Lock>> {
    let lock = match &cause.detail {
        Detail::Lock(lock) | Detail::Spinning(lock) => lock.identity(),
        _ => Lock { name: None, kind: None, site: None, object: None },
    };
    Some((cause.culprit, lock))
}

fn describe(case: &Case<Lock>) -> Finding {
    let (holder, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let known = ADVICE.iter().find(|(name, ..)| Some(*name) == case.label.name);
    let lock = known.map_or_else(|| format!("the {}", case.label), |(_, lock, _)| (*lock).into());
    let is_its = |it: &Cause| lock_of(it).is_some_and(|(_, lock)| lock == case.label);
    let object = case.chief_object(is_its);
    let (summary, otherwise) = match case.culprit {
        None => (
            format!("{victims} waited {time} on {lock}, whose holder is not known"),
            "Look in the cpu and wait views of the whole host for others in the same kernel function.".into(),
        ),
        Some(_) if case.is_own_doing() => (
            format!("the threads of {victims} made each other wait {time} on {lock}"),
            "No neighbour is involved: have fewer threads do this at once.".into(),
        ),
        Some(_) => (
            format!("{holder} made {victims} wait {time} on {lock}"),
            format!("Have {holder} do this less often or on less data, or move one of them to another host."),
        ),
    };
    let fix = known.map_or(otherwise, |(.., fix)| (*fix).into());
    let mut finding = case.finding("lock-holder", ("waits in", "holds in"), summary, fix);
    finding.particulars.object = object;
    if case.is_own_doing() {
        finding.severity = Severity::Info;
    }
    finding
}
