//! Attribution with no kernel: on made-up windows, and on ones that real kernels gave.

mod memory;
mod properties;
mod replay;
mod storage;
mod waits;

use std::sync::Arc;

use super::Attribution;
use crate::profile::{
    self, Coverage, Frame, FrameKind, Identity, Mode, ProbeState, Profile, Slice,
};
use crate::raw::*;

const SECOND: u64 = 1_000_000_000;
const CGROUPS: [CgroupId; 4] = [CgroupId(1), CgroupId(2), CgroupId(3), CgroupId(4)];

pub fn kernel_stack(root_first: &[&str]) -> Stack {
    let frames = root_first.iter().map(|name| Frame::new(name, FrameKind::Kernel)).collect();
    Stack { process: "p".into(), frames, complete: true, ..Stack::default() }
}

fn sample(cgroup: CgroupId, of: Sampled, root_first: &[&str]) -> Sample {
    Sample { cgroup, of, weight: 1000, stack: Arc::new(kernel_stack(root_first)) }
}

/// One second, with every probe on.
fn slice(entries: Vec<Entry>, samples: Vec<Sample>) -> RawSlice {
    let on = |name: &str| ProbeState { name: name.into(), mode: Mode::Tracepoint, reason: None };
    let probes = profile::Probe::all().map(|probe| on(probe.name())).collect();
    RawSlice {
        coverage: Coverage { probes, ..Coverage::default() },
        entries,
        samples,
        ..RawSlice::default()
    }
}

/// Attributes windows of these slices, in which `CGROUPS` are `/1` to `/4`, and adds them up.
fn attribute(windows: &[&[RawSlice]]) -> Profile {
    attribute_on(&Window::default(), windows)
}

/// The same, with what `host` says beside the slices.
fn attribute_on(host: &Window, windows: &[&[RawSlice]]) -> Profile {
    let mut start_unix_ns = 0;
    let windows = windows.iter().map(|slices| {
        let mut slices = slices.to_vec();
        for slice in &mut slices {
            start_unix_ns += SECOND;
            slice.time = Slice { start_unix_ns, duration_ns: SECOND };
        }
        let cgroups = slices.iter().flat_map(RawSlice::cgroups).map(|id| {
            let path = format!("/{}", id.0);
            let identity =
                Identity { cgroup: path.clone(), name: path.clone(), ..Identity::default() };
            (id, Cgroup { path: Some(path), identity: identity.into(), selected: true })
        });
        Window {
            cgroups: cgroups.collect(),
            slices,
            sample_period_ns: SECOND / 100,
            ..host.clone()
        }
    });
    add_up(windows)
}

fn add_up(windows: impl IntoIterator<Item = Window>) -> Profile {
    let (mut attribution, mut whole) = (Attribution::default(), profile::Builder::default());
    windows.into_iter().for_each(|window| whole.absorb(&attribution.profile(&window)));
    whole.finish()
}

/// What `victim` lost on a resource to one culprit, or to none that is known.
fn lost(
    profile: &Profile,
    victim: CgroupId,
    resource: profile::Resource,
    culprit: Option<CgroupId>,
) -> u64 {
    let id = |it| CgroupId(profile.workload(it).identity.cgroup[1..].parse().unwrap());
    let lines = profile.blame.iter().filter(|line| {
        let cause = &line.cause;
        (id(cause.victim), cause.resource, cause.culprit.map(id)) == (victim, resource, culprit)
    });
    lines.map(|line| line.lost_ns).sum()
}
