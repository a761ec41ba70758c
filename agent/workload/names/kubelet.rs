//! Pod and container names from the names of the kubelet's log files, which are never opened.

use std::path::Path;

use super::state_file::file_names;
use super::{LEAST_ID_CHARS, Label, Labels};
use crate::workload::shape::is_container_id;

const LONGEST_FILE_NAME: usize = 255;

pub fn read(root: &Path) -> Labels {
    let pods = file_names(&root.join("var/log/pods")).filter_map(|name| pod(&name));
    let containers = file_names(&root.join("var/log/containers"));
    pods.chain(containers.filter_map(|name| container(&name))).collect()
}

/// `NAMESPACE_POD_UID`. Kubernetes names hold no underscore.
fn pod(directory: &str) -> Option<(String, Label)> {
    let (namespace, rest) = directory.split_once('_')?;
    let (pod, uid) = rest.split_once('_')?;
    Some((uid.to_owned(), Label::pod(namespace, pod)))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`. The kubelet cuts a name that is too long before `.log`.
fn container(link: &str) -> Option<(String, Label)> {
    let (pod, rest) = link.strip_suffix(".log")?.split_once('_')?;
    let (namespace, rest) = rest.split_once('_')?;
    let (container, id) = rest.rsplit_once('-')?;
    let is_cut = link.len() == LONGEST_FILE_NAME && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = id.get(..LEAST_ID_CHARS).filter(|_| is_cut || is_container_id(id))?;
    let label = Label { container: Some(container.to_owned()), ..Label::pod(namespace, pod) };
    Some((id.to_owned(), label))
}
