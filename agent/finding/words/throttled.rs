//! `throttled`: a CPU quota holds a workload back, whoever else runs meanwhile.

use super::case::Case;
use crate::profile::Finding;
use crate::profile::counter::gauge;
use crate::text::duration;

pub fn describe(case: &Case) -> Finding {
    let (victims, owner) = (case.victim_names(), case.culprit_name());
    let whose = match case.culprit {
        None => "a CPU quota".into(),
        Some(_) if case.is_own_doing() => "its own CPU quota".into(),
        Some(_) => format!("the CPU quota of {owner}"),
    };
    let size = quota(case).map(|quota| format!(" of {quota}")).unwrap_or_default();
    let summary = format!("{victims} was held for {} by {whose}{size}", case.time_lost());
    let fix = "Raise or remove that CPU limit, or run fewer threads so that the quota lasts the period. No neighbour is at fault.";
    case.finding("throttled", ("is held in", ""), summary, fix.into())
}

fn quota(case: &Case) -> Option<String> {
    let gauges = &case.profile.workload(case.culprit?).gauges;
    let (quota, period) = (*gauges.get(gauge::CPU_QUOTA_US)?, *gauges.get(gauge::CPU_PERIOD_US)?);
    let time = |microseconds: u64| duration(microseconds.saturating_mul(1000));
    Some(format!(
        "{} per {} ({:.2} CPUs)",
        time(quota),
        time(period),
        quota as f64 / period.max(1) as f64
    ))
}
