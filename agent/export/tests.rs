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
        &Selection { cgroup: cgroup.map(Into::into), full: true, ..Selection::of(view) },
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

#[test]
fn what_is_saved_for_one_workload_has_of_others_only_the_evidence() {
    use crate::profile::{Resource, counter::tally};
    let mut profile = incident();
    // The hog stood in its way for a moment, and the culprit has other things to do as well.
    let (mut line, mut stack) = (profile.blame[0].clone(), profile.samples[4].clone());
    (line.cause.culprit, line.cause.resource, line.lost_ns) = (Some(2), Resource::Cpu, 1000);
    profile.blame.push(line);
    profile.samples.push(crate::profile::Sample {
        origin: crate::profile::Origin { workload: 1, ..stack.origin.clone() },
        ..stack.clone()
    });
    let origin = &mut stack.origin;
    (origin.view, origin.peer, origin.resource) = (View::Cause, Some(0), Some(Resource::Cpu));
    profile.samples.push(stack);
    profile.workloads[1].tally(tally::DISK_FILES, "/payroll", 1);
    profile.workloads[2].tally(tally::PROCESSES, "7 miner", 1);

    for (parameter, format) in [("cgroup", "html"), ("victim", "html"), ("cgroup", "kprof")] {
        let (mut request, mut saved) = (Request::default(), Vec::new());
        for (name, value) in [(parameter, "api"), ("format", format), ("state", "tab=stacks")] {
            request.set(name, value).unwrap();
        }
        request.answer(None, &profile, &mut saved).unwrap();
        let saved = match format {
            "kprof" => format!("{:?}", file::decode(&saved).unwrap()),
            _ => String::from_utf8(saved).unwrap(),
        };
        assert!(saved.contains("create_upload") && saved.contains("scan_spool"), "{format}");
        for private in ["\"spin\"", "/payroll", "7 miner"] {
            assert!(!saved.contains(private), "{private} in {format} by {parameter}");
        }
    }
}

#[test]
fn a_probe_that_was_left_out_or_shed_and_heavy_drops_make_it_partial() {
    use crate::profile::{Gap, Mode, ProbeState, counter::fact};
    type Change = fn(&mut Profile);
    let changes: [(&str, Change); 4] = [
        ("--probes left out lock", |it| {
            (it.probes[0].mode, it.probes[0].reason) =
                (Mode::Off, Some(ProbeState::NOT_CHOSEN.into()));
        }),
        ("the sched probe was shed", |it| {
            it.add_gap(Gap { start_unix_ns: 0, end_unix_ns: 9, probe: Some("sched".into()) });
        }),
        ("ledger_overflow", |it| _ = it.dropped.insert("ledger_overflow".into(), 1 << 20)),
        ("not told apart", |it| _ = it.host.facts.insert(fact::NO_KERNEL_NAMES.into(), "x".into())),
    ];
    for (words, change) in changes {
        let mut profile = incident();
        change(&mut profile);
        let [text, json] =
            [Format::Text, Format::Json].map(|it| export(&profile, it, View::Cpu, Some("/hog")));
        assert!(text.lines().next().unwrap().contains(words), "{text}");
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["outlook"], "partial");
    }
}
