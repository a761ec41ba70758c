//! A bearer token, which follows its file so that replacing the file revokes the old one.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use axum::http::{HeaderMap, header};
use subtle::ConstantTimeEq;

use crate::secret::read_secret;

/// It has no `Debug`, so it cannot reach a log.
pub struct Token {
    path: PathBuf,
    /// The last that the file held. `None` until it exists.
    secret: Mutex<Option<String>>,
}

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        let secret = read_secret(path).with_context(|| {
            let advice = "make one with `openssl rand -hex 32`";
            format!("cannot use the token in {} ({advice})", path.display())
        })?;
        Ok(Token { path: path.into(), secret: Mutex::new(Some(secret)) })
    }

    /// For a file that may come later, as an optional Secret does. Until then it admits nobody.
    pub fn read_or_await(path: &Path) -> Result<Token> {
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Token { path: path.into(), secret: Mutex::new(None) })
            }
            _ => Token::read(path),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.current().is_none()
    }

    pub fn is_same_as(&self, other: &Token) -> bool {
        *self.current() == *other.current()
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
        });
        offered.is_some_and(|offered| {
            self.current().as_ref().is_some_and(|it| offered.as_bytes().ct_eq(it.as_bytes()).into())
        })
    }

    fn current(&self) -> MutexGuard<'_, Option<String>> {
        let mut secret = self.secret.lock().unwrap_or_else(PoisonError::into_inner);
        // A pipe can be read only once.
        if let Some(Ok(latest)) = self.path.is_file().then(|| read_secret(&self.path)) {
            *secret = Some(latest);
        }
        secret
    }
}
