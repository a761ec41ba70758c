//! Sends each window's stacks to Pyroscope's `POST /ingest`, off the storing thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{info, warn};

use crate::export::{self, Format, Selection};
use crate::profile::{Profile, View};
use crate::server::api::Api;
use crate::store::SECOND;

const VIEWS: [View; 3] = [View::Cpu, View::Wait, View::Cause];
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_QUEUED_BYTES: usize = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const DROPPED: &str = "pyroscope_pushes";

pub struct Destination {
    /// The server's base address. It may hold a password, so it is never logged.
    pub url: String,
    pub authorization: Option<String>,
    pub tenant: Option<String>,
}

struct Upload {
    name: String,
    from_unix: u64,
    until_unix: u64,
    pprof: Vec<u8>,
}

pub struct Pusher {
    uploads: SyncSender<Upload>,
    api: Arc<Api>,
}

impl Pusher {
    pub fn start(destination: Destination, api: Arc<Api>) -> Result<Pusher> {
        // Room for what arrives while one request runs to its timeout.
        let (uploads, arrivals) = mpsc::sync_channel(12 * VIEWS.len());
        let worker = Arc::clone(&api);
        let thread = std::thread::Builder::new().name("kprof-push".into());
        thread.spawn(move || deliver(&destination, &arrivals, &worker))?;
        Ok(Pusher { uploads, api })
    }

    pub fn offer(&self, window: &Profile) -> Result<()> {
        // A label's value cannot hold the commas and braces of the name's own syntax.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let host = window.host.name.replace(|c| !is_plain(c), "_");
        for view in VIEWS {
            let name = format!("kprof{{host={host},view={}}}", view.name());
            let selection = Selection::of(view);
            if selection.samples(window).next().is_none() {
                continue;
            }
            let mut pprof = Vec::new();
            export::write(window, Format::Pprof, &selection, &mut pprof)?;
            let from_unix = window.start_unix_ns() / SECOND;
            let until_unix = from_unix + ((window.duration_ns() + SECOND / 2) / SECOND).max(1);
            if self.uploads.try_send(Upload { name, from_unix, until_unix, pprof }).is_err() {
                self.api.metrics.count_dropped(DROPPED, 1);
            }
        }
        Ok(())
    }
}

/// Oldest first. While the server is away, the oldest make room for the newest.
fn deliver(destination: &Destination, arrivals: &Receiver<Upload>, api: &Api) {
    let client = crate::http::client(TIMEOUT);
    let mut queue: VecDeque<Upload> = VecDeque::new();
    let (mut pause, mut next_try, mut is_failing) = (FIRST_PAUSE, Instant::now(), false);
    loop {
        let wait = queue.front().map_or(LONGEST_PAUSE, |_| next_try.duration_since(Instant::now()));
        match arrivals.recv_timeout(wait) {
            Ok(upload) => queue.push_back(upload),
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {
                let Some(upload) = queue.pop_front() else { continue };
                let sent = send(&client, destination, &upload);
                match (&sent, std::mem::replace(&mut is_failing, sent.is_err())) {
                    (Err(error), false) => warn!("cannot push to Pyroscope: {}", explain(error)),
                    (Ok(()), true) => info!("Pyroscope accepts profiles again"),
                    _ => {}
                }
                match sent {
                    Ok(()) => {
                        pause = FIRST_PAUSE;
                        api.metrics.count_push();
                    }
                    Err(ureq::Error::StatusCode(status @ 300..500))
                        if status != 408 && status != 429 =>
                    {
                        api.metrics.count_dropped(DROPPED, 1);
                    }
                    Err(_) => {
                        queue.push_front(upload);
                        next_try = Instant::now() + pause;
                        pause = (2 * pause).min(LONGEST_PAUSE);
                    }
                }
            }
        }
        while queue.iter().map(|upload| upload.pprof.len()).sum::<usize>() > MAX_QUEUED_BYTES {
            queue.pop_front();
            api.metrics.count_dropped(DROPPED, 1);
        }
    }
}

fn send(
    client: &ureq::Agent,
    destination: &Destination,
    upload: &Upload,
) -> Result<(), ureq::Error> {
    let base = destination.url.trim_end_matches('/');
    let mut request = client
        .post(format!("{}/ingest", base.strip_suffix("/ingest").unwrap_or(base)))
        .query("name", &upload.name)
        .query("from", upload.from_unix.to_string())
        .query("until", upload.until_unix.to_string())
        .query("format", "pprof")
        .query("spyName", "kprof")
        .content_type("application/octet-stream");
    let headers =
        [("Authorization", &destination.authorization), ("X-Scope-OrgID", &destination.tenant)];
    for (name, value) in headers {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }
    // A redirect would turn the POST into a GET that succeeds and stores nothing.
    let response = request.config().max_redirects(0).build().send(&upload.pprof[..])?;
    match response.status() {
        status if status.is_success() => Ok(()),
        status => Err(ureq::Error::StatusCode(status.as_u16())),
    }
}

fn explain(error: &ureq::Error) -> String {
    match error {
        ureq::Error::StatusCode(status @ (401 | 403)) => {
            format!("it answers {status}; check --pyroscope-auth-file and --pyroscope-tenant")
        }
        ureq::Error::BadUri(_) => "check --pyroscope-url".into(),
        other => format!("{other}; check --pyroscope-url"),
    }
}
