//! Names of a workload's counters, tallies and gauges. They are part of the JSON report.

pub const CPU_USER_NS: &str = "cpu_user_ns";
pub const CPU_KERNEL_NS: &str = "cpu_kernel_ns";
/// The part of the kernel time that lies inside timed waits: spinning for a lock, and reclaim.
pub const CPU_IN_WAITS_NS: &str = "cpu_in_waits_ns";

/// The part of the kernel time in which the kernel let no sample be taken.
pub const CPU_UNSAMPLED_NS: &str = "cpu_unsampled_ns";
/// CPU time of kernel threads on its behalf. It is no part of its own, and outside its limit.
pub const CPU_DEFERRED_NS: &str = "cpu_deferred_ns";

/// The part of its CPU time under a real-time policy.
pub const CPU_REAL_TIME_NS: &str = "cpu_real_time_ns";

/// Its memory and its tasks at each reading, added up, and the number of those readings.
pub const MEMORY_SUM_BYTES: &str = "memory_sum_bytes";
pub const MEMORY_READINGS: &str = "memory_readings";
pub const PIDS_SUM: &str = "pids_sum";
pub const PIDS_READINGS: &str = "pids_readings";

/// How often its threads went to sleep, and their CPU time. Both leave out a thread's last second.
pub const BURSTS: &str = "bursts";
pub const BURSTS_NS: &str = "bursts_ns";

pub const FADVISE_CALLS: &str = "fadvise_calls";
pub const FADVISE_BYTES: &str = "fadvise_bytes";
pub const FADVISE_NS: &str = "fadvise_ns";
/// `DONTNEED` calls that covered no whole page beyond the previous call on that file.
pub const FADVISE_REDUNDANT: &str = "fadvise_redundant";
/// `DONTNEED` calls that reached less than 256 KiB beyond the previous call on that file.
pub const FADVISE_SMALL: &str = "fadvise_small";
pub const LRU_DRAINS: &str = "lru_drains";

pub const D_LOOKUPS: &str = "d_lookups";
pub const D_LOOKUP_MISSES: &str = "d_lookup_misses";
pub const D_LOOKUP_NS: &str = "d_lookup_ns";
pub const NEGATIVE_DENTRIES: &str = "negative_dentries";

/// Bytes dirtied on journalled filesystems.
pub const JOURNAL_BYTES: &str = "journal_bytes";

/// Block requests that are the workload's own, whoever sent them, and their size.
pub const DISK_REQUESTS: &str = "disk_requests";
pub const DISK_BYTES: &str = "disk_bytes";
/// What those took beyond their time alone. Requests overlap, so this is no thread's time.
pub const DISK_LATE_NS: &str = "disk_late_ns";
/// Thread time in waits for storage that would be as long on an idle host. It is no loss.
pub const DISK_SERVICE_NS: &str = "disk_service_ns";

/// Time in waits for daemons that would be as long if it were their only client. It is no loss.
pub const DAEMON_SERVICE_NS: &str = "daemon_service_ns";
/// Requests that came on a connection before the one before them had its reply.
pub const OVERLAPPING_REQUESTS: &str = "overlapping_requests";

/// Time that its packets stood in queues where nobody sent much more. It is no loss.
pub const NETWORK_SERVICE_NS: &str = "network_service_ns";

/// Bytes read back into the page cache after they were evicted.
pub const REFAULT_BYTES: &str = "refault_bytes";

pub const BRANCHES: &str = "branches";
pub const BRANCH_MISSES: &str = "branch-misses";
pub const INSTRUCTIONS: &str = "instructions";
pub const CYCLES: &str = "cycles";

/// CPU time of threads with a seccomp filter, with SSBD on, and with STIBP on.
pub const SECCOMP_CPU_NS: &str = "seccomp_cpu_ns";
pub const SSBD_CPU_NS: &str = "ssbd_cpu_ns";
pub const STIBP_CPU_NS: &str = "stibp_cpu_ns";

/// Captured stacks and their frames, and how many were complete and named.
pub const STACKS: &str = "stacks";
pub const STACKS_COMPLETE: &str = "stacks_complete";
pub const FRAMES: &str = "frames";
pub const FRAMES_NAMED: &str = "frames_named";

/// Every report shows these for every workload, as `null` where they were not measured.
pub const ALWAYS_REPORTED: [&str; 13] = [
    FADVISE_CALLS,
    FADVISE_BYTES,
    FADVISE_NS,
    FADVISE_REDUNDANT,
    LRU_DRAINS,
    D_LOOKUPS,
    D_LOOKUP_MISSES,
    D_LOOKUP_NS,
    NEGATIVE_DENTRIES,
    BRANCHES,
    BRANCH_MISSES,
    INSTRUCTIONS,
    CYCLES,
];

pub mod tally {
    /// Calls by advice, such as `dontneed`.
    pub const FADVISE_ADVICE: &str = "fadvise_advice";
    /// Calls by file.
    pub const FADVISE_FILES: &str = "fadvise_files";
    /// Negative dentries by directory.
    pub const DENTRY_DIRECTORIES: &str = "dentry_directories";
    /// Bytes read, written directly or dirtied, by file.
    pub const DISK_FILES: &str = "disk_files";
    /// Bytes and requests by a disk's number and a key of `io.max`, such as `8:0 wbps`.
    pub const DISK_TRAFFIC: &str = "disk_traffic";
    /// `disk_service_ns` by device, in words.
    pub const DISK_SERVICE: &str = "disk_service_ns";
    /// `refault_bytes` by file.
    pub const REFAULT_FILES: &str = "refault_files";
    /// Stacks of waits and of what causes them, by process: its PID, a space and its name.
    pub const PROCESSES: &str = "processes";
    /// The same stacks by `PID`, a tab, and the PID in its container where that differs.
    pub const INNER_PIDS: &str = "inner_pids";
    /// By a process's name, a tab, and `PID name` of its parent.
    pub const PARENTS: &str = "parents";
    /// By a process's name, a tab, and its command line.
    pub const ARGUMENTS: &str = "arguments";
    /// Cgroups made, by process.
    pub const CGROUPS_MADE: &str = "cgroups_made";
    /// Run-queue waits by the upper bound of their length in nanoseconds.
    pub const RUNQUEUE_LATENCY: &str = "runqueue_latency_ns";
    /// Threads seen, by setting: `seccomp-filter`, `seccomp-strict`, `ssbd`, `ssbd-forced`,
    /// `stibp`, `stibp-forced` or `none`.
    pub const MITIGATIONS: &str = "mitigations";
    /// Bytes that it sent through each queue while that had a backlog, and in how much time.
    pub const QUEUED_BYTES: &str = "queued_bytes";
    pub const QUEUED_NS: &str = "queued_ns";
    /// A service's replies, by their time in microseconds.
    pub const RESPONSES: &str = "responses_by_time_us";
    /// Time in stalls, by their length in microseconds.
    pub const STALLS: &str = "stall_ns_by_length_us";
    /// Time that threads with a positive nice level waited for a CPU, by that level.
    pub const NICE_WAITS: &str = "cpu_wait_ns_by_nice";
    /// Where one workload stands for several culprits: what each took, by its name.
    pub const MEMBERS: &str = "members";

    /// These say who was there, and not how much was done. They are not kept by slice.
    pub const DESCRIPTIVE: [&str; 6] =
        [PROCESSES, INNER_PIDS, PARENTS, ARGUMENTS, MITIGATIONS, MEMBERS];
}

pub mod fact {
    /// `v1` where I/O is limited with `blkio.throttle` files, and otherwise `v2`.
    pub const IO_CONTROLLER: &str = "cgroup.io";
    /// Why the kernel's functions have no names. Absent where they do.
    pub const NO_KERNEL_NAMES: &str = "kernel.no_names";
}

pub mod gauge {
    /// The CPU quota that this workload owns, where it held someone.
    pub const CPU_QUOTA_US: &str = "cpu_quota_us";
    pub const CPU_PERIOD_US: &str = "cpu_period_us";
    /// The memory limit that this workload owns, where it forced reclaim or there was a kill.
    pub const MEMORY_LIMIT_BYTES: &str = "memory_limit_bytes";
    /// What it held, where it took memory from others.
    pub const MEMORY_BYTES: &str = "memory_bytes";
    /// Its `memory.min` or `memory.low`, or about what its pod requests, where there was a kill.
    pub const MEMORY_REQUEST_BYTES: &str = "memory_request_bytes";
    /// Removed cgroups that linger beneath it, where they are `MANY_DYING_CGROUPS` or more.
    pub const DYING_CGROUPS: &str = "dying_cgroups";
    pub const MANY_DYING_CGROUPS: u64 = 500;
    /// Reclaimable kernel memory charged to it, read only when the dentry table is bloated.
    pub const KERNEL_CACHE_BYTES: &str = "kernel_cache_bytes";
    /// In an episode's evidence: a service's p99 while it was calm.
    pub const USUAL_P99_NS: &str = "usual_p99_ns";
    /// Its `memory.max`, where it has one.
    pub const MEMORY_MAX_BYTES: &str = "memory_max_bytes";
    /// Its quota and period in microseconds. A quota of 0 is no limit.
    pub const CPU_MAX_US: &str = "cpu_max_us";
    pub const CPU_MAX_PERIOD_US: &str = "cpu_max_period_us";
    /// 1 where its cgroup has `cpu.idle`.
    pub const HAS_CPU_IDLE: &str = "has_cpu_idle";
    /// 1 for the workload that is the agent itself.
    pub const IS_AGENT: &str = "is_agent";
    pub const PIDS_MAX: &str = "pids_max";
    /// Of gauges whose names begin so, the largest wins and not the latest.
    pub const PEAK: &str = "peak_";
    pub const PEAK_MILLICORES: &str = "peak_millicores";
    pub const PEAK_MEMORY_BYTES: &str = "peak_memory_bytes";
    pub const PEAK_PIDS: &str = "peak_pids";
    pub const PEAK_IO_BYTES: &str = "peak_io_bytes_per_second";
    /// The size of the files that it had to read back within one window.
    pub const PEAK_REREAD_BYTES: &str = "peak_reread_bytes";
    /// How many I/O limits it has. Absent without the I/O controller.
    pub const IO_LIMITS: &str = "io_limits";

    /// One of those, such as `io_max 8:0 wbps`.
    pub fn io_max(disk: crate::profile::DeviceNumber, kind: crate::profile::IoLimit) -> String {
        format!("io_max {disk} {}", kind.key())
    }

    /// These three are each its own, or with [`above`] an ancestor's. The weight is 0 under `cpu.idle`.
    pub const CPU_WEIGHT: &str = "cpu_weight";
    pub const CPU_SHARES: &str = "cpu_shares";
    pub const MEMORY_LOW_BYTES: &str = "memory_low_bytes";

    pub fn above(name: &str, levels_up: usize) -> compact_str::CompactString {
        match levels_up {
            0 => name.into(),
            _ => compact_str::format_compact!("{name}_{levels_up}_up"),
        }
    }
}
