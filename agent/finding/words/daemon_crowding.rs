//! `daemon-crowding`: a workload waits for a shared daemon that is busy with another, or held up.

use super::brief::Side;
use super::case::Case;
use super::cpu_crowding::more_weight;
use crate::profile::*;

pub fn relay_of(detail: &Detail) -> Option<&Relay> {
    if let Detail::Daemon(relay) = detail { Some(relay) } else { None }
}

pub fn describe(case: &Case) -> Option<Finding> {
    let Relay { via, channel, because } = case.chief(relay_of)?;
    let (culprit, victims, time) = (case.culprit_name(), case.victim_names(), case.time_lost());
    let daemon = via.as_ref().map_or(channel.daemon(), |(_, name)| name);
    let waited = format!("{victims} waited {time} for {daemon}");
    let (summary, fix, verb) = match (because, case.culprit) {
        (Because::Client, Some(_)) => (
            format!("{waited}, which was busy with {culprit}"),
            format!(
                "Have {culprit} ask less of {daemon}, by cheaper or fewer requests, or give it or {victims} a {daemon} of its own."
            ),
            "sends from",
        ),
        (Because::Client, None) => (
            format!(
                "{waited}, which was busy with clients that are not known, such as those on other hosts"
            ),
            format!("Look for them in the log of {daemon}, or give {victims} one of its own."),
            "",
        ),
        (&Because::HeldUp(resource), _) => {
            let (cause, fix) = held_up(case, daemon, resource);
            (format!("{cause}, and so {waited}"), fix, "runs in")
        }
        (Because::Itself, _) => match channel {
            Channel::Futex => (
                format!(
                    "{victims} waited {time} for a mutex in shared memory, which {daemon} held"
                ),
                format!("Have {daemon} hold it for less time or take it less often."),
                "holds in",
            ),
            Channel::Fanotify => (
                format!("{waited} to allow its opens"),
                format!(
                    "Exclude the files of {victims} from what {daemon} scans, or have it cache its answers."
                ),
                "answers in",
            ),
            Channel::Audit => (
                format!("{waited}, whose backlog is full"),
                "Narrow the audit rules (auditctl -l), or raise the backlog (auditctl -b).".into(),
                "",
            ),
            _ => (
                format!("{waited}, which was busy with work of its own"),
                format!(
                    "Have {daemon} do that work in smaller steps, or on a thread that serves no requests."
                ),
                "runs in",
            ),
        },
    };
    let mut finding = case.finding("daemon-crowding", ("waits in", verb), summary, fix);
    let profile = case.profile;
    let Some((path, _)) = via else { return Some(finding) };
    if let &Because::HeldUp(resource) = because {
        let (summary, basis) = (held_up(case, daemon, resource).0, Basis::Inferred);
        let (workload, culprit) = (path.to_string(), finding.culprit.clone());
        finding.particulars.chain.push(Link { workload, resource, culprit, basis, summary });
    }
    if let Some(workload) = profile.workload_at(path) {
        let (peer, resource) = (Some(case.victim()), Some(Resource::Daemon));
        let side = Side { view: View::Via, workload, peer, resource, verb: "is busy in" };
        let lines = case.stack_lines(("waits in", verb), Some(side));
        let replaced = case.stack_lines(("waits in", verb), None).len();
        finding.evidence.splice(..replaced, lines);
    }
    Some(finding)
}

/// A clause for the summary, and the fix.
fn held_up(case: &Case, daemon: &str, resource: Resource) -> (String, String) {
    let (culprit, doing) = (case.culprit_name(), resource.about().words);
    match (resource, case.culprit) {
        (Resource::Throttle, _) => (
            format!("{daemon} is held by a CPU quota"),
            format!("Raise the CPU quota of {culprit}."),
        ),
        (Resource::Cpu, Some(_)) => {
            (format!("{culprit} keeps {daemon} {doing}"), more_weight(case, daemon))
        }
        (_, Some(_)) => (
            format!("{culprit} keeps {daemon} {doing}"),
            format!("Deal with {culprit}: the findings of {daemon} say how."),
        ),
        (_, None) => (
            format!("{daemon} is itself {doing}"),
            format!("Deal with what holds {daemon} up: its own findings say how."),
        ),
    }
}
