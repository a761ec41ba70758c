//! Who holds a filesystem's space or inodes, from the files that the probes follow.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use libbpf_rs::{MapCore, MapFlags};

use crate::probe::Plain;
use crate::probe::attached::Attached;
use crate::probe::types::{held_file, held_layout};
use crate::profile::{DeviceNumber, Identity, Limit};
use crate::raw::CgroupId;
use crate::workload::{Mount, Registry};

const NAME_BYTES: usize = held_layout::HELD_NAME_BYTES.0 as usize;

pub struct File {
    pub place: (Limit, DeviceNumber),
    pub holder: CgroupId,
    pub held: u64,
    /// It stands for others too.
    pub is_sampled: bool,
    is_deleted: bool,
    /// The last first, from the filesystem's root at most.
    names: Vec<String>,
}

pub fn of(devices: &[DeviceNumber], attached: &Attached, registry: &Registry) -> Vec<File> {
    let Ok(map) = attached.object.map("kprof_held") else { return Vec::new() };
    let pods = LazyCell::new(|| {
        Vec::from_iter(registry.live().map(|(id, _)| (id, registry.resolve(id).identity)))
    });
    let in_slot = |slot: u32| {
        let it = held_file::from_bytes(&map.lookup(&slot.to_ne_bytes(), MapFlags::ANY).ok()??)?;
        let (device, held) = (DeviceNumber(it.device), it.held.saturating_add(it.folded));
        (it.inode != 0 && held > 0 && devices.contains(&device)).then_some(())?;
        let names = it.names.chunks(NAME_BYTES).map(|it| crate::text::from_kernel(it).into_owned());
        let names = Vec::from_iter(names.take_while(|it| !it.is_empty()));
        let writer = CgroupId(it.party);
        // A container could name a directory after another, so only the host's word counts.
        let is_hosts = || {
            let writer = registry.resolve(writer).identity;
            writer.container_id.is_none() && writer.pod_uid.is_none()
        };
        let served = (names.iter().any(|it| it.len() >= 36) && is_hosts())
            .then(|| pods.iter().filter_map(|(id, it)| Some((closeness(&names, it)?, *id))).max());
        Some(File {
            place: (
                if slot < held_layout::HELD_SLOTS.0 { Limit::DiskSpace } else { Limit::Inodes },
                device,
            ),
            holder: served.flatten().map_or(writer, |it| it.1),
            held,
            is_sampled: it.folded > 0,
            is_deleted: it.is_deleted != 0,
            names,
        })
    };
    (0..map.max_entries()).filter_map(in_slot).collect()
}

/// Whether a runtime keeps this file for a workload, and if so whether for that very container.
fn closeness(names: &[String], it: &Identity) -> Option<bool> {
    let is_in = |whole: &str| {
        names
            .iter()
            .any(|name| name == whole || name.len() == NAME_BYTES - 1 && whole.starts_with(name))
    };
    if it.container_id.as_deref().is_some_and(is_in) {
        return Some(true);
    }
    let uid = it.pod_uid.as_deref()?;
    let logs = it
        .namespace
        .as_ref()
        .zip(it.pod.as_ref())
        .map(|(space, pod)| format!("{space}_{pod}_{uid}"));
    let is_its = is_in(uid)
        || logs.as_deref().is_some_and(is_in)
        || names.iter().any(|name| name.ends_with(uid));
    is_its.then(|| it.container.as_deref().is_some_and(is_in))
}

/// The one file that has most of what these hold, or else the directory that does.
pub fn chief_object(files: &[&File], mount: &Mount) -> Option<Arc<str>> {
    let whole: u64 = files.iter().map(|it| it.held).sum();
    let path = |names: &[String], is_cut: bool| {
        let top = if is_cut || !mount.is_whole { "…" } else { mount.point.trim_end_matches('/') };
        names.iter().rev().fold(top.to_owned(), |path, name| format!("{path}/{name}"))
    };
    let is_cut = |it: &File| it.names.len() == held_layout::HELD_DEPTH.0 as usize;
    let largest = files.iter().max_by_key(|it| it.held)?;
    if largest.held > whole / 2 && largest.place.0 == Limit::DiskSpace {
        let state = if largest.is_deleted { " (deleted, but still open)" } else { "" };
        return Some((path(&largest.names, is_cut(largest)) + state).into());
    }
    (1..=held_layout::HELD_DEPTH.0 as usize).find_map(|up| {
        let mut directories = BTreeMap::<String, u64>::new();
        for file in files {
            let above = file.names.get(up..).unwrap_or_default();
            *directories.entry(path(above, is_cut(file))).or_default() += file.held;
        }
        directories.into_iter().find(|it| it.1 > whole / 2).map(|it| format!("{}/", it.0).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_files_are_their_workloads() {
        let (uid, id) = ("0f0e5c1a-7d1b-4a55-9c37-3d1e6f1b2a90", "3f".repeat(32));
        let text = |it: &str| Some(it.to_owned());
        let pod = Identity {
            pod_uid: text(uid),
            container_id: text(&id),
            namespace: text("checkout-production"),
            pod: text("web-7d4b9c6f5-x2x9k"),
            container: text("app"),
            ..Identity::default()
        };
        let of = |path: String| {
            let names = path.rsplit('/').map(|it| it.chars().take(NAME_BYTES - 1).collect());
            closeness(&Vec::from_iter(names), &pod)
        };
        let logs = format!("pods/checkout-production_web-7d4b9c6f5-x2x9k_{uid}");
        assert_eq!(of(format!("{logs}/app/0.log")), Some(true));
        assert_eq!(of(format!("{logs}/sidecar/0.log")), Some(false));
        assert_eq!(of(format!("containers/{id}/{id}-json.log")), Some(true));
        assert_eq!(of(format!("{uid}/volumes/kubernetes.io~empty-dir/cache/x")), Some(false));
        assert_eq!(of("var/log/app/0.log".into()), None);
    }
}
