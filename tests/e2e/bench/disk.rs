//! What kprof adds to 4 KiB reads from a device in memory.

use std::process::Command;

use super::peers::SETTLING;
use super::setting;
use crate::support::*;

/// With no profiler, with the `disk` probe and the hooks that it borrows, and with every probe.
const PROFILERS: [Option<&[&str]>; 3] = [None, Some(&["--probes", "disk"]), Some(&[])];

fn reads_per_second(device: &str, engine: &str) -> f64 {
    let job = "--name=job --rw=randread --bs=4k --direct=1 --time_based --runtime=500ms --output-format=json";
    let mut fio = Command::new("fio");
    fio.args(job.split(' ')).args(engine.split(' ')).arg(format!("--filename={device}"));
    let result: serde_json::Value = serde_json::from_str(&stdout(&mut fio)).unwrap();
    result["jobs"][0]["read"]["iops"].as_f64().unwrap()
}

#[test]
#[ignore = "make bench"]
fn reads_from_memory() {
    let device = LoopDevice::in_memory();
    let engines = ["--ioengine=psync", "--ioengine=libaio --iodepth=32"];
    let mut rates = vec![[const { Vec::new() }; 3]; engines.len()];
    for round in 0..setting("KPROF_BENCH_ROUNDS", 15) as usize {
        for profiler in (0..3).map(|turn| (round + turn) % 3) {
            let recorder = PROFILERS[profiler].map(Recorder::start);
            std::thread::sleep(SETTLING);
            for (engine, rates) in engines.iter().zip(&mut rates) {
                rates[profiler].push(reads_per_second(&device.path, engine));
            }
            recorder.map(Recorder::stop);
        }
    }
    println!(
        "\n| Reads | Alone | `disk` | Every probe | In the two block programs |\n|---|---|---|---|---|"
    );
    for (engine, [alone, with @ ..]) in engines.iter().zip(&rates) {
        let [disk, all] = with.each_ref().map(|rates| {
            let [low, median, high] = quartiles(
                alone.iter().zip(rates).map(|(alone, rate)| 100.0 * (alone / rate - 1.0)),
            );
            format!("{median:+.1}% ({low:+.0} to {high:+.0})")
        });
        let recorder = Recorder::start(&["--program-stats"]);
        (0..3).for_each(|_| _ = reads_per_second(&device.path, engine));
        let programs = &recorder.stop().json["cost"]["programs"];
        let [submitted, completed] = ["disk_submitted", "disk_completed"].map(|name| {
            programs[name]["run_ns"].as_f64().unwrap() / programs[name]["runs"].as_f64().unwrap()
        });
        let alone = 1e6 / quartiles(alone.clone())[1];
        println!(
            "| `{engine}` | {alone:.1} µs | {disk} | {all} | {submitted:.0} + {completed:.0} ns |"
        );
    }
}
