//! `cargo test --release --lib export::bench -- --ignored --nocapture --test-threads=1`

use std::fs;
use std::time::Instant;

use super::*;
use crate::profile::synthetic::{large, status_mib};

const RUNS: usize = 3;

/// The least seconds and the most MiB that reading a file and exporting it took. A run can hide
/// some of its memory in pages that an earlier one left resident.
fn measure(path: &std::path::Path, format: Format) -> [f64; 2] {
    let runs = (0..RUNS).map(|_| {
        crate::memory::release_free();
        // This resets the process's peak resident size.
        fs::write("/proc/self/clear_refs", "5").unwrap();
        let (start, resident) = (Instant::now(), status_mib("VmRSS:"));
        let profile = file::read(path).unwrap();
        write(&profile, format, &Selection::default(), &mut std::io::sink()).unwrap();
        drop(profile);
        [start.elapsed().as_secs_f64(), status_mib("VmHWM:") - resident]
    });
    runs.fold([f64::MAX, 0.0], |[time, memory], run| [time.min(run[0]), memory.max(run[1])])
}

#[test]
#[ignore = "benchmark"]
fn bench_report() {
    let directory = tempfile::tempdir().unwrap();
    let sizes = [(500, 100_000), (5_000, 100_000), (500, 1_000_000)];
    let paths = sizes.map(|(workloads, stacks)| {
        let path = directory.path().join(format!("{workloads}-{stacks}"));
        file::write(&large(workloads, stacks, 9), &path).unwrap();
        path
    });
    println!("\n| Format | 500 cgroups, 100,000 stacks | 10x cgroups | 10x stacks |");
    for format in
        [Format::Text, Format::Json, Format::Folded, Format::Pprof, Format::Svg, Format::Html]
    {
        let [base, wider, deeper] = paths.each_ref().map(|path| measure(path, format));
        let [wider, deeper] = [wider, deeper]
            .map(|it| format!("{:.1}x time, {:.1}x memory", it[0] / base[0], it[1] / base[1]));
        println!("| {format:?} | {:.2} s, {:.0} MiB | {wider} | {deeper} |", base[0], base[1]);
    }
}
