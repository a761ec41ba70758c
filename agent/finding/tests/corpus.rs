//! Replays the corpus, and holds each verdict against its victim's own clock. `make corpus`
//! captures it, and `make score` prints the table.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::attribute::Attribution;
use crate::finding::{Finding, Judge, Severity, occurrences};
use crate::profile::{Builder, Profile, cgroup_path};
use crate::raw::Window;

#[derive(Deserialize)]
pub struct Capture {
    victim: String,
    culprit: String,
    /// Who holds the culprit up, in the cases that have one.
    root_cause: String,
    alone: Clock,
    beside: Clock,
    pub record: Vec<Window>,
    agent: Vec<Window>,
}

#[derive(Deserialize)]
struct Clock {
    per_second: f64,
    p99_ns: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Label {
    Harmed,
    Between,
    Harmless,
}

impl Capture {
    pub fn read(path: &Path) -> Capture {
        serde_json::from_slice(&zstd::decode_all(File::open(path).unwrap()).unwrap()).unwrap()
    }

    /// Two of them share the host's cgroup and the second CPU, and really crowd whoever is there.
    pub fn is_about_its_recorders(&self, it: &Finding) -> bool {
        (&*it.id, it.culprit.as_deref()) == ("cpu-crowding", Some("/"))
            && !it.victims.contains(&self.victim)
    }

    /// Of a service's p99, or of a job's time for a piece of work.
    fn slowdown(&self) -> f64 {
        let of_p99 =
            self.beside.p99_ns.zip(self.alone.p99_ns).map(|(beside, alone)| beside / alone);
        of_p99.unwrap_or(self.alone.per_second / self.beside.per_second)
    }

    fn label(&self) -> Label {
        let added_ms =
            self.beside.p99_ns.zip(self.alone.p99_ns).map(|(beside, alone)| (beside - alone) / 1e6);
        match (self.slowdown(), added_ms) {
            (1.5.., None) | (2.0.., Some(1.0..)) => Label::Harmed,
            (..1.15, _) | (_, Some(..0.5)) => Label::Harmless,
            _ => Label::Between,
        }
    }
}

pub fn files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/corpus");
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    files
}

/// As `record` and the agent do it: a window at a time.
pub fn replay(windows: &[Window]) -> Profile {
    let (mut attribution, mut judge, mut whole) =
        (Attribution::default(), Judge::default(), Builder::default());
    let mut updates = Vec::new();
    for profile in windows.iter().map(|it| attribution.profile(it)) {
        updates.extend(judge.add(&profile));
        whole.absorb(&profile);
    }
    updates.extend(judge.finish());
    let episodes = updates.into_iter().filter(|it| it.is_over).map(|it| it.episode);
    Profile { episodes: Some(episodes.collect()), ..whole.finish() }
}

#[derive(Default)]
struct Score {
    cases: usize,
    harmed: usize,
    right: usize,
    /// The victim's slowdown is within a quarter of its own.
    close: usize,
    harmless: usize,
    false_names: usize,
    with_one_warning: usize,
    most_warnings: usize,
}

impl Score {
    /// Returns the case's row.
    fn add(&mut self, case: &Capture, windows: &[Window]) -> String {
        let mut warnings = occurrences(&replay(windows));
        warnings.retain(|it| it.severity > Severity::Info && !case.is_about_its_recorders(it));
        let is_guilty =
            |path: &String| cgroup_path::is_within(path, &case.culprit) || *path == case.root_cause;
        let is_right = |it: &&Finding| {
            it.victims.contains(&case.victim) && it.culprit.as_ref().is_some_and(is_guilty)
        };
        let (right, label) = (warnings.iter().find(is_right), case.label());
        // On a CPU of its own, a neighbour really does crowd the bystander that is there.
        let is_false = |it: &Finding| match &it.culprit {
            Some(culprit) => {
                !is_guilty(culprit) || label == Label::Harmless && it.victims.contains(&case.victim)
            }
            None => label == Label::Harmless && it.victims.contains(&case.victim),
        };
        let has_false_name = warnings.iter().any(is_false);
        let estimate = right.and_then(|it| it.particulars.slowdown);
        self.cases += 1;
        self.false_names += usize::from(has_false_name);
        self.harmless += usize::from(label == Label::Harmless);
        self.most_warnings = self.most_warnings.max(warnings.len());
        if label == Label::Harmed {
            self.harmed += 1;
            self.right += usize::from(right.is_some());
            self.with_one_warning += usize::from(warnings.len() == 1);
            self.close +=
                usize::from(estimate.is_some_and(|it| (it / case.slowdown() - 1.0).abs() <= 0.25));
        }
        let verdict = match (has_false_name, right, label) {
            (true, ..) => "FALSE",
            (_, None, Label::Harmed) => "MISSED",
            (_, None, _) => "quiet",
            (_, Some(_), _) => "right",
        };
        let leaf = |path: Option<&String>| {
            path.and_then(|it| it.rsplit('/').next()).unwrap_or("?").to_owned()
        };
        let said = warnings.iter().map(|it| {
            format!("{} {}>{}", it.id, leaf(it.culprit.as_ref()), leaf(it.victims.first()))
        });
        format!(
            "{verdict:6} {:6.1}x {}",
            estimate.unwrap_or(f64::NAN),
            Vec::from_iter(said).join(", ")
        )
    }
}

#[test]
fn the_corpus_gets_the_verdicts_of_its_victims_clocks() {
    let mut scores: [[Score; 2]; 2] = Default::default();
    for path in files() {
        let name = path.file_name().unwrap().to_str().unwrap().trim_end_matches(".json.zst");
        let mut hash = flate2::Crc::new();
        hash.update(name.as_bytes());
        let (case, is_set_aside) = (Capture::read(&path), hash.sum().is_multiple_of(3));
        let [record, agent] = &mut scores[usize::from(is_set_aside)];
        println!(
            "{} {name:28} {:8} {:6.1}x | record {} | agent {}",
            if is_set_aside { "aside " } else { "tuning" },
            format!("{:?}", case.label()),
            case.slowdown(),
            record.add(&case, &case.record),
            agent.add(&case, &case.agent),
        );
    }
    println!(
        "\n| Cases | Seen by | Harmed | Right | Missed | Harmless | False names | One warning | Most warnings | Slowdown within 25% |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    for (part, scores) in ["Tuning", "Set aside"].iter().zip(&scores) {
        for (mode, it) in ["`record`", "The agent"].iter().zip(scores) {
            let Score {
                cases,
                harmed,
                right,
                close,
                harmless,
                false_names,
                with_one_warning,
                most_warnings,
            } = it;
            let missed = harmed - right;
            println!(
                "| {part}, {cases} | {mode} | {harmed} | {right} | {missed} | {harmless} | {false_names} | {with_one_warning} | {most_warnings} | {close} |"
            );
        }
    }
    let sum = |figure: fn(&Score) -> usize| scores.iter().flatten().map(figure).sum::<usize>();
    assert!(100 * sum(|it| it.right) >= 95 * sum(|it| it.harmed));
    assert!(scores.iter().flatten().all(|it| it.false_names == 0 && it.most_warnings <= 2));
}
