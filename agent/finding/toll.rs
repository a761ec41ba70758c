//! How badly each victim of a stretch was wronged, and by whom. The ledger says who waited behind
//! whom. This leaves out what a workload would wait alone, asked for, or owes by its weight.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::fair_share::{self, Rival};
use super::stretch::{Activity, Stretch};
use super::thresholds::*;
use crate::profile::*;

/// A commit or a sync follows the writes that burden it by some seconds.
const WRITES_FADE_EACH_SECOND: f64 = 0.85;
/// Of the wall clock. Samples are too few to tell a shorter CPU time.
const SURE_SHARE: f64 = 0.2;

/// What a line of the ledger is, whatever its size.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// Part of what the work takes on any host.
    Own,
    /// The same, but a reader who asks why it is slow should be told.
    Remark,
    Wrong,
}

impl Standing {
    pub fn of(Cause { victim, culprit, resource, detail, .. }: &Cause) -> Standing {
        use Resource::*;
        let is_own = *culprit == Some(*victim);
        match (resource, detail) {
            (_, Detail::FileLock { standby: true, .. })
            | (_, Detail::Disk { late: Late::SlowDevice, .. }) => Standing::Remark,
            _ if detail.is_expected() => Standing::Own,
            (Mitigation, _) => Standing::Own,
            // At a limit of its own.
            (Throttle | Reclaim | Eviction | Disk | Network, _) => Standing::Wrong,
            (Lock | FileLock, _) | (_, Detail::Hook(Hook::Seccomp)) if is_own => Standing::Remark,
            _ if is_own => Standing::Own,
            // It may well be the victim's own threads.
            (Ipi, _) if culprit.is_none() => Standing::Remark,
            _ => Standing::Wrong,
        }
    }
}

/// One victim's time, in nanoseconds of its threads.
pub struct Time {
    /// What its work takes alone.
    pub alone: f64,
    /// The part of that on a CPU, or queued behind its own threads.
    on_cpu: f64,
    /// How many of its threads queue for each CPU. They all wait behind the same neighbour.
    pub depth: f64,
}

impl Time {
    pub fn of<'a>(activity: &Activity, lines: impl Iterator<Item = &'a Blame>) -> Time {
        let (mut running, mut queued, mut waited) = (activity.running(), 0.0, activity.own_io);
        let mut asking = 0.0;
        for Blame { cause, lost_ns, .. } in lines {
            let lost = *lost_ns as f64;
            // To one that loses nothing there, a long poll is no work.
            let is_for_reply = matches!(
                cause.detail,
                Detail::Daemon(_) | Detail::Packets { .. } | Detail::Rules { in_replies: true, .. }
            );
            asking = if is_for_reply { activity.asking } else { asking };
            match Standing::of(cause) {
                Standing::Wrong if cause.overlaps_running() => running -= lost,
                Standing::Wrong => {}
                _ if cause.overlaps_running() || cause.detail.is_expected() => {}
                _ if cause.resource == Resource::Cpu => queued += lost,
                _ => waited += lost,
            }
        }
        let running = running.max(0.0);
        let depth = if running > 0.0 { 1.0 + queued / running } else { 1.0 };
        Time { alone: running + queued + waited + asking, on_cpu: running + queued, depth }
    }
}

/// What one victim lost to one culprit on one resource, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Part {
    pub culprit: Option<WorkloadId>,
    pub resource: Resource,
    lost: f64,
    /// The part of that which nothing excuses, and the part of it in stalls.
    wrong: f64,
    stalls: f64,
    /// The part behind other threads of the fair scheduler, which weights may explain.
    contested: f64,
    /// Of a wait for a file's lock that has not ended. Until it does, nothing tells it from a standby's.
    open: f64,
}

pub struct Toll {
    pub victim: WorkloadId,
    pub parts: Vec<Part>,
    time: Time,
    wall_clock: f64,
    /// The time in stalls at which it is harmed. `None` for one that is no service.
    stall_threshold: Option<f64>,
}

/// How many times over a loss reaches each threshold.
#[derive(Clone, Copy, Default)]
pub struct Levels {
    pub throughput: f64,
    pub tail: f64,
    pub critical: f64,
}

impl Levels {
    pub fn highest(self) -> f64 {
        self.throughput.max(self.tail)
    }
}

impl Part {
    pub fn is_open(&self) -> bool {
        self.open > 0.0
    }
}

impl Toll {
    pub fn levels(&self, counts: impl Fn(&Part) -> bool) -> Levels {
        let parts = self.parts.iter().filter(|it| counts(it));
        let sum = |figure: fn(&Part) -> f64| parts.clone().map(figure).sum::<f64>();
        let level = |figure: fn(&Part) -> f64, slowdown: f64, share: f64| {
            let once =
                |it: &Part| figure(it) / if it.contested > 0.0 { self.time.depth } else { 1.0 };
            let of_wall_clock = (parts.clone().map(once).sum::<f64>() / self.wall_clock).min(1.0);
            (sum(figure) / (slowdown * self.time.alone).max(1.0)).min(of_wall_clock / share)
        };
        let throughput = level(|it| it.wrong, SLOWDOWN, LEAST_SHARE);
        let tail = self.stall_threshold.map_or(0.0, |least| sum(|it| it.stalls) / least);
        let is_wronged = throughput.max(tail) >= 1.0;
        let critical =
            if is_wronged { level(|it| it.lost, CRITICAL_SLOWDOWN, CRITICAL_SHARE) } else { 0.0 };
        Levels { throughput, tail, critical }
    }

    /// A part's weight among the others, in levels.
    pub fn weight(&self, part: &Part) -> f64 {
        let least = (SLOWDOWN * self.time.alone).max(LEAST_SHARE * self.wall_clock);
        (part.wrong / least).max(self.stall_threshold.map_or(0.0, |least| part.stalls / least))
    }

    fn suffering(&self, culprit: WorkloadId, resource: Resource) -> f64 {
        let part =
            self.parts.iter().find(|it| (it.culprit, it.resource) == (Some(culprit), resource));
        part.map_or(0.0, |it| it.wrong.max(it.stalls) / self.time.alone.max(1.0))
    }

    fn excuse_fair_share(&mut self, profile: &Profile, activity: &Activity, lines: &[&Blame]) {
        let on_cpu = lines.iter().filter(|it| it.cause.resource == Resource::Cpu);
        let niceness =
            1.0 - activity.given_way / on_cpu.map(|it| it.lost_ns as f64).sum::<f64>().max(1.0);
        let rival = |part: &Part| {
            Rival::of(
                profile.workload(self.victim),
                part.culprit.map(|it| profile.workload(it)),
                niceness,
                activity.on_cpu() / self.wall_clock,
            )
        };
        let rivals =
            Vec::from_iter(self.parts.iter().map(|it| (it.contested > 0.0).then(|| rival(it))));
        let mut rivals = Vec::from_iter(
            rivals.into_iter().zip(&mut self.parts).filter_map(|(it, part)| Some((it?, part))),
        );
        rivals.sort_by_key(|(rival, _)| Reverse(rival.level));
        // Further up, it competes as one with the siblings that it has waited behind.
        let mut ran = self.time.on_cpu;
        for level in rivals.chunk_by_mut(|a, b| a.0.level == b.0.level) {
            let mut branches = FxHashMap::<&str, (f64, f64)>::default();
            for (rival, part) in &*level {
                branches.entry(rival.branch).or_insert((rival.advantage, 0.0)).1 += part.contested;
            }
            let due = fair_share::due(ran, branches.values().copied());
            let own = if ran > 0.0 { self.time.on_cpu / ran } else { 1.0 };
            for (rival, part) in level {
                let (advantage, took) = branches[rival.branch];
                part.wrong -=
                    part.contested * (1.0 - own * (1.0 - due * advantage / took).max(0.0));
                part.stalls *= 1.0 - (due * (rival.conceded - 1.0) / took).min(1.0);
            }
            ran += branches.values().map(|it| it.1).sum::<f64>();
        }
    }
}

/// Takes stretches in order, since who writes heavily is known only over several.
#[derive(Clone, Default)]
pub struct Assessor {
    /// By workload: the most bytes a second that it has lately written.
    writers: FxHashMap<Arc<str>, f64>,
    /// By a hash of victim, culprit and resource: for how many more seconds that stands.
    wronged: FxHashMap<u64, f64>,
    /// Remarks count as wrongs, which is for info findings.
    pub with_remarks: bool,
}

impl Assessor {
    /// Leaves out those who lost too little for even a mention.
    pub fn tolls(&mut self, stretch: &Stretch) -> Vec<Toll> {
        self.note_writers(stretch);
        let least_ns = MENTION * STALL_SHARE * stretch.wall_clock();
        let victims = stretch
            .lines
            .iter()
            .filter(|(_, lines)| lines.iter().map(|it| it.lost_ns as f64).sum::<f64>() >= least_ns);
        let mut tolls: FxHashMap<WorkloadId, Toll> =
            victims.map(|(&victim, lines)| (victim, self.toll(stretch, victim, lines))).collect();
        self.settle_fights(stretch, &mut tolls);
        let mut tolls = Vec::from_iter(tolls.into_values());
        tolls.sort_by_key(|it| it.victim);
        tolls
    }

    /// A victim stands in its culprit's way too. Once one side is clearly the victim, it stays so
    /// until the other clearly is.
    fn settle_fights(&mut self, stretch: &Stretch, tolls: &mut FxHashMap<WorkloadId, Toll>) {
        self.wronged.retain(|_, seconds| {
            *seconds -= stretch.seconds;
            *seconds > 0.0
        });
        let path = |id| &stretch.profile.workload(id).identity.cgroup;
        let key = |victim, culprit, on| FxBuildHasher.hash_one((path(victim), path(culprit), on));
        let mut lesser_sides = Vec::new();
        for toll in tolls.values() {
            for (position, part @ &Part { resource, .. }) in toll.parts.iter().enumerate() {
                let suffering = part.wrong.max(part.stalls) / toll.time.alone.max(1.0);
                let other = part.culprit.filter(|&it| it != toll.victim && suffering > 0.0);
                let Some(other) = other else { continue };
                let reverse =
                    tolls.get(&other).map_or(0.0, |it| it.suffering(toll.victim, resource));
                let was_culprit = || self.wronged.contains_key(&key(other, toll.victim, resource));
                if suffering >= FIGHT_RATIO * reverse {
                    if toll.weight(part) >= 1.0 {
                        self.wronged.insert(key(toll.victim, other, resource), MEMORY);
                    }
                } else if reverse >= FIGHT_RATIO * suffering
                    || was_culprit()
                        && !self.wronged.contains_key(&key(toll.victim, other, resource))
                {
                    lesser_sides.push((toll.victim, position));
                }
            }
        }
        for (victim, position) in lesser_sides {
            if let Some(part) = tolls.get_mut(&victim).map(|it| &mut it.parts[position]) {
                (part.wrong, part.stalls) = (0.0, 0.0);
            }
        }
    }

    fn note_writers(&mut self, stretch: &Stretch) {
        let fading = WRITES_FADE_EACH_SECOND.powf(stretch.seconds);
        self.writers.retain(|_, rate| {
            *rate *= fading;
            *rate >= HEAVY_WRITER / 4.0
        });
        for (&id, activity) in &stretch.activities {
            let rate = activity.dirtied.max(activity.written) * 1e9 / stretch.wall_clock();
            if rate >= HEAVY_WRITER / 4.0 {
                let path = stretch.profile.workload(id).identity.cgroup.as_str();
                let peak = self.writers.entry(path.into()).or_default();
                *peak = peak.max(rate);
            }
        }
    }

    fn toll(&self, stretch: &Stretch, victim: WorkloadId, lines: &[&Blame]) -> Toll {
        let (activity, wall_clock) = (stretch.activity(victim), stretch.wall_clock());
        let counts = |it: &&&Blame| match Standing::of(&it.cause) {
            Standing::Wrong => true,
            standing => standing == Standing::Remark && self.with_remarks,
        };
        let mut parts = FxHashMap::<_, Part>::default();
        for &line @ &Blame { ref cause, lost_ns, stall_ns, events, .. } in
            lines.iter().filter(counts)
        {
            let (&Cause { culprit, resource, .. }, lost) = (cause, lost_ns as f64);
            let (wrong, stalls, contested, open) = Default::default();
            let blank = Part { culprit, resource, lost: 0.0, wrong, stalls, contested, open };
            let part = parts.entry((culprit, resource)).or_insert(blank);
            part.lost += lost;
            if !self.with_remarks && self.would_wait_alone(stretch, line) {
                continue;
            }
            part.wrong += lost;
            part.stalls +=
                if culprit.is_some() || cause.is_behind_many() { stall_ns as f64 } else { 0.0 };
            let is_fair_game = culprit.is_some()
                && matches!(
                    cause.detail,
                    Detail::RunQueue(Behind::Workload | Behind::ManyWorkloads)
                );
            part.contested += if is_fair_game || cause.is_behind_many() { lost } else { 0.0 };
            part.open += if resource == Resource::FileLock && events == 0 { lost } else { 0.0 };
        }
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|it| (it.culprit, it.resource));

        let time = Time::of(&activity, lines.iter().copied());
        // Threads that wait side by side lose no more than the neighbour ran.
        for part in &mut parts {
            let ran = part.culprit.map(|it| stretch.activity(it).on_cpu()).filter(|&it| it > 0.0);
            let most = ran.map_or(f64::MAX, |it| it.max(SURE_SHARE * wall_clock) * time.depth);
            let surplus = (part.contested - most).max(0.0);
            (part.contested, part.wrong) = (part.contested - surplus, part.wrong - surplus);
        }
        // Blocked by its own choice, as for a child or a grace period, it is not at leisure either.
        let is_chosen =
            |it: &&&Blame| matches!(it.cause.detail, Detail::Wait { on: Awaited::ByDesign, .. });
        let chosen: f64 = lines.iter().filter(is_chosen).map(|it| it.lost_ns as f64).sum();
        let waited = chosen + parts.iter().map(|it| it.wrong).sum::<f64>() / time.depth;
        // With threads at work on several CPUs, a request meets the stalls of one.
        let stall_threshold = activity
            .is_service(waited, wall_clock)
            .then(|| STALL_SHARE * wall_clock.max(activity.on_cpu()));
        let mut toll = Toll { victim, parts, time, wall_clock, stall_threshold };
        toll.excuse_fair_share(stretch.profile, &activity, lines);
        let is_unexplained = |it: &Part| it.culprit.is_none() && it.contested == 0.0;
        let unexplained: f64 =
            toll.parts.iter().filter(|it| is_unexplained(it)).map(|it| it.wrong).sum();
        if unexplained < LARGE_SHARE * wall_clock {
            toll.parts.iter_mut().filter(|it| is_unexplained(it)).for_each(|it| it.wrong = 0.0);
        }
        toll
    }

    /// Every fsync waits for a commit, and every sync for some pages.
    fn would_wait_alone(&self, stretch: &Stretch, Blame { cause, .. }: &Blame) -> bool {
        let rate = |id: WorkloadId| {
            self.writers
                .get(stretch.profile.workload(id).identity.cgroup.as_str())
                .copied()
                .unwrap_or(0.0)
        };
        let Some((theirs, own)) = cause.culprit.map(|it| (rate(it), rate(cause.victim))) else {
            return false;
        };
        match cause.detail {
            Detail::Disk { late: Late::BehindOthers, .. } => {
                cause.culprit.is_some_and(|it| stretch.is_light_on_disks(it))
            }
            Detail::Commit { slow, .. } => !slow || theirs < HEAVY_WRITER.max(FIGHT_RATIO * own),
            // Of two that are throttled, the heavier writer often loses more, as it has more threads.
            Detail::Writeback { wait: Writeback::Throttling, .. } => theirs < HEAVY_WRITER.max(own),
            Detail::Writeback { wait: Writeback::OwnFlush, .. } => theirs < HEAVY_WRITER,
            _ => false,
        }
    }
}

/// Whether a loss matters whatever it is, and whoever is at fault.
pub fn is_large_loss(profile: &Profile, victim: WorkloadId, lost_ns: u64) -> bool {
    let own = [profile.cpu_ns(victim), profile.counter(victim, counter::DISK_SERVICE_NS)];
    let wall_clock = (profile.duration_ns() as f64).max(1e9);
    lost_ns as f64
        >= (SLOWDOWN * total(own.into_iter().flatten()) as f64).max(LARGE_SHARE * wall_clock)
}
