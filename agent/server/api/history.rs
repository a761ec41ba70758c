//! The routes that answer from history, and the limits on what they may cost.

mod named;

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::query::{self, Question};
use super::{Api, Failure};
use crate::export::unseen::{Unseen, WithUnseen};
use crate::export::{Format, Listing, Selection, offenders};
use crate::finding::{self, Finding};
use crate::profile::Episode;
use crate::profile::{Gap, Profile, cgroup_path};
use crate::store::{Range, RangeTooLong, Store};
use crate::workload::Layout;

pub const CONCURRENT_QUERIES: usize = 2;
/// Over time, queries get this share of a CPU, and they may save up for this long.
const SHARE_OF_A_CPU: f64 = 0.25;
const SAVINGS: Duration = Duration::from_secs(240);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(15);
/// A window that is this late is not coming: the agent was down, or its collection hangs.
const OVERDUE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 48 << 20;
/// All the answers that clients have yet to read.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub struct Capacity {
    queries: Arc<Semaphore>,
    unsent_bytes: Arc<Semaphore>,
    /// When the CPU time that queries have taken is earned back, and how much that is in all.
    paid_until: Mutex<(Option<Instant>, Duration)>,
}

impl Default for Capacity {
    fn default() -> Self {
        Capacity {
            queries: Arc::new(Semaphore::new(CONCURRENT_QUERIES)),
            unsent_bytes: Arc::new(Semaphore::new(MAX_UNSENT_BYTES)),
            paid_until: Mutex::default(),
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
    /// Charges what has been taken since the last call, and says how long the next query must wait.
    fn debt(&self) -> Duration {
        let (paid_until, charged) =
            &mut *self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        let (now, taken) = (Instant::now(), crate::serving::cpu_time());
        let cost = taken.saturating_sub(std::mem::replace(charged, taken)).div_f64(SHARE_OF_A_CPU);
        let until = paid_until.insert(paid_until.unwrap_or(now).max(now) + cost);
        until.duration_since(now).saturating_sub(SAVINGS)
    }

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
    let question = question(&api, &uri)?;
    if question.request.format != Format::Json {
        let message = "a report is JSON; /api/v1/profile has the other formats";
        return Err(Failure::new(StatusCode::BAD_REQUEST, message));
    }
    answer(api, question).await
}

pub async fn profile(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    let question = question(&api, &uri)?;
    answer(api, question).await
}

pub async fn episodes(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    let mut question = question(&api, &uri)?;
    if !question.is_dated {
        question.range.from_unix_ns = 0;
    }
    let body = in_turn(api, move |api| {
        let found = named::episodes(&api.store, question.range, &question.request.selection)?;
        let mut episodes = in_range(&api.store, &found.all, question.range);
        episodes.sort_by_key(|it| std::cmp::Reverse(it.particulars.start_unix_ns));
        let (extent, unseen) = (api.store.status().extent, unseen(api, &question)?);
        let Range { from_unix_ns, to_unix_ns, .. } = question.range;
        let is_recorded =
            extent.is_some_and(|(oldest, newest)| oldest < to_unix_ns && newest > from_unix_ns);
        let (oldest_unix_ns, newest_unix_ns) = extent.unzip();
        let answer = Listing {
            episodes,
            complete: found.is_whole && found.is_judged && is_recorded && unseen.gaps.is_empty(),
            oldest_unix_ns,
            newest_unix_ns,
        };
        let answer = WithUnseen { answer, unseen };
        api.capacity.hold(serde_json::to_vec(&answer).map_err(Failure::internal)?)
    });
    Ok(([(header::CONTENT_TYPE, Format::Json.content_type())], body.await?).into_response())
}

pub async fn offenders(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    summary(api, &uri, |profile, _| {
        let (episodes, layout) = (finding::occurrences(profile), Layout::discover());
        offenders::of(profile, &episodes, |cgroup| {
            layout.with_controller("memory")?.memory_used(cgroup)
        })
    })
    .await
}

pub async fn limits(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Failure> {
    summary(api, &uri, |profile, selection| {
        let inside = selection.inside(profile);
        finding::limits::of(profile, |id| inside[id as usize])
    })
    .await
}

/// What `sum_up` makes of the range, as JSON, with what could not be seen.
async fn summary<T: serde::Serialize + 'static>(
    api: Arc<Api>,
    uri: &Uri,
    sum_up: fn(&Profile, &Selection) -> T,
) -> Result<Response, Failure> {
    let question = question(&api, uri)?;
    let body = in_turn(api, move |api| {
        let profile = checked(api, api.store.read(question.range, None), &question)?;
        let answer = sum_up(&profile, &question.request.selection);
        let answer = WithUnseen { answer, unseen: unseen(api, &question)? };
        api.capacity.hold(serde_json::to_vec(&answer).map_err(Failure::internal)?)
    });
    Ok(([(header::CONTENT_TYPE, Format::Json.content_type())], body.await?).into_response())
}

/// The time since the newest window, once the next is overdue.
fn overdue(api: &Api, question: &Question) -> Option<Gap> {
    let (now, newest) = (crate::time::now_unix_ns(), api.store.status().extent?.1);
    let is_overdue = Duration::from_nanos(now.saturating_sub(newest)) > api.window + OVERDUE;
    // Whoever asks for the last minute means the one up to now.
    let end_unix_ns = question.last_ns.map_or(question.range.to_unix_ns.min(now), |_| now);
    let start_unix_ns = newest.max(question.range.from_unix_ns);
    (is_overdue && start_unix_ns < end_unix_ns && question.request.range.is_none()).then_some(Gap {
        start_unix_ns,
        end_unix_ns,
        probe: None,
    })
}

fn with_overdue(api: &Api, question: &Question, mut profile: Profile) -> Profile {
    profile.gaps.extend(overdue(api, question));
    profile
}

fn unseen(api: &Api, question: &Question) -> Result<Unseen, Failure> {
    let mut unseen = api.store.unseen(question.range).map_err(unreadable)?;
    unseen.gaps.extend(overdue(api, question));
    Ok(unseen)
}

/// Only the time of those that the range cuts is read, to give them their figures within it.
fn in_range(store: &Store, episodes: &[Episode], range: Range) -> Vec<Finding> {
    let mut parts = std::collections::BTreeMap::new();
    let show = |episode: &Episode| {
        let whole = (episode.start_unix_ns(), episode.end_unix_ns());
        let edges = (whole.0.max(range.from_unix_ns), whole.1.min(range.to_unix_ns));
        if edges == whole {
            return finding::of_whole(episode);
        }
        let read = || {
            store
                .read(
                    Range { from_unix_ns: edges.0, to_unix_ns: edges.1, whole_windows: false },
                    None,
                )
                .ok()
                .flatten()
        };
        finding::within(parts.entry(edges).or_insert_with(read).as_ref()?, episode)
    };
    episodes.iter().filter_map(show).collect()
}

fn question(api: &Api, uri: &Uri) -> Result<Question, Failure> {
    let newest = api.store.status().extent.map(|(_, newest)| newest);
    query::parse(uri, crate::time::now_unix_ns(), newest)
        .map_err(|why| Failure::new(StatusCode::BAD_REQUEST, why))
}

/// The turn moves into the work, which goes on even if the client leaves.
async fn in_turn(
    api: Arc<Api>,
    work: impl FnOnce(&Api) -> Result<Bytes, Failure> + Send + 'static,
) -> Result<Bytes, Failure> {
    let wait = async {
        let turn = Arc::clone(&api.capacity.queries).acquire_owned().await;
        tokio::time::sleep(api.capacity.debt()).await;
        turn
    };
    let turn = tokio::time::timeout(QUEUE_TIMEOUT, wait)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(busy)?;
    let work = tokio::task::spawn_blocking(move || {
        let outcome = work(&api);
        crate::memory::release_free();
        drop(turn);
        outcome
    });
    work.await.map_err(Failure::internal)?
}

fn answer_live(api: &Api, question: &Question, length_ns: u64) -> Result<Bytes, Failure> {
    let mut live = api.live.lock().unwrap_or_else(PoisonError::into_inner);
    let feed = live.feed(length_ns, question.range.to_unix_ns);
    let answer = &mut feed.answers[usize::from(question.request.stacks)];
    if let Some(answer) = answer {
        return Ok(answer.clone());
    }
    let body = match api.store.read_latest(question.range, &mut feed.latest) {
        Ok(Some(profile)) if overdue(api, question).is_none() => render(None, profile, question),
        read => render(None, &checked(api, read.map(Option::<&_>::cloned), question)?, question),
    };
    Ok(answer.insert(body?.into()).clone())
}

async fn answer(api: Arc<Api>, question: Question) -> Result<Response, Failure> {
    let (format, from_unix_ns) = (question.request.format, question.range.from_unix_ns);
    let live_ns = question
        .last_ns
        .filter(|_| question.earlier_ns.is_none() && question.request.is_for_a_page());
    let standing = live_ns.and_then(|length| {
        api.live.try_lock().ok()?.standing(
            length,
            question.range.to_unix_ns,
            question.request.stacks,
        )
    });
    let work = move |api: &Api| match live_ns {
        Some(length_ns) => answer_live(api, &question, length_ns),
        None => api.capacity.hold(read_and_render(api, &question)?),
    };
    let body = match standing {
        Some(body) => body,
        None => in_turn(api, work).await?,
    };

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

fn read_and_render(api: &Api, question: &Question) -> Result<Vec<u8>, Failure> {
    let (store, request, whole) = (&api.store, &question.request, question.range);
    let favoured = request.selection.cgroup.as_deref().map(cgroup_path::normalize);
    // Less time is read in more detail. Only a comparison with the rest needs it all.
    let needs_the_rest =
        request.compare && request.versus.is_none() && question.earlier_ns.is_none();
    let range =
        request.range.filter(|_| !needs_the_rest).map_or(whole, |(from_unix_ns, to_unix_ns)| {
            Range { from_unix_ns, to_unix_ns, whole_windows: false }
        });
    let profile = match store.read(range, favoured.as_deref()) {
        Ok(None) if request.range.is_some() => Profile::default(),
        // The workload may be only in the baseline.
        Ok(Some(profile)) if question.earlier_ns.is_some() => with_overdue(api, question, profile),
        read => checked(api, read, question)?,
    };
    let baseline = question.earlier_ns.map(|ns| {
        // As long as what it is held against, with which it shares no slice.
        let shown = request.range.map(|it| profile.around(it, false).start_unix_ns());
        let start = shown.unwrap_or(profile.start_unix_ns());
        let earlier = Range {
            from_unix_ns: range.from_unix_ns.saturating_sub(ns),
            to_unix_ns: range.to_unix_ns.saturating_sub(ns).min(start),
            whole_windows: false,
        };
        let read = store.read(earlier, favoured.as_deref()).map_err(unreadable)?;
        read.ok_or_else(|| {
            Failure::new(StatusCode::NOT_FOUND, "nothing was recorded in the baseline's range")
        })
    });
    render(baseline.transpose()?.as_ref(), &profile, question)
}

fn unreadable(error: anyhow::Error) -> Failure {
    Failure::internal(format!("cannot read the history: {error:#}"))
}

fn checked(
    api: &Api,
    read: anyhow::Result<Option<Profile>>,
    question: &Question,
) -> Result<Profile, Failure> {
    match read {
        Ok(Some(profile)) => match question.request.selection.check(&profile) {
            Ok(()) => Ok(with_overdue(api, question, profile)),
            Err(error) => Err(Failure::new(StatusCode::NOT_FOUND, error)),
        },
        // The first window is still open.
        Ok(None)
            if !question.is_dated
                && question.request.format == Format::Json
                && !names_a_workload(&question.request.selection) =>
        {
            Ok(with_overdue(api, question, Profile::default()))
        }
        Ok(None) => {
            let history =
                api.store.status().extent.map_or("is still empty".into(), |(from, to)| {
                    format!("runs from {} to {}", timestamp(from), timestamp(to))
                });
            let message = format!("nothing was recorded in that range; the history {history}");
            Err(Failure::new(StatusCode::NOT_FOUND, message))
        }
        Err(error) if error.is::<RangeTooLong>() => {
            Err(Failure::new(StatusCode::BAD_REQUEST, error))
        }
        Err(error) => Err(unreadable(error)),
    }
}

fn names_a_workload(selection: &Selection) -> bool {
    selection.cgroup.is_some() || selection.culprit.is_some() || !selection.victims.is_empty()
}

fn timestamp(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

fn render(
    baseline: Option<&Profile>,
    profile: &Profile,
    question: &Question,
) -> Result<Vec<u8>, Failure> {
    let mut out = Capped::default();
    match question.request.answer(baseline, profile, &mut out) {
        _ if out.overflowed => Err(Failure::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "the answer is over 48 MiB; give a cgroup, a shorter range or format=kprof",
        )),
        Ok(()) => Ok(out.bytes),
        Err(error) => Err(Failure::new(StatusCode::BAD_REQUEST, format!("{error:#}"))),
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
