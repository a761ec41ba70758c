//! `lock-holder`: a workload waits for a kernel lock that another holds.

use super::case::Case;
use crate::profile::{Detail, Finding, Lock, LockName};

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

fn lock_of(detail: &Detail) -> Option<Lock> {
    match detail {
        Detail::Lock(lock) | Detail::Spinning(lock) => Some(lock.identity()),
        _ => None,
    }
}

pub fn describe(case: &Case) -> Finding {
    let chief =
        case.chief(lock_of).unwrap_or(Lock { name: None, kind: None, site: None, object: None });
    let (holder, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let known = ADVICE.iter().find(|(name, ..)| Some(*name) == chief.name);
    let is_chief = |it: &Detail| lock_of(it).is_none_or(|lock| lock == chief);
    let elsewhere = case.lines().filter(|it| !is_chief(&it.cause.detail)).map(|it| it.lost_ns);
    let others = if crate::profile::total(elsewhere) > case.lost_ns() / 10 {
        " and other locks"
    } else {
        ""
    };
    let lock = known.map_or_else(|| format!("the {chief}"), |(_, lock, _)| (*lock).into()) + others;
    let object = case.chief_object(is_chief);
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
    finding
}
