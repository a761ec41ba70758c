//! Serves the browser view's static files.

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

use crate::export::assets::Assets;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// `/` and the files that it loads. They hold no data, so they need no token.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = Assets::iter().filter_map(|name| Some((Assets::get(&name)?.data, name)));
    let router = files.fold(Router::new(), |router, (body, name)| {
        let (path, content_type) = match name.rsplit('.').next() {
            Some("html") => ("/".to_owned(), "text/html; charset=utf-8"),
            Some("css") => (format!("/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/{name}"), "text/javascript; charset=utf-8"),
        };
        router.route(&path, get(async move || ([(header::CONTENT_TYPE, content_type)], body)))
    });
    router.layer(axum::middleware::map_response(secure_headers))
}

/// For `axum::middleware::map_response`, on every route.
pub async fn secure_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
