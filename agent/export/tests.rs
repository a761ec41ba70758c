use clap::ValueEnum;
use serde_json::{Value, json};

use super::*;
use crate::profile::View;
use crate::profile::synthetic::{HOSTILE_NAMES, hostile, incident};

/// For fuzzing: an error is fine, a panic is not.
pub fn write_every_format(profile: &Profile) {
    for &format in Format::value_variants() {
        let _ = write(profile, format, &Selection::default(), &mut std::io::sink());
    }
}

fn export(profile: &Profile, format: Format, view: View, cgroup: Option<&str>) -> String {
    let mut out = Vec::new();
    write(
        profile,
        format,
        &Selection { cgroup: cgroup.map(Into::into), ..Selection::of(view) },
        &mut out,
    )
    .unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn folded_keeps_the_stacks_that_ran_in_the_cgroup() {
    let folded = |view, cgroup| export(&incident(), Format::Folded, view, Some(cgroup));
    assert_eq!(
        folded(View::Cause, "/sys/fs/cgroup/cpu/batch/"),
        "indexer;app;main;scan_spool;getdents64_[k];iterate_dir_[k] 3200000000\n"
    );
    assert_eq!(folded(View::Cause, "/shop/api"), "");
    assert!(folded(View::Wait, "0::/shop/api").starts_with("api;app;main;create_upload;"));
}

#[test]
fn json_tells_unknown_from_zero() {
    let report: Value =
        serde_json::from_str(&export(&incident(), Format::Json, View::Cpu, None)).unwrap();
    let hog = &report["workloads"][2];
    assert_eq!(hog["counters"]["fadvise_calls"], 0);
    assert_eq!(hog["counters"].get("d_lookups"), Some(&Value::Null));
    assert_eq!((&hog["lost_ns"]["lock"], &hog["lost_ns"]["ipi"]), (&json!(0), &Value::Null));
    let line = &report["blame"][0];
    assert_eq!(
        (&line["victim"], &line["culprit"]),
        (&json!("/shop/api"), &json!("/batch/indexer"))
    );
    assert_eq!((&line["lost_ns"], &line["basis"]), (&json!(3_200_000_000u64), &json!("measured")));
}

#[test]
fn text_says_when_nothing_is_wrong_and_what_it_could_not_see() {
    let text = export(&incident(), Format::Text, View::Cpu, Some("/hog"));
    assert!(text.starts_with("No problems found"), "{text}");
    for expected in ["Not measured: dentry", "100%   100%  spin", "counters is off", "3 stacks"] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    write_every_format(&Profile::default());
}

#[test]
fn an_unknown_selection_offers_alternatives() {
    let message = |view, cgroup: Option<&str>| {
        Selection { cgroup: cgroup.map(Into::into), ..Selection::of(view) }
            .check(&incident())
            .unwrap_err()
            .to_string()
    };
    assert!(message(View::Cpu, Some("/shop/apo")).ends_with("did you mean /shop/api?"));
    let by_name = |name| export(&incident(), Format::Folded, View::Cause, Some(name));
    assert_eq!(by_name("indexer"), by_name("/batch/indexer"));
    assert!(message(View::from_name("wiat"), None).contains("cpu, wait, cause"));
}

#[test]
fn hostile_names_stay_text() {
    let export = |format| export(&hostile(), format, View::Cpu, None);
    for format in [Format::Text, Format::Json, Format::Folded, Format::Svg, Format::Html] {
        let text = export(format);
        assert!(!text.contains('\x1b') && !text.contains("line\nbreak"), "{format:?}");
    }
    let folded = export(Format::Folded);
    assert_eq!(folded.lines().count(), HOSTILE_NAMES.len());
    assert!(folded.lines().all(|line| line.split(';').count() == 3 && line.ends_with(" 5")));
    let svg = export(Format::Svg);
    assert!(!svg.contains("<img") && !svg.contains('\u{ffff}') && svg.contains("all (30 samples"));
    assert!(!export(Format::Html).contains("<img"));
}
