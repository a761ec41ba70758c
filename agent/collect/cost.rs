//! What kprof itself costs.
//!
//! To time a BPF program takes about as long as to run a short one. So they time themselves for a
//! tenth of a second now and then, and the total is an estimate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::probe::object::Object;
use crate::profile::{Cost, ProgramCost};

const FIRST_READING: Duration = Duration::from_millis(400);
const READING_INTERVAL: Duration = Duration::from_secs(5);
const READING_LENGTH: Duration = Duration::from_millis(90);

/// What entering a hook takes, which a program cannot time.
const ENTRY_NS: u64 = 100;

type Programs = BTreeMap<String, ProgramCost>;

/// CPUs kept busy lately; 1.0 is a whole one.
pub struct Reading {
    pub process: f64,
    /// With the way into each hook.
    pub programs: BTreeMap<String, f64>,
}

pub struct Meter {
    map_bytes: u64,
    bytes_for_each_task: u64,
    /// Where the programs are timed throughout: their totals at the last take.
    taken: Option<Programs>,
    /// The totals at the start of the present reading, and when that was.
    reading: Option<(Programs, Instant)>,
    readings: u32,
    next_reading: Instant,
    /// The sum of the programs' loads in each reading since the last take, or else in the latest.
    program_loads: Vec<f64>,
    latest_program_load: Option<f64>,
    cpu_at_take: Duration,
    cpu_at_reading: (Instant, Duration),
}

impl Meter {
    pub fn new(object: &mut Object, always_on: bool) -> Self {
        object.update_control(|control| control.reading = always_on.into());
        Meter {
            map_bytes: object.map_bytes(),
            bytes_for_each_task: object.bytes_for_each_task(),
            taken: always_on.then(Programs::new),
            reading: None,
            readings: 1,
            next_reading: Instant::now() + FIRST_READING,
            program_loads: Vec::new(),
            latest_program_load: None,
            cpu_at_take: process_cpu(),
            cpu_at_reading: (Instant::now(), collecting_cpu()),
        }
    }

    /// Other hooks cost something else.
    pub fn read_soon(&mut self) {
        self.next_reading = self.next_reading.min(Instant::now() + FIRST_READING);
    }

    /// Returns the load whenever a reading ends.
    pub fn poll(&mut self, object: &mut Object) -> Option<Reading> {
        if self.reading.is_none() && Instant::now() >= self.next_reading {
            self.reading = Some((object.program_costs(), Instant::now()));
            self.readings += 1;
            object.update_control(|control| control.reading = self.readings);
        }
        let (before, began) = self.reading.take_if(|it| it.1.elapsed() >= READING_LENGTH)?;
        if self.taken.is_none() {
            object.update_control(|control| control.reading = 0);
        }
        let now = Instant::now();
        self.next_reading = now + READING_INTERVAL;
        let (spent, length) = (since(&before, object.program_costs()), (now - began).as_nanos());
        let load = |ns: u64| ns as f64 / length as f64;
        self.latest_program_load = Some(load(spent.values().map(|it| it.run_ns).sum()));
        let programs = spent
            .into_iter()
            .map(|(name, it)| (name, load(it.run_ns + ENTRY_NS * it.runs)))
            .collect();
        self.program_loads.extend(self.latest_program_load);
        let (then, cpu) = std::mem::replace(&mut self.cpu_at_reading, (now, collecting_cpu()));
        Some(Reading {
            process: self.cpu_at_reading.1.saturating_sub(cpu).div_duration_f64(now - then),
            programs,
        })
    }

    /// The cost since the last call. `mapped_bytes` of the maps are resident in this process too.
    pub fn take(&mut self, object: &Object, duration_ns: u64, mapped_bytes: u64) -> Cost {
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
        if let Some(taken) = &mut self.taken {
            let before = std::mem::replace(taken, object.program_costs());
            cost.programs = since(&before, taken.clone());
            cost.bpf_ns = Some(cost.programs.values().map(|program| program.run_ns).sum());
        }
        cost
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
