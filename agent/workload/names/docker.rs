//! Container names from Docker's state files. Its socket would give control of the host.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::state_file::{self, MAX_NAME_BYTES};
use super::{Label, Labels};
use crate::workload::shape::is_container_id;

#[derive(Default)]
pub struct Docker {
    /// Names by state file, so that only files that changed are parsed again.
    parsed: HashMap<PathBuf, (SystemTime, String)>,
    /// The same from the reading before.
    previous: HashMap<PathBuf, (SystemTime, String)>,
}

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root", alias = "graph")]
    data_root: String,
}

#[derive(Deserialize)]
struct Container {
    #[serde(rename = "Name")]
    name: String,
}

impl Docker {
    pub fn read(&mut self, root: &Path) -> Labels {
        self.read_stores([root.join("var/snap/docker/common/var-lib-docker"), data_root(root)])
    }

    pub fn read_rootless(&mut self, root: &Path, home: &Path) -> Labels {
        let store = configured(root, &home.join(".config/docker/daemon.json"));
        self.read_stores([store.unwrap_or_else(|| home.join(".local/share/docker"))])
    }

    /// Call after each reading of all stores.
    pub fn forget_unread(&mut self) {
        self.previous = std::mem::take(&mut self.parsed);
    }

    fn read_stores(&mut self, stores: impl IntoIterator<Item = PathBuf>) -> Labels {
        let mut labels = Labels::new();
        for store in stores.into_iter().flat_map(with_remapped) {
            let directory = store.join("containers");
            for id in state_file::file_names(&directory).filter(|id| is_container_id(id)) {
                let path = directory.join(&id).join("config.v2.json");
                if let Some((modified, name)) = name(&path, self.previous.remove(&path)) {
                    labels.push((id, Label::container(&name)));
                    self.parsed.insert(path, (modified, name));
                }
            }
        }
        labels
    }
}

fn configured(root: &Path, file: &Path) -> Option<PathBuf> {
    state_file::json::<Daemon>(file).map(|it| state_file::beneath(root, &it.data_root))
}

fn data_root(root: &Path) -> PathBuf {
    let arguments = daemon_arguments(root);
    let flag = |name: &str| {
        arguments
            .split(['\0', '='])
            .skip_while(|word| *word != name)
            .nth(1)
            .map(|path| state_file::beneath(root, path))
    };
    flag("--data-root")
        .or_else(|| configured(root, &flag("--config-file")?))
        .or_else(|| configured(root, &root.join("etc/docker/daemon.json")))
        .unwrap_or_else(|| root.join("var/lib/docker"))
}

fn daemon_arguments(root: &Path) -> String {
    let pid = state_file::json::<u32>(&root.join("run/docker.pid"));
    pid.and_then(|pid| std::fs::read_to_string(root.join(format!("proc/{pid}/cmdline"))).ok())
        .unwrap_or_default()
}

/// With `userns-remap`, everything moves into a directory named `UID.GID`.
fn with_remapped(store: PathBuf) -> Vec<PathBuf> {
    let is_ids = |name: &String| {
        name.split_once('.')
            .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()))
    };
    state_file::file_names(&store)
        .filter(is_ids)
        .map(|name| store.join(name))
        .chain([store.clone()])
        .collect()
}

fn name(path: &Path, previous: Option<(SystemTime, String)>) -> Option<(SystemTime, String)> {
    let modified = path.metadata().ok()?.modified().ok()?;
    previous.filter(|(then, _)| *then == modified).or_else(|| {
        let container: Container = state_file::json(path)?;
        let name = container.name.trim_start_matches('/');
        (1..=MAX_NAME_BYTES).contains(&name.len()).then(|| (modified, name.to_owned()))
    })
}
