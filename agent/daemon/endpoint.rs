//! A server that takes what the agent sends.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::outbox::{Answer, Parcel, TIMEOUT};
use crate::secret::read_secret;

const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub struct Endpoint {
    /// It may hold a password, so it is never logged.
    url: String,
    auth_file: Option<PathBuf>,
    pub headers: Vec<(String, String)>,
    client: ureq::Agent,
}

impl Endpoint {
    pub fn new(url: String, auth_file: Option<PathBuf>) -> Result<Endpoint> {
        crate::http::check_authorities(&url)?;
        let client = crate::http::client(&url, TIMEOUT);
        let endpoint = Endpoint { url, auth_file, headers: Vec::new(), client };
        endpoint.authorization()?;
        Ok(endpoint)
    }

    /// Read each time, since a Secret may be replaced.
    fn authorization(&self) -> Result<Option<String>> {
        let read = |path: &PathBuf| {
            read_secret(path).with_context(|| format!("cannot use {}", path.display()))
        };
        self.auth_file.as_ref().map(read).transpose()
    }

    pub(super) fn post(&self, parcel: &Parcel, own: &[(&str, &str)]) -> Result<Answer> {
        let mut request = self.client.post(format!("{}{}", self.url, parcel.path));
        let authorization = self.authorization()?;
        let given = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let given = given
            .filter(|it| authorization.is_none() || !it.0.eq_ignore_ascii_case("authorization"));
        let secret = authorization.as_deref().map(|it| ("Authorization", it));
        for (name, value) in given.chain(secret).chain(own.iter().copied()) {
            request = request.header(name, value);
        }
        // A redirect would turn the POST into a GET that succeeds and stores nothing.
        let request = request.config().max_redirects(0).http_status_as_error(false).build();
        let answer = request.send(&parcel.body[..])?;
        Ok(answer.map(|it| {
            it.into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default()
        }))
    }
}
