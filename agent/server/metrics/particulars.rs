//! The processes, the code and the object of a finding, as they concern one of its victims.

use crate::finding::for_one_victim;
use crate::profile::*;

pub struct Side {
    pub process: Option<String>,
    pub code: Option<String>,
}

pub struct Details {
    pub object: Option<String>,
    pub culprit: Side,
    pub victim: Side,
}

/// A finding's own particulars are the heaviest over all its victims, and so fit a sole one only.
pub fn of(window: &Profile, finding: &Finding, victim: Option<&String>) -> Details {
    let narrowed =
        victim.filter(|_| finding.victims.len() > 1).map(|it| for_one_victim(window, finding, it));
    let finding = narrowed.as_ref().unwrap_or(finding);
    let [culprit, victim] = [Role::Culprit, Role::Victim].map(|role| {
        let process = finding.processes(role).next();
        Side { process: process.map(|it| it.name.clone()), code: process.and_then(Process::place) }
    });
    Details { object: finding.particulars.object.clone(), culprit, victim }
}
