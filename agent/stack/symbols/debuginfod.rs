//! Fetches debug files by build id from the servers in `DEBUGINFOD_URLS`.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use lru::LruCache;

use crate::stack::binary::elf::Elf;
use crate::stack::binary::executable::Binary;

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_CACHE_BYTES: u64 = 2 << 30;
/// With no cache, files stay open in the temporary directory, which in a pod is small.
const MAX_UNCACHED_BYTES: u64 = 256 << 20;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(600);
const QUEUE_LENGTH: usize = 256;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub struct Debuginfod {
    queue: mpsc::SyncSender<(Arc<Binary>, mpsc::Sender<()>)>,
    asked: LruCache<u64, Instant>,
    /// What is left of the time that stacks may wait for downloads. After that they go unnamed
    /// until their file has come.
    patience: Duration,
}

impl Debuginfod {
    pub fn from_environment(patience: Duration) -> Option<Self> {
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        let servers: Vec<String> =
            urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned()).collect();
        servers.first()?;
        let (queue, inbox) = mpsc::sync_channel::<(Arc<Binary>, _)>(QUEUE_LENGTH);
        let serve = move || {
            let (cache, mut room) = (cache_directory(), MAX_UNCACHED_BYTES);
            for (binary, _done) in inbox {
                let id = binary.build_id.as_deref().unwrap_or_default();
                let cached =
                    cache.as_ref().and_then(|cache| verified(File::open(cache.join(id)).ok()?, id));
                let fetch = |server: &String| download(server, id, cache.as_deref(), &mut room);
                if let Some(debug) = cached.or_else(|| servers.iter().find_map(fetch)) {
                    let _ = binary.debug.set(debug);
                }
            }
        };
        std::thread::Builder::new().name("kprof-download".into()).spawn(serve).ok()?;
        Some(Debuginfod { queue, asked: LruCache::sparse(REMEMBERED), patience })
    }

    /// Sets the binary's debug file, now or later, if a server has it.
    pub fn fetch(&mut self, binary: &Arc<Binary>) {
        let was_asked = self.asked.get(&binary.id).is_some_and(|at| at.elapsed() < ASK_AGAIN_AFTER);
        let (done, wait) = mpsc::channel();
        if was_asked
            || binary.build_id.is_none()
            || self.queue.try_send((binary.clone(), done)).is_err()
        {
            return;
        }
        let started = Instant::now();
        self.asked.put(binary.id, started);
        let _ = wait.recv_timeout(self.patience);
        self.patience = self.patience.saturating_sub(started.elapsed());
    }
}

fn verified(file: File, build_id: &str) -> Option<Elf> {
    Elf::parse(file).filter(|elf| elf.build_id.as_deref() == Some(build_id))
}

fn download(server: &str, id: &str, cache: Option<&Path>, room: &mut u64) -> Option<Elf> {
    let client = crate::http::client(server, DOWNLOAD_TIMEOUT);
    let response = client.get(format!("{server}/buildid/{id}/debuginfo")).call().ok()?;
    let limit = if cache.is_some() { MAX_FILE_BYTES } else { *room };
    let mut body = response.into_body().into_with_config().limit(limit).reader();
    let directory = cache.map_or_else(std::env::temp_dir, Path::to_owned);
    let (mut file, path) = tempfile::NamedTempFile::new_in(directory).ok()?.into_parts();
    let bytes = io::copy(&mut body, &mut file).ok()?;
    let debug = verified(file, id)?;
    *room = room.saturating_sub(bytes);
    if let Some(cache) = cache {
        let _ = path.persist(cache.join(id));
        prune(cache);
    }
    Some(debug)
}

fn cache_directory() -> Option<PathBuf> {
    let base =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let directory =
        base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("kprof/debuginfod");
    fs::create_dir_all(&directory).ok().map(|()| directory)
}

/// Removes the oldest files beyond the cache's size.
fn prune(cache: &Path) {
    let describe = |entry: fs::DirEntry| -> Option<(SystemTime, u64, PathBuf)> {
        let found = entry.metadata().ok()?;
        Some((found.modified().ok()?, found.len(), entry.path()))
    };
    let mut files: Vec<_> =
        fs::read_dir(cache).into_iter().flatten().flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, size, path) in files.iter().rev() {
        total += size;
        if total > MAX_CACHE_BYTES {
            let _ = fs::remove_file(path);
        }
    }
}
