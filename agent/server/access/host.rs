//! Keeps other web sites away from a server on loopback.
//!
//! A site can point its own name at 127.0.0.1 and have a visitor's browser read the answers. Such
//! a request still carries that site's name in `Host`.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};

/// Adds the check where `address` is on loopback. Apply it after the last route.
pub fn protect(router: Router, address: SocketAddr) -> Router {
    if is_loopback(address.ip()) { router.layer(middleware::from_fn(check_host)) } else { router }
}

async fn check_host(request: Request, next: Next) -> Response {
    // A browser always sends the header, so a client without one is no such site.
    let mut hosts = request.headers().get_all(header::HOST).iter();
    if hosts.all(|host| host.to_str().is_ok_and(names_loopback)) {
        return next.run(request).await;
    }
    let error = "this server listens on loopback; reach it as localhost or 127.0.0.1";
    (StatusCode::FORBIDDEN, Json(serde_json::json!({ "error": error }))).into_response()
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Any port will do, since a tunnel may change it.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        !host.contains('@')
            && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_pass() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:9", "127.1.2.3", "[::1]:7000"] {
            assert!(names_loopback(host), "{host}");
        }
        for host in ["", "a.example", "localhost.a.example", "127.0.0.1.a.example", "a@localhost"] {
            assert!(!names_loopback(host), "{host}");
        }
    }
}
