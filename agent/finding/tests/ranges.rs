//! Whatever the range and the filter, a finding says what the ledger of that range says.

use proptest::prelude::*;
use serde_json::Value;

use super::corpus::{self, Capture};
use crate::export::{self, Format, Selection};
use crate::finding::{Judge, Severity, occurrences};
use crate::profile::synthetic::{seeded, spell};
use crate::profile::{Finding, Profile, total};

fn warnings(profile: &Profile) -> Vec<Finding> {
    occurrences(profile).into_iter().filter(|it| it.severity > Severity::Info).collect()
}

fn check_every_range(whole: &Profile) {
    let count = whole.slices.len();
    let mut found = vec![vec![0; count + 1]; count + 1];
    for (first, end) in
        (1..=count).flat_map(|length| (0..=count - length).map(move |it| (it, it + length)))
    {
        let range = whole.part(first..end);
        for finding in occurrences(&range) {
            let victims = range.workloads_at(&finding.victims);
            let lines = range.blame.iter().filter(|it| {
                victims.contains(&it.cause.victim) && Some(it.cause.resource) == finding.resource
            });
            assert!(
                finding.lost_ns <= Some(total(lines.map(|it| it.lost_ns))),
                "{first}..{end}: {finding:#?}"
            );
            let (times, (from, to)) = (&finding.particulars, range.extent());
            assert!(
                from <= times.start_unix_ns + 100_000_000 && times.end_unix_ns <= to + 100_000_000
            );
            found[first][end] += usize::from(finding.severity > Severity::Info);
        }
        assert!(
            found[first][end] >= found[first + 1][end].max(found[first][end - 1]),
            "{first}..{end}"
        );
    }
}

fn check_every_filter(profile: &Profile) {
    let report = |selection: &Selection| -> Value {
        let mut out = Vec::new();
        export::write(profile, Format::Json, selection, &mut out).unwrap();
        serde_json::from_slice(&out).unwrap()
    };
    let whole = report(&Selection::default());
    for workload in profile.workloads.iter().filter(|it| it.selected) {
        for parameter in ["cgroup", "victim", "culprit"] {
            let mut selection = Selection::default();
            selection.set(parameter, &workload.identity.cgroup).unwrap();
            let part = report(&selection);
            let list = |report: &Value, name: &str| report[name].as_array().unwrap().clone();
            for name in ["findings", "sufferers", "workloads"] {
                for shown in list(&part, name).into_iter().filter(|it| it["selected"] != false) {
                    let same = |it: &&Value| {
                        it["cgroup"] == shown["cgroup"] && it["summary"] == shown["summary"]
                    };
                    match list(&whole, name).iter().find(same) {
                        Some(unfiltered) => assert_eq!(&shown, unfiltered),
                        // The whole lists only the worst of those.
                        None => assert_eq!(name, "sufferers"),
                    }
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_made_up_range_has_a_warning_only_with_trouble_in_it(trouble in prop::collection::vec(any::<bool>(), 4..12)) {
        let mut whole = spell(0, 2 * trouble.len() as u64, |at| trouble[at as usize / 2]);
        whole.episodes = Some(Judge::over(&whole));
        check_every_range(&whole.part(0..8));
        for (at, &is_troubled) in trouble.iter().enumerate() {
            prop_assert_eq!(warnings(&whole.part(2 * at..2 * at + 2)).len(), usize::from(is_troubled));
        }
    }

    #[test]
    fn so_it_is_with_every_range_and_filter_of_a_real_recording(case in any::<prop::sample::Index>()) {
        let case = Capture::read(case.get(&corpus::files()).as_path());
        let whole = corpus::replay(&case.record);
        check_every_range(&whole);
        check_every_filter(&whole);
        // Each neighbour starts after three and a half seconds.
        prop_assert!(warnings(&whole.part(1..3)).iter().all(|it| case.is_about_its_recorders(it)));
    }
}
