//! The agent's HTTP API.

mod health;
mod history;
mod listener;
mod live;
mod query;
mod token;

use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::metrics::{self, Metrics};
use super::{assets, guard};
use crate::serving;
use crate::store::{SECOND, Store};
pub use health::Health;
pub use token::Token;

/// What the routes answer from.
pub struct Api {
    pub store: Store,
    pub metrics: Metrics,
    pub health: Health,
    window: Duration,
    token: Option<Token>,
    capacity: history::Capacity,
    /// Apart from the other, so that slow readers of history cannot fail a scrape.
    scrape_capacity: history::Capacity,
    live: Mutex<live::Live>,
}

impl Api {
    pub fn new(store: Store, window: Duration, token: Option<Token>) -> Self {
        let (health, capacity, scrape_capacity) = Default::default();
        Api {
            store,
            metrics: Metrics::new(window),
            health,
            window,
            token,
            capacity,
            scrape_capacity,
            live: Mutex::default(),
        }
    }
}

/// Serves on a thread of its own until the process ends.
pub fn spawn(api: Arc<Api>, socket: TcpListener, spare_descriptors: u64) -> Result<()> {
    // Another site's page cannot know the token, so with one a proxy may use any host name.
    let router = match api.token {
        Some(_) => router(api),
        None => guard::protect(router(api), socket.local_addr()?),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(history::CONCURRENT_QUERIES)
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
        let routes = "/api/v1/report, /api/v1/episodes, /api/v1/offenders, /api/v1/profile, /api/v1/info, /metrics, /healthz or /readyz";
        Failure::new(StatusCode::NOT_FOUND, format!("there is no such route; try {routes}"))
    };
    let no_method = async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "every route takes GET");
    Router::new()
        .route("/api/v1/report", get(history::report))
        .route("/api/v1/profile", get(history::profile))
        .route("/api/v1/episodes", get(history::episodes))
        .route("/api/v1/offenders", get(history::offenders))
        .route("/api/v1/info", get(info))
        .route("/metrics", get(scrape))
        .route_layer(middleware::from_fn_with_state(Arc::clone(&api), authorize))
        .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
        .route("/readyz", get(readiness))
        .merge(assets::router())
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(middleware::map_response(assets::secure_headers))
        .with_state(api)
}

async fn authorize(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    if api.token.as_ref().is_none_or(|token| token.admits(request.headers())) {
        return next.run(request).await;
    }
    let message = "send the agent's token as `Authorization: Bearer TOKEN`";
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer realm=\"kprof\"")];
    (challenge, Failure::new(StatusCode::UNAUTHORIZED, message)).into_response()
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

async fn scrape(State(api): State<Arc<Api>>) -> Result<Response, Failure> {
    let is_ready = api.health.fault(Instant::now()).is_none();
    let text = api.metrics.render(api.store.status(), is_ready).map_err(Failure::internal)?;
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
