//! The routes that answer from history, and the limits on what they may cost.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::query::{self, Question};
use super::{Api, Failure};
use crate::export::{self, Format};
use crate::profile::{Profile, cgroup_path};
use crate::store::{RangeTooLong, Store};

const CONCURRENT_QUERIES: usize = 2;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 48 << 20;
/// All the answers that clients have yet to read.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub struct Capacity {
    queries: Arc<Semaphore>,
    unsent_bytes: Arc<Semaphore>,
}

impl Default for Capacity {
    fn default() -> Self {
        Capacity {
            queries: Arc::new(Semaphore::new(CONCURRENT_QUERIES)),
            unsent_bytes: Arc::new(Semaphore::new(MAX_UNSENT_BYTES)),
        }
    }
}

struct Unsent {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Capacity {
    /// A body that counts against the limit until it has been sent or abandoned.
    pub fn hold(&self, bytes: Vec<u8>) -> Result<Bytes, Failure> {
        let room = Arc::clone(&self.unsent_bytes).try_acquire_many_owned(bytes.len() as u32);
        Ok(Bytes::from_owner(Unsent { bytes, _room: room.map_err(|_| busy())? }))
    }
}

fn busy() -> Failure {
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the agent is busy with other queries; try again")
}

pub async fn report(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    let question = question(&uri)?;
    if question.format != Format::Json {
        let message = "a report is JSON; /api/v1/profile has the other formats";
        return Err(Failure::new(StatusCode::BAD_REQUEST, message));
    }
    answer(api, question).await
}

pub async fn profile(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    answer(api, question(&uri)?).await
}

fn question(uri: &Uri) -> Result<Question, Failure> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    query::parse(uri, now.as_nanos() as u64)
        .map_err(|why| Failure::new(StatusCode::BAD_REQUEST, why))
}

async fn answer(api: Arc<Api>, question: Question) -> Result<Response, Failure> {
    let turn =
        tokio::time::timeout(QUEUE_TIMEOUT, Arc::clone(&api.capacity.queries).acquire_owned());
    let turn = turn.await.ok().and_then(Result::ok).ok_or_else(busy)?;
    let (format, from_unix_ns) = (question.format, question.range.from_unix_ns);
    // The turn moves into the work, which goes on even if the client leaves.
    let work = tokio::task::spawn_blocking(move || {
        let bytes = read(&api.store, &question).and_then(|profile| render(&profile, &question));
        crate::memory::release_free();
        drop(turn);
        api.capacity.hold(bytes?)
    });
    let body = work.await.map_err(Failure::internal)??;

    // The page and the flamegraph carry scripts, which must not run as the agent's origin.
    let is_file = matches!(format, Format::Pprof | Format::Kprof | Format::Html | Format::Svg);
    let disposition = format!(
        "{}; filename=\"kprof-{}.{}\"",
        if is_file { "attachment" } else { "inline" },
        timestamp(from_unix_ns).replace(':', ""),
        format.extension()
    );
    let content_type = [(header::CONTENT_TYPE, format.content_type())];
    Ok((content_type, [(header::CONTENT_DISPOSITION, disposition)], body).into_response())
}

fn read(store: &Store, question: &Question) -> Result<Profile, Failure> {
    let favoured = question.selection.cgroup.as_deref().map(cgroup_path::normalize);
    match store.read(question.range, favoured.as_deref()) {
        Ok(Some(profile)) => match question.selection.check(&profile) {
            Ok(()) => Ok(profile),
            Err(error) => Err(Failure::new(StatusCode::NOT_FOUND, error)),
        },
        // The first window is still open.
        Ok(None) if !question.is_dated && question.format == Format::Json => Ok(Profile::default()),
        Ok(None) => {
            let history = store.status().extent.map_or("is still empty".into(), |(from, to)| {
                format!("runs from {} to {}", timestamp(from), timestamp(to))
            });
            let message = format!("nothing was recorded in that range; the history {history}");
            Err(Failure::new(StatusCode::NOT_FOUND, message))
        }
        Err(error) if error.is::<RangeTooLong>() => {
            Err(Failure::new(StatusCode::BAD_REQUEST, error))
        }
        Err(error) => Err(Failure::internal(format!("cannot read the history: {error:#}"))),
    }
}

fn timestamp(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

fn render(profile: &Profile, question: &Question) -> Result<Vec<u8>, Failure> {
    let mut out = Capped::default();
    match export::write(profile, question.format, &question.selection, &mut out) {
        _ if out.overflowed => Err(Failure::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "the answer is over 48 MiB; give a cgroup, a shorter range or format=kprof",
        )),
        Ok(()) => Ok(out.bytes),
        Err(error) => Err(Failure::internal(format!("{error:#}"))),
    }
}

#[derive(Default)]
struct Capped {
    bytes: Vec<u8>,
    overflowed: bool,
}

impl Write for Capped {
    fn write(&mut self, more: &[u8]) -> std::io::Result<usize> {
        self.overflowed |= self.bytes.len() + more.len() > MAX_ANSWER_BYTES;
        if self.overflowed {
            Err(std::io::ErrorKind::FileTooLarge.into())
        } else {
            self.bytes.write(more)
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_answers_hold_their_room_until_they_are_dropped() {
        let capacity = Capacity::default();
        let first = capacity.hold(vec![0; MAX_ANSWER_BYTES]).ok().unwrap();
        assert!(capacity.hold(vec![0; MAX_ANSWER_BYTES]).is_err());
        drop(first);
        assert!(capacity.hold(vec![0; MAX_ANSWER_BYTES]).is_ok());
    }
}
