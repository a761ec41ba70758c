//! Which CPUs the host has, and what sets some of them apart.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const CPUS: &str = "/sys/devices/system/cpu";
pub const EVENT_SOURCES: &str = "/sys/bus/event_source/devices";

pub fn online() -> Result<Vec<u32>> {
    required_list("online")
}

/// One more than the highest number that a CPU can ever have.
pub fn possible() -> Result<u32> {
    Ok(required_list("possible")?.last().map_or(1, |last| last + 1))
}

/// Those that `isolcpus` or `nohz_full` sets aside.
pub fn isolated() -> BTreeSet<u32> {
    let lists = ["isolated", "nohz_full"].map(|name| read_list(&Path::new(CPUS).join(name)));
    lists.into_iter().flatten().flatten().collect()
}

/// The type of this CPU's own PMU, on a machine whose cores are not all alike.
pub fn hybrid_pmu(sources: &Path, cpu: u32) -> Option<u32> {
    let of_cores = fs::read_dir(sources)
        .ok()?
        .flatten()
        .filter_map(|source| Some((source.path(), read_list(&source.path().join("cpus"))?)));
    let of_cores: Vec<_> = of_cores.collect();
    let (own, _) = of_cores.iter().find(|(_, cpus)| of_cores.len() > 1 && cpus.contains(&cpu))?;
    fs::read_to_string(own.join("type")).ok()?.trim().parse().ok()
}

/// The host's threads, of all PID namespaces.
pub fn threads() -> Option<u32> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split([' ', '/']).nth(4)?.parse().ok()
}

fn required_list(name: &str) -> Result<Vec<u32>> {
    let path = Path::new(CPUS).join(name);
    read_list(&path).with_context(|| format!("cannot read {}; mount sysfs at /sys", path.display()))
}

fn read_list(path: &Path) -> Option<Vec<u32>> {
    parse_list(&fs::read_to_string(path).ok()?)
}

/// Reads `0-11,13-15`.
fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()? as u32..=last.parse::<u16>().ok()? as u32);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_may_have_holes_and_lack_cpu_zero() {
        assert_eq!(parse_list("1-3,6,8-9\n"), Some(vec![1, 2, 3, 6, 8, 9]));
        assert_eq!(parse_list(""), None);
        assert_eq!(parse_list("(null)"), None);
        assert_eq!(parse_list("0-4294967295"), None);
    }

    #[test]
    fn each_kind_of_core_has_its_own_pmu() {
        let sources = tempfile::tempdir().unwrap();
        let add = |name: &str, number: &str, list: &str, cpus: &str| {
            let source = sources.path().join(name);
            fs::create_dir(&source).unwrap();
            fs::write(source.join("type"), number).unwrap();
            fs::write(source.join(list), cpus).unwrap();
        };
        add("uncore_imc", "12\n", "cpumask", "0\n");
        add("cpu_core", "4\n", "cpus", "0-11\n");
        assert_eq!(hybrid_pmu(sources.path(), 0), None);
        add("cpu_atom", "10\n", "cpus", "12-19\n");
        let found = [0, 11, 12, 20].map(|cpu| hybrid_pmu(sources.path(), cpu));
        assert_eq!(found, [Some(4), Some(4), Some(10), None]);
    }
}
