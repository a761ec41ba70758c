//! Exports and comparisons of real recordings.

use super::*;

fn pprof(file: &Path, args: &[&str]) -> String {
    stdout(Command::new("go").args(["tool", "pprof"]).args(args).arg(file))
}

#[test]
fn pprof_reads_the_export_and_agrees_with_the_folded_total() {
    let (profile, directory) = (demo_profile("lock"), scratch());
    let export = directory.path().join("export.pb.gz");
    for (view, unit) in [("cpu", "count"), ("wait", "ns"), ("cause", "ns")] {
        let folded = report(&profile, &["--format", "folded", "--view", view]);
        let values = folded.lines().map(|line| line.rsplit_once(' ').unwrap().1);
        let total: u64 = values.map(|value| value.parse::<u64>().unwrap()).sum();
        assert!(total > 0);
        report(&profile, &["--view", view, "-o", export.to_str().unwrap()]);
        let top = pprof(&export, &["-top", "-unit", unit]);
        let stated = top.split_once("% of ").unwrap().1.split(' ').next().unwrap();
        assert_eq!(stated.trim_end_matches(char::is_alphabetic), total.to_string(), "{top}");
    }
    let time = directory.path().join("time.pb.gz");
    report(&profile, &["-o", time.to_str().unwrap()]);
    let raw = pprof(&time, &["-raw"]);
    let expected =
        ["PeriodType: cpu nanoseconds", "Period: 1010", "samples/count[dflt] cpu/nanoseconds"];
    assert!(expected.iter().all(|it| raw.contains(it)), "{raw:.300}");
    let tags = pprof(&export, &["-tags"]);
    assert!(["workload:", "culprit:", "resource:"].iter().all(|tag| tags.contains(tag)), "{tags}");
}

#[test]
fn the_diff_of_the_logger_and_its_fix_puts_fadvise_first() {
    let files = [demo_profile("fadvise"), demo_profile("fadvise-fixed")];
    let diff = |format| stdout(kprof(&["diff", "--format", format]).args(&files));
    let (text, json) = (diff("text"), serde_json::from_str::<Value>(&diff("json")).unwrap());
    // On a busy host, other findings may come and go too.
    let findings = json["findings"].as_array().unwrap();
    let storm = findings.iter().find(|finding| finding["id"] == "fadvise-storm");
    assert_eq!(storm.unwrap()["change"], "gone", "{text}");
    let first = &json["finding_paths"][0];
    assert_eq!(json["finding_view"], "fadvise", "{text}");
    assert_eq!(first["path"][0]["name"], "logger", "{text}");
    assert!(first["after"].as_u64().unwrap() * 10 < first["before"].as_u64().unwrap(), "{text}");
    let first_table = text.lines().find(|line| line.starts_with("Call paths"));
    assert!(first_table.unwrap().contains("fadvise view"), "{text}");
    let mut on_cpu = json["paths"].as_array().unwrap().iter();
    let shrunk = on_cpu.find(|it| {
        it["path"][0]["name"] == "logger" && it["after"].as_u64() < it["before"].as_u64()
    });
    assert!(shrunk.unwrap()["path"].to_string().contains("fadvise"), "{text}");
    assert!(diff("svg").contains("fadvise"));

    let same = stdout(kprof(&["diff"]).args([&files[0], &files[0]]));
    assert!(same.contains("No stack changed") && same.contains("did not change"), "{same}");
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let recording = hostile_recording();
    for format in ["text", "json", "folded", "svg", "html"] {
        let export = recording.report(&["--full", "--format", format]);
        assert!(export.contains("onerror=alert(2)"), "{format}");
        assert!(format == "json" || export.contains("onerror=alert(1)"), "{format}");
        assert!(!export.contains('\x1b') && !export.contains("a;b\n\x1b"), "{format}");
        assert!(!["svg", "html"].contains(&format) || !export.contains("<img"), "{format}");
    }
    for line in recording.report(&["--format", "folded"]).lines() {
        let (stack, value) = line.rsplit_once(' ').unwrap();
        assert!(value.parse::<u64>().is_ok(), "{line}");
        assert_eq!(stack.split(';').nth(1), Some("a:b\\n\\u{1b}[2J\u{fffd}<b>"), "{line}");
    }
    let export = recording.file.with_extension("pb.gz");
    recording.report(&["-o", export.to_str().unwrap()]);
    let traces = pprof(&export, &["-symbolize=none", "-traces"]);
    assert!(traces.contains("alert(1)>a;b") && !traces.contains('\x1b'), "{traces}");
}
