//! Every threshold of a verdict. A loss's *level* is how many times over it reaches its threshold,
//! so a level of 1 is a warning if it lasts.

// How bad

/// Time lost over the time that the victim would take alone: its work is 1.25 times slower.
pub const SLOWDOWN: f64 = 0.25;
/// Of the wall clock. Less than this of short waits is what sharing a host means.
pub const LEAST_SHARE: f64 = 0.05;
/// Of the wall clock, for waits with no culprit. They cannot be held against their time alone.
pub const LARGE_SHARE: f64 = 0.15;
/// Of the wall clock, in stalls. From here on a service's p99 is the stall.
pub const STALL_SHARE: f64 = 0.01;
/// Bursts of work a second. With fewer it is an idle daemon's timers, and has no p99 to speak of.
pub const SERVICE_RATE: f64 = 20.0;
/// Of the wall clock. With work for so long it is a job, unless its mean burst is this many seconds
/// at most.
pub const ALWAYS_BUSY: f64 = 0.7;
pub const BRISK_BURST: f64 = 0.0005;
/// Critical is twice as slow, and for this share of the wall clock.
pub const CRITICAL_SLOWDOWN: f64 = 1.0;
pub const CRITICAL_SHARE: f64 = 0.2;
/// The level over a whole range that is worth an info finding.
pub const MENTION: f64 = 0.4;

// When

/// The CUSUM's decision interval, in seconds times the level above 1.
pub const DECISION_INTERVAL: f64 = 1.0;
/// The same for stalls. Three of a scheduler's slices fill a second's allowance, so chance alone
/// moves their level by about 1. At 5, real harm of a few seconds is missed.
pub const STALL_DECISION_INTERVAL: f64 = 3.0;
/// Seconds of trouble before a warning, which takes three slices. Nobody can act on a blip.
pub const PERSISTENCE: f64 = 2.5;
/// A sum that needs no persistence: the victim has stood still for over a second.
pub const STANDSTILL: f64 = 25.0;
/// The most that the sum holds before a warning, and so the longest calm in seconds across which
/// rare trouble adds up.
pub const MEMORY: f64 = 30.0;
/// Seconds of calm that end an episode, unless it has shown longer lulls.
pub const PATIENCE: f64 = 10.0;
/// A recording of fewer seconds has no time to wait for persistence. Trouble in this share of it will do.
pub const SHORT_RECORDING: f64 = 8.0;
pub const MOST_OF_IT: f64 = 0.6;

// Who

/// Of what a victim lost to known culprits or for a CPU, for one to be named alone. It stays named
/// down to half.
pub const CULPRIT_SHARE: f64 = 0.3;
/// The same for the workloads beneath one cgroup together.
pub const FAMILY_SHARE: f64 = 0.6;
/// Of two that hold each other up, one that suffers this many times as much is the only victim.
pub const FIGHT_RATIO: f64 = 2.0;
/// Bytes dirtied a second. Every sync or commit finds a few pages of someone's log.
pub const HEAVY_WRITER: f64 = (1 << 20) as f64;
/// Of a wait for a lock. A holder that could not run for so much of it is a link in a chain.
pub const MEASURED_LINK_SHARE: f64 = 0.2;
/// Where only the holder's own ledger tells, it must lose this much of its time.
pub const INFERRED_LINK_SHARE: f64 = 0.5;

// Conditions, whose ledger lines fall far short of their cost

/// Calls of `posix_fadvise` a second that drop almost nothing, or drains that hold up a target.
pub const FADVISE_STORM: f64 = 100.0;
pub const CRITICAL_FADVISE_STORM: f64 = 10_000.0;
/// Of a victim's running time, in one neighbour's softirqs. The way in and out of each is not timed.
pub const SOFTIRQ_STORM: f64 = 0.1;
/// Of the wall clock. Whoever loses this much to a storm is among its victims.
pub const STORM_VICTIM_SHARE: f64 = 0.004;
/// Refusals of others that make a full table critical.
pub const CRITICAL_REFUSALS: u64 = 100;
/// Of a workload's CPU time, in walks of a tree of dying cgroups. That is part of its running.
pub const WALK_SHARE: f64 = 0.1;
/// In a second: under half of what a spinning disk serves.
pub const FEW_REQUESTS: f64 = 50.0;
pub const FAR_HEAVIER: f64 = 100.0;
