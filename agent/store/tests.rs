use std::fs;
use std::time::Instant;

use super::*;
use crate::profile::Slice;
use crate::profile::synthetic::{incident, large, spell, weights};

/// On the hour.
const START: u64 = 1_700_002_800;
const ALL: Range = Range { from_unix_ns: 0, to_unix_ns: u64::MAX, whole_windows: false };
const LOST_IN_A_WINDOW: u64 = 3_200_000_000;

fn open(directory: &Path) -> Store {
    Store::open(directory, Limits { age_ns: 7 * 86_400 * SECOND, disk_bytes: 1 << 30 }).unwrap()
}

/// Stretches a profile over `seconds`, from `offset` seconds after `START`.
fn timed(mut profile: Profile, offset: i64, seconds: u64) -> Profile {
    let duration_ns = seconds * SECOND / profile.slices.len() as u64;
    let start = START.saturating_add_signed(offset) * SECOND;
    for (index, slice) in (0..).zip(&mut profile.slices) {
        *slice = Slice { start_unix_ns: start + index * duration_ns, duration_ns };
    }
    profile
}

fn fill(store: &Store, offsets: std::ops::Range<i64>, seconds: u64) {
    for offset in offsets.step_by(seconds as usize) {
        store.append(timed(incident(), offset, seconds)).unwrap();
    }
    assert_eq!(store.status().problem, None);
}

fn range(from: u64, to: u64) -> Range {
    Range { from_unix_ns: (START + from) * SECOND, to_unix_ns: (START + to) * SECOND, ..ALL }
}

/// Seconds recorded, and windows' worth of blame.
fn totals(store: &Store, range: Range) -> (u64, f64) {
    let profile = store.read(range, None).unwrap().unwrap_or_default();
    let lost: u64 = profile.blame.iter().map(|row| row.lost_ns).sum();
    (profile.duration_ns() / SECOND, lost as f64 / LOST_IN_A_WINDOW as f64)
}

#[test]
fn any_range_is_counted_once_through_every_level_of_roll_up() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    fill(&store, 0..7300, 20);
    let roots = store.with_database(|database| database.roots()).unwrap();
    assert_eq!(roots.iter().map(|span| span.level).collect::<Vec<_>>(), [3, 3, 1, 0, 0]);
    assert_eq!(totals(&store, ALL), (7300, 365.0));
    for (from, to) in [(0, 3600), (70, 6995), (3590, 3610), (7205, 7210), (600, 900)] {
        assert_eq!(totals(&store, range(from, to)), (to - from, (to - from) as f64 / 20.0));
    }
    // The windows of the first minute are gone, so a moment in it has the roll-up's resolution.
    assert_eq!(totals(&store, range(12, 13)), (10, 0.5));
    assert_eq!(totals(&store, Range { whole_windows: true, ..range(7205, 7210) }), (20, 1.0));
    assert_eq!(store.read(range(8000, 9000), None).unwrap(), None);
}

#[test]
fn a_clock_step_neither_overwrites_nor_expires_history() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let year = 365 * 86_400;
    for offsets in [0..200, 100..300, year..year + 100, -year..100 - year, 300..400] {
        fill(&store, offsets, 20);
    }
    assert_eq!(totals(&store, ALL), (700, 35.0));
    assert_eq!(totals(&store, range(0, 100)), (100, 5.0));
    assert_eq!(totals(&store, range(100, 200)), (200, 10.0), "this time was lived twice");
}

#[test]
fn the_oldest_history_goes_at_the_age_limit() {
    let directory = tempfile::tempdir().unwrap();
    let limits = Limits { age_ns: 300 * SECOND, disk_bytes: 1 << 30 };
    let store = Store::open(directory.path(), limits).unwrap();
    fill(&store, 0..1020, 20);
    assert_eq!(store.status().extent, Some(((START + 720) * SECOND, (START + 1020) * SECOND)));
}

#[test]
fn detail_goes_before_history_at_the_disk_limit() {
    let directory = tempfile::tempdir().unwrap();
    let limits = Limits { age_ns: u64::MAX, disk_bytes: 4 << 20 };
    let store = Store::open(directory.path(), limits).unwrap();
    let window = large(20, 2000, 9);
    assert!(encode(&window).unwrap().len() * 180 > 4 << 20);
    for index in 0..180 {
        store.append(timed(window.clone(), index * 10, 10)).unwrap();
        let files = fs::read_dir(directory.path()).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= 4 << 20);
    }
    assert_eq!(totals(&store, ALL).0, 1800);
}

#[test]
fn on_a_nearly_full_disk_history_stops_growing_and_is_not_wiped() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let sizes = store.with_database(|database| {
        let mut sizes = Vec::new();
        for recorded_ns in 1..100 {
            database.insert(&Span { recorded_ns, ..Span::default() }, &[0; 512 << 10], &[])?;
            compaction::prune(database, &store.limits, recorded_ns > 50)?;
            sizes.push((database.file_bytes()? >> 20, database.used_bytes()? >> 20));
        }
        Ok(sizes)
    });
    assert!(sizes.unwrap()[50..].iter().all(|&(file, used)| file == 25 && used >= 22));
}

#[test]
fn a_damaged_database_is_set_aside_untouched() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history.db");
    let damages: [fn(&mut Vec<u8>); 6] = [
        |bytes| bytes[..16].fill(7),
        |bytes| bytes[8192..].fill(7),
        |bytes| bytes.truncate(9000),
        |bytes| bytes[18] = 7,
        |bytes| bytes[47] = 9,
        |bytes| {
            let column = bytes.windows(13).position(|it| it == b"level INTEGER").unwrap();
            bytes[column] = b'r';
        },
    ];
    for (number, damage) in (1..).zip(damages) {
        let store = open(directory.path());
        fill(&store, 0..100, 10);
        store.close().unwrap();
        drop(store);
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        let store = open(directory.path());
        assert_eq!((store.status().databases_set_aside, store.status().problem), (1, None));
        assert_eq!(fs::read(path.with_extension(format!("db.damaged-{number}"))).unwrap(), bytes);
    }
}

#[test]
fn a_rotten_window_costs_only_itself() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    fill(&store, 0..30, 10);
    let other = rusqlite::Connection::open(directory.path().join("history.db")).unwrap();
    other.execute("UPDATE profiles SET file = x'00' WHERE span = 2", []).unwrap();
    fill(&store, 30..700, 10);
    assert_eq!(totals(&store, ALL), (690, 69.0));
    let profile = store.read(ALL, None).unwrap().unwrap();
    assert_eq!(profile.dropped["unreadable_spans"], 1);
    assert_eq!(profile.host, incident().host);
}

#[test]
fn a_newer_database_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("history.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 3).unwrap();
    let before = fs::read(&path).unwrap();
    let refused = Store::open(directory.path(), Limits { age_ns: 1, disk_bytes: 1 });
    assert!(refused.err().unwrap().to_string().contains("newer kprof"));
    assert_eq!(fs::read(&path).unwrap(), before);
}

/// A data directory whose history is this fixture.
fn copy_of(fixture: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    fs::copy(fixture, directory.path().join("history.db")).unwrap();
    directory
}

#[test]
fn the_first_version_of_the_database_is_still_read() {
    let directory = copy_of("history-v1.db");
    let store = open(directory.path());
    assert_eq!(weights(&store.read(range(20, 40), None).unwrap().unwrap()), weights(&incident()));
    fill(&store, 80..140, 20);
    assert_eq!(totals(&store, ALL), (140, 7.0));
}

fn starts_and_ends(findings: &[crate::finding::Finding]) -> Vec<(u64, u64)> {
    let second = |unix_ns| unix_ns / SECOND - START;
    findings
        .iter()
        .map(|it| (second(it.particulars.start_unix_ns), second(it.particulars.end_unix_ns)))
        .collect()
}

fn shown(episodes: &super::Episodes) -> Vec<crate::finding::Finding> {
    episodes.all.iter().filter_map(crate::finding::of_whole).collect()
}

#[test]
fn the_episodes_of_the_second_release_are_migrated_without_their_commands() {
    let directory = copy_of("history-v1-episodes.db");
    for _ in 0..2 {
        let store = open(directory.path());
        let mut findings = verdicts(&store, ALL);
        findings.retain(|it| it.severity > crate::finding::Severity::Info);
        let [lock, pids] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!(lock.summary, "indexer made api wait 5.7 s of 8.1 s on a directory lock");
        assert_eq!((&lock.particulars.command, pids.particulars.denied), (&None, Some(1475)));
        assert!(
            store.episodes(ALL, Some("/shop/web")).is_ok_and(|it| it.is_whole && it.all.len() == 1)
        );
    }
}

#[test]
fn version_2_stays_readable() {
    let directory = copy_of("history-v2.db");
    let store = open(directory.path());
    let [finding] = &shown(&store.episodes(ALL, None).unwrap())[..] else { panic!() };
    assert!(finding.id == "lock-holder" && finding.lost_ns > Some(3 * SECOND), "{finding:#?}");
    assert_eq!(verdicts(&store, ALL)[0].lost_ns, finding.lost_ns);
}

fn verdicts(store: &Store, range: Range) -> Vec<crate::finding::Finding> {
    crate::finding::evaluate(&store.read(range, None).unwrap().unwrap())
}

#[test]
fn five_seconds_in_a_day_are_the_first_finding_of_any_range() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let is_troubled = |at| (START + 1237..START + 1242).contains(&at);
    (0..1800)
        .step_by(10)
        .for_each(|at| _ = store.append(spell(START + at, 10, is_troubled)).unwrap());
    for at in (1800..90_000).step_by(300) {
        store.append(timed(spell(0, 1, |_| false), at, 300)).unwrap();
    }
    for range in [range(1200, 1260), range(0, 3600), ALL] {
        let findings = verdicts(&store, range);
        assert_eq!(starts_and_ends(&findings), [(1237, 1242)]);
        assert_eq!(findings[0].severity, crate::finding::Severity::Critical);
        assert_eq!(findings[0].particulars.culprit_stack.last().unwrap(), "iterate_dir");
        assert_eq!(shown(&store.episodes(range, Some("/shop")).unwrap()), findings);
    }
    assert_eq!(shown(&store.episodes(ALL, Some("/sho")).unwrap()), []);
    assert_eq!(verdicts(&store, range(1800, 3600)), []);
}

#[test]
fn history_of_the_first_version_gets_episodes_once() {
    let directory = copy_of("history-v1.db");
    assert_eq!(starts_and_ends(&verdicts(&open(directory.path()), ALL)), [(0, 80)]);
    for start in [200, 300] {
        let store = open(directory.path());
        (start..start + 5)
            .for_each(|at| _ = store.append(spell(START + at, 1, |_| false)).unwrap());
        let episodes = store.episodes(ALL, None).unwrap();
        assert_eq!((starts_and_ends(&shown(&episodes)), episodes.is_judged), (vec![(0, 80)], true));
    }
}

#[test]
fn downtime_is_a_gap_wherever_the_range_cuts_it() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    [0, 100].iter().for_each(|at| _ = store.append(spell(START + at, 10, |_| false)).unwrap());
    for (from, to, expected) in [(0, 110, (10, 100)), (5, 50, (10, 50)), (50, 200, (50, 100))] {
        let profile = store.read(range(from, to), None).unwrap().unwrap();
        let [gap] = &profile.all_gaps()[..] else { panic!("{:?}", profile.all_gaps()) };
        assert_eq!(
            (gap.start_unix_ns / SECOND - START, gap.end_unix_ns / SECOND - START),
            expected
        );
        assert_eq!(
            crate::finding::Outlook::of(&profile, &[], [].into_iter()),
            crate::finding::Outlook::Gaps
        );
    }
}

#[test]
fn what_history_lacks_is_known_without_reading_a_range_whole() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    let gap = |from, to, probe: Option<&str>| crate::profile::Gap {
        start_unix_ns: (START + from) * SECOND,
        end_unix_ns: (START + to) * SECOND,
        probe: probe.map(Into::into),
    };
    let (stall, shed) = (gap(21, 30, None), gap(40, 50, Some("lock")));
    for at in (0..200).chain(260..900).step_by(10) {
        let mut window = spell(START + at, 10, |_| false);
        window.gaps.extend(
            [(20, &stall), (40, &shed)].iter().filter(|it| it.0 == at).map(|it| it.1.clone()),
        );
        store.append(window).unwrap();
        // Asked all along, so that what it remembers is rolled up under it.
        store.unseen(ALL).unwrap();
    }
    let gaps = |range| store.unseen(range).unwrap().gaps;
    assert_eq!(gaps(ALL), [stall, shed, gap(200, 260, None)]);
    assert_eq!(gaps(ALL), store.read(ALL, None).unwrap().unwrap().all_gaps());
    assert_eq!(gaps(range(210, 220)), [gap(210, 220, None)]);
    assert_eq!(gaps(range(25, 35)), [gap(25, 30, None)]);
    assert_eq!(gaps(range(260, 2000)), []);
    let unwatched = store.unseen(ALL).unwrap().unwatched;
    assert!(unwatched.contains("disk") && !unwatched.contains("lock"), "{unwatched:?}");
}

#[test]
fn a_moving_range_gives_what_a_fresh_reading_does() {
    let directory = tempfile::tempdir().unwrap();
    let (store, mut latest) = (open(directory.path()), Latest::default());
    for end in (10..500).step_by(10) {
        store.append(spell(START + end - 10, 10, |at| at % 7 == 0)).unwrap();
        let range = range(end.saturating_sub(120), end);
        let (moving, fresh) = (
            store.read_latest(range, &mut latest).unwrap().unwrap(),
            store.read(range, None).unwrap().unwrap(),
        );
        assert_eq!(
            (&moving.slices, moving.ledger().first().map(|it| it.lost_ns)),
            (&fresh.slices, fresh.ledger().first().map(|it| it.lost_ns))
        );
    }
}

#[test]
fn a_retention_that_would_erase_most_of_history_waits_for_a_day() {
    let directory = tempfile::tempdir().unwrap();
    fill(&open(directory.path()), 0..1200, 60);
    let mistyped = || {
        Store::open(directory.path(), Limits { age_ns: 60 * SECOND, disk_bytes: 1 << 30 }).unwrap()
    };
    fill(&mistyped(), 1200..1500, 60);
    let store = mistyped();
    fill(&store, 1500..86_100, 300);
    assert_eq!(store.status().extent.unwrap().0, START * SECOND);
    fill(&store, 86_100..88_200, 300);
    assert!(store.status().extent.unwrap().0 >= (START + 84_000) * SECOND);
}

#[test]
fn a_step_of_nine_days_inside_a_window_leaves_history_readable() {
    let directory = tempfile::tempdir().unwrap();
    let (store, mut window) = (open(directory.path()), timed(incident(), 0, 4));
    window.slices[2..].iter_mut().for_each(|slice| slice.start_unix_ns += 9 * 86_400 * SECOND);
    store.append(window).unwrap();
    assert_eq!(
        [ALL, range(0, 2), range(9 * 86_400, 10 * 86_400)].map(|it| totals(&store, it).0),
        [4, 2, 2]
    );
}

#[test]
fn a_deleted_directory_is_taken_back_with_its_history() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("data");
    let store = open(&directory);
    fill(&store, 0..100, 10);
    fs::remove_dir_all(&directory).unwrap();
    store.tend().unwrap();
    assert!(Store::open(&directory, Limits { age_ns: 1, disk_bytes: 1 }).is_err());
    fill(&store, 100..120, 10);

    fs::remove_dir_all(&directory).unwrap();
    let quicker = open(&directory);
    store.append(timed(incident(), 120, 10)).unwrap();
    assert!(store.status().problem.unwrap().contains("another kprof agent"));
    assert_eq!((totals(&store, ALL).0, totals(&quicker, ALL).0), (130, 0));
}

#[test]
#[ignore = "benchmark"]
fn bench_a_week_of_episodes() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(directory.path());
    for at in (0..7 * 86_400).step_by(300) {
        let mut window = spell(START + at, 20, |second| second % 300 < 5);
        window.workloads[1].identity_mut().cgroup = format!("/batch/{}", at / 300 % 500);
        store.append(window).unwrap();
    }
    let started = Instant::now();
    let episodes = shown(&store.episodes(ALL, None).unwrap());
    let bytes = serde_json::to_vec(&episodes).unwrap().len();
    println!(
        "a week of 500 cgroups: {} episodes, {bytes} bytes, in {:.0?}",
        episodes.len(),
        started.elapsed()
    );
}

#[test]
#[ignore = "benchmark"]
fn bench_an_hour_of_history() {
    for workloads in [200, 500] {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path());
        let mut storing = std::time::Duration::ZERO;
        for index in 0..400 {
            let mut window = large(workloads, 2000, index * 10 + 9);
            for workload in &mut window.workloads {
                (0..8).for_each(|n| workload.count(&format!("counter_{n}"), index + n));
                (10..18).for_each(|n| workload.tally("latency", &(1 << n).to_string(), index));
            }
            let window = timed(window, index as i64 * 10, 10);
            let started = Instant::now();
            store.append(window).unwrap();
            storing += started.elapsed();
        }
        let started = Instant::now();
        let hour = store.read(range(315, 3915), None).unwrap().unwrap();
        let findings = crate::finding::evaluate(&hour).len();
        println!(
            "{workloads} workloads, 2,000 stacks in each 10 s window: {:.1?} to store a window, {} \
             on disk; an hour read and judged in {:.0?} ({} stacks, {findings} findings)",
            storing / 400,
            crate::text::bytes(store.status().disk_bytes),
            started.elapsed(),
            hour.stacks.len(),
        );
        let started = Instant::now();
        let rows = crate::finding::limits::of(&store.read(ALL, None).unwrap().unwrap(), |_| true)
            .limits
            .len();
        println!("  {rows} limits in {:.0?}", started.elapsed());
        for (length, stacks) in [(60, false), (300, false), (300, true)] {
            let request = crate::export::Request {
                format: crate::export::Format::Ui,
                stacks,
                ..Default::default()
            };
            let (mut latest, started) = (Latest::default(), Instant::now());
            for end in (3700..4000).step_by(10) {
                let profile = store.read_latest(range(end - length, end), &mut latest).unwrap();
                request.answer(None, profile.unwrap(), &mut std::io::sink()).unwrap();
            }
            println!(
                "  a live refresh of {length} s, stacks {stacks}: {:.1?}",
                started.elapsed() / 30
            );
        }
    }
}
