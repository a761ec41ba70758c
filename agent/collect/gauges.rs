//! The kernel's own counters that stand in for resting hooks.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use super::cost::thread_cpu;
use super::diskstats;
use crate::probe::dentry_table::DentryGauge;
use crate::profile::DeviceNumber;
use crate::raw::Signal;

/// So many new negative dentries within a second make it worth finding out whose they are.
const DENTRY_GROWTH: u64 = 500;
/// `/proc/interrupts` grows with CPUs times devices. The next reading waits this many times as long
/// as the last one took.
const REST: u32 = 1000;
/// Packets: more than a CPU takes in one turn.
const LONG_BACKLOG: u64 = 64;

#[derive(Default)]
pub struct Gauges {
    request_ms: BTreeMap<DeviceNumber, u64>,
    backlog_drops: Option<u64>,
    calls: Option<Calls>,
    negative_dentries: Option<(Instant, u64)>,
}

struct Calls {
    by_cpu: Vec<u64>,
    read_at: Instant,
    next_reading: Instant,
    highest_rate: f64,
}

impl Gauges {
    /// `seconds` have passed since the last reading.
    pub fn read(&mut self, seconds: f64, pages_come_back: bool) -> Vec<(Signal, f64)> {
        let mut levels = Vec::new();
        let now =
            BTreeMap::from_iter(diskstats::read().iter().map(|it| (it.number, it.request_ms)));
        for (&disk, &ms) in &now {
            let spent = self.request_ms.get(&disk).map_or(0, |&then| ms.saturating_sub(then));
            levels.extend(
                (spent > 0).then(|| (Signal::DiskInUse(disk), spent as f64 / 1e3 / seconds)),
            );
        }
        if pages_come_back {
            levels.push((Signal::Refaults, levels.iter().map(|it| it.1).sum()));
        }
        self.request_ms = now;
        let (drops, longest) =
            backlogs(&fs::read_to_string("/proc/net/softnet_stat").unwrap_or_default());
        let has_dropped = self.backlog_drops.replace(drops).is_some_and(|before| drops > before);
        levels.extend((has_dropped || longest >= LONG_BACKLOG).then_some((Signal::Backlog, 1.0)));
        if self.calls.as_ref().is_none_or(|it| Instant::now() >= it.next_reading) {
            self.read_calls();
        }
        levels.extend(self.calls.as_ref().map(|it| (Signal::CpuCalled, it.highest_rate)));
        levels
    }

    pub fn dentries_multiply(&mut self, gauge: &DentryGauge) -> bool {
        let (now, Some(table)) = (Instant::now(), gauge.read()) else { return false };
        // Over a whole second, or any program that starts would pass for a flood.
        let (since, before) = *self.negative_dentries.get_or_insert((now, table.negative));
        let is_flood = table.negative.saturating_sub(before) >= DENTRY_GROWTH;
        if is_flood || now - since >= Duration::from_secs(1) {
            self.negative_dentries = Some((now, table.negative));
        }
        is_flood
    }

    fn read_calls(&mut self) {
        let (read_at, began) = (Instant::now(), thread_cpu());
        let by_cpu = calls_by_cpu(&fs::read_to_string("/proc/interrupts").unwrap_or_default());
        let highest_rate = self.calls.as_ref().map_or(0.0, |before| {
            let counts =
                by_cpu.iter().zip(&before.by_cpu).map(|(now, then)| now.saturating_sub(*then));
            counts.max().unwrap_or(0) as f64 / (read_at - before.read_at).as_secs_f64()
        });
        let next_reading = read_at + (thread_cpu() - began) * REST;
        self.calls = Some(Calls { by_cpu, read_at, next_reading, highest_rate });
    }
}

/// What all CPUs have dropped, and the most packets that wait for one.
fn backlogs(softnet: &str) -> (u64, u64) {
    let column = |position| {
        softnet
            .lines()
            .filter_map(move |it| u64::from_str_radix(it.split(' ').nth(position)?, 16).ok())
    };
    (column(1).sum(), column(11).max().unwrap_or(0))
}

fn calls_by_cpu(interrupts: &str) -> Vec<u64> {
    let line = interrupts.lines().find(|line| line.ends_with("Function call interrupts"));
    line.unwrap_or_default().split_whitespace().skip(1).map_while(|it| it.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_are_read_on_both_architectures() {
        let x86 = "RES: 1 2 Rescheduling interrupts\nCAL:  30  40   Function call interrupts\n";
        assert_eq!(calls_by_cpu(x86), [30, 40]);
        assert_eq!(calls_by_cpu("IPI1:  5  6   Function call interrupts\n"), [5, 6]);
    }
}
