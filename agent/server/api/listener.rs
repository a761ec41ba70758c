//! Accepts connections within limits that `axum::serve` does not have.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::server::access::Client;

const MAX_CONNECTIONS: u64 = 512;
const MAX_REQUEST_BYTES: usize = 32 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection carries one request, so this bounds how long a slow reader holds its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn serve(listener: TcpListener, router: Router, spare_descriptors: u64) {
    let places = Arc::new(Semaphore::new(spare_descriptors.clamp(2, MAX_CONNECTIONS) as usize));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely, which passes.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (client, routes) = (Client::of(&stream), TowerToHyperService::new(router.clone()));
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(client));
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_REQUEST_BYTES)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(place);
        });
    }
}
