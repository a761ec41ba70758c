//! The agent's HTTP API.

mod health;
mod history;
mod listener;
mod live;
mod query;

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::access::{self, Access, Refusal, Token};
use super::assets;
use super::metrics::{self, Audience, Metrics};
use crate::serving;
use crate::store::{SECOND, Store};
pub use health::Health;

/// What the routes answer from.
pub struct Api {
    pub store: Store,
    pub metrics: Metrics,
    pub health: Health,
    window: Duration,
    access: Arc<Access>,
    /// Opens `/metrics`, and nothing else.
    metrics_token: Option<Token>,
    capacity: history::Capacity,
    /// Apart from the other, so that slow readers of history cannot fail a scrape.
    scrape_capacity: history::Capacity,
    live: Mutex<live::Live>,
}

impl Api {
    pub fn new(
        store: Store,
        window: Duration,
        access: Access,
        metrics_token: Option<Token>,
    ) -> Self {
        let (health, capacity, scrape_capacity) = Default::default();
        Api {
            store,
            metrics: Metrics::new(window),
            health,
            window,
            access: Arc::new(access),
            metrics_token,
            capacity,
            scrape_capacity,
            live: Mutex::default(),
        }
    }
}

/// Serves on a thread of its own until the process ends.
pub fn spawn(api: Arc<Api>, socket: TcpListener, spare_descriptors: u64) -> Result<()> {
    let router = api.access.guard(router(Arc::clone(&api)), socket.local_addr()?);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // One more looks up a user's groups.
        .max_blocking_threads(history::CONCURRENT_QUERIES + 1)
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .on_thread_start(serving::enlist_this_thread)
        .build()?;
    socket.set_nonblocking(true)?;
    let socket = runtime.block_on(async { tokio::net::TcpListener::from_std(socket) })?;
    let thread = std::thread::Builder::new().name("kprof-http".into());
    thread.spawn(move || {
        serving::enlist_this_thread();
        runtime.block_on(listener::serve(socket, router, spare_descriptors));
    })?;
    Ok(())
}

fn router(api: Arc<Api>) -> Router {
    let no_route = async || {
        let routes = "/api/v1/report, /api/v1/episodes, /api/v1/offenders, /api/v1/limits, /api/v1/profile, /api/v1/info, /metrics, /healthz or /readyz";
        Failure::new(StatusCode::NOT_FOUND, format!("there is no such route; try {routes}"))
    };
    let no_method = async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "every route takes GET");
    Router::new()
        .route("/api/v1/report", get(history::report))
        .route("/api/v1/profile", get(history::profile))
        .route("/api/v1/episodes", get(history::episodes))
        .route("/api/v1/offenders", get(history::offenders))
        .route("/api/v1/limits", get(history::limits))
        .route("/api/v1/info", get(info))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&api.access), access::authorize))
        .route("/metrics", get(scrape))
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .route("/readyz", get(readiness))
        .merge(assets::router())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::map_response(assets::secure_headers))
        .with_state(api)
}

/// A full disk is only a warning: an agent that is not ready would no longer be scraped.
async fn readiness(State(api): State<Arc<Api>>) -> Result<Json<Value>, Failure> {
    if let Some(fault) = api.health.fault(Instant::now()) {
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, fault));
    }
    let warning =
        api.store.status().problem.map(|_| "history cannot be written; is the disk full?");
    Ok(Json(json!({ "status": "ready", "warning": warning })))
}

async fn info(State(api): State<Arc<Api>>) -> Json<Value> {
    let status = api.store.status();
    Json(json!({
        "mode": "agent",
        "version": env!("CARGO_PKG_VERSION"),
        "oldest_unix": status.extent.map(|(oldest, _)| oldest / SECOND),
        "newest_unix": status.extent.map(|(_, newest)| newest.div_ceil(SECOND)),
        "now_unix": crate::time::now_unix_ns() / SECOND,
        "window_seconds": api.window.as_secs(),
        "storage_error": status.problem,
    }))
}

async fn scrape(State(api): State<Arc<Api>>, request: Parts) -> Result<Response, Refusal> {
    let audience = match (&api.metrics_token, api.access.check(&request).await) {
        (_, Ok(())) => Audience::Trusted,
        (Some(token), _) if token.admits(&request.headers) => Audience::Trusted,
        // So that a Prometheus on this host works under its own user, with nothing to set up.
        (None, Err(Refusal::Stranger(_))) => Audience::AnyLocalUser,
        (_, Err(_)) => return Err(Refusal::NoToken),
    };
    Ok(exposition(&api, audience).into_response())
}

fn exposition(api: &Api, audience: Audience) -> Result<Response, Failure> {
    let is_ready = api.health.fault(Instant::now()).is_none();
    let text =
        api.metrics.render(api.store.status(), is_ready, audience).map_err(Failure::internal)?;
    let body = api.scrape_capacity.hold(text.into_bytes())?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], body).into_response())
}

struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    fn new(status: StatusCode, message: impl ToString) -> Self {
        Failure { status, message: message.to_string() }
    }

    fn internal(message: impl ToString) -> Self {
        Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let retry = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let retry = retry.then_some([(header::RETRY_AFTER, "5")]);
        (self.status, retry, Json(json!({ "error": self.message }))).into_response()
    }
}
