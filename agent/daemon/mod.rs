//! The always-on agent. The collecting thread only hands windows over, so neither the disk nor a
//! client can stall it.

#[cfg(test)]
mod bench;
mod endpoint;
mod events;
mod notice;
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
use crate::profile::{Gap, Profile, View};
use crate::server::api::Api;
use crate::store::{Range, SECOND};
pub use endpoint::Endpoint;
pub use events::Events;
use notice::News;
pub use otlp::Otlp;
use outbox::Outbox;
pub use pyroscope::Pyroscope;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Windows that may wait for a slow disk.
const BACKLOG: usize = 4;
/// A slice lasts a second. One this long means that the agent was stopped, frozen or starved.
const STALLED_SLICE_NS: u64 = 5 * SECOND;
/// For sending what is queued at the end. Docker kills 10 s after SIGTERM, and the last window can
/// take 3 s of those.
const FLUSH_TIME: Duration = Duration::from_secs(4);
/// The most history that is read to divide an episode's loss among its victims.
const MAX_RECALLED_NS: u64 = 86_400 * SECOND;
const SENT_VIEWS: [View; 3] = [View::Cpu, View::Wait, View::Cause];

/// Another system that hears of what is recorded. It must not keep the caller waiting.
pub trait Sink: Send {
    fn window(&mut self, _window: &Profile) -> Result<()> {
        Ok(())
    }

    fn wants_news(&self) -> bool {
        false
    }

    /// The episodes that have started or ended with the last window.
    fn news(&mut self, _news: &[News]) -> Result<()> {
        Ok(())
    }

    fn outboxes(&self) -> Vec<&Outbox>;
}

/// Records until `should_stop`. The last, partial window is stored and sent too.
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
            match windows.try_send(with_stalls(attribution.profile(&collector.take()?))) {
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
    let _ = windows.send(with_stalls(attribution.profile(&collector.finish()?)));
    Ok(())
}

/// While the agent does not run, no hook at rest is attached and no stack is kept.
fn with_stalls(mut window: Profile) -> Profile {
    let stalled = window.slices.iter().filter(|it| it.duration_ns >= STALLED_SLICE_NS);
    window.gaps.extend(stalled.map(|it| Gap {
        start_unix_ns: it.start_unix_ns,
        end_unix_ns: it.end_unix_ns(),
        probe: None,
    }));
    window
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
            Err(RecvTimeoutError::Disconnected) => return close(api, sinks),
        };
        let offered = sinks.iter_mut().try_for_each(|sink| sink.window(&window));
        let stored = api
            .store
            .judge_and_append(window, |it| api.metrics.observe(it))
            .and_then(|updates| tell(&updates, api, sinks));
        if let Err(error) = stored.and(offered) {
            api.metrics.count_dropped("unencodable_windows", 1);
            warn!("cannot encode a window: {error:#}");
        }
        crate::memory::release_free();
    }
}

fn tell(updates: &[Update], api: &Api, sinks: &mut [Box<dyn Sink>]) -> Result<()> {
    let times = || updates.iter().map(|it| &it.finding.particulars);
    let extent =
        times().map(|it| it.start_unix_ns).min().zip(times().map(|it| it.end_unix_ns).max());
    let Some((start, to_unix_ns)) = extent.filter(|_| sinks.iter().any(|it| it.wants_news()))
    else {
        return Ok(());
    };
    let from_unix_ns = start.max(to_unix_ns.saturating_sub(MAX_RECALLED_NS));
    // Without it they are still told, with what the findings alone say.
    let history = api.store.read(Range { from_unix_ns, to_unix_ns, whole_windows: false }, None);
    let news = notice::news(updates, &history.ok().flatten().unwrap_or_default());
    sinks.iter_mut().try_for_each(|sink| sink.news(&news))
}

fn close(api: &Api, sinks: &mut [Box<dyn Sink>]) -> Result<()> {
    let (deadline, ended) = (Instant::now() + FLUSH_TIME, api.store.end_episodes());
    // History first, as a kill may come early.
    let stored = api.store.close();
    let told = tell(&ended, api, sinks);
    outbox::flush(&Vec::from_iter(sinks.iter().flat_map(|it| it.outboxes())), deadline);
    stored.and(told)
}
