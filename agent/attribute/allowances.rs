//! Books each workload's weights and limits, and how near it came to them.

use std::collections::BTreeMap;

use super::books::Books;
use crate::profile::counter::{self, gauge};
use crate::profile::{Workload, WorkloadId};
use crate::raw::{Controls, Event};

/// After all that is counted.
pub fn book(books: &mut Books) {
    let window = books.window;
    for id in Vec::from_iter(books.builder.profile.workload_ids()) {
        let workload = books.builder.workload_mut(id);
        let Some(controls) = window.controls.get(&workload.identity.cgroup) else { continue };
        note_controls(workload, controls);
        for (used, [sum, readings, peak]) in [
            (
                controls.memory_used,
                [counter::MEMORY_SUM_BYTES, counter::MEMORY_READINGS, gauge::PEAK_MEMORY_BYTES],
            ),
            (controls.pids_used, [counter::PIDS_SUM, counter::PIDS_READINGS, gauge::PEAK_PIDS]),
        ] {
            let Some(used) = used else { continue };
            books.count(id, sum, used);
            books.count(id, readings, 1);
            books.builder.workload_mut(id).set_gauge(peak, used);
        }
    }
    note_peak_rates(books);
    let known = BTreeMap::from_iter(books.known_workloads());
    if let Some(&id) =
        window.own_cgroup.filter(|_| window.is_agents_own).and_then(|it| known.get(&it))
    {
        books.builder.workload_mut(id).set_gauge(gauge::IS_AGENT, 1);
    }
    let mut reread = BTreeMap::<WorkloadId, BTreeMap<u32, u64>>::new();
    for slice in &window.slices {
        for memory in &slice.memory.uses {
            if let Some(&id) = known.get(&memory.cgroup) {
                books.builder.workload_mut(id).set_gauge(gauge::PEAK_MEMORY_BYTES, memory.now);
            }
        }
        for entry in &slice.entries {
            if let (Event::Reread { file, mebibytes }, Some(&id)) =
                (entry.event, known.get(&entry.cgroup))
            {
                reread.entry(id).or_default().insert(file, u64::from(mebibytes) << 20);
            }
        }
    }
    for (id, files) in reread {
        books.builder.workload_mut(id).set_gauge(gauge::PEAK_REREAD_BYTES, files.values().sum());
    }
}

fn note_controls(Workload { gauges, .. }: &mut Workload, controls: &Controls) {
    for (name, levels) in [
        (gauge::CPU_WEIGHT, &controls.cpu_weights),
        (gauge::CPU_SHARES, &controls.cpu_shares),
        (gauge::MEMORY_LOW_BYTES, &controls.memory_lows),
    ] {
        gauges.extend(
            levels.iter().enumerate().filter_map(|(up, &it)| Some((gauge::above(name, up), it?))),
        );
    }
    let (quota, period) = controls.cpu_max.unzip();
    let own = [
        (gauge::HAS_CPU_IDLE, controls.has_cpu_idle.then_some(1)),
        (gauge::CPU_MAX_US, quota),
        (gauge::CPU_MAX_PERIOD_US, period.filter(|_| quota > Some(0))),
        (gauge::MEMORY_MAX_BYTES, controls.memory_max),
        (gauge::PIDS_MAX, controls.pids_max),
    ];
    gauges.extend(own.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    if let Some(limits) = &controls.io_max {
        gauges.insert(gauge::IO_LIMITS.into(), limits.len() as u64);
        gauges.extend(limits.iter().map(|&(disk, it)| (gauge::io_max(disk, it).into(), it.value)));
    }
}

fn note_peak_rates(books: &mut Books) {
    let profile = &mut books.builder.profile;
    let mut sums = BTreeMap::<_, u64>::new();
    for it in &profile.counts {
        let (peak, scale) = match &*it.measure.name {
            counter::CPU_USER_NS | counter::CPU_KERNEL_NS => (gauge::PEAK_MILLICORES, 1e3),
            counter::DISK_BYTES => (gauge::PEAK_IO_BYTES, 1e9),
            _ => continue,
        };
        // A sliver of a slice has too few samples.
        let ns = profile.slices[it.slice as usize].duration_ns.max(900_000_000);
        *sums.entry((it.workload, peak, it.slice)).or_default() +=
            (it.value as f64 * scale / ns as f64) as u64;
    }
    for ((id, peak, _), rate) in sums {
        profile.workloads[id as usize].set_gauge(peak, rate);
    }
}
