//! What the storage rules say of a culprit's I/O, and the limit that would rein it in.

use super::names::{blamed, most_tallied, name, rate};
use super::vital::is_vital;
use crate::profile::counter::{fact, tally};
use crate::profile::{DeviceNumber, IoLimit, Profile, View, WorkloadId};
use crate::text::bytes;

/// Of its rate. A victim then finds the disk busy for about as much of the time.
pub const LEFT_TO_CULPRIT: f64 = 0.125;
/// Smaller requests are limited by their number.
const LARGE_REQUEST_BYTES: u64 = 32 << 10;

/// What a workload moved on one disk, in its busier direction.
pub struct Load {
    disk: DeviceNumber,
    on_writes: bool,
    bytes: u64,
    requests: u64,
}

impl Load {
    /// On this disk, or else on the one that it used most.
    pub fn of(profile: &Profile, id: WorkloadId, disk: Option<DeviceNumber>) -> Option<Load> {
        let traffic = profile.workload(id).tallies.get(tally::DISK_TRAFFIC)?;
        let disks =
            traffic.keys().filter_map(|label| DeviceNumber::parse(label.split(' ').next()?));
        let loads = disks.filter(|&it| disk.is_none_or(|disk| disk == it)).flat_map(|disk| {
            [false, true].map(|on_writes| {
                let [bytes, requests] = [true, false].map(|in_bytes| {
                    let key = IoLimit { on_writes, in_bytes, value: 0 }.key();
                    traffic.get(format!("{disk} {key}").as_str()).copied().unwrap_or(0)
                });
                Load { disk, on_writes, bytes, requests }
            })
        });
        loads.max_by_key(|load| {
            load.bytes.saturating_add(load.requests.saturating_mul(LARGE_REQUEST_BYTES / 2))
        })
    }

    /// Such as `backup wrote 31.0 MiB in 31 requests a second; its chief file is /dump`.
    pub fn in_words(&self, profile: &Profile, id: WorkloadId) -> String {
        format!(
            "{} {} {} in {} requests a second{}",
            name(profile, id),
            if self.on_writes { "wrote" } else { "read" },
            bytes(profile.per_second(self.bytes) as u64),
            rate(profile, self.requests),
            chief_file(profile, id)
        )
    }

    /// Such as `limit backup to an eighth of its rate, with "8:0 wbps=16000000" in its io.max`.
    pub fn limit(&self, profile: &Profile, id: WorkloadId) -> String {
        if is_vital(profile, id) {
            return "find out what has it do so much I/O; a limit on it could stall the node"
                .into();
        }
        let (disk, limit) = self.reduced(profile);
        format!(
            "limit {} to an eighth of its rate, with {}",
            blamed(profile, id, &View::Cause, None),
            setting(profile, disk, limit)
        )
    }

    pub fn reduced(&self, profile: &Profile) -> (DeviceNumber, IoLimit) {
        let in_bytes = self.bytes / self.requests.max(1) >= LARGE_REQUEST_BYTES;
        let rate =
            profile.per_second(if in_bytes { self.bytes } else { self.requests }) * LEFT_TO_CULPRIT;
        // Two digits say enough.
        let step = 10u64.pow((rate as u64).max(10).ilog10() - 1);
        let limit = IoLimit {
            on_writes: self.on_writes,
            in_bytes,
            value: (rate as u64 / step * step).max(2),
        };
        (self.disk, limit)
    }
}

/// Such as `"8:0 wbps=16000000" in its io.max`.
pub fn setting(profile: &Profile, disk: DeviceNumber, limit: IoLimit) -> String {
    match profile.host.facts.get(fact::IO_CONTROLLER).map(String::as_str) {
        Some("v1") => format!(
            "\"{disk} {}\" in its {} (io.max under cgroup v2)",
            limit.value,
            limit.v1_file()
        ),
        _ => format!("\"{disk} {limit}\" in its io.max"),
    }
}

/// The limit for one who dirties pages, which cgroup v1 cannot enforce.
pub fn limit_on_dirtier(profile: &Profile, id: WorkloadId) -> String {
    let is_v1 = profile.host.facts.get(fact::IO_CONTROLLER).is_some_and(|it| it == "v1");
    match Load::of(profile, id, None).filter(|load| load.on_writes && !is_v1) {
        Some(load) => load.limit(profile, id),
        None => {
            "have it write more slowly (io.max limits buffered writes only under cgroup v2)".into()
        }
    }
}

pub fn chief_file(profile: &Profile, id: WorkloadId) -> String {
    most_tallied(profile, id, tally::DISK_FILES)
        .map(|file| format!("; its chief file is {file}"))
        .unwrap_or_default()
}
