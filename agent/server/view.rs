//! The server of `kprof view`: the browser view over one profile file, or two to compare.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::access::{self, Access, Client};
use super::assets;
use crate::export::{self, Format, Request, Selection};
use crate::profile::Profile;

pub struct OpenFile {
    name: String,
    profile: Profile,
    /// What every page load asks for, made once.
    ui: Bytes,
}

impl OpenFile {
    pub fn new(name: String, profile: Profile) -> Result<Self> {
        let mut ui = Vec::new();
        export::write(&profile, Format::Ui, &Selection::default(), &mut ui)?;
        Ok(OpenFile { name, profile, ui: ui.into() })
    }
}

type Files = Arc<Vec<OpenFile>>;

#[derive(Default)]
struct Question {
    request: Request,
    /// Unix seconds.
    from: Option<f64>,
    to: Option<f64>,
    /// Which of two files. Without it, the answer compares them.
    file: Option<usize>,
}

impl Question {
    fn of(pairs: &[(String, String)]) -> Result<Self> {
        let mut question = Question::default();
        for (name, value) in pairs.iter().filter(|(_, value)| !value.is_empty()) {
            let advice = || format!("{name} is no number");
            match name.as_str() {
                "from" => question.from = Some(value.parse().with_context(advice)?),
                "to" => question.to = Some(value.parse().with_context(advice)?),
                "file" => question.file = Some(value.parse().with_context(advice)?),
                _ if Request::parameters().all(|known| known != name) => {}
                _ => question.request.set(name, value).map_err(anyhow::Error::msg)?,
            }
        }
        Ok(question)
    }
}

/// Serves until SIGINT or SIGTERM, and calls `ready` once those are handled.
pub fn serve(
    listener: std::net::TcpListener,
    files: Vec<OpenFile>,
    access: Access,
    ready: impl FnOnce(),
) -> Result<()> {
    let access = Arc::new(access);
    let data = Router::new()
        .route("/api/v1/info", get(info))
        .route("/api/v1/profile", get(profile))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&access), access::authorize))
        .layer(middleware::map_response(assets::secure_headers));
    let router = data.merge(assets::router()).with_state(Arc::new(files));
    let router = access.guard(router, listener.local_addr()?);
    let service = router.into_make_service_with_connect_info::<Client>();
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        ready();
        tokio::select! {
            served = axum::serve(listener, service) => Ok(served?),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
}

async fn info(State(files): State<Files>) -> Response {
    let slices = || files.iter().flat_map(|file| &file.profile.slices);
    let starts = slices().map(|slice| slice.start_unix_ns);
    let ends = slices().map(|slice| slice.start_unix_ns.saturating_add(slice.duration_ns));
    let info = json!({
        "mode": "file",
        "oldest_unix": starts.min().map(|ns| ns / 1_000_000_000),
        "newest_unix": ends.max().map(|ns| ns.div_ceil(1_000_000_000)),
        "window_seconds": null,
        "files": files.iter().map(|file| &file.name).collect::<Vec<_>>(),
    });
    Json(info).into_response()
}

async fn profile(
    State(files): State<Files>,
    pairs: Result<Query<Vec<(String, String)>>, QueryRejection>,
) -> Response {
    let answer = async {
        let Query(pairs) = pairs.map_err(|rejection| anyhow::anyhow!(rejection.body_text()))?;
        let question = Question::of(&pairs)?;
        let format = question.request.format;
        let body = tokio::task::spawn_blocking(move || render(&files, &question)).await??;
        anyhow::Ok(([(header::CONTENT_TYPE, format.content_type())], body))
    };
    let refuse = |error| (StatusCode::BAD_REQUEST, Json(json!({ "error": format!("{error:#}") })));
    answer.await.map_err(refuse).into_response()
}

fn render(files: &[OpenFile], Question { request, from, to, file }: &Question) -> Result<Bytes> {
    let (baseline, file) = match (files, file) {
        ([before, after], None) => (Some(&before.profile), after),
        _ => (None, files.get(file.unwrap_or(0)).context("there is no such file")?),
    };
    let ns = |seconds: f64| (seconds * 1e9) as u64;
    let profile = match (from, to) {
        (None, None) if baseline.is_none() && request.is_for_a_page() => {
            return Ok(file.ui.clone());
        }
        (None, None) => Cow::Borrowed(&file.profile),
        _ => Cow::Owned(file.profile.between(from.map_or(0, ns), to.map_or(u64::MAX, ns))),
    };
    if baseline.is_none() {
        request.selection.check(&file.profile)?;
    }
    let mut body = Vec::new();
    request.answer(baseline, &profile, &mut body)?;
    Ok(body.into())
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};
    use std::process::Command;

    use super::*;
    use crate::profile::synthetic::large;

    #[test]
    #[ignore = "benchmark"]
    fn bench_browser() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let files = vec![OpenFile::new("large".into(), large(500, 100_000, 9)).unwrap()];
        std::thread::spawn(|| serve(listener, files, Access::LocalUsers(None), || {}));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/bench.js");
        assert!(Command::new("node").args([script, &url]).status().unwrap().success());
    }
}
