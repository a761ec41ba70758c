//! The stacks that are ready, shared between the threads that make and take them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::system::lock;
use crate::profile::Frame;

#[derive(Default)]
pub struct Batch {
    pub captures: Vec<Capture>,
    pub dropped: BTreeMap<String, u64>,
    /// Why kernel frames have no names, if they have none.
    pub kernel_names_missing: Option<String>,
}

pub struct Capture {
    /// As the BPF program gave it, and perhaps some padding.
    pub tag: Vec<u8>,
    /// Root first, user then kernel. An incomplete stack begins with a `[truncated]` marker.
    pub frames: Arc<[Frame]>,
    pub complete: bool,
    pub arguments: Option<Arc<str>>,
    /// What would improve this stack.
    pub hints: Vec<Arc<str>>,
}

/// A capture that can still be changed.
#[derive(Default)]
pub struct Draft {
    pub tag: Vec<u8>,
    pub user: Vec<Frame>,
    pub kernel: Vec<Frame>,
    pub is_truncated: bool,
    pub arguments: Option<Arc<str>>,
    pub hints: Vec<Arc<str>>,
}

#[derive(Default)]
pub struct Shared {
    pub batch: Mutex<Batch>,
    /// Bytes of samples on their way to the resolver.
    pub backlog: AtomicUsize,
}

impl Shared {
    pub fn count_dropped(&self, cause: &str, count: u64) {
        *lock(&self.batch).dropped.entry(cause.to_owned()).or_default() += count;
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }
}
