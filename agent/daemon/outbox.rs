//! Delivers requests to another system on a thread of its own, and waits while that is away.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tracing::{info, warn};

use crate::http::back_off;
use crate::server::api::Api;
use crate::text::printable;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// Between tries while the agent is ending.
const CLOSING_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(600);
const MAX_DOUBTFUL_TRIES: u32 = 5;
pub type Answer = hyper::Response<Vec<u8>>;

pub struct Parcel {
    /// With its query, to follow the destination's address.
    pub path: String,
    pub body: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Fate {
    Accepted,
    /// For good.
    Refused(String),
    /// The fault is the server's, so the parcel keeps its place.
    Away(String),
    /// The fault may be the parcel's, so it must not hold up the others for long.
    Doubtful(String),
}

pub trait Destination: Send + 'static {
    /// Its parcels' name in `kprof_sent_total` and `kprof_dropped_total`.
    fn counted_as(&self) -> &'static str;
    /// For the log, such as `push to Pyroscope`.
    fn action(&self) -> &'static str;
    fn advice(&self) -> &'static str;
    fn send(&self, parcel: &Parcel) -> Result<Answer>;
    fn fate(&self, status: u16, body: &[u8]) -> Fate;
}

/// The status, and the start of what the server said.
pub fn complaint(status: u16, said: &str) -> String {
    let said: String = said.trim().chars().take(300).collect();
    format!("it answers {status} {}", printable(&said)).trim_end().into()
}

pub struct Outbox(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    counted_as: &'static str,
    action: &'static str,
    api: Arc<Api>,
}

#[derive(Default)]
struct Queue {
    /// Oldest first, each with its doubtful tries so far.
    parcels: VecDeque<(Parcel, u32)>,
    is_sending: bool,
    is_closing: bool,
}

impl Queue {
    fn unsent(&self) -> usize {
        self.parcels.len() + usize::from(self.is_sending)
    }
}

impl Outbox {
    pub fn start(destination: impl Destination, api: &Arc<Api>) -> Result<Outbox> {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            changed: Condvar::new(),
            counted_as: destination.counted_as(),
            action: destination.action(),
            api: Arc::clone(api),
        });
        let worker = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("kprof-push".into());
        thread.spawn(move || deliver(&destination, &worker))?;
        Ok(Outbox(shared))
    }

    pub fn post(&self, parcel: Parcel) {
        self.0.change(|queue| queue.parcels.push_back((parcel, 0)));
    }

    pub fn count_dropped(&self) {
        self.0.count_dropped(1);
    }
}

/// Sends what is queued, all at once and until `deadline`. What is left is counted and logged.
pub fn flush(outboxes: &[&Outbox], deadline: Instant) {
    outboxes.iter().for_each(|it| it.0.change(|queue| queue.is_closing = true));
    for Outbox(shared) in outboxes {
        let left = shared.wait_until(deadline, |queue| queue.unsent() == 0).unsent();
        if left > 0 {
            shared.count_dropped(left);
            warn!("cannot {} before the end: {left} left unsent", shared.action);
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// While the server is away, the oldest make room for the newest.
    fn change(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.lock();
        change(&mut queue);
        let mut bytes: usize = queue.parcels.iter().map(|(parcel, _)| parcel.body.len()).sum();
        while queue.parcels.len() > 1 && bytes > MAX_QUEUED_BYTES {
            bytes -= queue.parcels.pop_front().map_or(0, |(parcel, _)| parcel.body.len());
            self.count_dropped(1);
        }
        self.changed.notify_all();
    }

    fn wait_until(
        &self,
        deadline: Instant,
        is_met: impl Fn(&Queue) -> bool,
    ) -> MutexGuard<'_, Queue> {
        let time = deadline.duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(self.lock(), time, |queue| !is_met(queue));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn next(&self) -> Option<(Parcel, u32)> {
        let mut queue =
            self.wait_until(Instant::now() + LONGEST_PAUSE, |it| !it.parcels.is_empty());
        queue.is_sending = !queue.parcels.is_empty();
        queue.parcels.pop_front()
    }

    /// The end of the agent cuts a long one short, since there will be no later try.
    fn pause(&self, length: Duration) {
        let began = Instant::now();
        drop(self.wait_until(began + length, |queue| queue.is_closing));
        std::thread::sleep(length.min(CLOSING_PAUSE).saturating_sub(began.elapsed()));
    }

    fn count_dropped(&self, parcels: usize) {
        self.api.metrics.count_dropped(self.counted_as, parcels as u64);
    }
}

fn deliver(destination: &impl Destination, shared: &Shared) {
    let (mut failures, mut is_failing) = (0, false);
    loop {
        let Some((parcel, doubts)) = shared.next() else { continue };
        let (fate, asked_pause) =
            send(destination, &parcel).unwrap_or_else(|error| (Fate::Away(explain(&error)), None));
        match (&fate, std::mem::replace(&mut is_failing, fate != Fate::Accepted)) {
            (Fate::Refused(why) | Fate::Away(why) | Fate::Doubtful(why), false) => {
                warn!("cannot {}: {why}; {}", destination.action(), destination.advice());
            }
            (Fate::Accepted, true) => info!("can {} again", destination.action()),
            _ => {}
        }
        failures = if matches!(fate, Fate::Accepted | Fate::Refused(_)) { 0 } else { failures + 1 };
        shared.change(|queue| {
            queue.is_sending = false;
            match fate {
                Fate::Accepted => shared.api.metrics.count_sent(shared.counted_as),
                Fate::Away(_) => queue.parcels.push_front((parcel, doubts)),
                Fate::Doubtful(_) if doubts + 1 < MAX_DOUBTFUL_TRIES => {
                    queue.parcels.push_back((parcel, doubts + 1))
                }
                _ => shared.count_dropped(1),
            }
        });
        if failures > 0 {
            let asked_pause = asked_pause.unwrap_or_default().min(LONGEST_ASKED_PAUSE);
            shared.pause(back_off(failures, LONGEST_PAUSE).max(asked_pause));
        }
    }
}

/// With the pause that the server asks for.
fn send(destination: &impl Destination, parcel: &Parcel) -> Result<(Fate, Option<Duration>)> {
    let answer = destination.send(parcel)?;
    let asked = answer.headers().get("retry-after").and_then(|it| pause_in(it.to_str().ok()?));
    Ok((destination.fate(answer.status().as_u16(), answer.body()), asked))
}

/// Seconds, or a date.
fn pause_in(header: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(header).ok()?.duration_since(SystemTime::now()).ok();
    header.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        // That message would repeat a password.
        Some(ureq::Error::BadUri(_)) => "its address is not valid".into(),
        _ => format!("{error:#}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_seconds_or_a_date() {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(125));
        let minutes = [" 120", &date, "Sun, 06 Nov 1994 08:49:37 GMT", "soon"].map(pause_in);
        assert_eq!(
            minutes.map(|it| it.map(|it| it.as_secs() / 60)),
            [Some(2), Some(2), None, None]
        );
    }
}
