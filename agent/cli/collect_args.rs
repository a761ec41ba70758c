//! The flags of every command that runs the probes.

use clap::builder::{NonEmptyStringValueParser, RangedI64ValueParser};

use crate::collect::Options;
use crate::collect::isolation::Inheritance;
use crate::probe::catalog::Tier;
use crate::probe::event::Event;
use crate::probe::request::Request;
use crate::profile::Probe;
use crate::raw::Policy;
pub use crate::time::parse_duration;
use crate::workload::Target;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Victims (default: the whole host)")]
pub struct CollectArgs {
    /// A cgroup and those beneath it: a path under /sys/fs/cgroup, or as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", env = "KPROF_CGROUP")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    cgroup: Vec<String>,
    /// The workload that a process belongs to
    #[arg(long, short, value_name = "N", env = "KPROF_PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// A container, by its id, a prefix of that, or its name
    #[arg(long, value_name = "ID_OR_NAME", env = "KPROF_CONTAINER", value_delimiter = ',')]
    container: Vec<String>,
    /// A pod, by its name or UID
    #[arg(long, value_name = "[NAMESPACE/]NAME", env = "KPROF_POD", value_delimiter = ',')]
    pod: Vec<String>,
    #[command(flatten)]
    probes: ProbeArgs,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Probes")]
pub struct ProbeArgs {
    /// CPU samples a second, on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, env = "KPROF_FREQUENCY")]
    #[arg(value_parser = RangedI64ValueParser::<u32>::new().range(1..=10_000))]
    frequency: u32,
    /// Only these, each of which must attach [default: all that work]
    #[arg(long, value_name = "A,B", env = "KPROF_PROBES", value_delimiter = ',')]
    #[arg(value_parser = parse_probe)]
    probes: Vec<String>,
    /// Also count a perf event, such as page-faults or cache-misses
    #[arg(long, value_name = "EVENT", env = "KPROF_COUNTER", value_delimiter = ',')]
    #[arg(value_parser = Event::parse)]
    counter: Vec<Event>,
    /// Force how fadvise and dentry are probed [default: the best that works]
    #[arg(long, env = "KPROF_TIER")]
    tier: Option<Tier>,
    /// Let no probe rest: every wait is timed and every count is whole, at several times the cost
    #[arg(long, env = "KPROF_EXACT")]
    exact: bool,
    /// Take fewer stacks or shed probes past this share of all CPUs' time [default: 10 up to 8 CPUs, then less]
    #[arg(long, value_name = "PERCENT", env = "KPROF_MAX_OVERHEAD")]
    #[arg(value_parser = parse_percent)]
    max_overhead: Option<f64>,
    /// Watch isolated and nohz_full CPUs too, which interrupts them [default: only if they run a target]
    #[arg(long, env = "KPROF_ISOLATED_CPUS")]
    isolated_cpus: bool,
    /// Report each BPF program's runs and time, which makes them a little slower
    #[arg(long, env = "KPROF_PROGRAM_STATS")]
    program_stats: bool,
    /// Also record the command lines of the processes in findings, which may hold secrets
    #[arg(long, env = "KPROF_ARGUMENTS")]
    arguments: bool,
    /// Entries in each CPU's ledger; raise it if reports show ledger_overflow [default: by CPUs]
    #[arg(long, value_name = "N", env = "KPROF_LEDGER_ENTRIES")]
    #[arg(value_parser = RangedI64ValueParser::<u32>::new().range(16..=65_536))]
    ledger_entries: Option<u32>,
}

impl CollectArgs {
    pub fn options(&self, continuous: bool) -> Options {
        let cgroups = self.cgroup.iter().cloned().map(Target::Cgroup);
        let pids = self.pid.iter().copied().map(Target::Pid);
        let containers = self.container.iter().cloned().map(Target::Container);
        let pods = self.pod.iter().cloned().map(Target::Pod);
        self.probes.options(cgroups.chain(pids).chain(containers).chain(pods).collect(), continuous)
    }
}

impl ProbeArgs {
    pub fn options(&self, targets: Vec<Target>, continuous: bool) -> Options {
        Options {
            targets,
            request: Request {
                probes: self.probes.iter().filter(|name| !name.is_empty()).cloned().collect(),
                counters: self.counter.clone(),
                tier: self.tier,
                frequency: self.frequency,
            },
            continuous,
            policy: match (self.exact, continuous) {
                (true, _) => Policy::Exact,
                (_, true) => Policy::Frugal,
                _ => Policy::Eager,
            },
            max_overhead: self.max_overhead,
            isolated_cpus: self.isolated_cpus,
            given: Inheritance::current(),
            arguments: self.arguments,
            program_stats: self.program_stats,
            ledger_entries: self.ledger_entries,
        }
    }
}

/// An empty name is what a trailing comma leaves.
fn parse_probe(typed: &str) -> Result<String, String> {
    let name = typed.trim().to_lowercase();
    if name.is_empty() || Probe::all().any(|probe| probe.name() == name) {
        return Ok(name);
    }
    Err(format!("the probes are {}", Vec::from_iter(Probe::all().map(Probe::name)).join(", ")))
}

fn parse_percent(typed: &str) -> Result<f64, String> {
    let value = typed.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    let share = value.filter(|&value| value > 0.0 && value <= 100.0).map(|value| value / 100.0);
    share.ok_or("give a percentage above 0 and up to 100, such as 5".into())
}
