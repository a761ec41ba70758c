//! `file-lock-holder`: a workload waits for a file's lock that another holds.

use std::sync::Arc;

use super::case::{Bar, Case, cases};
use super::{Finding, Severity};
use crate::profile::{Detail, Profile, Resource};

/// The file, and whether the waiter is a standby.
type Lock = (Option<Arc<str>>, bool);

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let cases = cases(profile, Resource::FileLock, Bar::USUAL, |cause| match &cause.detail {
        Detail::FileLock { path, standby } => Some((cause.culprit, (path.clone(), *standby))),
        _ => None,
    });
    cases.iter().map(describe).collect()
}

fn describe(case: &Case<Lock>) -> Finding {
    let (holder, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let file = case.label.0.as_deref().unwrap_or("a file");
    // Until a wait ends, nothing tells it from a standby's.
    let stands_by = case.label.1 || case.events() == 0;
    let (summary, fix) = match case.culprit {
        Some(_) if case.is_own_doing() => (
            format!(
                "the processes of {victims} made each other wait {time} for the lock on {file}"
            ),
            "No neighbour is involved: have fewer of them need it at once.".into(),
        ),
        _ if stands_by => (
            format!("{victims} waited {time} for the lock on {file}, which {holder} keeps"),
            "That is by design for a standby. Otherwise, find out why the holder does not let go."
                .into(),
        ),
        None => (
            format!("{victims} waited {time} for the lock on {file}, whose holder is not known"),
            "Look for the file in lslocks, and on other machines that mount it.".into(),
        ),
        Some(_) => (
            format!("{holder} made {victims} wait {time} for the lock on {file}"),
            format!(
                "Have {holder} hold it for less time or take it less often, or give each a file of its own."
            ),
        ),
    };
    let mut finding = case.finding("file-lock-holder", ("waits in", "holds in"), summary, fix);
    finding.particulars.object = case.label.0.as_deref().map(Into::into);
    if stands_by || case.is_own_doing() {
        finding.severity = Severity::Info;
    }
    finding
}
