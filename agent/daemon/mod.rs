//! The always-on agent. The collecting thread only hands windows over, so neither the disk nor a
//! client can stall it.

mod pyroscope;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use tracing::warn;

use crate::attribute::Attribution;
use crate::collect::Collector;
use crate::profile::Profile;
use crate::server::api::Api;
pub use pyroscope::{Destination, Pusher};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Windows that may wait for a slow disk.
const BACKLOG: usize = 4;

/// Records until `should_stop`, and stores the last, partial window too.
pub fn run(
    collector: Collector,
    window: Duration,
    api: &Arc<Api>,
    pusher: Option<Pusher>,
    should_stop: impl Fn() -> bool,
) -> Result<()> {
    let (windows, finished) = mpsc::sync_channel(BACKLOG);
    let keeper = Arc::clone(api);
    let thread = std::thread::Builder::new().name("kprof-store".into());
    let keeper = thread.spawn(move || keep(&finished, &keeper, pusher.as_ref()))?;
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

fn keep(windows: &Receiver<Profile>, api: &Api, pusher: Option<&Pusher>) -> Result<()> {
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
        let offered = pusher.map_or(Ok(()), |pusher| pusher.offer(&window));
        if let Err(error) = api.store.append(window).and(offered) {
            api.metrics.count_dropped("unencodable_windows", 1);
            warn!("cannot encode a window: {error:#}");
        }
    }
}
