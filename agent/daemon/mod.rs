//! The always-on agent. The collecting thread only hands windows over, so neither the disk nor a
//! client can stall it.

mod events;
mod otlp;
mod outbox;
mod pyroscope;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tracing::warn;

use crate::attribute::Attribution;
use crate::collect::Collector;
use crate::finding::Update;
use crate::profile::{Profile, View};
use crate::server::api::Api;
pub use events::Events;
pub use otlp::Otlp;
pub use pyroscope::Pyroscope;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Windows that may wait for a slow disk.
const BACKLOG: usize = 4;
const SENT_VIEWS: [View; 3] = [View::Cpu, View::Wait, View::Cause];

/// Another system that hears of what is recorded. It must not keep the caller waiting.
pub trait Sink: Send {
    fn window(&mut self, _window: &Profile) -> Result<()> {
        Ok(())
    }

    /// The episodes that have started or ended with the last window.
    fn news(&mut self, _news: &[Update]) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Endpoint {
    /// The server's base address. It may hold a password, so it is never logged.
    pub url: String,
    pub authorization: Option<String>,
}

impl Endpoint {
    /// `routes` are what people may have typed after the base address.
    fn post(&self, client: &ureq::Agent, routes: &[&str], path: &str) -> outbox::Request {
        let url = self.url.trim_end_matches('/');
        let base = routes.iter().find_map(|route| url.strip_suffix(route)).unwrap_or(url);
        self.authorization.iter().fold(client.post(format!("{base}{path}")), |request, it| {
            request.header("Authorization", it)
        })
    }
}

/// Records until `should_stop`, and stores the last, partial window too.
pub fn run(
    collector: Collector,
    window: Duration,
    api: &Arc<Api>,
    mut sinks: Vec<Box<dyn Sink>>,
    should_stop: impl Fn() -> bool,
) -> Result<()> {
    let (windows, finished) = mpsc::sync_channel(BACKLOG);
    let keeper = Arc::clone(api);
    let thread = std::thread::Builder::new().name("kprof-store".into());
    let keeper = thread.spawn(move || keep(&finished, &keeper, &mut sinks))?;
    let collected = collect(collector, window, api, windows, should_stop);
    keeper.join().map_err(|_| anyhow!("the thread that stores history failed"))?.and(collected)
}

fn collect(
    mut collector: Collector,
    window: Duration,
    api: &Api,
    windows: SyncSender<Profile>,
    should_stop: impl Fn() -> bool,
) -> Result<()> {
    api.metrics.set_probes(collector.probes());
    let (mut attribution, mut due) = (Attribution::default(), Instant::now() + window);
    while !should_stop() {
        if Instant::now() < due {
            collector.poll()?;
        } else {
            match windows.try_send(attribution.profile(&collector.take()?)) {
                Ok(()) => {}
                Err(TrySendError::Full(_)) => api.metrics.count_dropped("backlogged_windows", 1),
                Err(TrySendError::Disconnected(_)) => bail!("history is no longer being stored"),
            }
            // After a pause of the whole process, one long window beats a burst of empty ones.
            due = (due + window).max(Instant::now() + window / 2);
        }
        api.health.beat(collector.probes());
        std::thread::sleep(POLL_INTERVAL.min(due.duration_since(Instant::now())));
    }
    // If the keeper has gone, it has its own failure to tell.
    let _ = windows.send(attribution.profile(&collector.finish()?));
    Ok(())
}

fn keep(windows: &Receiver<Profile>, api: &Api, sinks: &mut [Box<dyn Sink>]) -> Result<()> {
    loop {
        let window = match windows.recv_timeout(POLL_INTERVAL) {
            Ok(window) => window,
            Err(RecvTimeoutError::Timeout) => {
                // The next window tells of a failure.
                let _ = api.store.tend();
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return api.store.close(),
        };
        api.metrics.observe(&window);
        let offered = sinks.iter_mut().try_for_each(|sink| sink.window(&window));
        let stored = api
            .store
            .append(window)
            .and_then(|news| sinks.iter_mut().try_for_each(|sink| sink.news(&news)));
        if let Err(error) = stored.and(offered) {
            api.metrics.count_dropped("unencodable_windows", 1);
            warn!("cannot encode a window: {error:#}");
        }
        crate::memory::release_free();
    }
}
