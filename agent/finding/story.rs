//! Trouble that recurs is one finding with a count, which is how people recognise a cron job.

use std::collections::BTreeMap;

use super::range::worst_first;
use crate::profile::{Finding, Severity, Table, Through, total};
use crate::text::{count, duration, rough_duration};

const SECOND: u64 = 1_000_000_000;

/// What stays the same from one time to the next.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Theme {
    id: std::borrow::Cow<'static, str>,
    culprit: Option<String>,
    table: Option<Table>,
    /// Where it has no culprit, or is its own.
    victim: Option<String>,
}

impl Theme {
    fn of(finding: &Finding) -> Theme {
        let victim = finding.victims.first().filter(|_| finding.lost_ns.is_some());
        let victim =
            victim.filter(|&it| finding.culprit.as_ref().is_none_or(|culprit| culprit == it));
        let (id, culprit) = (finding.id.clone(), finding.culprit.clone());
        Theme { id, culprit, table: finding.particulars.table, victim: victim.cloned() }
    }
}

/// `occurrences` are most severe first, and so are the stories.
pub fn stories(occurrences: Vec<Finding>) -> Vec<Finding> {
    let mut groups = BTreeMap::<(Theme, usize), Vec<Finding>>::new();
    let mut at_once = BTreeMap::<(Theme, u64), usize>::new();
    for (position, finding) in occurrences.into_iter().enumerate() {
        let theme = Theme::of(&finding);
        // Findings of the same time are about different things, and only warnings are tracked.
        let rank = at_once.entry((theme.clone(), finding.particulars.start_unix_ns)).or_default();
        let rank = if finding.severity > Severity::Info {
            std::mem::replace(rank, *rank + 1)
        } else {
            usize::MAX - position
        };
        groups.entry((theme, rank)).or_default().push(finding);
    }
    let mut stories: Vec<Finding> = groups.into_values().map(|group| story(&group)).collect();
    worst_first(&mut stories);
    stories
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

/// The first of `all` is the worst, and speaks for the rest.
fn story(all: &[Finding]) -> Finding {
    let mut story = all[0].clone();
    if all.len() == 1 {
        return story;
    }
    let times = || all.iter().map(|it| &it.particulars);
    let mut starts: Vec<u64> = times().map(|it| it.start_unix_ns).collect();
    starts.sort_unstable();
    let intervals = || starts.windows(2).map(|pair| pair[1] - pair[0]);
    let usual = median(intervals());
    let on_time = intervals().filter(|it| it.abs_diff(usual) <= usual / 10 + SECOND).count();
    let every = (all.len() > 2 && 4 * on_time >= 3 * (all.len() - 1))
        .then(|| format!("every {}, ", rough_duration(usual)));
    let length =
        rough_duration(median(times().map(|it| it.end_unix_ns.saturating_sub(it.start_unix_ns))));
    story.summary += &format!(
        " ({}{} times, about {length} each)",
        every.unwrap_or_default(),
        count(all.len() as u64)
    );

    story.lost_ns = story.lost_ns.map(|_| total(all.iter().filter_map(|it| it.lost_ns)));
    let whole = &mut story.particulars;
    whole.denied = whole.denied.map(|_| total(times().filter_map(|it| it.denied)));
    let in_all = story
        .lost_ns
        .map(|ns| format!("{} were lost", duration(ns)))
        .or(whole.denied.map(|it| format!("there were {} denials", count(it))));
    story.evidence.push(format!(
        "these figures are of the worst time{}",
        in_all.map(|it| format!("; in all, {it}")).unwrap_or_default()
    ));
    for Through { resource, lost_ns } in &mut whole.resources {
        let on_it = times().flat_map(|it| &it.resources).filter(|it| it.resource == *resource);
        *lost_ns = total(on_it.map(|it| it.lost_ns));
    }
    whole.longest_stall_ns = times().filter_map(|it| it.longest_stall_ns).max();
    (whole.start_unix_ns, whole.occurrences) = (starts[0], all.len() as u32);
    whole.end_unix_ns = times().map(|it| it.end_unix_ns).max().unwrap_or(0);
    (whole.began_earlier, whole.goes_on) =
        (times().any(|it| it.began_earlier), times().any(|it| it.goes_on));
    for pod in times().flat_map(|it| &it.pods) {
        if !whole.pods.contains(pod) {
            whole.pods.push(pod.clone());
        }
    }
    for victim in all.iter().flat_map(|it| &it.victims) {
        if !story.victims.contains(victim) {
            story.victims.push(victim.clone());
        }
    }
    story
}
