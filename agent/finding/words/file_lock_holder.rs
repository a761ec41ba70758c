//! `file-lock-holder`: a workload waits for a file's lock that another holds.

use super::case::Case;
use crate::profile::{Detail, Finding, Severity};

pub fn describe(case: &Case) -> Finding {
    let (holder, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let path = case.chief(Detail::object);
    let file = path.as_deref().unwrap_or("a file");
    // Until a wait ends, nothing tells it from a standby's.
    let stands_by = case.events() == 0 && case.severity == Severity::Info
        || case.lines().any(|it| matches!(it.cause.detail, Detail::FileLock { standby: true, .. }));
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
    finding.particulars.object = path;
    finding
}
