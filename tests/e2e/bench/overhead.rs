use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use super::peers::{Profiler, SETTLING};
use super::{Programs, entry_ns, mean_and_reach};
use crate::support::*;

/// Those that wake the agent's hooks come last.
const LOADS: [&str; 7] = ["syscall", "switch", "compute", "redis", "postgres", "lock", "fadvise"];
const SERVERS: [Server; 3] = [Server::Redis, Server::Nginx, Server::Postgres];

/// The servers have the first CPU, and their clients the second.
struct Loads {
    servers: [Serving; 3],
    cgroups: [Cgroup; 2],
    directory: tempfile::TempDir,
    /// In memory, where a database cannot saturate the disk.
    _data: tempfile::TempDir,
}

impl Loads {
    fn prepare() -> Self {
        let (cgroups, _data) =
            (["server", "client"].map(Cgroup::new), tempfile::tempdir_in("/dev/shm").unwrap());
        let servers = SERVERS.map(|it| it.start(&cgroups[0], Some(0), _data.path()));
        Loads { servers, cgroups, directory: scratch(), _data }
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn client(&self, server: Server, amount: u32) -> Command {
        let connections = if server == Server::Postgres { 2 } else { 50 };
        let script = server.client(&self.servers[server as usize], connections, amount);
        shell(on_cpu(self.cgroups[1].command("sh"), 1), self.path(), &script)
    }

    fn operations_per_second(&self, load: &str) -> f64 {
        let ask =
            |server: Server, amount| server.rate_in(&stdout(&mut self.client(server, amount)));
        match load {
            "redis" => ask(Server::Redis, 30_000),
            "postgres" => ask(Server::Postgres, 300),
            _ => {
                let mut storm = Command::new(program("storm.c"));
                stdout(storm.args([load, "300"]).current_dir(self.path())).trim().parse().unwrap()
            }
        }
    }
}

#[test]
#[ignore = "make bench"]
fn by_the_clock() {
    use Profiler::*;
    let loads = Loads::prepare();
    let mut rates: BTreeMap<(&str, Profiler), Vec<f64>> = BTreeMap::new();
    let mut order =
        Profiler::present(&[None, NoneAgain, Agent, Record, Bcc, Runqlat, Perf, EmptyHook]);
    let columns = order[1..].to_vec();
    for _ in 0..setting("KPROF_BENCH_ROUNDS", 15) {
        for &profiler in &order {
            profiler.during(loads.path(), |_| {
                for load in LOADS {
                    let rate = loads.operations_per_second(load);
                    rates.entry((load, profiler)).or_default().push(rate);
                }
            });
        }
        order.rotate_left(1);
    }

    println!("\nExtra time an operation: median of paired rounds (quartiles)\n");
    println!(
        "| Load | Alone | {} |",
        Vec::from_iter(columns.iter().map(|it| format!("{it:?}"))).join(" | ")
    );
    for load in LOADS {
        let alone = &rates[&(load, None)];
        let cell = |profiler: &Profiler| {
            let extra = alone
                .iter()
                .zip(&rates[&(load, *profiler)])
                .map(|(alone, rate)| 100.0 * (alone / rate - 1.0));
            let [low, median, high] = quartiles(extra);
            format!("{median:+.1}% ({low:+.0} to {high:+.0})")
        };
        let cells: Vec<String> = columns.iter().map(cell).collect();
        println!(
            "| {load} | {:.2} µs | {} |",
            1e6 / quartiles(alone.clone())[1],
            cells.join(" | ")
        );
    }
}

/// A lasting loss that takes next to no CPU time from the servers.
fn suffer(loss: &str, cgroups: &[Cgroup; 2], directory: &Path) -> Vec<Repeater> {
    match loss {
        "" => Vec::new(),
        "a quota" => {
            cgroups[0].set_cpu_quota(1000);
            vec![cgroups[0].repeat(directory, ":")]
        }
        _ => cgroups.iter().map(|it| it.repeat(directory, "flock lock sleep 0.5")).collect(),
    }
}

/// The kernel times every BPF program on the host, and each run adds the cost of entering a hook.
/// The clock could not see 1%.
#[test]
#[ignore = "make bench"]
fn by_the_kernels_accounts() {
    use Profiler::*;
    let (loads, entry_ns) = (Loads::prepare(), entry_ns());
    println!(
        "\nOf one CPU, in BPF and on the way there, with a 95% interval; then the profiler's processes\n"
    );
    println!("| Profiler | Redis | nginx | PostgreSQL | Own CPU | Memory |");
    let profilers =
        Profiler::present(&[None, Agent, Record, Exact, Bcc, Perf, Rezolus, Below, Otel]);
    let chosen = std::env::var("KPROF_BENCH_PROFILER").ok();
    let profilers = profilers
        .into_iter()
        .filter(|it| chosen.as_ref().is_none_or(|name| *name == format!("{it:?}")));
    let losses = |it| if it == Agent { &["", "a quota", "a file's lock"][..] } else { &[""] };
    for (profiler, &loss) in profilers.flat_map(|it| losses(it).iter().map(move |loss| (it, loss)))
    {
        profiler.during(loads.path(), |cgroup| {
            let (elsewhere, is_ours) =
                (["a", "b"].map(Cgroup::new), matches!(profiler, Agent | Record));
            let _suffering = suffer(loss, &elsewhere, loads.path());
            let (began, before) = (Instant::now(), super::cpu_ns(cgroup));
            let cells = SERVERS.map(|server| {
                let client =
                    Process::spawn(loads.client(server, 1_000_000_000).stdout(Stdio::null()));
                // The agent's look at a new load is paid once in ten minutes.
                sleep_seconds(if is_ours { 7 } else { 1 });
                let round = |_| {
                    let programs = Programs::during(|| sleep_ms(100));
                    100.0 * (programs.ns() + programs.runs() * entry_ns) / programs.length_ns
                };
                let shares: Vec<f64> = (0..if is_ours { 50 } else { 25 }).map(round).collect();
                let dearest = Programs::during(|| sleep_seconds(1)).dearest();
                eprintln!("{profiler:?} under {server:?}: {dearest}");
                drop(client);
                loads.cgroups[1].kill_all();
                let (mean, reach) = mean_and_reach(&shares);
                format!("{mean:.2}% ± {reach:.2}")
            });
            let own = 100.0 * (super::cpu_ns(cgroup) - before) / began.elapsed().as_nanos() as f64;
            let memory: f64 = cgroup.members().into_iter().map(super::memory_mib).sum();
            println!(
                "| {profiler:?} {loss} | {} | {own:.2}% | {memory:.0} MiB |",
                cells.join(" | ")
            );
        });
    }
}

#[test]
#[ignore = "make bench"]
fn each_program() {
    let loads = Loads::prepare();
    println!(
        "\nTime in record's programs, of one CPU, and the dearest: runs a second x ns a run\n"
    );
    let _recorder = Recorder::start(&["--exact"]);
    std::thread::sleep(SETTLING);
    for load in LOADS {
        let programs =
            Programs::during(|| (0..3).for_each(|_| _ = loads.operations_per_second(load)));
        println!(
            "| {load} | {:.1}% | {} |",
            100.0 * programs.ns() / programs.length_ns,
            programs.dearest()
        );
    }
}
