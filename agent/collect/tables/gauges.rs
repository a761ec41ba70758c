//! How full each table is, from counters that the kernel keeps anyway.

use std::collections::BTreeMap;
use std::fs;

use super::Place;
use super::census::Census;
use super::keys;
use crate::collect::namespaces::in_each;
use crate::probe::decode::{in_bytes, user_scope};
use crate::probe::privileges::sysctl;
use crate::profile::{Level, Limit};
use crate::raw::{CgroupId, Scope};

/// A daemon that sets itself a lower `RLIMIT_NPROC` means never to fork.
const LEAST_PROCESS_LIMIT: u64 = 16;
/// Once they have wrapped, the kernel hands out no lower ones.
const RESERVED_PIDS: u64 = 300;

#[derive(Default)]
pub struct Readings {
    pub levels: BTreeMap<Place, Level>,
    pub refusals: BTreeMap<(CgroupId, Place), u64>,
}

impl Readings {
    /// Of several limits on the same count, the lowest is kept.
    fn add(&mut self, limit: Limit, scope: Scope, used: Option<u64>, capacity: Option<u64>) {
        let Some((used, capacity @ 1..)) = used.zip(capacity) else { return };
        let level = self.levels.entry((limit, scope)).or_insert(Level { used, capacity });
        *level = Level { used: level.used.max(used), capacity: level.capacity.min(capacity) };
    }
}

pub fn read(census: &Census) -> Readings {
    let mut readings = Readings::default();
    of_processes(census, &mut readings);
    of_networks(census, &mut readings);
    let limit = |limit: Limit| number(limit.about().setting, 0);
    let threads = text("/proc/loadavg").split([' ', '/']).nth(4).and_then(|it| it.parse().ok());
    for (kind, used) in [
        (Limit::Threads, threads),
        (Limit::ProcessIds, threads.map(|threads| threads + RESERVED_PIDS / 2)),
        (Limit::Files, number("fs.file-nr", 0)),
        (Limit::Aio, number("fs.aio-nr", 0)),
        (Limit::BpfJit, Some(census.filters().map(|it| it.1).sum())),
    ] {
        readings.add(kind, Scope::Host, used, limit(kind));
    }
    // The reserve is for the host's own devpts.
    let ptys = limit(Limit::Ptys).zip(number("kernel.pty.reserve", 0));
    let ptys = ptys.map(|(most, reserve)| most.saturating_sub(reserve));
    readings.add(Limit::Ptys, Scope::Host, number("kernel.pty.nr", 0), ptys);
    let pipe_pages = limit(Limit::PipePages);
    for fill in census.processes.iter().map(|it| it.pipe_pages).filter(|it| it.limit != 0) {
        readings.add(Limit::PipePages, user_scope(fill.scope), Some(fill.used), pipe_pages);
    }
    for (uid, levels) in keys::users() {
        let limits = if uid == 0 {
            [Limit::RootKeys, Limit::RootKeyBytes]
        } else {
            [Limit::Keys, Limit::KeyBytes]
        };
        for (limit, Level { used, capacity }) in limits.into_iter().zip(levels) {
            readings.add(limit, user_scope(uid.into()), Some(used), Some(capacity));
        }
    }
    readings
}

fn of_processes(census: &Census, readings: &mut Readings) {
    for process in &census.processes {
        let pids = (Limit::CgroupPids, Scope::Cgroup(CgroupId(process.pids.scope)));
        let of_user =
            |limit, fill: crate::probe::types::fill| ((limit, user_scope(fill.scope)), fill);
        for ((limit, scope), fill) in [
            (pids, process.pids),
            of_user(Limit::UserProcesses, process.user_processes),
            of_user(Limit::InotifyInstances, process.inotify_instances),
            of_user(Limit::InotifyWatches, process.inotify_watches),
        ] {
            if limit != Limit::UserProcesses || fill.limit >= LEAST_PROCESS_LIMIT {
                readings.add(limit, scope, Some(fill.used), Some(fill.limit));
            }
        }
        if process.pids_cgroup != 0 {
            readings.refusals.insert((CgroupId(process.pids_cgroup), pids), process.refused_forks);
        }
    }
}

/// Conntrack has a count for each namespace. The other two have one, which only the first shows.
fn of_networks(census: &Census, readings: &mut Readings) {
    let tracks = number("net.netfilter.nf_conntrack_max", 0).is_some();
    let mut networks = census.networks();
    networks.retain(|_, network| tracks || network.handle.starts_with("/proc/1"));
    in_each(&networks, |id| {
        let statistics = |name: &str| text(&format!("/proc/thread-self/net/stat/{name}"));
        let (limit, scope) = (Limit::Conntrack, Scope::Network(id));
        if let Some(used @ 1..) = number("net.netfilter.nf_conntrack_count", 0) {
            readings.add(limit, scope, Some(used), number(limit.about().setting, 0));
            let counters = statistics("nf_conntrack");
            for (limit, name) in [(limit, "drop"), (Limit::SnatPorts, "insert_failed")] {
                readings.refusals.insert(
                    (CgroupId::ROOT, (limit, scope)),
                    column(&counters, name).into_iter().sum(),
                );
            }
        }
        let Some(pressure) = number(Limit::TcpMemory.about().setting, 1) else { return };
        let sockets = text("/proc/thread-self/net/sockstat");
        let pages = sockets
            .lines()
            .find(|line| line.starts_with("TCP:"))
            .and_then(|line| line.rsplit(' ').next()?.parse().ok());
        readings.add(Limit::TcpMemory, Scope::Host, pages.map(in_bytes), Some(in_bytes(pressure)));
        for (limit, name) in [(Limit::Arp, "arp_cache"), (Limit::Ndisc, "ndisc_cache")] {
            let used = column(&statistics(name), "entries").first().copied();
            readings.add(limit, Scope::Host, used, number(limit.about().setting, 0));
        }
    });
}

fn text(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number(setting: &str, position: usize) -> Option<u64> {
    sysctl(setting)?.split_whitespace().nth(position)?.parse().ok()
}

/// From a file of `/proc/net/stat`, which has a heading, and a line in hexadecimal for each CPU.
fn column(table: &str, name: &str) -> Vec<u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    let Some(position) = lines.next().and_then(|mut names| names.position(|it| it == name)) else {
        return Vec::new();
    };
    lines
        .filter_map(|mut fields| u32::from_str_radix(fields.nth(position)?, 16).ok())
        .map(u64::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn the_kernels_tables_are_read_back(uid: u32, used: u64, capacity: u64, cpus: Vec<u32>, noise: String) {
            let line = format!("{uid:5}:    10 9/9 {used}/{capacity} 1/2");
            prop_assert_eq!(keys::key_user(&line), Some((uid, [Level { used, capacity }, Level { used: 1, capacity: 2 }])));
            let rows: String = cpus.iter().map(|drops| format!("00000001  {drops:08x}\n")).collect();
            let read = column(&format!("entries  drop\n{rows}"), "drop");
            prop_assert!(read.into_iter().eq(cpus.into_iter().map(u64::from)));
            prop_assert!(keys::key_user(&noise).is_none() && column(&noise, "drop").is_empty());
        }
    }
}
