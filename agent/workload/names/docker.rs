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
}

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    data_root: String,
}

#[derive(Deserialize)]
struct Container {
    #[serde(rename = "Name")]
    name: String,
}

impl Docker {
    pub fn read(&mut self, root: &Path, homes: &[PathBuf]) -> Labels {
        let daemon = state_file::json::<Daemon>(&root.join("etc/docker/daemon.json"));
        let data_root = daemon.as_ref().map_or("/var/lib/docker", |daemon| &daemon.data_root);
        let rootless = homes.iter().map(|home| home.join(".local/share/docker"));
        let mut previous = std::mem::take(&mut self.parsed);
        let mut labels = Labels::new();
        for store in rootless.chain([state_file::beneath(root, data_root)]) {
            let directory = store.join("containers");
            for id in state_file::file_names(&directory).filter(|id| is_container_id(id)) {
                let path = directory.join(&id).join("config.v2.json");
                if let Some((modified, name)) = name(&path, previous.remove(&path)) {
                    labels.push((id, Label::container(&name)));
                    self.parsed.insert(path, (modified, name));
                }
            }
        }
        labels
    }
}

fn name(path: &Path, previous: Option<(SystemTime, String)>) -> Option<(SystemTime, String)> {
    let modified = path.metadata().ok()?.modified().ok()?;
    previous.filter(|(then, _)| *then == modified).or_else(|| {
        let container: Container = state_file::json(path)?;
        let name = container.name.trim_start_matches('/');
        (1..=MAX_NAME_BYTES).contains(&name.len()).then(|| (modified, name.to_owned()))
    })
}
