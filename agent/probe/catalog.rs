//! The one table that says what each probe is: its BPF programs from its best tier to its last
//! resort, what it counts, and what `kprof doctor` says of it.

use super::skeleton::types::feature;
use crate::control::Hooks;
use crate::profile::counter::*;
use crate::profile::{Mode, Precision, Probe};

/// How a function is observed, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Tier {
    Fentry,
    Kprobe,
    /// Tracepoints and sampling
    Tracepoint,
    /// The same without tracefs, through the hook that every system call passes
    SysEnter,
}

/// When a probe that runs measures a counter.
#[derive(Clone, Copy)]
pub enum While {
    Running,
    Awake,
    /// Hooks can be attached when they are needed.
    OnDemand,
    /// One of these programs is.
    Attached(&'static [&'static str]),
}

pub struct About {
    /// What is lost without it, and what a host needs for it.
    pub gives: &'static str,
    pub takes: &'static str,
    pub counts: &'static [(While, Precision, &'static [&'static str])],
    /// Tells the programs that probes share to do this one's part.
    pub feature: u32,
    pub hook_sets: &'static [HookSet],
}

/// The programs of one probe at one tier.
pub struct HookSet {
    pub tier: Tier,
    pub mode: Mode,
    pub required: &'static [&'static str],
    pub extras: &'static [Extra],
    /// Too costly to leave attached. The controller says when they are needed.
    pub on_demand: &'static [(Hooks, &'static [&'static str])],
    /// Those that stay attached while it rests. `None` where it is too cheap to need a rest.
    pub at_rest: Option<&'static [&'static str]>,
    /// Programs whose hooks come with a filesystem's module, which may be loaded at any time.
    pub in_modules: &'static [(&'static str, &'static [&'static str])],
    /// What the best tier has and this one lacks.
    pub lacks: Option<&'static str>,
}

/// Programs that a probe can do without.
#[derive(Clone, Copy)]
pub struct Extra {
    pub programs: &'static [&'static str],
    pub without: Option<&'static str>,
}

impl HookSet {
    const fn new(tier: Tier, mode: Mode, required: &'static [&'static str]) -> Self {
        HookSet {
            tier,
            mode,
            required,
            extras: &[],
            on_demand: &[],
            at_rest: None,
            in_modules: &[],
            lacks: None,
        }
    }

    const fn traced(required: &'static [&'static str]) -> Self {
        HookSet::new(Tier::Tracepoint, Mode::Tracepoint, required)
    }

    const fn resting_on(self, programs: &'static [&'static str]) -> Self {
        HookSet { at_rest: Some(programs), ..self }
    }

    /// All of its hooks are on a healthy host's hot paths.
    const fn costly(required: &'static [&'static str]) -> Self {
        HookSet::traced(required).resting_on(&[])
    }

    pub fn programs(&self) -> impl Iterator<Item = &'static str> {
        let extras = self.extras.iter().flat_map(|extra| extra.programs);
        let in_modules = self.in_modules.iter().flat_map(|(_, programs)| *programs);
        self.required.iter().chain(extras).chain(in_modules).copied().chain(self.demanded(|_| true))
    }

    pub fn demanded(
        &self,
        is_wanted: impl Fn(Hooks) -> bool,
    ) -> impl Iterator<Item = &'static str> {
        self.on_demand.iter().filter(move |it| is_wanted(it.0)).flat_map(|it| it.1).copied()
    }
}

/// Attached whichever probes run.
pub const COMMON: [&str; 5] =
    ["cgroup_made", "cgroup_renamed", "cgroup_removed", "task_made", "cpu_plugged"];
pub const SWEEP: &str = "task_sweep";
pub const PROCESS_CENSUS: &str = "count_processes";
pub const FILE_CENSUS: &str = "count_files";
pub const CALL_RETURNS: &str = "call_returned";
pub const PACKET_DROPS: &str = "packet_dropped";
pub const CPU_SAMPLER: &str = "cpu_sample";
pub const COUNTER_SAMPLER: &str = "counter_sample";

const FUNCTION_PROBES: &str =
    "a kernel with fentry or kprobes that is not locked down against them";
const LOOKUPS: While = While::Attached(&["d_rcu_fentry", "d_rcu_kprobe"]);
const ANSWERS: &[(Hooks, &[&str])] = &[(Hooks::Sleeps, &["sched_switched", "task_waking"])];
const NETWORK_MISHAPS: &[&str] = &["tcp_resent", "udp_overflowed"];
const PAGE_CACHE: (Hooks, &[&str]) = (Hooks::PageCache, &["page_cached"]);
const NO_DRAINS: Option<&str> =
    Some("LRU drains are not counted: this kernel has no hook for them");
const TRACED_DRAINS: &[Extra] = &[Extra { programs: &["drain_traced"], without: NO_DRAINS }];
const KWORKERS: Extra = Extra {
    programs: &["work_queued", "work_started", "work_ended"],
    without: Some("kworkers are not traced back to the workloads that they serve"),
};

/// A kernel has one of the two.
const DIRTIED: [Extra; 2] = [
    Extra { programs: &["folio_dirtied"], without: None },
    Extra { programs: &["page_dirtied"], without: None },
];

pub const fn about(probe: Probe) -> About {
    use Precision::{Estimate, Exact};
    match probe {
        Probe::Cpu => {
            const {
                About {
                    gives: "CPU time and its flamegraph",
                    takes: "allow perf events",
                    counts: &[
                        (While::Running, Exact, &[CPU_USER_NS, CPU_KERNEL_NS, CPU_IN_WAITS_NS]),
                        (
                            While::Running,
                            Estimate,
                            &[CPU_UNSAMPLED_NS, CPU_DEFERRED_NS, CPU_REAL_TIME_NS],
                        ),
                    ],
                    feature: 0,
                    hook_sets: &[HookSet::new(Tier::Tracepoint, Mode::PerfEvent, &[CPU_SAMPLER])],
                }
            }
        }
        Probe::Fadvise => {
            const {
                About {
                    gives: "fadvise calls and the page-cache resource",
                    takes: FUNCTION_PROBES,
                    counts: &[
                        (
                            While::Awake,
                            Exact,
                            &[
                                FADVISE_CALLS,
                                FADVISE_BYTES,
                                FADVISE_NS,
                                FADVISE_REDUNDANT,
                                FADVISE_SMALL,
                            ],
                        ),
                        (
                            While::Attached(&["drain_fentry", "drain_kprobe", "drain_traced"]),
                            Exact,
                            &[LRU_DRAINS],
                        ),
                    ],
                    feature: feature::FEATURE_FADVISE.0,
                    hook_sets: &[
                        HookSet {
                            extras: &[Extra { programs: &["drain_fentry"], without: NO_DRAINS }],
                            ..HookSet::new(
                                Tier::Fentry,
                                Mode::Fentry,
                                &["fadvise_fexit", "fadvise_fentry"],
                            )
                        },
                        HookSet {
                            extras: &[Extra { programs: &["drain_kprobe"], without: NO_DRAINS }],
                            ..HookSet::new(
                                Tier::Kprobe,
                                Mode::Kprobe,
                                &["fadvise_kret", "fadvise_kprobe"],
                            )
                        },
                        HookSet {
                            extras: TRACED_DRAINS,
                            lacks: Some(
                                "a system-call tracepoint slows every system call a little",
                            ),
                            ..HookSet::traced(&["fadvise_exit", "fadvise_enter"])
                                .resting_on(&["drain_traced"])
                        },
                        HookSet {
                            tier: Tier::SysEnter,
                            extras: TRACED_DRAINS,
                            lacks: Some("two programs run for every system call"),
                            ..HookSet::traced(&["fadvise_any_out", "fadvise_any_in"])
                                .resting_on(&["drain_traced"])
                        },
                    ],
                }
            }
        }
        Probe::Lock => {
            const {
                About {
                    gives: "waits on locks, and their holders",
                    takes: "Linux 5.19 or later",
                    counts: &[],
                    feature: feature::FEATURE_LOCK.0,
                    hook_sets: &[
                        HookSet {
                            extras: &[KWORKERS],
                            ..HookSet::traced(&["lock_end", "lock_begin", "task_waking"])
                                .resting_on(&["lock_end", "lock_begin"])
                        },
                        HookSet {
                            extras: &[
                                KWORKERS,
                                Extra { programs: &["mutex_killable"], without: None },
                            ],
                            lacks: Some(
                                "only sleeps on mutexes and rwsems are timed, and no lock's path is known",
                            ),
                            ..HookSet::new(
                                Tier::Kprobe,
                                Mode::Kprobe,
                                &[
                                    "sched_woken",
                                    "task_waking",
                                    "sched_switched",
                                    "mutex_wanted",
                                    "rwsem_reading",
                                    "rwsem_writing",
                                ],
                            )
                            .resting_on(&[])
                        },
                    ],
                }
            }
        }
        Probe::Dentry => {
            const {
                About {
                    gives: "dentry floods",
                    takes: FUNCTION_PROBES,
                    counts: &[
                        (LOOKUPS, Exact, &[D_LOOKUPS]),
                        (LOOKUPS, Estimate, &[NEGATIVE_DENTRIES]),
                        (While::OnDemand, Estimate, &[NEGATIVE_DENTRIES]),
                    ],
                    feature: 0,
                    hook_sets: &[
                        HookSet {
                            on_demand: &[(Hooks::LookupTiming, &["d_rcu_fexit", "d_ref_fexit"])],
                            at_rest: Some(&[]),
                            ..HookSet::new(
                                Tier::Fentry,
                                Mode::Fentry,
                                &["d_rcu_fentry", "d_ref_fentry", "d_alloc_fexit"],
                            )
                        },
                        HookSet {
                            on_demand: &[(Hooks::LookupTiming, &["d_rcu_kret", "d_ref_kret"])],
                            at_rest: Some(&[]),
                            ..HookSet::new(
                                Tier::Kprobe,
                                Mode::Kprobe,
                                &["d_rcu_kprobe", "d_ref_kprobe", "d_alloc_kret"],
                            )
                        },
                        HookSet {
                            on_demand: &[(Hooks::NewDentries, &["d_alloc_traced"])],
                            lacks: Some(
                                "look-ups are not counted or timed, and negative dentries are counted only \
                     while they multiply",
                            ),
                            ..HookSet::traced(&[])
                        },
                    ],
                }
            }
        }
        Probe::Sched => {
            const {
                About {
                    gives: "waits for a CPU, throttling and other waits",
                    takes: "a kernel with CONFIG_SCHED_INFO and CONFIG_FAIR_GROUP_SCHED",
                    counts: &[],
                    feature: feature::FEATURE_SCHED.0,
                    hook_sets: &[HookSet {
                        extras: &[KWORKERS],
                        ..HookSet::costly(&[
                            "sched_switched",
                            "sched_woken",
                            "sched_born",
                            "sched_migrated",
                        ])
                    }],
                }
            }
        }
        Probe::Reclaim => {
            const {
                About {
                    gives: "time in memory reclaim",
                    takes: "a kernel with the vmscan tracepoints",
                    counts: &[],
                    feature: feature::FEATURE_RECLAIM.0,
                    hook_sets: &[HookSet {
                        extras: &[
                            Extra { programs: &["memcg_end", "memcg_begin"], without: None },
                            Extra { programs: &["compact_end", "compact_begin"], without: None },
                        ],
                        on_demand: &[(Hooks::Allocations, &["page_allocated"]), PAGE_CACHE],
                        ..HookSet::traced(&["direct_end", "direct_begin", "kswapd_woken"])
                    }],
                }
            }
        }
        Probe::Eviction => {
            const {
                About {
                    gives: "waits for evicted pages, which count as I/O",
                    takes: "a kernel with CONFIG_FAIR_GROUP_SCHED",
                    counts: &[(While::OnDemand, Estimate, &[REFAULT_BYTES])],
                    feature: 0,
                    hook_sets: &[HookSet {
                        on_demand: &[PAGE_CACHE],
                        ..HookSet::traced(&["kswapd_woken", "sched_switched", "sched_woken"])
                            .resting_on(&["kswapd_woken"])
                    }],
                }
            }
        }
        Probe::Oom => {
            const {
                About {
                    gives: "kills for want of memory",
                    takes: "a kernel with the mark_victim tracepoint",
                    counts: &[],
                    feature: 0,
                    hook_sets: &[HookSet::traced(&["victim_marked", "signal_sent"])],
                }
            }
        }
        Probe::Writeback => {
            const {
                About {
                    gives: "waits for dirty pages, which count as other",
                    takes: "a kernel with CONFIG_BLOCK",
                    counts: &[(While::Awake, Exact, &[JOURNAL_BYTES])],
                    feature: 0,
                    hook_sets: &[
                        HookSet::costly(&[
                            "folio_dirtied",
                            "flush_queued",
                            "sched_switched",
                            "sched_woken",
                        ]),
                        HookSet::costly(&[
                            "page_dirtied",
                            "flush_queued",
                            "sched_switched",
                            "sched_woken",
                        ]),
                    ],
                }
            }
        }
        Probe::Disk => {
            const {
                About {
                    gives: "who takes a disk; its waits count as other",
                    takes: "a kernel with CONFIG_BLOCK",
                    counts: &[
                        (While::Awake, Exact, &[DISK_REQUESTS, DISK_BYTES]),
                        (While::Awake, Estimate, &[DISK_LATE_NS, DISK_SERVICE_NS]),
                    ],
                    feature: feature::FEATURE_DISK.0,
                    hook_sets: &[HookSet {
                        extras: &[
                            KWORKERS,
                            DIRTIED[0],
                            DIRTIED[1],
                            Extra {
                                programs: &["disk_prepended", "disk_appended"],
                                without: Some(
                                    "bytes that are merged into a request are not counted",
                                ),
                            },
                        ],
                        ..HookSet::costly(&[
                            "disk_completed",
                            "disk_submitted",
                            "sched_switched",
                            "sched_woken",
                            "task_waking",
                        ])
                    }],
                }
            }
        }
        Probe::Journal => {
            const {
                About {
                    gives: "waits for journals, which count as other",
                    takes: "a kernel with CONFIG_FAIR_GROUP_SCHED",
                    counts: &[(While::Awake, Exact, &[JOURNAL_BYTES])],
                    feature: feature::FEATURE_JOURNAL.0,
                    hook_sets: &[HookSet {
                        extras: &DIRTIED,
                        in_modules: &[
                            ("jbd2", &["journal_commit", "journal_handle"]),
                            ("xfs", &["journal_xfs"]),
                        ],
                        ..HookSet::costly(&["sched_switched", "sched_woken", "task_waking"])
                    }],
                }
            }
        }
        Probe::FileLock => {
            const {
                About {
                    gives: "waits for file locks",
                    takes: "a kernel with CONFIG_FILE_LOCKING",
                    counts: &[],
                    feature: feature::FEATURE_FILE_LOCK.0,
                    hook_sets: &[HookSet {
                        on_demand: &[(Hooks::Releases, &["task_waking"])],
                        ..HookSet::traced(&[
                            "flock_tried",
                            "fcntl_tried",
                            "sched_switched",
                            "task_waking",
                            FILE_CENSUS,
                        ])
                        .resting_on(&[
                            "flock_tried",
                            "fcntl_tried",
                            FILE_CENSUS,
                        ])
                    }],
                }
            }
        }
        Probe::Daemon => {
            const {
                About {
                    gives: "waits for a daemon, and response times",
                    takes: "Linux 6.3 or later",
                    counts: &[(While::Awake, Estimate, &[DAEMON_SERVICE_NS, OVERLAPPING_REQUESTS])],
                    feature: feature::FEATURE_EXCHANGES.0,
                    hook_sets: &[
                        HookSet {
                            on_demand: ANSWERS,
                            ..HookSet::costly(&["socket_sent", "socket_read", "socket_ready"])
                        },
                        HookSet {
                            on_demand: ANSWERS,
                            lacks: Some(
                                "requests on sockets are not timed, and no service has response times",
                            ),
                            ..HookSet::costly(&[])
                        },
                    ],
                }
            }
        }
        Probe::Network => {
            const {
                About {
                    gives: "waits in queues of packets, their drops, and the names of firewall chains",
                    takes: "a kernel with the net tracepoints",
                    counts: &[(While::Awake, Estimate, &[NETWORK_SERVICE_NS])],
                    feature: feature::FEATURE_PACKETS.0,
                    hook_sets: &[HookSet {
                        extras: &[
                            Extra {
                                programs: &["packet_lost"],
                                without: Some("dropped packets are not seen"),
                            },
                            Extra { programs: NETWORK_MISHAPS, without: None },
                        ],
                        ..HookSet::traced(&["packet_left", "packet_arrived", "packet_queued"])
                            .resting_on(NETWORK_MISHAPS)
                    }],
                }
            }
        }
        Probe::Tables => {
            const {
                About {
                    gives: "refusals by shared tables, and their holders",
                    takes: "Linux 5.17 or later",
                    counts: &[],
                    feature: 0,
                    hook_sets: &[HookSet {
                        extras: &[
                            Extra {
                                programs: &["neighbour_made"],
                                without: Some("refusals of the neighbour table are not seen"),
                            },
                            Extra {
                                programs: &["socket_starved"],
                                without: Some("refusals of TCP memory are not seen"),
                            },
                            Extra {
                                programs: &["tcp_closed", "syn_resent"],
                                without: Some("failed connections are not seen"),
                            },
                            Extra {
                                programs: &[PACKET_DROPS],
                                without: Some(
                                    "conntrack's drops are inferred from its counter, with no victim",
                                ),
                            },
                        ],
                        on_demand: &[
                            (Hooks::Refusals, &[CALL_RETURNS]),
                            (Hooks::Conntrack, &[PACKET_DROPS, "packet_sent"]),
                        ],
                        ..HookSet::traced(&[PROCESS_CENSUS, FILE_CENSUS])
                    }],
                }
            }
        }
        Probe::Space => {
            const {
                About {
                    gives: "full filesystems and who filled them",
                    takes: "a kernel with the sys_exit tracepoint",
                    counts: &[],
                    feature: feature::FEATURE_SPACE.0,
                    hook_sets: &[HookSet::traced(&["call_ended", PROCESS_CENSUS, FILE_CENSUS])
                        .resting_on(&[PROCESS_CENSUS, FILE_CENSUS])],
                }
            }
        }
        Probe::Softirq => {
            const {
                About {
                    gives: "time in softirqs, which stays the interrupted task's",
                    takes: "Linux 6.3 or later",
                    counts: &[],
                    feature: feature::FEATURE_SOFTIRQ.0,
                    hook_sets: &[HookSet {
                        extras: &[Extra {
                            programs: &["softirq_packet"],
                            without: Some(
                                "packets from a network card are not traced to their receiver",
                            ),
                        }],
                        ..HookSet::costly(&["softirq_exited", "softirq_entered", "softirq_raised"])
                    }],
                }
            }
        }
        Probe::Ipi => {
            const {
                About {
                    gives: "time in cross-CPU calls",
                    takes: "Linux 6.5 or later",
                    counts: &[],
                    feature: feature::FEATURE_IPI.0,
                    hook_sets: &[
                        HookSet {
                            extras: &[Extra { programs: IPI_VECTORS, without: None }],
                            ..HookSet::costly(&["ipi_returned", "ipi_called", "ipi_queued"])
                        },
                        HookSet {
                            lacks: Some("the senders of cross-CPU calls are not known"),
                            ..HookSet::costly(IPI_VECTORS)
                        },
                    ],
                }
            }
        }
        Probe::Counters => {
            const {
                About {
                    gives: "cycles, instructions, IPC and branch misses",
                    takes: "bare metal, or a virtual machine with a PMU",
                    counts: &[],
                    feature: 0,
                    hook_sets: &[HookSet::new(
                        Tier::Tracepoint,
                        Mode::PerfEvent,
                        &[COUNTER_SAMPLER],
                    )],
                }
            }
        }
        Probe::Mitigation => {
            const {
                About {
                    gives: "the settings of threads that have exited",
                    takes: "a kernel with the tracepoints that it needs",
                    counts: &[(
                        While::Attached(&[CPU_SAMPLER]),
                        Exact,
                        &[SECCOMP_CPU_NS, SSBD_CPU_NS, STIBP_CPU_NS],
                    )],
                    feature: 0,
                    hook_sets: &[HookSet::traced(&["mitigation_exit"])],
                }
            }
        }
    }
}

const IPI_VECTORS: &[&str] = &["ipi_many_out", "ipi_single_out", "ipi_many_in", "ipi_single_in"];

/// What brings a missing tracepoint.
pub fn provider_of(tracepoint: &str) -> Option<&'static str> {
    match tracepoint.split('_').next()? {
        "contention" => Some("Linux 5.19 or later"),
        "sock" => Some("Linux 6.3 or later"),
        "csd" => Some("Linux 6.5 or later"),
        _ => None,
    }
}
