//! The incidents that the demo reproduces, and the look-alikes that must raise nothing.

use crate::incidents::{Actor, jobs};

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub victim: Role,
    pub trouble: Trouble,
    /// The finding that is the right verdict; `None` for a negative control.
    pub expected: Option<&'static str>,
}

/// A workload's name, and what it runs.
#[derive(Clone, Copy)]
pub struct Role(pub &'static str, pub Actor);

/// What happens to the victim after it has run alone.
#[derive(Clone, Copy)]
pub enum Trouble {
    /// On another CPU, so that they share nothing but the kernel.
    Neighbour(Role),
    NeighbourOnSameCpu(Role),
    /// A second client of the victim's daemon.
    NeighbourVia {
        neighbour: Role,
        daemon: Role,
    },
    CpuQuota {
        quota_us: u64,
        period_us: u64,
    },
    MemoryLimit {
        bytes: u64,
    },
    /// A neighbour under a memory limit that both share, as the containers of a pod do.
    NeighbourUnderLimit(Role, u64),
    /// A neighbour that makes memory cgroups beside its own.
    NeighbourWithJobs(Role),
    RestartAs(Actor),
    RestartInGvisor,
}

impl Trouble {
    /// Whether its first moment must be recorded, as a kill must.
    pub fn is_sudden(self) -> bool {
        matches!(
            self,
            Trouble::NeighbourUnderLimit(..)
                | Trouble::NeighbourVia {
                    neighbour: Role(_, Actor::RuleLoader | Actor::VolumeFiller),
                    ..
                }
                | Trouble::Neighbour(Role(_, Actor::CallMonitor))
        )
    }

    pub fn controller(self) -> Option<&'static str> {
        match self {
            Trouble::CpuQuota { .. } => Some("cpu"),
            Trouble::MemoryLimit { .. }
            | Trouble::NeighbourUnderLimit(..)
            | Trouble::NeighbourWithJobs(_) => Some("memory"),
            _ => None,
        }
    }
}

const fn beside(
    name: &'static str,
    about: &'static str,
    victim: Role,
    neighbour: Role,
    expected: Option<&'static str>,
) -> Scenario {
    Scenario { name, about, victim, trouble: Trouble::Neighbour(neighbour), expected }
}

const LOCK_HOLDER: Option<&str> = Some("lock-holder");
const UPLOADER: Role = Role("api", Actor::Uploader);
const QUERY_SERVER: Role = Role("search", Actor::QueryServer);
const STATER: Role = Role("web", Actor::Stater);
const GATEWAY: Role = Role("gateway", Actor::Gateway);
const WORKER: Role = Role("worker", Actor::Hog);

pub static SCENARIOS: [Scenario; 32] = [
    beside(
        "lock",
        "one lists a large directory in which the other creates files",
        UPLOADER,
        Role("indexer", Actor::Lister),
        LOCK_HOLDER,
    ),
    beside(
        "fadvise",
        "a logger calls posix_fadvise after every line",
        QUERY_SERVER,
        Role("logger", Actor::Logger),
        Some("fadvise-storm"),
    ),
    beside(
        "dentry",
        "one looks up missing names until the dentry table is full of them",
        STATER,
        Role("prober", Actor::Flooder),
        Some("dentry-flood"),
    ),
    Scenario {
        name: "crowding",
        about: "three busy threads share the victim's CPU",
        victim: WORKER,
        trouble: Trouble::NeighbourOnSameCpu(Role("batch", Actor::ThreeHogs)),
        expected: Some("cpu-crowding"),
    },
    Scenario {
        name: "quota",
        about: "eight busy threads under a quota of 20 ms per 100 ms",
        victim: Role("worker", Actor::EightHogs),
        trouble: Trouble::CpuQuota { quota_us: 20_000, period_us: 100_000 },
        expected: Some("throttled"),
    },
    Scenario {
        name: "reclaim",
        about: "128 MiB are read again and again under a memory limit of 32 MiB",
        victim: Role("reader", Actor::Rereader),
        trouble: Trouble::MemoryLimit { bytes: 32 << 20 },
        expected: Some("reclaim-stall"),
    },
    Scenario {
        name: "eviction",
        about: "bursts of memory push out the file that the other reads, under a limit that both share",
        victim: Role("database", Actor::WarmReader),
        trouble: Trouble::NeighbourUnderLimit(Role("batch", Actor::Burster), 88 << 20),
        expected: Some("cache-eviction"),
    },
    Scenario {
        name: "oom-kill",
        about: "the same bursts get the other's largest process killed",
        victim: Role("cache", Actor::Supervisor),
        trouble: Trouble::NeighbourUnderLimit(Role("batch", Actor::Burster), 120 << 20),
        expected: Some("oom-kill"),
    },
    Scenario {
        name: "zombies",
        about: "a thousand short jobs leave their cgroups behind, and a monitor reads their parent's statistics",
        victim: Role("monitor", Actor::CgroupMonitor),
        trouble: Trouble::NeighbourWithJobs(Role(jobs::RUNNER, Actor::JobRunner)),
        expected: Some("zombie-cgroups"),
    },
    beside(
        "journal",
        "bulk writes share an ext4 journal with small fsyncs",
        Role("database", Actor::Committer),
        Role("backup", Actor::BulkWriter),
        Some("journal-stall"),
    ),
    beside(
        "disk",
        "eight threads write directly to the disk from which the other reads rows",
        Role("database", Actor::RowReader),
        Role("backup", Actor::DirectWriter),
        Some("disk-crowding"),
    ),
    beside(
        "writeback",
        "one keeps dirtying pages on a filesystem that the other flushes with syncfs",
        Role("runtime", Actor::Syncer),
        Role("builder", Actor::CacheWriter),
        Some("writeback-stall"),
    ),
    beside(
        "file-lock",
        "one works for long under a lock file that the other needs for a moment",
        Role("proxy", Actor::RuleWriter),
        Role("firewall", Actor::SlowRuleWriter),
        Some("file-lock-holder"),
    ),
    Scenario {
        name: "daemon",
        about: "one scans all the keys of a store from which the other gets single ones",
        victim: Role("shop", Actor::Shopper),
        trouble: Trouble::NeighbourVia {
            neighbour: Role("reports", Actor::Reporter),
            daemon: Role("store", Actor::Store),
        },
        expected: Some("daemon-crowding"),
    },
    Scenario {
        name: "network",
        about: "an upload fills the queue of the link over which the other asks short questions",
        victim: Role("shop", Actor::Asker),
        trouble: Trouble::NeighbourVia {
            neighbour: Role("backup", Actor::BulkSender),
            daemon: Role("gateway", Actor::ShapedGateway),
        },
        expected: Some("network-crowding"),
    },
    Scenario {
        name: "ports",
        about: "one leaks connections until no local port is left for the other",
        victim: Role("shop", Actor::Caller),
        trouble: Trouble::NeighbourVia {
            neighbour: Role("crawler", Actor::PortHoarder),
            daemon: GATEWAY,
        },
        expected: Some("table-full"),
    },
    Scenario {
        name: "rules",
        about: "one loads 20,000 firewall rules and sleeps, and the other's packets meet each",
        victim: Role("shop", Actor::LoneAsker),
        trouble: Trouble::NeighbourVia {
            neighbour: Role("guard", Actor::RuleLoader),
            daemon: GATEWAY,
        },
        expected: Some("hook-tax"),
    },
    Scenario {
        name: "volume",
        about: "one fills a shared volume with its log and sleeps, and the other cannot save",
        victim: Role("shop", Actor::OrderSaver),
        trouble: Trouble::NeighbourVia {
            neighbour: Role("logger", Actor::VolumeFiller),
            daemon: Role("runtime", Actor::VolumeKeeper),
        },
        expected: Some("table-full"),
    },
    beside(
        "hook",
        "one attaches a slow BPF program to the other's system calls, and sleeps",
        STATER,
        Role("monitor", Actor::CallMonitor),
        Some("hook-tax"),
    ),
    beside(
        "pids",
        "one leaks threads until the user that both run as may have no more",
        Role("api", Actor::RequestServer),
        Role("exporter", Actor::ThreadLeaker),
        Some("table-full"),
    ),
    beside(
        "rtnl",
        "one adds and deletes veth pairs while the other sets a link up and down",
        Role("router", Actor::LinkToggler),
        Role("cni", Actor::VethChurner),
        LOCK_HOLDER,
    ),
    beside(
        "mount",
        "one binds a large tree of mounts while the other mounts a volume",
        Role("runtime", Actor::Mounter),
        Role("builder", Actor::TreeMounter),
        LOCK_HOLDER,
    ),
    beside(
        "smaps",
        "a monitor reads the smaps of a process that maps and unmaps",
        Role("jvm", Actor::Mapper),
        Role("monitor", Actor::SmapsReader),
        LOCK_HOLDER,
    ),
    beside(
        "softirq",
        "a UDP flood is received on the victim's CPU",
        WORKER,
        Role("streamer", Actor::UdpFlooder),
        Some("softirq-theft"),
    ),
    beside(
        "ipi",
        "one sets off host-wide memory barriers without pause",
        Role("worker", Actor::BarrierUser),
        Role("publisher", Actor::BarrierSender),
        Some("ipi-storm"),
    ),
    Scenario {
        name: "mitigation",
        about: "an interpreter runs with SSBD forced on, as under seccomp on older kernels",
        victim: Role("script", Actor::Interpreter),
        trouble: Trouble::RestartAs(Actor::InterpreterWithSsbd),
        expected: Some("mitigation-tax"),
    },
    Scenario {
        name: "sandboxed",
        about: "a server that makes many system calls moves into gVisor",
        victim: STATER,
        trouble: Trouble::RestartInGvisor,
        expected: Some("sandboxed"),
    },
    Scenario {
        name: "stalled",
        about: "a worker begins to wait in the kernel, for nobody, after each piece of work",
        victim: WORKER,
        trouble: Trouble::RestartAs(Actor::SlowBarrierUser),
        expected: Some("stalled"),
    },
    beside(
        "lock-fixed",
        "control: the lister has a directory of its own",
        UPLOADER,
        Role("indexer", Actor::PrivateLister),
        None,
    ),
    beside(
        "fadvise-fixed",
        "control: the logger calls once for each 2 MiB",
        QUERY_SERVER,
        Role("logger", Actor::FixedLogger),
        None,
    ),
    beside(
        "path-search",
        "control: one misses the same few names again and again",
        STATER,
        Role("shell", Actor::PathSearcher),
        None,
    ),
    beside(
        "quiet",
        "control: two busy workloads share nothing",
        WORKER,
        Role("batch", Actor::Hog),
        None,
    ),
];
