use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use super::peers::{Profiler, SETTLING};
use super::{quartiles, setting};
use crate::support::*;

const LOADS: [&str; 6] = ["switch", "lock", "fadvise", "compute", "redis", "syscall"];

struct Loads<'a> {
    directory: &'a Path,
    port: String,
    _redis: Process,
}

impl<'a> Loads<'a> {
    fn prepare(directory: &'a Path) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port().to_string();
        let mut server = on_cpu(Command::new("redis-server"), 0);
        server.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).current_dir(directory);
        let _redis = Process::spawn(server.stdout(Stdio::null()));
        wait_until("Redis listens", || TcpStream::connect(address).is_ok());
        Loads { directory, port, _redis }
    }

    fn operations_per_second(&self, load: &str) -> f64 {
        if load == "redis" {
            let mut client = on_cpu(Command::new("redis-benchmark"), 1);
            let table =
                stdout(client.args(["-p", &self.port, "-t", "get", "-n", "30000", "--csv"]));
            return table.lines().last().unwrap().split('"').nth(3).unwrap().parse().unwrap();
        }
        stdout(Command::new(program("storm.c")).args([load, "300"]).current_dir(self.directory))
            .trim()
            .parse()
            .unwrap()
    }
}

#[test]
#[ignore = "make bench"]
fn beside_bcc_and_perf() {
    let directory = scratch();
    let loads = Loads::prepare(directory.path());
    let mut rates: BTreeMap<(&str, Profiler), Vec<f64>> = BTreeMap::new();
    let mut order = Profiler::ALL;
    for _ in 0..setting("KPROF_BENCH_ROUNDS", 15) {
        for profiler in order {
            profiler.during(directory.path(), || {
                for load in LOADS {
                    rates
                        .entry((load, profiler))
                        .or_default()
                        .push(loads.operations_per_second(load));
                }
            });
        }
        order.rotate_left(1);
    }

    println!(
        "\nExtra time an operation: median of paired rounds (quartiles); fastest against fastest\n"
    );
    println!("| Load | Alone | kprof | bcc | perf | Empty hook |\n|---|---|---|---|---|---|");
    for load in LOADS {
        let alone = &rates[&(load, Profiler::None)];
        let fastest = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
        let cell = |profiler: &Profiler| {
            let rates = &rates[&(load, *profiler)];
            let [low, median, high] = quartiles(
                alone.iter().zip(rates).map(|(alone, rate)| 100.0 * (alone / rate - 1.0)),
            );
            format!(
                "{median:+.1}% ({low:+.0} to {high:+.0}); {:+.1}%",
                100.0 * (fastest(alone) / fastest(rates) - 1.0)
            )
        };
        let cells: Vec<String> = Profiler::ALL[1..].iter().map(cell).collect();
        println!(
            "| {load} | {:.2} µs | {} |",
            1e6 / quartiles(alone.clone())[1],
            cells.join(" | ")
        );
    }
}

#[test]
#[ignore = "make bench"]
fn each_program() {
    let directory = scratch();
    let loads = Loads::prepare(directory.path());
    println!(
        "\nTime in BPF programs, of one CPU, and the dearest: runs an operation x ns a run, with the kernel's own timing\n"
    );
    for load in LOADS {
        let recorder = Recorder::start(&["--program-stats"]);
        std::thread::sleep(SETTLING);
        let began = std::time::Instant::now();
        let rate = (0..10).map(|_| loads.operations_per_second(load)).sum::<f64>() / 10.0;
        let seconds = began.elapsed().as_secs_f64();
        let operations = rate * seconds;
        let recording = recorder.stop();
        let programs = recording.json["cost"]["programs"].as_object().unwrap().iter();
        let mut programs: Vec<_> = programs
            .map(|(name, cost)| {
                (name, cost["runs"].as_f64().unwrap(), cost["run_ns"].as_f64().unwrap())
            })
            .collect();
        programs.sort_by(|a, b| b.2.total_cmp(&a.2));
        let whole: f64 = programs.iter().map(|(_, _, spent)| spent).sum();
        let notable = programs.iter().filter(|(_, _, spent)| *spent > 0.03 * whole);
        let cells: Vec<String> = notable
            .map(|(name, runs, spent)| {
                format!("`{name}` {:.2} x {:.0}", runs / operations, spent / runs)
            })
            .collect();
        println!("| {load} | {:.1}% | {} |", 100.0 * whole / 1e9 / seconds, cells.join(", "));
    }
}
