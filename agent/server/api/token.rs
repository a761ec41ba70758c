//! The bearer token that guards the data routes.

use std::path::Path;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, header};
use subtle::ConstantTimeEq;

use crate::secret::read_secret;

/// It has no `Debug`, so it cannot reach a log.
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        read_secret(path).map(Token).with_context(|| {
            let advice = "make one with `openssl rand -hex 32`";
            format!("cannot use the token in {} ({advice})", path.display())
        })
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
        });
        offered.is_some_and(|offered| offered.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}
