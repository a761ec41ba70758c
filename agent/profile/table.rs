//! The kernel's shared tables, and the one list that says what each of their limits is.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::text;

/// In the order of `enum table` in `bpf/record.h`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Table {
    Memory,
    Conntrack,
    TcpMemory,
    Neighbours,
    Pids,
    Files,
    InotifyInstances,
    InotifyWatches,
    Aio,
    Keys,
    PacketQueue,
    SocketBuffer,
    ListenQueue,
    Ports,
    SnatPorts,
    DiskSpace,
    Inodes,
    DiskQuota,
    PipePages,
    BpfJit,
    Ptys,
}

/// One bound on a table. Profile files store the names, so none is ever renamed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
pub enum Limit {
    Memory,
    Conntrack,
    TcpMemory,
    Arp,
    Ndisc,
    CgroupPids,
    UserProcesses,
    Threads,
    ProcessIds,
    Files,
    InotifyInstances,
    InotifyWatches,
    Aio,
    Keys,
    KeyBytes,
    RootKeys,
    RootKeyBytes,
    PacketQueue,
    SocketBuffer,
    ListenQueue,
    Ports,
    SnatPorts,
    DiskSpace,
    Inodes,
    DiskQuota,
    PipePages,
    BpfJit,
    Ptys,
}

pub struct AboutLimit {
    pub table: Table,
    /// A sysctl, unless it is a cgroup's file or a resource limit.
    pub setting: &'static str,
    /// What follows an amount.
    pub entries: &'static str,
    /// What a victim sees.
    pub symptom: &'static str,
    /// What would keep a holder from taking it all.
    pub containment: &'static str,
}

impl Table {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_of_a_filesystem(self) -> bool {
        matches!(self, Table::DiskSpace | Table::Inodes | Table::DiskQuota)
    }

    /// Ends the stacks of this table in the `denied` and `growth` views.
    pub fn marker(self) -> String {
        format!("[{}]", self.name())
    }
}

impl Limit {
    pub const fn about(self) -> AboutLimit {
        const NO_FORK: &str = "EAGAIN from fork";
        const PIDS_MAX: &str = "a pids.max of its own (podPidsLimit, --pids-limit, TasksMax=)";
        const OWN_USER: &str =
            "a user of its own (runAsUser, --user, User=), as the limit is for each user";
        const NO_PEER: &str = "ENOBUFS or EINVAL on first speaking to a peer";
        const FEWER_PEERS: &str = "fewer peers on its own link, or a router between";
        const REUSE: &str = "a pool, so that it reuses a few connections";
        const NO_KEY: &str = "EDQUOT from add_key, or as a container starts";
        let (table, setting, entries, symptom, containment) = match self {
            Limit::Memory => {
                (Table::Memory, "memory.max", "of memory", "SIGKILL", "a memory limit of its own")
            }
            Limit::Conntrack => (
                Table::Conntrack,
                "net.netfilter.nf_conntrack_max",
                "conntrack entries",
                "dropped packets, or EPERM from sendto",
                "a limit on its connections (ct count in nftables), or notrack for its traffic",
            ),
            Limit::TcpMemory => (
                Table::TcpMemory,
                "net.ipv4.tcp_mem",
                "of TCP memory",
                "stalls and resets",
                "a memory limit, which under cgroup v2 counts its sockets' buffers",
            ),
            Limit::Arp => (
                Table::Neighbours,
                "net.ipv4.neigh.default.gc_thresh3",
                "ARP entries",
                NO_PEER,
                FEWER_PEERS,
            ),
            Limit::Ndisc => (
                Table::Neighbours,
                "net.ipv6.neigh.default.gc_thresh3",
                "IPv6 neighbours",
                NO_PEER,
                FEWER_PEERS,
            ),
            Limit::CgroupPids => (Table::Pids, "pids.max", "tasks", NO_FORK, PIDS_MAX),
            Limit::UserProcesses => (Table::Pids, "RLIMIT_NPROC", "tasks", NO_FORK, OWN_USER),
            Limit::Threads => (Table::Pids, "kernel.threads-max", "tasks", NO_FORK, PIDS_MAX),
            Limit::ProcessIds => (Table::Pids, "kernel.pid_max", "tasks", NO_FORK, PIDS_MAX),
            Limit::Files => (
                Table::Files,
                "fs.file-max",
                "open files",
                "ENFILE",
                "a lower RLIMIT_NOFILE (--ulimit nofile, LimitNOFILE=)",
            ),
            Limit::InotifyInstances => (
                Table::InotifyInstances,
                "fs.inotify.max_user_instances",
                "inotify instances",
                "EMFILE from inotify_init",
                OWN_USER,
            ),
            Limit::InotifyWatches => (
                Table::InotifyWatches,
                "fs.inotify.max_user_watches",
                "inotify watches",
                "ENOSPC from inotify_add_watch",
                OWN_USER,
            ),
            Limit::Aio => (
                Table::Aio,
                "fs.aio-max-nr",
                "AIO requests",
                "EAGAIN from io_setup",
                "fewer or smaller AIO contexts",
            ),
            Limit::Keys => (Table::Keys, "kernel.keys.maxkeys", "keys", NO_KEY, OWN_USER),
            Limit::KeyBytes => {
                (Table::Keys, "kernel.keys.maxbytes", "bytes of keys", NO_KEY, OWN_USER)
            }
            Limit::RootKeys => (Table::Keys, "kernel.keys.root_maxkeys", "keys", NO_KEY, OWN_USER),
            Limit::RootKeyBytes => {
                (Table::Keys, "kernel.keys.root_maxbytes", "bytes of keys", NO_KEY, OWN_USER)
            }
            Limit::PacketQueue => (
                Table::PacketQueue,
                "queue length",
                "packets",
                "dropped packets",
                "a bandwidth limit",
            ),
            Limit::SocketBuffer => (
                Table::SocketBuffer,
                "net.core.rmem_default",
                "bytes",
                "dropped datagrams",
                "a limit on its rate",
            ),
            Limit::ListenQueue => (
                Table::ListenQueue,
                "net.core.somaxconn",
                "unaccepted connections",
                "connections that take seconds, or time out",
                REUSE,
            ),
            Limit::Ports => (
                Table::Ports,
                "net.ipv4.ip_local_port_range",
                "local ports",
                "EADDRNOTAVAIL from connect",
                REUSE,
            ),
            Limit::SnatPorts => (
                Table::SnatPorts,
                "SNAT port range",
                "translated ports",
                "connections that take seconds, or time out",
                REUSE,
            ),
            Limit::DiskSpace => (
                Table::DiskSpace,
                "filesystem size",
                "of space",
                "ENOSPC from write",
                "a volume of its own, or a limit (ephemeral-storage, sizeLimit, log rotation)",
            ),
            Limit::Inodes => (
                Table::Inodes,
                "filesystem inodes",
                "inodes",
                "ENOSPC on making a file",
                "a volume of its own, or a job that clears out its files",
            ),
            Limit::DiskQuota => (
                Table::DiskQuota,
                "disk quota",
                "of its quota",
                "EDQUOT or ENOSPC from write",
                "less to keep",
            ),
            Limit::PipePages => (
                Table::PipePages,
                "fs.pipe-user-pages-soft",
                "pages of pipes",
                "pipes of 8 KiB in place of 64, and EPERM from F_SETPIPE_SZ",
                OWN_USER,
            ),
            Limit::BpfJit => (
                Table::BpfJit,
                "net.core.bpf_jit_limit",
                "of compiled BPF",
                "errno 524 from seccomp, so that containers do not start",
                "fewer or smaller filters",
            ),
            Limit::Ptys => (
                Table::Ptys,
                "kernel.pty.max",
                "terminals",
                "ENOSPC from /dev/ptmx, so that exec -t and ssh fail",
                "a devpts mount with max=",
            ),
        };
        AboutLimit { table, setting, entries, symptom, containment }
    }

    pub fn table(self) -> Table {
        self.about().table
    }

    /// A number of its entries, for people.
    pub fn amount(self, value: u64) -> String {
        match self {
            Limit::Memory | Limit::TcpMemory | Limit::DiskSpace | Limit::BpfJit => {
                text::bytes(value)
            }
            _ => text::count(value),
        }
    }
}
