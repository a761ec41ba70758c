//! Container names from the index of Podman's storage.

use std::path::Path;

use serde::Deserialize;

use super::state_file::{self, MAX_NAME_BYTES};
use super::{Label, Labels};
use crate::workload::shape::is_container_id;

#[derive(Deserialize)]
struct Container {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

pub fn read(root: &Path) -> Labels {
    read_store(&root.join("var/lib/containers/storage"))
}

pub fn read_rootless(home: &Path) -> Labels {
    read_store(&home.join(".local/share/containers/storage"))
}

fn read_store(store: &Path) -> Labels {
    let drivers = state_file::file_names(store).filter(|name| name.ends_with("-containers"));
    let indexes = drivers.flat_map(|driver| {
        // Containers run with --rm are in the volatile one.
        ["containers.json", "volatile-containers.json"].map(|file| store.join(&driver).join(file))
    });
    indexes
        .filter_map(|index| state_file::json::<Vec<_>>(&index))
        .flatten()
        .filter_map(label)
        .collect()
}

fn label(container: Container) -> Option<(String, Label)> {
    let name = container.names.first().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))?;
    // CRI-O shares this storage, and the kubelet has better names for its containers.
    let is_podman = is_container_id(&container.id) && !name.starts_with("k8s_");
    is_podman.then(|| (container.id, Label::container(name)))
}
