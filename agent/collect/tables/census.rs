//! Who holds how much of a table, by a bounded pass over processes and their files.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Place;
use super::holdings::Holdings;
use super::network::{self, Directory, Ports};
use super::sockets::Listing;
use crate::collect::namespaces::{self, Network};
use crate::probe::attached::Attached;
use crate::probe::catalog::{FILE_CENSUS, PROCESS_CENSUS};
use crate::probe::decode::user_scope;
use crate::probe::feeds::read_pass;
use crate::probe::types::{counted_file, counted_process, file_kind};
use crate::profile::{Level, Limit, cgroup_path};
use crate::raw::{CgroupId, Scope};
use crate::workload::Registry;

const MAX_PROCESSES: usize = 200_000;
const MAX_FILES: usize = 1_000_000;

pub struct Census {
    pub processes: Vec<counted_process>,
    pub is_incomplete: bool,
}

/// Has the kernel side note who has each locked file open.
pub fn find_lock_holders(attached: &mut Attached) {
    each_file(attached, 0, |_| {});
}

/// Has the kernel side follow each file that is open for writing, and bring all up to date.
pub fn find_written_files(attached: &mut Attached) {
    each_file(attached, file_kind::FILE_WRITTEN.0, |_| {});
}

/// Each open BPF program's id, who has it open, and the hook that it is attached to by that file.
pub fn each_program(attached: &mut Attached, mut take: impl FnMut(u32, CgroupId, &str)) {
    each_file(attached, file_kind::FILE_PROGRAM.0, |file| {
        take(file.program, CgroupId(file.party), &crate::text::from_kernel(&file.hook))
    });
}

/// Each file once, however many descriptors share it. Returns whether that was all of them.
fn each_file(attached: &mut Attached, kinds: u32, mut take: impl FnMut(counted_file)) -> bool {
    attached.object.update_control(|control| control.counted_files = kinds);
    let mut seen = FxHashSet::default();
    let once = |_: &[u8], file: counted_file| {
        if seen.insert(file.identity) {
            take(file);
        }
    };
    attached.link(FILE_CENSUS).is_some_and(|link| read_pass(link, MAX_FILES, once).unwrap_or(false))
}

impl Census {
    pub fn of_processes(attached: &Attached) -> Self {
        let mut processes = Vec::new();
        let pass = |link| read_pass(link, MAX_PROCESSES, |_, process| processes.push(process)).ok();
        let is_whole = attached.link(PROCESS_CENSUS).and_then(pass).unwrap_or(false);
        Census { processes, is_incomplete: !is_whole }
    }

    /// The bytes of each chain of seccomp filters, with one workload that has it.
    pub fn filters(&self) -> impl Iterator<Item = (CgroupId, u64)> {
        let mut seen = FxHashSet::default();
        let first =
            self.processes.iter().filter(move |it| it.filter != 0 && seen.insert(it.filter));
        first.map(|it| (CgroupId(it.party), it.filter_bytes))
    }

    pub fn networks(&self) -> BTreeMap<u32, Network> {
        namespaces::of(&self.processes)
    }

    pub fn holdings(
        &mut self,
        places: &[(Place, Level)],
        listings: &BTreeMap<Place, Listing>,
        attached: &mut Attached,
        registry: &Registry,
    ) -> BTreeMap<Place, Holdings> {
        let mut all: BTreeMap<_, _> = places
            .iter()
            .map(|&(place, level)| (place, self.of_processes_in(place, level, registry)))
            .collect();
        let kinds = places.iter().fold(0, |kinds, ((limit, _), _)| kinds | files_that_hold(*limit));
        let mut ports = Ports::default();
        let wants_ports =
            !listings.is_empty() || places.iter().any(|((limit, _), _)| *limit == Limit::Conntrack);
        self.is_incomplete |= kinds != 0
            && !each_file(attached, kinds, |file| {
                if wants_ports && file.port != 0 {
                    ports.insert(
                        (file.network, file.protocol as u8, file.port as u16),
                        CgroupId(file.party),
                    );
                }
                for (&place, holdings) in &mut all {
                    holdings.add(CgroupId(file.party), held_by_file(place, &file));
                }
            });
        let networks = self.networks();
        let directory = std::cell::LazyCell::new(|| Directory::new(&networks, &ports, registry));
        for &(place, level) in places {
            let of_network = match (place, listings.get(&place)) {
                ((Limit::Conntrack, Scope::Network(id)), _) => {
                    network::connections(id, level.used, &networks, &directory)
                }
                ((limit @ (Limit::Arp | Limit::Ndisc), _), _) => {
                    network::neighbours(limit, &networks, registry)
                }
                (_, Some(Listing { network, clients, .. })) => {
                    let mut holdings = Holdings::default();
                    let owners = clients.iter().filter_map(|&(protocol, end)| {
                        match place.0 {
                            // Who is left in the namespace need not be who left its ports in TIME_WAIT.
                            Limit::Ports => directory.holder_of(*network, protocol, end.port()),
                            _ => directory.owner_of(*network, protocol, end)?,
                        }
                    });
                    owners.for_each(|owner| holdings.add(owner, 1));
                    holdings
                }
                _ => continue,
            };
            all.insert(place, of_network);
        }
        all
    }

    fn of_processes_in(
        &self,
        (limit, scope): Place,
        level: Level,
        registry: &Registry,
    ) -> Holdings {
        let (mut holdings, mut keyrings) = (Holdings::default(), FxHashSet::default());
        let parent = scope.cgroup().and_then(|id| registry.path(id));
        for process in &self.processes {
            let (cgroup, threads) = (CgroupId(process.party), u64::from(process.threads));
            let is_beneath = || {
                parent
                    .zip(registry.path(cgroup))
                    .is_some_and(|(parent, own)| cgroup_path::is_within(own, parent))
            };
            let held = match limit {
                Limit::Threads | Limit::ProcessIds => threads,
                Limit::CgroupPids
                    if scope.cgroup() == Some(CgroupId(process.pids.scope)) || is_beneath() =>
                {
                    threads
                }
                Limit::UserProcesses if scope == user_scope(process.user_processes.scope) => {
                    threads
                }
                Limit::Aio => process.aio_requests,
                Limit::Keys | Limit::KeyBytes | Limit::RootKeys | Limit::RootKeyBytes
                    if process.keyring != 0
                        && scope == user_scope(process.keyring_owner.into())
                        && keyrings.insert(process.keyring) =>
                {
                    1 + u64::from(process.keys)
                }
                _ => continue,
            };
            holdings.add(cgroup, held);
        }
        if limit == Limit::BpfJit {
            self.filters().for_each(|(cgroup, bytes)| holdings.add(cgroup, bytes));
            holdings.inferred = true;
        }
        if matches!(limit, Limit::KeyBytes | Limit::RootKeyBytes) {
            // A key's size is not read, so all of that user's count alike.
            let keys = super::keys::held_by(scope).unwrap_or(u64::MAX).max(1);
            holdings
                .held
                .values_mut()
                .for_each(|held| *held = level.used.saturating_mul(*held) / keys);
            holdings.inferred = true;
        }
        holdings
    }
}

fn files_that_hold(limit: Limit) -> u32 {
    match limit {
        Limit::Files => {
            use file_kind as kind;
            kind::FILE_OTHER.0 | kind::FILE_INOTIFY.0 | kind::FILE_SOCKET.0 | kind::FILE_PTY.0
        }
        Limit::PipePages => file_kind::FILE_PIPE.0,
        Limit::Ptys => file_kind::FILE_PTY.0,
        Limit::BpfJit => file_kind::FILE_PROGRAM.0,
        Limit::InotifyInstances | Limit::InotifyWatches => file_kind::FILE_INOTIFY.0,
        Limit::Conntrack
        | Limit::TcpMemory
        | Limit::Ports
        | Limit::SnatPorts
        | Limit::ListenQueue => file_kind::FILE_SOCKET.0,
        _ => 0,
    }
}

fn held_by_file((limit, scope): Place, file: &counted_file) -> u64 {
    let is_inotify_of = |word| file.kind == file_kind::FILE_INOTIFY.0 && user_scope(word) == scope;
    match limit {
        Limit::Files => 1,
        Limit::PipePages
            if file.kind == file_kind::FILE_PIPE.0 && user_scope(file.instance_scope) == scope =>
        {
            file.amount
        }
        Limit::Ptys if file.kind == file_kind::FILE_PTY.0 => 1,
        Limit::BpfJit if file.kind == file_kind::FILE_PROGRAM.0 && file.hook[0] == 0 => file.amount,
        Limit::InotifyInstances if is_inotify_of(file.instance_scope) => 1,
        Limit::InotifyWatches if is_inotify_of(file.watch_scope) => file.amount,
        Limit::TcpMemory if file.protocol == libc::IPPROTO_TCP as u32 => file.amount,
        _ => 0,
    }
}
