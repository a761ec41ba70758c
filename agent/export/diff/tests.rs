use std::process::{Command, Stdio};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::export::ui;
use crate::profile::synthetic::{any_profile, incident, large, seeded};
use crate::profile::{Builder, Denial, Limit, Refusal, Sharers};
use crate::text::{count, duration, percent, printable};

fn compare<'a>(before: &'a Profile, after: &'a Profile, view: View) -> Comparison<'a> {
    Comparison::new(before, after, &Selection::of(view)).unwrap()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn twice_as_long_at_the_same_rate_is_no_change(once in any_profile()) {
        let mut twice = Builder::default();
        twice.absorb(&once);
        twice.absorb(&once);
        let twice = twice.finish();
        let comparison = compare(&twice, &once, View::Wait);
        let changes = Changes::of(&comparison);
        prop_assert!(changes.paths.is_empty() && changes.functions.is_empty());
        prop_assert!(changes.blame.is_empty());
    }

    #[test]
    fn scaling_keeps_the_total(before in any_profile(), after in any_profile()) {
        let comparison = compare(&before, &after, View::Cpu);
        let samples: u64 = comparison.selections[0].samples(&before).map(|it| it.value).sum();
        let scaled: u64 = comparison.paths().rows.iter().map(|row| row.values[0]).sum();
        prop_assert!((scaled as f64 - samples as f64 * comparison.stack_scale(&View::Cpu)).abs() <= 1.0);
        for format in [Format::Text, Format::Json, Format::Svg, Format::Pprof] {
            comparison.write(format, &mut std::io::sink()).unwrap();
        }
    }
}

#[test]
fn a_workload_is_followed_to_its_new_cgroup() {
    let (before, mut after) = (incident(), incident());
    after.workloads[1].identity_mut().cgroup = "/moved".into();
    after.blame.clear();
    after.samples.retain(|sample| sample.origin.view != View::Cause || sample.slice == 0);
    let selection =
        Selection { cgroup: Some("/batch/indexer".into()), ..Selection::of(View::Cause) };
    let comparison = Comparison::new(&before, &after, &selection).unwrap();
    let changes = Changes::of(&comparison);
    assert_eq!((changes.paths[0].before, changes.paths[0].after), (3_200_000_000, 800_000_000));
    assert_eq!(changes.paths[0].path.last().unwrap().name, "iterate_dir");
    assert_eq!((changes.blame[0].victim, changes.blame[0].after_ns), ("api", Some(0)));
}

#[test]
fn a_probe_that_was_off_is_no_improvement() {
    let (before, mut after) = (incident(), incident());
    after.blame.clear();
    after.probes.retain(|probe| probe.name != "lock");
    assert_eq!(Changes::of(&compare(&before, &after, View::Cpu)).blame[0].after_ns, None);
}

#[test]
fn the_sampling_rate_is_no_change() {
    let (mut before, after) = (incident(), incident());
    before.samples.iter_mut().for_each(|sample| sample.value *= 5);
    assert!(Changes::of(&compare(&before, &after, View::Cpu)).functions.is_empty());
}

#[test]
fn a_drawing_has_what_came_and_what_went() {
    let (before, mut after) = (incident(), incident());
    after
        .frames
        .iter_mut()
        .filter(|it| &*it.name == "spin")
        .for_each(|it| it.name = "crunch".into());
    let mut drawn = Vec::new();
    compare(&before, &after, View::Cpu).write(Format::Svg, &mut drawn).unwrap();
    let drawn = String::from_utf8(drawn).unwrap();
    for (name, colour) in [("crunch (new)", "rgb(245,139,84)"), ("spin (gone)", "rgb(108,180,238)")]
    {
        let rectangle = drawn.split_once(&format!("<title>{name}")).unwrap().1;
        assert!(rectangle.split("/>").next().unwrap().contains(colour), "{name}");
    }
}

/// What `ui/changes.js` makes of each pair.
fn in_the_browser(comparisons: &[Comparison]) -> Vec<Value> {
    let excerpts: Vec<_> = comparisons.iter().map(Comparison::excerpts).collect();
    let pairs: Vec<_> = excerpts.iter().map(|pair| pair.each_ref().map(ui::Data::of)).collect();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/changes.js");
    let mut node = Command::new("node");
    let mut node = node.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    node.stdin.take().unwrap().write_all(&serde_json::to_vec(&pairs).unwrap()).unwrap();
    serde_json::from_slice(&node.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn the_browser_finds_the_same_changes() {
    let mut profiles: Vec<Profile> =
        (0..24).map(|seed| large(1 + seed % 5, 40, seed.into())).collect();
    let (mut renamed, mut calm, mut blind) = (incident(), incident(), incident());
    renamed.workloads[1].identity_mut().name = "restarted".into();
    renamed.workloads[1].identity_mut().cgroup = "/restarted".into();
    calm.blame.truncate(1);
    calm.blame[0].lost_ns = 1000;
    let refusal = Refusal {
        victim: Some(0),
        culprit: Some(1),
        limit: Limit::Memory,
        sharers: Sharers::Host,
        basis: crate::profile::Basis::Inferred,
        killed: None,
        object: None,
    };
    calm.denials.push(Denial { slice: 0, refusal, events: 3, figures: Default::default() });
    blind.blame.clear();
    blind.probes.retain(|probe| probe.name != "lock");
    profiles.extend([incident(), renamed, calm, incident(), blind, incident()]);
    let comparisons: Vec<_> =
        profiles.windows(2).map(|it| compare(&it[0], &it[1], View::Cpu)).collect();

    let browser = in_the_browser(&comparisons);
    assert_eq!(browser.len(), comparisons.len());
    for (comparison, browser) in comparisons.iter().zip(browser) {
        let changes = Changes::of(comparison);
        assert_eq!(browser["names"], json!(comparison.names));
        let scale = comparison.stack_scale(&View::Cpu);
        assert!((browser["scale"].as_f64().unwrap() / scale - 1.0).abs() < 1e-9);
        let findings = changes.findings.iter().map(|it| (it.change, &it.finding.summary));
        assert_eq!(browser["findings"], json!(findings.collect::<Vec<_>>()));

        let sorted = |list: &Value| {
            BTreeSet::from_iter(list.as_array().unwrap().iter().map(|it| {
                json!([it["victim"], it["culprit"], it["table"], it["before"], it["after"]])
                    .to_string()
            }))
        };
        assert_eq!(sorted(&browser["denials"]), sorted(&json!(changes.denials)));
        let words = comparison.profiles[0].blame.iter().map(|it| it.lost_ns + 1).map(|it| {
            let (share, letter) =
                (1.0 / (1.0 + (it % 97) as f64 * 1.37), char::from((it % 200) as u8));
            [duration(it), count(it), percent(share), printable(&letter.to_string()).into()]
        });
        assert_eq!(browser["words"], json!(words.collect::<Vec<_>>()));

        let lines = browser["lines"].as_array().unwrap();
        assert_eq!(lines.len(), changes.blame.len());
        for line in &changes.blame {
            let culprit =
                line.culprit.map_or("unknown", |it| if it == line.victim { "itself" } else { it });
            let key = json!([line.victim, culprit, line.resource]);
            let same =
                lines.iter().find(|it| json!([it["victim"], it["culprit"], it["resource"]]) == key);
            let lost =
                [0, 1].map(|side| same.unwrap()["lost"][side].as_f64().map(|ns| ns.round() as u64));
            assert_eq!(lost, [line.before_ns, line.after_ns]);
        }
    }
}
