//! `make windows` captures these fixtures anew.

use std::fs::{self, File};
use std::path::Path;

use serde::Deserialize;

use super::*;
use crate::demo::SCENARIOS;
use crate::finding::{self, Severity};

#[derive(Deserialize)]
struct Capture {
    truth: Truth,
    windows: Vec<Window>,
}

/// What the demo knew without asking kprof.
#[derive(Deserialize)]
struct Truth {
    culprit: Option<String>,
    expected_finding: Option<String>,
}

fn check(path: &Path) {
    let json = zstd::decode_all(File::open(path).unwrap()).unwrap();
    let Capture { truth, windows } = serde_json::from_slice(&json).unwrap();
    let mut warnings = finding::evaluate(&add_up(windows));
    // These are facts, even where nobody feels them.
    warnings.retain(|it| {
        it.severity > Severity::Info || matches!(&*it.id, "sandboxed" | "zombie-cgroups")
    });
    let context = format!("{}: {warnings:#?}", path.display());
    let Some(expected) = truth.expected_finding else {
        return assert!(warnings.is_empty(), "{context}");
    };
    assert!(
        warnings.iter().any(|it| *it.id == expected && it.culprit == truth.culprit),
        "{context}"
    );
    assert!(
        warnings.iter().all(|it| it.culprit.is_none() || it.culprit == truth.culprit),
        "{context}"
    );
}

#[test]
fn captured_windows_give_their_scenarios_verdicts() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/windows");
    let kernels: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    for scenario in &SCENARIOS {
        let captures = kernels.iter().map(|it| it.join(format!("{}.json.zst", scenario.name)));
        let replayed = captures.filter(|it| it.exists()).inspect(|it| check(it)).count();
        assert!(replayed > 0, "{} has no fixture; run make windows", scenario.name);
    }
}
