//! Sends each window's stacks to Pyroscope's `POST /ingest`.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;

use super::endpoint::Endpoint;
use super::outbox::{Answer, Destination, Fate, Outbox, Parcel, complaint};
use super::{SENT_VIEWS, Sink};
use crate::export::{self, Selection};
use crate::profile::reduce::{self, SizeLimit};
use crate::profile::{Profile, View};
use crate::server::api::Api;
use crate::server::metrics::PYROSCOPE_PUSHES;
use crate::store::SECOND;

/// Pyroscope refuses more samples than this by default, and twice these bytes once unpacked.
const MAX_SAMPLES: usize = 16_000;
const MAX_UNPACKED_BYTES: u32 = 2 << 20;

struct Server(Endpoint);

pub struct Pyroscope(Outbox);

impl Pyroscope {
    pub fn start(endpoint: Endpoint, api: &Arc<Api>) -> Result<Self> {
        Outbox::start(Server(endpoint), api).map(Pyroscope)
    }
}

impl Sink for Pyroscope {
    fn window(&mut self, window: &Profile) -> Result<()> {
        // A label's value cannot hold the commas and braces of the name's own syntax.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let host = window.host.name.replace(|c| !is_plain(c), "_");
        let from = window.start_unix_ns() / SECOND;
        let until = from + ((window.duration_ns() + SECOND / 2) / SECOND).max(1);
        for view in SENT_VIEWS
            .iter()
            .filter(|&view| window.samples.iter().any(|it| it.origin.view == *view))
        {
            let name = serde_urlencoded::to_string([(
                "name",
                format!("kprof{{host={host},view={}}}", view.name()),
            )])?;
            let path =
                format!("/ingest?{name}&from={from}&until={until}&format=pprof&spyName=kprof");
            self.0.post(Parcel { path, body: fitting_pprof(window, view)? });
        }
        Ok(())
    }

    fn outboxes(&self) -> Vec<&Outbox> {
        vec![&self.0]
    }
}

/// The lightest stacks are folded together until it fits. Totals stay.
fn fitting_pprof(window: &Profile, view: &View) -> Result<Vec<u8>> {
    let (selection, mut fitted, mut lines) =
        (Selection::of(view.clone()), Cow::Borrowed(window), MAX_SAMPLES);
    loop {
        let mut pprof = Vec::new();
        export::write_series(&fitted, &selection, &mut pprof)?;
        let origins: rustc_hash::FxHashSet<_> =
            selection.samples(&fitted).map(|it| &it.origin).collect();
        if (origins.len() <= MAX_SAMPLES && unpacked_bytes(&pprof) <= MAX_UNPACKED_BYTES)
            || lines < 100
        {
            return Ok(pprof);
        }
        lines = lines.min(origins.len()) / 2;
        let mut own = fitted.into_owned();
        own.samples.retain(|it| it.origin.view == *view);
        fitted =
            Cow::Owned(reduce::fit(own, SizeLimit { lines, workloads: 4000, ..SizeLimit::NONE }));
    }
}

/// A gzip stream ends with it.
fn unpacked_bytes(gzip: &[u8]) -> u32 {
    gzip.last_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes))
}

impl Destination for Server {
    fn counted_as(&self) -> &'static str {
        PYROSCOPE_PUSHES
    }

    fn action(&self) -> &'static str {
        "push to Pyroscope"
    }

    fn advice(&self) -> &'static str {
        "check --pyroscope-url, --pyroscope-auth-file and --pyroscope-tenant"
    }

    fn send(&self, parcel: &Parcel) -> Result<Answer> {
        self.0.post(parcel, &[("Content-Type", "application/octet-stream")])
    }

    /// This route answers 422 to its own failures as well as to a bad profile, and 429 also to one
    /// that is over a limit for good.
    fn fate(&self, status: u16, body: &[u8]) -> Fate {
        let said = String::from_utf8_lossy(body);
        let why = complaint(status, &said);
        match status {
            200..300 => Fate::Accepted,
            422 if said.contains("invalid_argument") || said.contains("parsing") => {
                Fate::Refused(why)
            }
            422 | 429 => Fate::Doubtful(why),
            401 | 403 | 408 | 500.. => Fate::Away(why),
            _ => Fate::Refused(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_window_is_cut_down_to_what_the_server_takes() {
        let window = crate::profile::synthetic::large(200, 60_000, 1);
        let mut whole = Vec::new();
        export::write_series(&window, &Selection::default(), &mut whole).unwrap();
        assert!(unpacked_bytes(&whole) > MAX_UNPACKED_BYTES);
        assert!(
            (100_000..=MAX_UNPACKED_BYTES)
                .contains(&unpacked_bytes(&fitting_pprof(&window, &View::Cpu).unwrap()))
        );
    }
}
