//! The names that people know containers and pods by. Sources are read on threads of their own,
//! so one that is slow or away only leaves a workload with its id.

mod docker;
mod kubelet;
mod owners;
mod podman;
mod state_file;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::shape::{Place, is_container_id, short_id};
use crate::profile::Identity;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const FIRST_LOAD_WAIT: Duration = Duration::from_secs(1);
/// How long a renamed container can keep its old name.
const REFRESH: Duration = Duration::from_secs(300);

const LEAST_ID_CHARS: usize = 12;

/// What a source knows of one container id or pod UID.
#[derive(Clone, Debug, Default, PartialEq)]
struct Label {
    namespace: Option<String>,
    pod: Option<String>,
    container: Option<String>,
    owner: Option<String>,
}

type Labels = Vec<(String, Label)>;

struct Entry {
    label: Label,
    first_seen: Instant,
    sought: Instant,
}

struct State {
    /// Outlives the sources' records, so that a container's last window still has its name.
    entries: LruCache<String, Entry>,
    sources_loading: usize,
}

struct Shared {
    state: Mutex<State>,
    loaded: Condvar,
}

pub struct Names {
    shared: Arc<Shared>,
    reload_files: SyncSender<()>,
}

impl Names {
    pub fn new() -> Self {
        Self::with_sources(PathBuf::from("/"), owners::Owners::from_environment())
    }

    fn with_sources(root: PathBuf, owners: Option<owners::Owners>) -> Self {
        let state = State { entries: LruCache::new(CAPACITY), sources_loading: 0 };
        let shared = Arc::new(Shared { state: Mutex::new(state), loaded: Condvar::new() });
        let mut docker = docker::Docker::default();
        let read_files = move || read_files(&root, &mut docker);
        let reload_files = watch(&shared, read_files);
        owners.into_iter().for_each(|owners| follow(&shared, owners));
        Names { shared, reload_files }
    }

    /// Waits, for a second at most, until every source has been read once.
    pub fn ready(&self) {
        let loading = |state: &mut State| state.sources_loading > 0;
        drop(self.shared.loaded.wait_timeout_while(self.shared.lock(), FIRST_LOAD_WAIT, loading));
    }

    /// Adds what is known by now, and has the rest looked up for a later call.
    pub(super) fn enrich(&self, mut place: Place) -> Identity {
        self.name(&mut place.outer);
        // Only its user's own store names an inner container, whose id may be another's.
        if let (Some(inner), Some(uid)) = (&mut place.inner, place.uid)
            && let Some(id) = &inner.container_id
        {
            let mut label = Label::default();
            self.look_up(&users_key(uid, id), &mut label, |label| label.container.is_none());
            label.apply(inner);
        }
        place.into_identity()
    }

    fn name(&self, identity: &mut Identity) {
        let mut label = Label::default();
        if let Some(id) = &identity.container_id {
            self.look_up(key_of(id), &mut label, |label| label.container.is_none());
        }
        if let Some(uid) = &identity.pod_uid {
            self.look_up(uid, &mut label, |label| label.pod.is_none());
        }
        label.apply(identity);
    }

    fn look_up(&self, key: &str, label: &mut Label, is_lacking: fn(&Label) -> bool) {
        let mut state = self.shared.lock();
        let entry = state.entries.get_or_insert_mut_ref(key, Entry::new);
        label.fill_from(&entry.label);
        // A name is written down after its cgroup is made: on a starved node, long after. A pod's
        // sandbox never gets one, so the pauses grow.
        if is_lacking(label) && entry.sought.elapsed() >= entry.first_seen.elapsed() / 4 {
            entry.sought = Instant::now();
            let _ = self.reload_files.try_send(());
        }
    }
}

/// The kubelet may have kept only the start of a container's id.
fn key_of(id: &str) -> &str {
    if is_container_id(id) { short_id(id, LEAST_ID_CHARS) } else { id }
}

/// A user writes their own store, so it names only the containers that they made.
fn users_key(uid: u32, id: &str) -> String {
    format!("{uid}:{id}")
}

fn read_files(root: &Path, docker: &mut docker::Docker) -> Labels {
    let mut labels = Labels::new();
    for (uid, home) in state_file::homes(root) {
        let own = podman::read_rootless(&home).into_iter().chain(docker.read_rootless(root, &home));
        labels.extend(own.map(|(id, label)| (users_key(uid, &id), label)));
    }
    // Later labels win.
    labels.extend(podman::read(root));
    labels.extend(docker.read(root));
    labels.extend(kubelet::read(root));
    docker.forget_unread();
    labels
}

/// Runs a source on a thread of its own. `first` is the reading that `ready` waits for.
fn start<T>(
    shared: &Arc<Shared>,
    mut source: T,
    first: fn(&mut T, &Shared),
    rest: impl FnOnce(T, Arc<Shared>) + Send + 'static,
) where
    T: Send + 'static,
{
    let worker = Arc::clone(shared);
    shared.lock().sources_loading += 1;
    let spawned = std::thread::Builder::new().name("kprof-names".into()).spawn(move || {
        first(&mut source, &worker);
        worker.lock().sources_loading -= 1;
        worker.loaded.notify_all();
        rest(source, worker);
    });
    if spawned.is_err() {
        shared.lock().sources_loading -= 1;
    }
}

/// Reads now, then on request but at most once a second, until the sender is dropped.
fn watch(shared: &Arc<Shared>, read: impl FnMut() -> Labels + Send + 'static) -> SyncSender<()> {
    let (sender, requests) = mpsc::sync_channel(1);
    start(
        shared,
        read,
        |read, shared| shared.learn(read()),
        move |mut read, shared| {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                if requests.recv_timeout(REFRESH) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
                shared.learn(read());
            }
        },
    );
    sender
}

fn follow(shared: &Arc<Shared>, owners: owners::Owners) {
    let step = |(owners, pause): &mut (owners::Owners, Duration), shared: &Shared| {
        std::thread::sleep(*pause);
        *pause = owners.step(&|labels| shared.learn(labels));
    };
    start(shared, (owners, Duration::ZERO), step, move |mut source, shared| {
        loop {
            step(&mut source, &shared);
        }
    });
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn learn(&self, labels: Labels) {
        let mut state = self.lock();
        for (key, mut label) in labels {
            let entry = state.entries.get_or_insert_mut(key_of(&key).to_owned(), Entry::new);
            label.fill_from(&entry.label);
            entry.label = label;
        }
    }
}

impl Entry {
    fn new() -> Self {
        Entry { label: Label::default(), first_seen: Instant::now(), sought: Instant::now() }
    }
}

impl Label {
    fn container(name: &str) -> Self {
        Label { container: Some(name.to_owned()), ..Label::default() }
    }

    fn pod(namespace: &str, pod: &str) -> Self {
        Label { namespace: Some(namespace.into()), pod: Some(pod.into()), ..Label::default() }
    }

    fn fill_from(&mut self, other: &Label) {
        for (field, known) in [
            (&mut self.namespace, &other.namespace),
            (&mut self.pod, &other.pod),
            (&mut self.container, &other.container),
            (&mut self.owner, &other.owner),
        ] {
            if field.is_none() {
                field.clone_from(known);
            }
        }
    }

    fn apply(self, identity: &mut Identity) {
        if self == Label::default() {
            return;
        }
        // A pod's sandbox has no name, so its id stands in.
        let id = identity.container_id.as_deref();
        let container = self.container.as_deref().or(id.map(|id| short_id(id, 12)));
        let parts = [self.namespace.as_deref(), self.pod.as_deref(), container];
        identity.name = parts.into_iter().flatten().collect::<Vec<_>>().join("/");
        identity.namespace = self.namespace;
        identity.pod = self.pod;
        identity.container = self.container;
        identity.owner = self.owner;
    }
}

#[cfg(test)]
mod tests;
