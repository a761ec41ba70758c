//! Whether each workload's limits are right, by what it lost to them and not by its use alone.

use serde::{Deserialize, Serialize};

use super::sizing::{self, Loss, round_up};
use super::toll::Standing;
use crate::profile::counter::{self, gauge};
use crate::profile::*;
use crate::text::{self, duration, percent};

const SECOND: u64 = 1_000_000_000;
const LEAST_HISTORY_NS: u64 = 3 * SECOND;
/// To lower a limit takes more, since a peak may be rare.
const HISTORY_TO_LOWER_NS: u64 = 3600 * SECOND;
/// Of the time, or so long in all: a loss that is more than a start-up's.
const LEAST_LOSS: (f64, u64) = (0.01, 10 * SECOND);
const TOO_HIGH: u64 = 4;
const HEADROOM: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Allowance {
    Cpu,
    Memory,
    Pids,
    Io,
}

/// The most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    TooLow,
    TooHigh,
    Ok,
    Unknown,
}

/// CPU is in millicores, memory in bytes, and I/O in bytes or requests a second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub cgroup: String,
    pub name: String,
    pub resource: Allowance,
    /// Which of a disk's limits it is, such as `8:0 riops`.
    pub setting: Option<String>,
    pub request: Option<u64>,
    pub limit: Option<u64>,
    pub mean: Option<u64>,
    pub peak: Option<u64>,
    /// To its own limit, as are `denied`.
    pub lost_ns: Option<u64>,
    pub denied: u64,
    /// What others lost to it on this resource.
    pub caused_ns: u64,
    pub suggested: Option<u64>,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Serialize, Deserialize)]
pub struct Limits {
    pub recorded_ns: u64,
    pub limits: Vec<Row>,
}

impl Allowance {
    fn of(resource: Resource) -> Option<Allowance> {
        use Resource::*;
        match resource {
            Cpu | Throttle => Some(Allowance::Cpu),
            Reclaim | Eviction => Some(Allowance::Memory),
            Disk | Writeback | Journal => Some(Allowance::Io),
            _ => None,
        }
    }

    /// Whether this line is a loss at a limit on it.
    fn is_met_in(self, detail: &Detail) -> bool {
        match detail {
            Detail::CpuQuota => self == Allowance::Cpu,
            Detail::Reclaim(Reclaim::OwnLimit | Reclaim::OwnHigh)
            | Detail::Eviction { at: Shortage::Own, .. } => self == Allowance::Memory,
            Detail::Disk { late: Late::AtLimit(_), .. } => self == Allowance::Io,
            _ => false,
        }
    }
}

impl Row {
    pub fn amount(&self, value: u64) -> String {
        let is_in_requests = self.setting.as_ref().is_some_and(|it| it.ends_with("iops"));
        match self.resource {
            Allowance::Cpu => format!("{value}m"),
            Allowance::Memory => text::bytes(value),
            Allowance::Pids => text::count(value),
            Allowance::Io if is_in_requests => format!("{}/s", text::count(value)),
            Allowance::Io => format!("{}/s", text::bytes(value)),
        }
    }
}

/// What concerns one workload.
#[derive(Clone, Default)]
struct Books<'a> {
    lines: Vec<&'a Blame>,
    caused: [u64; 4],
    denied: [u64; 4],
}

pub fn of(profile: &Profile, is_wanted: impl Fn(WorkloadId) -> bool) -> Limits {
    let mut books = vec![Books::default(); profile.workloads.len()];
    for line @ Blame { cause, lost_ns, .. } in &profile.blame {
        books[cause.victim as usize].lines.push(line);
        let culprit = cause
            .culprit
            .filter(|&it| it != cause.victim && Standing::of(cause) == Standing::Wrong);
        if let Some((culprit, allowance)) = culprit.zip(Allowance::of(cause.resource)) {
            let sum = &mut books[culprit as usize].caused[allowance as usize];
            *sum = sum.saturating_add(*lost_ns);
        }
    }
    for Denial { refusal, events, .. } in &profile.denials {
        let (Some(victim), Sharers::Cgroup(owner)) = (refusal.victim, &refusal.sharers) else {
            continue;
        };
        let allowance =
            if refusal.limit == Limit::Memory { Allowance::Memory } else { Allowance::Pids };
        if profile.workload(victim).identity.cgroup == **owner {
            let sum = &mut books[victim as usize].denied[allowance as usize];
            *sum = sum.saturating_add(*events);
        }
    }
    let is_someone = |&id: &WorkloadId| {
        let Workload { identity, selected, .. } = profile.workload(id);
        *selected && identity.cgroup != "/" && !reduce::is_group(&identity.cgroup) && is_wanted(id)
    };
    let rows_of = |id: WorkloadId| {
        let books = &books[id as usize];
        let all = [Allowance::Cpu, Allowance::Memory, Allowance::Pids, Allowance::Io];
        // A pod's sandbox has no name, and no limit that anyone sets.
        let Identity { pod, container, .. } = &*profile.workload(id).identity;
        let is_nameless = pod.is_some() && container.is_none();
        all.into_iter()
            .filter_map(move |it| {
                Some(judged(profile, id, books, measured(profile, id, books, it)?))
            })
            .filter(move |it| !is_nameless || it.verdict == Verdict::TooLow)
    };
    let mut limits = Vec::from_iter(profile.workload_ids().filter(is_someone).flat_map(rows_of));
    limits.sort_by_cached_key(|it| {
        (
            it.verdict,
            std::cmp::Reverse((it.lost_ns, it.limit.is_some())),
            it.name.clone(),
            it.resource,
        )
    });
    Limits { recorded_ns: profile.duration_ns(), limits }
}

/// `None` where it has no limit and no known use.
fn measured(profile: &Profile, id: WorkloadId, books: &Books, resource: Allowance) -> Option<Row> {
    let workload = profile.workload(id);
    let mean_of = |sum, readings| {
        workload
            .counters
            .get(sum)
            .copied()
            .unwrap_or(0)
            .checked_div(*workload.counters.get(readings)?)
    };
    let rate = |amount: u64| profile.per_second(amount) as u64;
    let at_limit = books
        .lines
        .iter()
        .filter(|it| it.cause.culprit == Some(id) && resource.is_met_in(&it.cause.detail));
    let mut setting = None;
    let (request, limit, mean, peak, probe) = match resource {
        Allowance::Cpu => {
            let mean = profile.cpu_ns(id).map(|ns| rate(ns) / 1_000_000);
            let peak = workload.gauge(gauge::PEAK_MILLICORES);
            (
                workload.cpu_request_millicores(),
                workload.cpu_limit_millicores(),
                mean,
                peak,
                Some(Resource::Throttle),
            )
        }
        Allowance::Memory => {
            let limit = workload.gauge(gauge::MEMORY_MAX_BYTES);
            let low = workload.gauge(gauge::MEMORY_LOW_BYTES).filter(|&it| it > 0);
            let request = limit
                .filter(|_| workload.has_qos("guaranteed"))
                .or(workload.gauge(gauge::MEMORY_REQUEST_BYTES))
                .or(low);
            let mean = mean_of(counter::MEMORY_SUM_BYTES, counter::MEMORY_READINGS);
            (
                request,
                limit,
                mean,
                workload.gauge(gauge::PEAK_MEMORY_BYTES),
                Some(Resource::Reclaim),
            )
        }
        Allowance::Pids => {
            let mean = mean_of(counter::PIDS_SUM, counter::PIDS_READINGS);
            (None, workload.gauge(gauge::PIDS_MAX), mean, workload.gauge(gauge::PEAK_PIDS), None)
        }
        Allowance::Io => {
            let met = at_limit.clone().max_by_key(|it| it.lost_ns).and_then(|it| {
                match &it.cause.detail {
                    Detail::Disk { disk, late: Late::AtLimit(limit) } => {
                        Some((gauge::io_max(disk.number, *limit), limit.value))
                    }
                    _ => None,
                }
            });
            let any = || {
                workload
                    .gauges
                    .iter()
                    .find(|it| it.0.starts_with("io_max "))
                    .map(|it| (it.0.to_string(), *it.1))
            };
            let (name, limit) = met.or_else(any).unzip();
            setting = name.and_then(|it| Some(it.split_once(' ')?.1.to_owned()));
            // Its requests are counted only while the hooks are attached.
            let is_counted =
                !profile.rests.iter().any(|it| it.probe.as_deref() == Some(Probe::Disk.name()));
            let traffic = |label: &String| {
                workload.tallies.get(counter::tally::DISK_TRAFFIC)?.get(label.as_str()).copied()
            };
            let moved = setting
                .as_ref()
                .map_or(workload.counters.get(counter::DISK_BYTES).copied(), traffic);
            let peak = workload
                .gauge(gauge::PEAK_IO_BYTES)
                .filter(|_| !setting.as_ref().is_some_and(|it| it.ends_with("iops")));
            (None, limit, moved.filter(|_| is_counted).map(rate), peak, Some(Resource::Disk))
        }
    };
    limit.or(mean).or(peak)?;
    Some(Row {
        cgroup: workload.identity.cgroup.clone(),
        name: workload.identity.name.clone(),
        resource,
        setting,
        request,
        limit,
        mean,
        peak: peak.map(|it| it.max(mean.unwrap_or(0))),
        lost_ns: probe
            .filter(|&it| profile.measures(it))
            .map(|_| total(at_limit.map(|it| it.lost_ns))),
        denied: books.denied[resource as usize],
        caused_ns: books.caused[resource as usize],
        suggested: None,
        verdict: Verdict::Unknown,
        reason: String::new(),
    })
}

fn judged(profile: &Profile, id: WorkloadId, books: &Books, row: Row) -> Row {
    let (recorded_ns, lost_ns) = (profile.duration_ns(), row.lost_ns.unwrap_or(0));
    let say =
        |verdict, suggested, reason: String| Row { verdict, suggested, reason, ..row.clone() };
    if recorded_ns < LEAST_HISTORY_NS {
        return say(
            Verdict::Unknown,
            None,
            format!("{} is too little to judge by", duration(recorded_ns)),
        );
    }
    let Some(limit) = row.limit else { return say(Verdict::Ok, None, "it has no limit".into()) };
    if row.denied > 0 {
        let fate = if row.resource == Allowance::Memory { "killed" } else { "refused" };
        let reason = format!(
            "it was {fate} at this limit ({}), and never showed how much it wants",
            text::counted(row.denied as usize, "time")
        );
        return say(Verdict::TooLow, Some(limit.saturating_mul(2)), reason);
    }
    // A cache fills any limit, and reclaims there. Only what it reads back shows that it needs more.
    let is_stream = row.resource == Allowance::Memory
        && sizing::reread_bytes(profile, id).is_none_or(|it| it < limit / 10)
        && !books.lines.iter().any(|it| {
            matches!(
                it.cause.detail,
                Detail::Eviction { from_swap: true, .. } | Detail::Reclaim(Reclaim::OwnHigh)
            )
        });
    if lost_ns >= ((LEAST_LOSS.0 * recorded_ns as f64) as u64).min(LEAST_LOSS.1) && !is_stream {
        let loss = Loss::among(profile, id, &books.lines, |it| {
            it.culprit == Some(id) && row.resource.is_met_in(&it.detail)
        });
        let period_us = profile.workload(id).gauge(gauge::CPU_MAX_PERIOD_US).unwrap_or(1).max(1);
        let (suggested, more) = match row.resource {
            Allowance::Cpu => {
                let quota = loss.raised_quota(
                    limit.saturating_mul(period_us) / 1000,
                    period_us,
                    profile.host.cpus,
                );
                let used = row.mean.unwrap_or(0) as f64 / limit.max(1) as f64;
                let bursts = if used < 0.8 {
                    format!(" in bursts, at {} mean use", percent(used))
                } else {
                    String::new()
                };
                (quota.to.saturating_mul(1000) / period_us, bursts)
            }
            Allowance::Memory => (
                sizing::raised_memory(profile, id, limit).to,
                ", reading its own pages back".into(),
            ),
            Allowance::Pids | Allowance::Io => (loss.raised_rate(limit).to, String::new()),
        };
        return say(
            Verdict::TooLow,
            Some(suggested),
            format!("it lost {} to this limit{more}", duration(lost_ns)),
        );
    }
    if row.lost_ns.is_none() && row.resource != Allowance::Pids {
        return say(Verdict::Unknown, None, "what it loses to this limit was not measured".into());
    }
    // Tasks and I/O that are not used cost nobody anything.
    let is_reserved = matches!(row.resource, Allowance::Cpu | Allowance::Memory);
    let spare = row
        .peak
        .filter(|&peak| is_reserved && lost_ns == 0 && peak.saturating_mul(TOO_HIGH) < limit);
    let least = if row.resource == Allowance::Cpu { 1000 } else { 64 << 20 };
    let lower =
        spare.map(|peak| round_up(HEADROOM * peak as f64).max(least).max(row.request.unwrap_or(0)));
    match lower.filter(|&it| it <= limit / 2 && recorded_ns >= HISTORY_TO_LOWER_NS) {
        Some(lower) => say(
            Verdict::TooHigh,
            Some(lower),
            format!("it stayed under a quarter of this for {}", text::rough_duration(recorded_ns)),
        ),
        None if is_stream && lost_ns > 0 => say(
            Verdict::Ok,
            Some(limit),
            "its cache fills the limit, but it reads nothing back".into(),
        ),
        None => say(Verdict::Ok, Some(limit), "it lost next to nothing to this limit".into()),
    }
}
