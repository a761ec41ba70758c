//! Who may read what a server holds.

mod group;
mod host;
mod peer;
mod token;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State, connect_info};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::IncomingStream;
use axum::{Json, Router};

pub use group::Group;
pub use host::is_loopback;
use peer::Connection;
pub use token::Token;

pub enum Access {
    /// Whoever has the token.
    Token(Token),
    /// Root, whoever started the server, and the members of a group.
    LocalUsers(Option<Group>),
    Anyone,
}

/// The connection that a request came on. `None` where it was reset at once.
#[derive(Clone, Copy)]
pub struct Client(Option<Connection>);

impl Client {
    pub fn of(stream: &tokio::net::TcpStream) -> Self {
        Client(Connection::of(stream))
    }
}

impl connect_info::Connected<IncomingStream<'_, tokio::net::TcpListener>> for Client {
    fn connect_info(stream: IncomingStream<'_, tokio::net::TcpListener>) -> Self {
        Client::of(stream.io())
    }
}

pub enum Refusal {
    NoToken,
    Stranger(String),
}

impl Access {
    /// Keeps other web sites out of `router`. Apply it after the last route.
    pub fn guard(&self, router: Router, address: SocketAddr) -> Router {
        match self {
            // Another site's page cannot know the token, so a proxy may use any host name.
            Access::Token(_) => router,
            _ => host::protect(router, address),
        }
    }

    pub async fn check(&self, request: &Parts) -> Result<(), Refusal> {
        match self {
            Access::Token(token) if token.admits(&request.headers) => Ok(()),
            Access::Token(_) => Err(Refusal::NoToken),
            Access::LocalUsers(group) => {
                check_user(request, group.as_ref()).await.map_err(Refusal::Stranger)
            }
            Access::Anyone => Ok(()),
        }
    }
}

async fn check_user(request: &Parts, group: Option<&Group>) -> Result<(), String> {
    let connection = request.extensions.get::<ConnectInfo<Client>>().and_then(|it| it.0.0);
    let uid = connection.ok_or("the connection was reset")?.client_uid().map_err(|error| {
        format!("cannot tell which user is asking ({error:#}); start kprof with --token-file")
    })?;
    match group {
        _ if crate::sudo::is_trusted(uid) => Ok(()),
        Some(group) if group.has(uid).await => Ok(()),
        Some(Group { name, .. }) => Err(format!(
            "only root, the user who started kprof and the group {name} may read this, and you \
             are uid {uid}; use sudo, or join that group"
        )),
        None => Err(format!(
            "only root and the user who started kprof may read this, and you are uid {uid}; use \
             sudo, or start kprof with --allow-group GROUP (KPROF_ALLOW_GROUP)"
        )),
    }
}

/// For `axum::middleware::from_fn_with_state`, on every route that has data.
pub async fn authorize(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    access.check(&head).await?;
    Ok(next.run(Request::from_parts(head, body)).await)
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = |message: &str| Json(serde_json::json!({ "error": message }));
        match self {
            Refusal::NoToken => {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer realm=\"kprof\"")];
                let message = "send the token as `Authorization: Bearer TOKEN`";
                (StatusCode::UNAUTHORIZED, challenge, error(message)).into_response()
            }
            Refusal::Stranger(why) => (StatusCode::FORBIDDEN, error(&why)).into_response(),
        }
    }
}
