//! From the keys that the programs pack to the events that they stand for.

use std::num::NonZeroU32;

use strum::VariantArray;

use super::skeleton::types::{
    self, activity, drop_cause, flag, kind, meta_layout, party_layout, setting,
};
use crate::profile::{Channel, DeviceNumber, LockKind, Softirq};
use crate::raw::*;

const _: () = assert!(party_layout::HIERARCHY_SHIFT.0 == CgroupId::HIERARCHY_SHIFT);
const _: () = assert!(types::table::TABLE_PTYS.0 == crate::profile::Table::Ptys as u32);
const _: () = assert!(types::sign::SIGN_SKIPPED.0 == Sign::Skipped as u32);
const _: () = assert!(types::passage::PASSAGE_STARVED.0 == Passage::Starved as u32);
const _: () = assert!(types::part::PART_STARVED.0 == Meanwhile::Starved as u32);
const _: () = assert!(types::channel::CHANNEL_FUTEX.0 == Channel::Futex as u32);

const KINDS: u32 = kind::KIND_COUNT.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    victim: u64,
    culprit: u64,
    meta: u64,
}

impl From<types::key> for Key {
    fn from(types::key { victim, culprit, meta }: types::key) -> Self {
        Key { victim, culprit, meta }
    }
}

/// What a key is about. Only events reach attribution.
pub enum Meaning {
    Event(Event),
    /// The stack that a task left the CPU with, or a weight for it.
    Departure {
        id: u64,
        wait: WaitKind,
    },
    Dropped(Dropped),
    Sign(Sign),
    KilledName {
        pid: u32,
        name: String,
    },
    /// A queue's name, or with `is_suffix` the rest of it.
    Label {
        queue: QueueKey,
        text: String,
        is_suffix: bool,
    },
    Hotplug {
        cpu: u32,
    },
    /// One of the cgroup's threads is on an isolated CPU.
    Isolated {
        cpu: u32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dropped {
    Stack,
    CgroupName,
    TaskState,
    LockHistory,
    Exchange,
    Packet,
}

impl Key {
    pub fn cgroup(&self) -> CgroupId {
        party(self.victim).cgroup().unwrap_or(CgroupId::OVERFLOW)
    }

    /// The ledger had no room for all of it, so its culprit is missing, and perhaps the rest.
    pub fn has_overflowed(&self) -> bool {
        self.has(flag::FLAG_OVERFLOW)
    }

    /// The unit of the entry's amount in those of its event.
    pub fn unit(&self) -> u64 {
        let in_pages =
            [kind::KIND_DIRTIED, kind::KIND_ALLOCATED, kind::KIND_CACHED].contains(&self.kind());
        if in_pages { in_bytes(1) } else { 1 }
    }

    /// `None` where too little of the key is left.
    pub fn meaning(&self) -> Option<Meaning> {
        Some(match self.kind() {
            kind::KIND_DEPARTURE => {
                Meaning::Departure { id: self.culprit, wait: wait_kind(self.detail()) }
            }
            kind::KIND_KILLED_NAME => {
                let bytes = [self.victim, self.culprit].map(u64::to_ne_bytes);
                Meaning::KilledName {
                    pid: self.detail(),
                    name: crate::text::from_kernel(bytes.as_flattened()).into(),
                }
            }
            kind::KIND_LABEL if self.has_overflowed() => return None,
            kind::KIND_LABEL => self.label(),
            kind::KIND_SIGN => Meaning::Sign(numbered(self.detail())?),
            kind::KIND_HOTPLUG => Meaning::Hotplug { cpu: self.detail() },
            kind::KIND_ISOLATED => Meaning::Isolated { cpu: self.detail() },
            kind::KIND_DROPPED => Meaning::Dropped(match drop_cause(self.detail()) {
                drop_cause::DROP_STACK => Dropped::Stack,
                drop_cause::DROP_CGROUP_NAME => Dropped::CgroupName,
                drop_cause::DROP_EXCHANGE => Dropped::Exchange,
                drop_cause::DROP_PACKET => Dropped::Packet,
                drop_cause::DROP_LOCK_HISTORY => Dropped::LockHistory,
                _ => Dropped::TaskState,
            }),
            _ => Meaning::Event(self.event()?),
        })
    }

    fn event(&self) -> Option<Event> {
        let (party, detail, is_whole) =
            (party(self.culprit), self.detail(), !self.has_overflowed());
        let still_open = self.has(flag::FLAG_STILL_OPEN);
        Some(match self.kind() {
            kind::KIND_CPU => {
                Event::CpuSample { mode: self.cpu_mode(), settings: settings(detail) }
            }
            kind::KIND_COUNTER => Event::Counter { index: detail },
            kind::KIND_THREAD if is_whole => Event::Thread(settings(detail)),
            kind::KIND_FADVISE => Event::Fadvise {
                advice: numbered(detail).filter(|_| is_whole).unwrap_or(Advice::Other),
                redundant: self.has(flag::FLAG_REDUNDANT),
                small: self.has(flag::FLAG_SMALL),
            },
            kind::KIND_FADVISE_TIME => Event::FadviseTime,
            kind::KIND_LRU_DRAIN => Event::LruDrain,
            kind::KIND_D_LOOKUP => Event::Lookup,
            kind::KIND_D_LOOKUP_TIME => Event::LookupTime { miss: self.has(flag::FLAG_MISS) },
            kind::KIND_NEGATIVE_DENTRY => Event::NegativeDentry,
            kind::KIND_LOCK => Event::Lock(LockWait {
                holder: party,
                lock: lock_type(detail % (1 << meta_layout::LOCK_ID_SHIFT.0)),
                spinlock: NonZeroU32::new(detail >> meta_layout::LOCK_ID_SHIFT.0),
                inferred: self.has(flag::FLAG_INFERRED),
                still_open,
                by_holder: self.has(flag::FLAG_AT_RELEASE),
            }),
            kind::KIND_IN_HAND => Event::SpinlockInHand(NonZeroU32::new(detail)?),
            kind::KIND_HELD_UP => {
                Event::HeldUp { by: party.cgroup()?, in_grace_period: detail != 0 }
            }
            kind::KIND_HOLDER_DELAY => Event::HolderDelay {
                holder: party,
                lock: lock_type(detail),
                throttled: self.has(flag::FLAG_THROTTLED),
            },
            kind::KIND_RUN_QUEUE if self.victim != self.cgroup().0 => {
                Event::WorkerStarved { behind: party }
            }
            kind::KIND_RUN_QUEUE => Event::RunQueue {
                behind: party,
                inferred: self.has(flag::FLAG_INFERRED),
                manner: self.manner(),
            },
            kind::KIND_RAN => Event::Ran,
            kind::KIND_BURSTS => Event::Bursts,
            kind::KIND_LATENCY if is_whole => Event::RunQueueLatency(self.length()),
            kind::KIND_THROTTLE => Event::Throttle { owner: party.cgroup() },
            kind::KIND_QUOTA if is_whole => {
                Event::Quota { quota_us: self.culprit, period_us: detail.into() }
            }
            kind::KIND_BLOCKED => Event::Blocked(Blocked {
                kind: wait_kind(self.class()),
                device: DeviceNumber(detail),
                length: self.length(),
                still_open,
            }),
            kind::KIND_DIRTIED => Event::Dirtied { filesystem: DeviceNumber(detail) },
            kind::KIND_FLUSH => Event::Flush { filesystem: DeviceNumber(detail) },
            kind::KIND_SUBMITTED => Event::Submitted(self.requests()),
            kind::KIND_REQUEST => Event::Completed(self.requests()),
            kind::KIND_QUEUED => Event::Queued(self.requests()),
            kind::KIND_RECLAIM => {
                let scope = match types::reclaim_type(detail) {
                    types::reclaim_type::RECLAIM_DIRECT => ReclaimScope::Host,
                    types::reclaim_type::RECLAIM_COMPACTION => ReclaimScope::Compaction,
                    _ => ReclaimScope::Cgroup { owner: party.cgroup() },
                };
                Event::Reclaim { scope, still_open }
            }
            kind::KIND_MEMORY_LIMIT if is_whole => {
                Event::MemoryLimit { bytes: in_bytes(self.culprit) }
            }
            kind::KIND_MEMORY_HELD if is_whole => {
                Event::MemoryHeld { bytes: in_bytes(self.culprit) }
            }
            kind::KIND_REREAD if is_whole => {
                Event::Reread { file: detail, mebibytes: self.culprit as u32 }
            }
            kind::KIND_CACHED => Event::Cached { refault: self.has(flag::FLAG_MISS) },
            kind::KIND_KILLED => Event::Killed { pid: detail, owner: party.cgroup() },
            kind::KIND_CGROUP_MADE => Event::CgroupMade,
            kind::KIND_ALLOCATED => Event::Allocated,
            kind::KIND_SOFTIRQ => Event::Softirq {
                vector: numbered(detail).unwrap_or(Softirq::Unknown),
                owner: party.cgroup(),
            },
            kind::KIND_IPI => Event::Ipi { sender: party.cgroup() },
            kind::KIND_IPI_SENT => Event::IpiSent,
            kind::KIND_REFUSED if is_whole => {
                Event::Refused { table: numbered(detail)?, scope: self.scope(), counted: false }
            }
            kind::KIND_ACQUIRED if is_whole => {
                Event::Acquired { table: numbered(detail)?, scope: self.scope() }
            }
            kind::KIND_FILE_LOCK => Event::FileLock {
                file: detail,
                holder: party.cgroup(),
                retried: self.has(flag::FLAG_INFERRED),
                standby: self.has(flag::FLAG_STANDBY),
            },
            kind::KIND_FILE_LOCK_ASKED => Event::FileLockAsked { file: detail, still_open },
            kind::KIND_FILE_LOCK_HELD => {
                Event::FileLockHeld { file: detail, at_release: self.has(flag::FLAG_AT_RELEASE) }
            }
            kind::KIND_DAEMON_WAIT => Event::DaemonWait(DaemonWait {
                daemon: detail,
                channel: self.channel()?,
                meanwhile: numbered(self.class())?,
                client: party.cgroup(),
                stall_ns: Some(self.length()).filter(|it| it.0 > 0).map_or(0, Length::middle),
            }),
            kind::KIND_DAEMON_WORK if self.has(flag::FLAG_THROTTLED) => Event::DaemonDelay,
            kind::KIND_DAEMON_WORK if self.has(flag::FLAG_MISS) => Event::EarlierWork,
            kind::KIND_DAEMON_WORK => {
                Event::DaemonWork { key: detail, client: party.cgroup(), channel: self.channel()? }
            }
            kind::KIND_ASKED if self.has(flag::FLAG_AT_RELEASE) => Event::Answered,
            kind::KIND_ASKED => Event::Asked { daemon: party.cgroup() },
            kind::KIND_RESPONSE if is_whole => {
                Event::Response { micros: Some(detail).filter(|_| !self.has(flag::FLAG_MISS)) }
            }
            kind::KIND_QUEUE_WAIT => Event::QueueWait {
                queue: detail,
                passage: numbered(self.class())?,
                behind: party.cgroup(),
                length: self.length(),
            },
            kind::KIND_QUEUE_BYTES => Event::QueueBytes(detail),
            kind::KIND_QUEUE_DROP if is_whole => {
                Event::QueueDrop { queue: detail, table: numbered(self.class())? }
            }
            kind::KIND_PACKET_SENT => Event::PacketSent,
            kind::KIND_RULES_SENT => Event::RulesSent { network: detail },
            kind::KIND_LOADED if is_whole => Event::Loaded { program: NonZeroU32::new(detail) },
            kind::KIND_LOADED
            | kind::KIND_RESPONSE
            | kind::KIND_QUEUE_DROP
            | kind::KIND_THREAD
            | kind::KIND_LATENCY
            | kind::KIND_QUOTA
            | kind::KIND_MEMORY_LIMIT
            | kind::KIND_MEMORY_HELD
            | kind::KIND_REREAD
            | kind::KIND_REFUSED
            | kind::KIND_ACQUIRED => return None,
            // No pattern takes the rest, so that a new kind does not compile until it is decoded.
            kind::KIND_NONE
            | kind::KIND_DEPARTURE
            | kind::KIND_KILLED_NAME
            | kind::KIND_SIGN
            | kind::KIND_LABEL
            | kind::KIND_HOTPLUG
            | kind::KIND_ISOLATED
            | kind::KIND_DROPPED
            | kind(KINDS..) => return None,
        })
    }

    fn label(&self) -> Meaning {
        let bytes: [u8; 16] = bytemuck::cast([self.victim, self.culprit]);
        let (part, name) = (types::label(self.class()), crate::text::from_kernel(&bytes));
        let text = match part {
            types::label::LABEL_DISCIPLINE => format!(" ({name})"),
            types::label::LABEL_CPU => format!("the backlog of CPU {}", self.victim),
            types::label::LABEL_PORT => format!("the socket on UDP port {}", self.victim),
            types::label::LABEL_PEER => std::net::IpAddr::from(bytes).to_canonical().to_string(),
            _ => name.into(),
        };
        Meaning::Label {
            queue: self.detail(),
            text,
            is_suffix: part == types::label::LABEL_DISCIPLINE,
        }
    }

    fn kind(&self) -> kind {
        kind(u32::from(self.meta as u8))
    }

    fn flags(&self) -> u32 {
        self.meta as u32 >> meta_layout::FLAGS_SHIFT.0
    }

    fn has(&self, wanted: flag) -> bool {
        self.flags() & wanted.0 != 0
    }

    fn class(&self) -> u32 {
        (self.flags() % (1 << meta_layout::LENGTH_SHIFT.0)) >> meta_layout::CLASS_SHIFT.0
    }

    fn length(&self) -> Length {
        Length((self.flags() >> meta_layout::LENGTH_SHIFT.0) as u8)
    }

    fn detail(&self) -> u32 {
        (self.meta >> meta_layout::DETAIL_SHIFT.0) as u32
    }

    fn manner(&self) -> Manner {
        let (idle, shift) =
            (self.class() == meta_layout::NICENESS_IDLE.0, meta_layout::BURSTS_SHIFT.0);
        let stall_us = self.detail() % (1 << shift);
        let bursts = if stall_us > 0 { 1 << ((self.detail() >> shift) % 4) } else { 0 };
        Manner { nice: if idle { 0 } else { 2 * self.class() as u8 }, idle, stall_us, bursts }
    }

    fn channel(&self) -> Option<Channel> {
        numbered((self.flags() >> meta_layout::CHANNEL_SHIFT.0) % 8)
    }

    fn scope(&self) -> Scope {
        match types::scope(self.class()) {
            types::scope::SCOPE_CGROUP => Scope::Cgroup(CgroupId(self.culprit)),
            types::scope::SCOPE_USER => user_scope(self.culprit),
            types::scope::SCOPE_NETWORK => Scope::Network(self.culprit as u32),
            types::scope::SCOPE_PEER => {
                Scope::Peer { network: (self.culprit >> 32) as u32, group: self.culprit as u32 }
            }
            types::scope::SCOPE_PORT => Scope::Port(self.culprit as u16),
            types::scope::SCOPE_FILESYSTEM => Scope::Filesystem(DeviceNumber(self.culprit as u32)),
            _ => Scope::Host,
        }
    }

    fn requests(&self) -> Requests {
        let operation = match types::operation(self.class()) {
            types::operation::OPERATION_READ => Operation::Read,
            types::operation::OPERATION_WRITE => Operation::Write,
            types::operation::OPERATION_BUFFERED => Operation::Buffered,
            _ => Operation::Other,
        };
        let disk = DeviceNumber(self.detail());
        Requests { owner: party(self.culprit), disk, operation, size: self.length() }
    }

    fn cpu_mode(&self) -> CpuMode {
        match () {
            _ if self.has(flag::FLAG_INTERRUPT) => CpuMode::Interrupt,
            _ if !self.has(flag::FLAG_KERNEL_MODE) => CpuMode::User,
            _ if self.culprit != 0 => CpuMode::KernelThread(party(self.culprit)),
            _ if self.has(flag::FLAG_ALREADY_BOOKED) => CpuMode::KernelInWait,
            _ if self.class() == types::sampled::SAMPLED_IN_PAUSE.0 => CpuMode::KernelInPause,
            _ => CpuMode::Kernel,
        }
    }
}

pub fn in_bytes(pages: u64) -> u64 {
    pages.saturating_mul(rustix::param::page_size() as u64)
}

/// For an enum whose variants are in the kernel's order.
fn numbered<T: VariantArray + Copy>(number: u32) -> Option<T> {
    T::VARIANTS.get(number as usize).copied()
}

pub fn peer_group(address: std::net::IpAddr) -> u32 {
    let last = match address {
        std::net::IpAddr::V4(it) => it.octets()[3],
        std::net::IpAddr::V6(it) => it.octets()[15],
    };
    u32::from(last) % meta_layout::PEER_GROUPS.0
}

pub fn user_scope(word: u64) -> Scope {
    Scope::User { namespace: (word >> 32) as u32, uid: word as u32 }
}

fn party(word: u64) -> Party {
    let low_bits = word & ((1 << party_layout::ACTIVITY_SHIFT.0) - 1);
    let cgroup = (low_bits != 0).then_some(CgroupId(low_bits));
    match activity((word >> party_layout::ACTIVITY_SHIFT.0) as u32) {
        activity::ACTIVITY_IDLE => Party::Idle,
        activity::ACTIVITY_STEAL => Party::Hypervisor,
        activity::ACTIVITY_KERNEL_THREAD | activity::ACTIVITY_GRACE_PERIOD => {
            Party::KernelThread(cgroup)
        }
        activity::ACTIVITY_SOFTIRQ => Party::Ksoftirqd(cgroup),
        activity::ACTIVITY_LRU_DRAIN => Party::LruDrain(cgroup),
        activity::ACTIVITY_KSWAPD => Party::Kswapd,
        activity::ACTIVITY_JOURNAL => Party::Jbd2(DeviceNumber(word as u32)),
        _ => cgroup.map_or(Party::Unknown, Party::Task),
    }
}

fn settings(bits: u32) -> Settings {
    let has = |bit: setting| bits & bit.0 != 0;
    Settings {
        seccomp_strict: has(setting::SETTING_SECCOMP_STRICT),
        seccomp_filter: has(setting::SETTING_SECCOMP_FILTER),
        real_time: has(setting::SETTING_REAL_TIME),
        ssbd: has(setting::SETTING_SSBD),
        ssbd_forced: has(setting::SETTING_SSBD_FORCED),
        stibp: has(setting::SETTING_STIBP),
        stibp_forced: has(setting::SETTING_STIBP_FORCED),
    }
}

fn lock_type(number: u32) -> LockType {
    use types::lock_type as c;
    LockType::Any(match c(number) {
        c::LOCK_OWN_MMAP => return LockType::OwnMmap,
        c::LOCK_SPINLOCK => LockKind::Spinlock,
        c::LOCK_RWLOCK => LockKind::Rwlock,
        c::LOCK_MUTEX => LockKind::Mutex,
        c::LOCK_RT_MUTEX => LockKind::RtMutex,
        c::LOCK_RWSEM => LockKind::Rwsem,
        c::LOCK_PERCPU_RWSEM => LockKind::PerCpuRwsem,
        _ => LockKind::Semaphore,
    })
}

fn wait_kind(number: u32) -> WaitKind {
    use types::wait_kind as c;
    match c(number) {
        c::WAIT_RUN_QUEUE => WaitKind::RunQueue,
        c::WAIT_THROTTLE => WaitKind::Throttle,
        c::WAIT_LOCK => WaitKind::Lock,
        c::WAIT_FADVISE => WaitKind::Fadvise,
        c::WAIT_JBD2 => WaitKind::Jbd2,
        c::WAIT_IO => WaitKind::Io,
        c::WAIT_DISK => WaitKind::Disk,
        c::WAIT_HELD_BACK => WaitKind::HeldBack,
        c::WAIT_DAEMON => WaitKind::Daemon,
        c::WAIT_BY_DESIGN => WaitKind::ByDesign,
        _ => WaitKind::Other,
    }
}
