use proptest::prelude::*;

use crate::finding::{Judge, Update, evaluate, stories};
use crate::profile::reduce::{self, SizeLimit};
use crate::profile::synthetic::{seeded, spell};
use crate::profile::*;

const SECOND: u64 = 1_000_000_000;
const LOST_EACH_SECOND: u64 = 800_000_000;

fn seconds(finding: &Finding) -> (u64, u64) {
    (finding.particulars.start_unix_ns / SECOND, finding.particulars.end_unix_ns / SECOND)
}

/// As the agent does it: a window at a time.
fn tracked(length: u64, window: u64, is_troubled: impl Fn(u64) -> bool) -> Vec<Finding> {
    let mut judge = Judge::default();
    let starts = (0..length).step_by(window as usize);
    let mut updates: Vec<Update> =
        starts.flat_map(|start| judge.add(&spell(start, window, &is_troubled))).collect();
    updates.extend(judge.finish());
    assert_eq!(
        updates.iter().filter(|it| it.is_new).count(),
        updates.iter().filter(|it| it.is_over).count()
    );
    updates.into_iter().filter(|it| it.is_over).map(|it| it.finding).collect()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn five_seconds_are_one_finding_wherever_they_lie(start in 0..50u64, calm in 0..400u64, window in 1..21u64) {
        let is_troubled = |at| (start..start + 5).contains(&at);
        let length = start + 8 + calm;
        for findings in [evaluate(&spell(0, length, is_troubled)), tracked(length, window, is_troubled)] {
            let [finding] = &findings[..] else { panic!("{findings:#?}") };
            prop_assert_eq!((finding.severity, seconds(finding)), (Severity::Critical, (start, start + 5)));
            prop_assert_eq!(finding.lost_ns, Some(5 * LOST_EACH_SECOND));
            prop_assert!(finding.summary.contains("4.0 s of 5.0 s"), "{}", finding.summary);
        }
    }
}

#[test]
fn a_short_lull_joins_and_a_long_one_parts() {
    let with_lull = |lull: u64| {
        tracked(100, 10, |at| (20..25).contains(&at) || (25 + lull..30 + lull).contains(&at))
    };
    assert_eq!(with_lull(6).iter().map(seconds).collect::<Vec<_>>(), [(20, 36)]);
    assert_eq!(with_lull(6)[0].lost_ns, Some(10 * LOST_EACH_SECOND));
    assert_eq!(with_lull(20).iter().map(seconds).collect::<Vec<_>>(), [(20, 25), (45, 50)]);
}

#[test]
fn a_cron_job_is_one_story() {
    let [story] = &stories(tracked(3600, 10, |at| at % 300 < 20))[..] else { panic!() };
    assert!(
        story.summary.ends_with("(every 5 minutes, 12 times, about 20 s each)"),
        "{}",
        story.summary
    );
    assert_eq!((story.particulars.occurrences, seconds(story)), (12, (0, 3320)));
    assert_eq!(story.lost_ns, Some(12 * 20 * LOST_EACH_SECOND));
}

#[test]
fn episodes_outlast_the_detail_and_a_cut_has_its_own_figures() {
    let mut profile = spell(0, 600, |at| (100..160).contains(&at));
    profile.episodes = Some(Judge::over(&profile));
    let coarse = reduce::fit(profile.clone(), SizeLimit { slices: 1, lines: 1, ..SizeLimit::NONE });
    let whole = &evaluate(&coarse)[0];
    assert_eq!((seconds(whole), whole.particulars.goes_on), ((100, 160), false));
    assert!(
        !whole.particulars.victim_stack.is_empty() && !whole.particulars.culprit_stack.is_empty()
    );
    let roles: Vec<Role> = whole.particulars.processes.iter().map(|it| it.role).collect();
    assert_eq!(roles, [Role::Culprit, Role::Victim]);

    let [part] = &evaluate(&profile.between(0, 110 * SECOND))[..] else { panic!() };
    assert_eq!((seconds(part), part.lost_ns), ((100, 110), Some(10 * LOST_EACH_SECOND)));
    assert!(part.particulars.goes_on && !part.particulars.began_earlier);
    assert_eq!(evaluate(&profile.between(200 * SECOND, 300 * SECOND)), []);
}

#[test]
fn a_blip_is_no_warning_and_a_standstill_is() {
    let count = |length: u64| tracked(60, 10, |at| (20..20 + length).contains(&at)).len();
    assert_eq!([count(1), count(2)], [0, 1]);
}

#[test]
fn rare_trouble_adds_up_to_one_episode() {
    let [finding] = &tracked(300, 10, |at| at % 12 == 5)[..] else { panic!() };
    assert_eq!((seconds(finding), finding.lost_ns), ((5, 294), Some(25 * LOST_EACH_SECOND)));
}

#[test]
fn a_long_wait_for_a_files_lock_is_told_whole_once_it_ends_and_a_standbys_never() {
    let waiting = |end: u64| {
        let (mut judge, mut updates) = (Judge::default(), Vec::new());
        for start in (0..150u64).step_by(10) {
            let mut window = spell(start, 10, |at| (5..end).contains(&at));
            for line in &mut window.blame {
                let at = start + u64::from(line.slice);
                (line.cause.resource, line.lost_ns) = (Resource::FileLock, SECOND);
                line.cause.detail = Detail::FileLock { path: None, standby: at >= 65 };
                line.events = u64::from(at + 1 == end);
            }
            updates.extend(judge.add(&window));
        }
        let over = updates.into_iter().filter(|it| it.is_over).map(|it| it.finding);
        Vec::from_iter(over.map(|it| (seconds(&it), it.lost_ns, it.particulars.longest_stall_ns)))
    };
    assert_eq!(waiting(55), [((5, 55), Some(50 * SECOND), Some(50 * SECOND))]);
    assert_eq!(waiting(100), []);
}

#[test]
fn an_episode_whose_victims_come_and_go_stays_bounded() {
    let (mut judge, mut latest) = (Judge::default(), None);
    for start in (0..3000u64).step_by(5) {
        let mut window = spell(start, 5, |_| true);
        window.workloads[0].identity_mut().cgroup = format!("/jobs/{start}");
        latest = judge.add(&window).pop();
    }
    let Update { serial, episode, finding, .. } = latest.unwrap();
    assert!(
        serial == 1 && episode.evidence.workloads.len() <= 200 && episode.victims.len() <= 1000
    );
    assert_eq!(finding.lost_ns, Some(3000 * LOST_EACH_SECOND));
}
