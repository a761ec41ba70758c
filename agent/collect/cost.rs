//! What kprof itself costs.
//!
//! The kernel times BPF programs only while its statistics are on, which slows every program on the
//! host. So they are on for a tenth of a second now and then, and the total is an estimate.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use aya::sys::{Stats, enable_stats};
use rustix::time::{ClockId, clock_gettime};

use crate::probe::object::Object;
use crate::profile::{Cost, ProgramCost};

const FIRST_READING: Duration = Duration::from_millis(400);
const READING_INTERVAL: Duration = Duration::from_secs(5);
const READING_LENGTH: Duration = Duration::from_millis(90);

type Programs = BTreeMap<String, ProgramCost>;

/// CPUs kept busy lately; 1.0 is a whole one.
pub struct Load {
    pub process: f64,
    pub programs: BTreeMap<String, f64>,
}

pub struct Meter {
    program_ids: BTreeMap<u32, String>,
    map_bytes: u64,
    bytes_for_each_task: u64,
    /// Turning statistics on or off interrupts every CPU, so where that matters they stay on.
    _held_on: Option<OwnedFd>,
    always_on: Option<(OwnedFd, Programs)>,
    reading: Option<Reading>,
    next_reading: Instant,
    /// The sum of the programs' loads in each reading since the last take, or else in the latest.
    program_loads: Vec<f64>,
    latest_program_load: Option<f64>,
    cpu_at_take: Duration,
    cpu_at_reading: (Instant, Duration),
}

struct Reading {
    began: Instant,
    /// Statistics stay on while the descriptor is open. Turning them on takes CAP_SYS_ADMIN.
    before: Option<(OwnedFd, Programs)>,
}

impl Meter {
    pub fn new(object: &Object, always_on: bool, spares_cpus: bool) -> Self {
        let mut meter = Meter {
            program_ids: object.program_ids(),
            map_bytes: object.map_bytes(),
            bytes_for_each_task: object.bytes_for_each_task(),
            _held_on: spares_cpus.then(|| enable_stats(Stats::RunTime).ok()).flatten(),
            always_on: None,
            reading: None,
            next_reading: Instant::now() + FIRST_READING,
            program_loads: Vec::new(),
            latest_program_load: None,
            cpu_at_take: process_cpu(),
            cpu_at_reading: (Instant::now(), collecting_cpu()),
        };
        meter.always_on = always_on.then(|| meter.turn_on()).flatten();
        meter
    }

    /// Returns the load whenever a reading ends.
    pub fn poll(&mut self) -> Option<Load> {
        let now = Instant::now();
        if self.reading.is_none() && now >= self.next_reading {
            let before = self.turn_on();
            self.reading = Some(Reading { began: Instant::now(), before });
        }
        let reading = self.reading.take_if(|reading| reading.began.elapsed() >= READING_LENGTH)?;
        self.next_reading = now + READING_INTERVAL;
        let mut programs = BTreeMap::new();
        if let Some((_statistics, before)) = reading.before {
            let spent = since(&before, self.program_totals());
            let length = reading.began.elapsed().as_nanos() as f64;
            programs
                .extend(spent.into_iter().map(|(name, cost)| (name, cost.run_ns as f64 / length)));
            self.latest_program_load = Some(programs.values().sum());
            self.program_loads.extend(self.latest_program_load);
        }
        let (then, cpu) = std::mem::replace(&mut self.cpu_at_reading, (now, collecting_cpu()));
        Some(Load {
            process: self.cpu_at_reading.1.saturating_sub(cpu).div_duration_f64(now - then),
            programs,
        })
    }

    /// The cost since the last call. `mapped_bytes` of the maps are resident in this process too.
    pub fn take(&mut self, duration_ns: u64, mapped_bytes: u64) -> Cost {
        let earlier = std::mem::replace(&mut self.cpu_at_take, process_cpu());
        let loads = std::mem::take(&mut self.program_loads);
        let mean = (!loads.is_empty()).then(|| loads.iter().sum::<f64>() / loads.len() as f64);
        let mut cost = Cost {
            cpu_ns: (self.cpu_at_take - earlier).as_nanos() as u64,
            bpf_ns: mean
                .or(self.latest_program_load)
                .map(|load| (load * duration_ns as f64) as u64),
            memory_bytes: resident_bytes()
                + self.map_bytes.saturating_sub(mapped_bytes)
                + self.bytes_for_each_task * u64::from(crate::probe::cpus::threads().unwrap_or(0)),
            programs: BTreeMap::new(),
        };
        if let Some((statistics, before)) = self.always_on.take() {
            let totals = self.program_totals();
            cost.programs = since(&before, totals.clone());
            cost.bpf_ns = Some(cost.programs.values().map(|program| program.run_ns).sum());
            self.always_on = Some((statistics, totals));
        }
        cost
    }

    fn turn_on(&self) -> Option<(OwnedFd, Programs)> {
        let statistics = enable_stats(Stats::RunTime).ok()?;
        Some((statistics, self.program_totals()))
    }

    fn program_totals(&self) -> Programs {
        let ours = aya::programs::loaded_programs().flatten().filter_map(|program| {
            let cost = ProgramCost {
                runs: program.run_count(),
                run_ns: program.run_time().as_nanos() as u64,
            };
            Some((self.program_ids.get(&program.id())?.clone(), cost))
        });
        ours.collect()
    }
}

fn since(before: &Programs, mut now: Programs) -> Programs {
    for (name, cost) in &mut now {
        let earlier = before.get(name).copied().unwrap_or_default();
        cost.runs = cost.runs.saturating_sub(earlier.runs);
        cost.run_ns = cost.run_ns.saturating_sub(earlier.run_ns);
    }
    now.retain(|_, cost| cost.runs > 0);
    now
}

/// Queries have a budget of their own, so that watching cannot blind it.
fn collecting_cpu() -> Duration {
    process_cpu().saturating_sub(crate::serving::cpu_time())
}

pub fn thread_cpu() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn process_cpu() -> Duration {
    let own = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    own + crate::stack::helpers_cpu()
}

fn resident_bytes() -> u64 {
    let sizes = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64 + crate::stack::helpers_bytes()
}
