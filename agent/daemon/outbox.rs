//! Delivers requests to another system on a thread of its own, and waits while that is away.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{info, warn};
use ureq::typestate::WithBody;

use crate::http::back_off;
use crate::server::api::Api;
use crate::text::printable;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// Room for what arrives while one request runs to its timeout.
const MAX_ARRIVALS: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(600);
const MAX_DOUBTFUL_TRIES: u32 = 5;
const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub type Request = ureq::RequestBuilder<WithBody>;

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
    fn request(&self, path: &str) -> Result<Request>;
    fn fate(&self, status: u16, body: &[u8]) -> Fate;
}

/// The status, and the start of what the server said.
pub fn complaint(status: u16, said: &str) -> String {
    let said: String = said.trim().chars().take(300).collect();
    format!("it answers {status} {}", printable(&said)).trim_end().into()
}

pub struct Outbox {
    parcels: SyncSender<Parcel>,
    counted_as: &'static str,
    api: Arc<Api>,
}

impl Outbox {
    pub fn start(destination: impl Destination, api: &Arc<Api>) -> Result<Outbox> {
        let (parcels, arrivals) = mpsc::sync_channel(MAX_ARRIVALS);
        let (counted_as, worker) = (destination.counted_as(), Arc::clone(api));
        let thread = std::thread::Builder::new().name("kprof-push".into());
        thread.spawn(move || deliver(&destination, &arrivals, &worker))?;
        Ok(Outbox { parcels, counted_as, api: Arc::clone(api) })
    }

    pub fn post(&self, parcel: Parcel) {
        if self.parcels.try_send(parcel).is_err() {
            self.count_dropped();
        }
    }

    pub fn count_dropped(&self) {
        self.api.metrics.count_dropped(self.counted_as, 1);
    }
}

/// Oldest first. While the server is away, the oldest make room for the newest.
fn deliver(destination: &impl Destination, arrivals: &Receiver<Parcel>, api: &Api) {
    let count_dropped = || api.metrics.count_dropped(destination.counted_as(), 1);
    let mut queue: VecDeque<(Parcel, u32)> = VecDeque::new();
    let (mut failures, mut next_try, mut is_failing) = (0, Instant::now(), false);
    loop {
        let wait = queue.front().map_or(LONGEST_PAUSE, |_| next_try.duration_since(Instant::now()));
        match arrivals.recv_timeout(wait) {
            Ok(parcel) => queue.push_back((parcel, 0)),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let Some((parcel, doubts)) = queue.pop_front() else { continue };
                let (fate, asked_pause) = send(destination, &parcel)
                    .unwrap_or_else(|error| (Fate::Away(explain(&error)), None));
                match (&fate, std::mem::replace(&mut is_failing, fate != Fate::Accepted)) {
                    (Fate::Refused(why) | Fate::Away(why) | Fate::Doubtful(why), false) => {
                        warn!("cannot {}: {why}; {}", destination.action(), destination.advice());
                    }
                    (Fate::Accepted, true) => info!("can {} again", destination.action()),
                    _ => {}
                }
                failures = if matches!(fate, Fate::Accepted | Fate::Refused(_)) {
                    0
                } else {
                    failures + 1
                };
                if failures > 0 {
                    next_try = Instant::now()
                        + back_off(failures, LONGEST_PAUSE)
                            .max(asked_pause.unwrap_or_default().min(LONGEST_ASKED_PAUSE));
                }
                match fate {
                    Fate::Accepted => api.metrics.count_sent(destination.counted_as()),
                    Fate::Away(_) => queue.push_front((parcel, doubts)),
                    Fate::Doubtful(_) if doubts + 1 < MAX_DOUBTFUL_TRIES => {
                        queue.push_back((parcel, doubts + 1))
                    }
                    _ => count_dropped(),
                }
            }
        }
        while queue.len() > 1
            && queue.iter().map(|(parcel, _)| parcel.body.len()).sum::<usize>() > MAX_QUEUED_BYTES
        {
            queue.pop_front();
            count_dropped();
        }
    }
}

/// With the pause that the server asks for.
fn send(destination: &impl Destination, parcel: &Parcel) -> Result<(Fate, Option<Duration>)> {
    // A redirect would turn the POST into a GET that succeeds and stores nothing.
    let request =
        destination.request(&parcel.path)?.config().max_redirects(0).http_status_as_error(false);
    let mut answer = request.build().send(&parcel.body[..])?;
    let seconds =
        answer.headers().get("retry-after").and_then(|it| it.to_str().ok()?.trim().parse().ok());
    let body =
        answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default();
    Ok((destination.fate(answer.status().as_u16(), &body), seconds.map(Duration::from_secs)))
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        // That message would repeat a password.
        Some(ureq::Error::BadUri(_)) => "its address is not valid".into(),
        _ => format!("{error:#}"),
    }
}
